"""Defines one row of the op table."""

from dataclasses import dataclass

from ..core.choices import Choice


class Role(Choice):
    LAYER = "layer"  # has a weight, and takes one of the forms
    IMMUTABLE = "immutable"  # moves or selects values, so quantized values pass unchanged
    CLAMP = "clamp"  # limits values, which quantization usually does for it
    RESCALING = "rescaling"  # has an integer kernel, and an output scale of its own


@dataclass(frozen=True)
class OpSpec:
    """An op spec says how an op type is quantized. Connections are named as in its ONNX schema.

    `data` lists the inputs that carry activations; empty means the first. `kernel` is what
    onnxruntime runs in the op's place once it is quantized; None if the op leaves no kernel.

    Internal: `weights`, `bias` and `weight_axis`, which describe the built-in layers.
    """

    op_type: str
    role: Role
    data: tuple[str, ...] = ()
    weights: tuple[str, ...] = ()
    bias: str | None = None
    weight_axis: int = 0
    kernel: str | None = None
    output_range: tuple[float, float] | None = None
    domain: str = ""

    def __post_init__(self) -> None:
        object.__setattr__(self, "role", Role(self.role))
        for name in ("data", "weights", "output_range"):
            if isinstance(getattr(self, name), list):
                object.__setattr__(self, name, tuple(getattr(self, name)))
