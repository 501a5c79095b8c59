"""What the quantizer knows about each op type. A new op is a new row."""

from collections.abc import Iterable
from dataclasses import dataclass

from ..core.choices import Choice


class Role(Choice):
    LAYER = "layer"  # has a weight, and takes one of the forms
    IMMUTABLE = "immutable"  # moves or selects values, so codes pass through it unchanged
    CLAMP = "clamp"  # limits values, which the grid usually does for it
    RESCALING = "rescaling"  # has an integer kernel, and an output grid of its own


@dataclass(frozen=True)
class OpSpec:
    """One row of the op table. Connections are named as in the op's ONNX schema.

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


_IMMUTABLE = (
    *("DepthToSpace", "Expand", "Flatten", "MaxPool", "ReduceMax", "Reshape", "Resize"),
    *("Slice", "Split", "Squeeze", "Tile", "Transpose", "Unsqueeze"),
)

OP_TABLE = (
    OpSpec("Conv", Role.LAYER, ("X",), ("W",), "B", 0, "QLinearConv"),
    OpSpec("ConvTranspose", Role.LAYER, ("X",), ("W",), "B", 1, "ConvTranspose"),
    OpSpec("MatMul", Role.LAYER, ("A",), ("B",), None, -1, "QLinearMatMul"),
    OpSpec("Gemm", Role.LAYER, ("A",), ("B",), "C", 1, "QGemm"),
    OpSpec("LSTM", Role.LAYER, ("X",), ("W", "R"), None, 1, "DynamicQuantizeLSTM"),
    OpSpec("GRU", Role.LAYER, ("X",), ("W", "R"), None, 1, "GRU"),
    OpSpec("RNN", Role.LAYER, ("X",), ("W", "R"), None, 1, "RNN"),
    # With a constant table, a Gather is an embedding, and so a layer.
    OpSpec("Gather", Role.IMMUTABLE, ("data",), ("data",), kernel="Gather"),
    *(OpSpec(op_type, Role.IMMUTABLE, kernel=op_type) for op_type in _IMMUTABLE),
    OpSpec("Identity", Role.IMMUTABLE),
    OpSpec("Relu", Role.CLAMP),
    OpSpec("Clip", Role.CLAMP),
    OpSpec("Add", Role.RESCALING, ("A", "B"), kernel="QLinearAdd"),
    OpSpec("Mul", Role.RESCALING, ("A", "B"), kernel="QLinearMul"),
    OpSpec("Concat", Role.RESCALING, kernel="QLinearConcat"),
    OpSpec("Where", Role.RESCALING, ("X", "Y"), kernel="QLinearWhere"),
    OpSpec("AveragePool", Role.RESCALING, kernel="QLinearAveragePool"),
    OpSpec("GlobalAveragePool", Role.RESCALING, kernel="QLinearGlobalAveragePool"),
    OpSpec("Sigmoid", Role.RESCALING, kernel="QLinearSigmoid"),
    OpSpec("LeakyRelu", Role.RESCALING, kernel="QLinearLeakyRelu"),
    # This kernel rounds 1 / scale to a whole number, so the step is fixed at 1 / 256.
    OpSpec("Softmax", Role.RESCALING, kernel="QLinearSoftmax", output_range=(0, 255 / 256)),
)

RECURRENT = ("LSTM", "GRU", "RNN")
MATRIX_PRODUCTS = ("MatMul", "Gemm")

OpTable = dict[tuple[str, str], OpSpec]


def op_table(custom: Iterable[OpSpec] = ()) -> OpTable:
    """The rows by (domain, op type); a user's row replaces a built-in one."""
    return {(spec.domain, spec.op_type): spec for spec in (*OP_TABLE, *custom)}
