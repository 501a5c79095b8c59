"""Infers types and shapes afresh, as far as ONNX can. What it cannot find stays unknown."""

from collections.abc import Iterator

import onnx
import onnx_ir as ir

from .basics import all_graphs, all_nodes, name_of
from .protos import has_map, to_proto
from .schemas import schema_of

# Inference reads the values only of shapes, axes and the like, which are short.
_MAX_READ_ELEMENTS = 256
INFERENCE_ERRORS = (
    onnx.shape_inference.InferenceError,
    onnx.checker.ValidationError,
    ValueError,
    RuntimeError,
)


def infer_shapes(model: ir.Model) -> None:
    """Infer the types and shapes of the model's tensors, in place.

    Declared shapes of inner tensors are dropped, since exporters often leave stale ones.
    """
    values = {}
    for node in all_nodes(model):
        is_known = schema_of(node, model.opset_imports.get(node.domain, 1)) is not None
        for value in node.outputs:
            if value.name and not value.is_graph_output():
                values[value.name] = value
                value.shape = None
                if is_known:
                    value.type = None
    for value in (v for graph in all_graphs(model.graph)[1:] for v in graph.outputs):
        if value.type is None:
            values[name_of(value)] = value
    try:
        inferred = onnx.shape_inference.infer_shapes(outline(model), data_prop=True)
    except INFERENCE_ERRORS:
        return
    for graph in _graphs(inferred.graph):
        for info in (*graph.value_info, *graph.output):
            if info.name in values:
                _adopt(values[info.name], info.type)


def outline(model: ir.Model) -> onnx.ModelProto:
    """Return the model as a proto whose large weights have a type and a shape, but no data."""
    large = {
        value: tensor
        for value in model.graph.initializers.values()
        if (tensor := value.const_value) is not None and tensor.size > _MAX_READ_ELEMENTS
    }
    try:
        for value, tensor in large.items():
            shape = ir.Shape(tensor.shape.numpy())
            value.const_value = ir.ExternalTensor(
                "absent", None, None, tensor.dtype, shape=shape, name=name_of(value)
            )
        proto = to_proto(model)
    finally:
        for value, tensor in large.items():
            value.const_value = tensor
    for entry in proto.opset_import:
        if (entry.domain, entry.version) == ("", 13):
            entry.version = 14  # the same shapes, but Reshape and arithmetic follow computed sizes
    constants = {tensor.name: tensor for tensor in proto.graph.initializer}
    for depth, graph in enumerate(_graphs(proto.graph)):
        for info in graph.output:
            if info.type.HasField("tensor_type"):
                info.type.tensor_type.ClearField("shape")
        for dim in (dim for info in graph.input for dim in info.type.tensor_type.shape.dim):
            if dim.dim_value < 0:  # some exporters write -1 for "any size"
                dim.Clear()
        if depth:  # inference does not look up the values of outer constants
            read = dict.fromkeys(name for node in graph.node for name in node.input)
            graph.initializer.extend(constants[name] for name in read if name in constants)
    return proto


def _graphs(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    yield graph
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from _graphs(attribute.g)


def _adopt(value: ir.Value, inferred: onnx.TypeProto) -> None:
    is_untyped = inferred.HasField("tensor_type") and not inferred.tensor_type.elem_type
    if is_untyped or has_map(inferred):
        return
    value.type = ir.serde.deserialize_type_proto_for_type(inferred)
    if inferred.tensor_type.HasField("shape"):
        value.shape = ir.Shape([_size(dim) for dim in inferred.tensor_type.shape.dim])


def _size(dim: onnx.TensorShapeProto.Dimension) -> int | str | None:
    if dim.HasField("dim_value"):
        return dim.dim_value if dim.dim_value >= 0 else None
    return None if dim.dim_param.startswith("unk__") else dim.dim_param or None
