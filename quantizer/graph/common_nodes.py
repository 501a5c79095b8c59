"""Merges nodes that compute the same from the same inputs. onnx-ir's pass leaves subgraphs out."""

from collections.abc import Hashable

import onnx_ir as ir

from .basics import all_graphs, constant_of, content_key, is_op
from .op_ids import inherit_ids

_LARGEST_COMPARED = 16  # values of a constant, up to which equal ones count as the same
# Those that compute sizes, masks and positions. No product and no random op is among them.
_MERGED = (
    *("Abs", "Add", "Cast", "Concat", "ConstantOfShape", "Equal", "Expand", "Gather", "IsInf"),
    *("Less", "Mul", "NonZero", "Not", "Pad", "Range", "ReduceMax", "Reshape", "Shape", "Slice"),
    *("Squeeze", "Sub", "Unsqueeze", "Where"),
)


def merge_common_nodes(model: ir.Model) -> None:
    """Make the readers of a repeated node read its first copy. The graphs must be sorted."""
    for graph in all_graphs(model.graph):
        firsts: dict[Hashable, ir.Node] = {}
        for node in (node for node in graph if is_op(node, *_MERGED)):
            attributes = ((name, _attribute_key(each)) for name, each in node.attributes.items())
            first = firsts.setdefault((node.op_type, *map(_key, node.inputs), *attributes), node)
            if first is not node and not node.outputs[0].is_graph_output():
                inherit_ids(first, node)
                node.outputs[0].replace_all_uses_with(first.outputs[0])


def _key(value: ir.Value | None) -> Hashable:
    tensor = None if value is None else value.const_value
    array = constant_of(value) if tensor is not None and tensor.size <= _LARGEST_COMPARED else None
    return value if array is None else content_key(array)


def _attribute_key(attribute: ir.Attr) -> Hashable:
    is_tensor = attribute.type == ir.AttributeType.TENSOR
    return content_key(attribute.value.numpy()) if is_tensor else str(attribute.value)
