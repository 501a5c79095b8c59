"""Infers the shapes that the released speed passes went by.

They take all axes named "batch" to be equal, and assume that no mask enlarges attention's scores.
"""

from collections.abc import Iterator

import onnx
import onnx_ir as ir

from ..graph.shapes import INFERENCE_ERRORS, outline
from ..graph.symbols import Dims


def declared_shapes(model: ir.Model) -> dict[str, Dims]:
    """Return each shape of known rank by its tensor's name, which must be unique in the model."""
    proto = outline(model)
    graph = proto.graph
    nodes = list(_without_ifs(graph))
    _ignore_masks(nodes)
    del graph.node[:], graph.value_info[:], graph.output[:]
    graph.node.extend(nodes)
    for info in graph.input:
        for axis, dim in enumerate(info.type.tensor_type.shape.dim):
            # Exporters reuse a name for lengths that differ, and nothing checks it.
            if not (dim.HasField("dim_value") or (axis == 0 and "batch" in dim.dim_param.lower())):
                dim.dim_param = f"{info.name}[{axis}]"
    shapes: dict[str, Dims] = {tensor.name: tuple(tensor.dims) for tensor in graph.initializer}
    try:
        graph = onnx.shape_inference.infer_shapes(proto, data_prop=True).graph
    except INFERENCE_ERRORS:
        return shapes
    for info in (*graph.input, *graph.value_info):
        if info.type.tensor_type.HasField("shape"):
            shapes[info.name] = tuple(
                dim.dim_value if dim.HasField("dim_value") else dim.dim_param or f"{info.name}[{i}]"
                for i, dim in enumerate(info.type.tensor_type.shape.dim)
            )
    return shapes


def _without_ifs(graph: onnx.GraphProto) -> Iterator[onnx.NodeProto]:
    """Move the nodes of If branches to the main graph, where inference follows computed sizes."""
    for node in graph.node:
        copy = onnx.NodeProto()
        copy.CopyFrom(node)
        for branch in (attribute.g for attribute in copy.attribute if node.op_type == "If"):
            yield from _without_ifs(branch)
            del branch.node[:], branch.value_info[:], branch.initializer[:]
            for output in branch.output:
                name, output.name = output.name, f"{output.name}:result"
                output.ClearField("type")
                branch.node.append(onnx.helper.make_node("Identity", [name], [output.name]))
        yield copy


def _ignore_masks(nodes: list[onnx.NodeProto]) -> None:
    """Turn the addition of a mask into an Identity, so that the scores keep their shape."""
    makers = {name: node for node in nodes for name in node.output}

    def is_scores(name: str) -> bool:
        maker = makers.get(name)
        if maker is not None and maker.op_type in ("Mul", "Div", "Reshape"):
            return any(n in makers and makers[n].op_type == "MatMul" for n in maker.input)
        return maker is not None and maker.op_type == "MatMul"

    for node in nodes:
        add = makers.get(node.input[0]) if node.op_type == "Softmax" else None
        add = makers.get(add.input[0]) if add and add.op_type == "Reshape" else add
        scores = [name for name in add.input if is_scores(name)] if add else []
        if add is not None and add.op_type == "Add" and len(scores) == 1:
            add.op_type = "Identity"
            add.input[:] = scores
