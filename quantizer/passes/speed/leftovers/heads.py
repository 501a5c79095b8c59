"""Removes two detours that exporters take with attention's heads, and their shape arithmetic."""

from collections.abc import Callable
from contextlib import suppress

import numpy as np
import onnx_ir as ir

from ....graph.basics import is_op
from ....graph.symbols import Dims, Size
from ..site import Edit, NoMatchError, Site, require, required

Build = Callable[[], ir.Value]


def repeat_heads(last: Site) -> Edit:
    """Write Reshape(Expand(Unsqueeze(x[b, h, t, d], 2), n), [b, h n, t, d]) as a Gather."""
    expand = required(last.before(0, "Expand"))
    first = required(expand.before(0, "Unsqueeze"))
    dims, wide = list(first.input_dims()), required(last.sizes(expand.input(1)))
    require(first.sizes(first.input(1)) == [2] and len(dims) == 4 and wide[:2] + wide[3:] == dims)
    heads, copies = (required(size if isinstance(size, int) else None) for size in wide[1:3])
    require(last.sizes(last.input(1)) == [dims[0], heads * copies, *dims[2:]])

    def make() -> None:
        repeated = last.op("Gather", first.input(0), np.arange(heads).repeat(copies), axis=1)
        last.replace_by(repeated, first.node, expand.node)

    return Edit([first.node, expand.node, last.node], make)


def keep_heads_apart(last: Site) -> Edit:
    """Run the products between Reshapes from [b, h, t, d] to [b h, t, d] and back in 4-D."""
    require(last.before(0, "MatMul", "Softmax"))
    target, before = last.reshape_target(), last.input_dims()
    require(len(target) == 4 and len(before) == 3 and target[3] == before[2] and 0 not in target)
    nodes = [last.node]
    build = _in_4d(last, 0, target[:2], nodes)
    return Edit(nodes, lambda: last.replace_by(build()))


def _in_4d(reader: Site, index: int, lead: list[Size], nodes: list[ir.Node]) -> Build:
    """Return a function that computes an input with its first axis split into `lead`."""
    site = required(reader.producer(index, "MatMul", "Reshape", "Softmax", "Transpose"))
    node, attributes = site.node, dict[str, object]()
    require(node.graph is reader.node.graph)
    if is_op(node, "Reshape"):
        return _before_merging(site, lead, nodes)
    # The ops are copied, so others may read them only for their shapes.
    require(all(is_op(other, "Shape") or other is reader.node for other in site.output.consumers()))
    if is_op(node, "Transpose"):
        require(site.ints("perm") == [0, 2, 1])
        attributes = {"perm": [0, 1, 3, 2]}
    elif is_op(node, "Softmax"):
        require(node.attributes.get_int("axis", -1) in (-1, 2))
        attributes = {"axis": -1}
    nodes.append(node)
    parts = [_in_4d(site, i, lead, nodes) for i in range(len(node.inputs))]
    return lambda: site.op(node.op_type, *(part() for part in parts), **attributes)


def _before_merging(merge: Site, lead: list[Size], nodes: list[ir.Node]) -> Build:
    dims, target = merge.input_dims(), merge.reshape_target()
    require(len(target) == 3 and target[0] == merge.product(*lead))
    nodes.append(merge.node)
    if len(dims) != 4 or not _has_shape(merge, dims, [*lead, *target[1:]]):
        return _reshaped_apart(merge, lead)
    with suppress(NoMatchError):  # the input may be split only to be merged again
        split = required(merge.before(0, "Reshape"))
        inner, more = split.input_dims(), [split.node]
        require(split.before(0, "MatMul", "Softmax") and len(inner) == 3 and inner[2] == dims[3])
        build = _in_4d(split, 0, lead, more)
        nodes += more
        return build
    return lambda: merge.input(0)


def _has_shape(merge: Site, dims: Dims, wanted: list[Size]) -> bool:
    """Return whether the Reshape can only succeed if its input has the `wanted` shape."""
    if [*dims[:2], dims[3]] == [*wanted[:2], wanted[3]]:
        return True
    # A mask that enlarged an axis would change the number of values.
    return all(map(merge.fits, wanted, dims)) and all(map(merge.is_positive, wanted))


def _reshaped_apart(merge: Site, lead: list[Size]) -> Build:
    """Reshape to 4-D a tensor whose shape need not start with `lead`, such as a cache."""
    target = [*lead, *required(merge.sizes(merge.input(1)))[1:]]
    require(len(target) == 4 and merge.can_compute(target))
    require(all(size == -1 or merge.is_positive(size) for size in target))
    return lambda: merge.op("Reshape", merge.input(0), merge.vector_of(target))
