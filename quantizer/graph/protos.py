"""Converts between onnx's protos and onnx-ir's models, which have no map types.

Inside a model, a type with a map is a sequence whose denotation holds the real type.
"""

from collections.abc import Iterator
from pathlib import Path

import onnx
import onnx_ir as ir

from .checks import bodies

_MARK = "quantizer.map:"
MOST_PROTO_BYTES = (1 << 31) - (1 << 26)  # of weights: 2 GB, less room for the graph
INLINE_BYTES = 1024  # shape inference reads small tensors, and cannot follow them into a file


def from_proto(proto: onnx.ModelProto) -> ir.Model:
    for kind in filter(has_map, _types(proto)):
        real = kind.SerializeToString().hex()
        kind.sequence_type.elem_type.tensor_type.elem_type = onnx.TensorProto.UNDEFINED
        kind.denotation = _MARK + real
    try:
        return ir.from_proto(proto)
    finally:
        _restore_maps(proto)


def to_proto(model: ir.Model) -> onnx.ModelProto:
    proto = ir.to_proto(model)
    _restore_maps(proto)
    return proto


def save_with_data(model: ir.Model, path: Path) -> None:
    """Write the model to `path`, and its weights to `<path>.data`."""
    data = f"{path.name}.data"
    # Saving swaps the model's tensors for a while, which another thread must not see.
    ir.save(model.clone(), path, "protobuf", external_data=data, size_threshold_bytes=INLINE_BYTES)
    proto = onnx.load_model(path, format="protobuf", load_external_data=False)
    if _restore_maps(proto):
        path.write_bytes(proto.SerializeToString())


def has_map(kind: onnx.TypeProto) -> bool:
    holder = kind.WhichOneof("value")
    if holder in ("sequence_type", "optional_type"):
        return has_map(getattr(kind, holder).elem_type)
    return bool(holder == "map_type")


def holds_maps(value: ir.Value) -> bool:
    return value.type is not None and (value.type.denotation or "").startswith(_MARK)


def _types(proto: onnx.ModelProto) -> Iterator[onnx.TypeProto]:
    for body in bodies(proto):
        ends = (*body.input, *body.output) if isinstance(body, onnx.GraphProto) else ()
        yield from (info.type for info in (*ends, *body.value_info))


def _restore_maps(proto: onnx.ModelProto) -> bool:
    hidden = [kind for kind in _types(proto) if kind.denotation.startswith(_MARK)]
    for kind in hidden:
        kind.ParseFromString(bytes.fromhex(kind.denotation.removeprefix(_MARK)))
    return bool(hidden)
