"""Lets the kernel append to a cache of keys or values, which is [batch, head, position, size].

The kernel cannot broadcast a cache. A call that would need that raises an error.
"""

import onnx_ir as ir

from ....graph.basics import constant_of, is_op
from ....graph.symbols import Size
from ..site import Site, required
from .sizes import computed, has_exact_reshape

_LENGTH = (2, -2)  # the axis


def is_append(node: ir.Node | None) -> bool:
    """Tell whether a node joins two tensors in heads along their positions."""
    is_join = node is not None and is_op(node, "Concat") and len(node.inputs) == 2
    return is_join and required(node).attributes.get_int("axis") in _LENGTH


def first_like(site: Site, past: ir.Value) -> ir.Value | None:
    """Return the first cache among the inputs that is declared to be as long as `past`."""
    name, model = _declared_length(past), site.context.model
    if not name or not has_exact_reshape(site):
        return None
    return next(each for each in model.graph.inputs if _declared_length(each) == name)


def past_of(
    site: Site, past: ir.Value, first: ir.Value | None, batch: Size, heads: int, size: int
) -> ir.Value:
    """Return a cache for the kernel. Unlike a Concat, that minds the batch of an empty one."""
    if first is None:
        return site.op("Reshape", past, computed(site, [batch, heads, 0, size]))
    # With one length for all caches, the layers share the ops that make their masks.
    # The Reshape fails on a call in which the lengths differ.
    target = computed(site, [batch, heads, required(site.dims(first))[2], size])
    for node in past.consumers():
        if node.graph is site.node.graph and _reads_only_length(node):
            node.replace_input_with(0, first)
    return site.op("Reshape", past, target, allowzero=1)


def _declared_length(value: ir.Value) -> str | None:
    """Return the name of an input's length, if it is a cache that is given back whole.

    One that is cut to a window may be shorter than the others, whatever its name.
    """
    if not (value.is_graph_input() and value.shape and len(value.shape) == 4):
        return None
    is_whole = any(is_append(n) and n.outputs[0].is_graph_output() for n in value.consumers())
    length = value.shape[2]
    return length.value if is_whole and not isinstance(length, int) else None


def _reads_only_length(node: ir.Node) -> bool:
    def is_length(reader: ir.Node) -> bool:
        index = constant_of(reader.inputs[1]) if is_op(reader, "Gather") else None
        return index is not None and index.size == 1 and index.item() in _LENGTH

    if not is_op(node, "Shape") or node.attributes or node.outputs[0].is_graph_output():
        return False
    return all(map(is_length, node.outputs[0].consumers()))
