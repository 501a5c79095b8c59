"""What `quantize` returns."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import onnx
import onnx_ir as ir
import onnxruntime as ort

from .files import PathLike, replacing
from .plan import Plan
from .propagation import QuantParams
from .runtime import Session, open_session, weight_bytes

_MOST_INLINE_BYTES = (1 << 31) - (1 << 26)  # protobuf's limit, less room for the graph


@dataclass(frozen=True, eq=False)
class QuantizedModel:
    """The INT8 model, with the plan that it was made from and its scales by tensor name."""

    model: onnx.ModelProto = field(repr=False)
    plan: Plan = field(repr=False)
    scales: dict[str, QuantParams] = field(repr=False)

    def save(self, path: PathLike) -> None:
        """Write the model atomically. Past 2 GB, its weights go to `<path>.data`."""
        model = ir.from_proto(self.model)
        with replacing(path) as draft:
            if weight_bytes(model) < _MOST_INLINE_BYTES:
                draft.write_bytes(self.model.SerializeToString(deterministic=True))
            else:
                ir.save(model, draft, format="protobuf", external_data=f"{draft.name}.data")

    def session(
        self, providers: Sequence[Any] | None = None, sess_options: Any = None, **arguments: Any
    ) -> Session:
        """An onnxruntime session. The arguments are those of `InferenceSession`."""
        if providers is not None:
            arguments["providers"] = providers
        return open_session(
            ir.from_proto(self.model), sess_options or ort.SessionOptions(), **arguments
        )
