"""Removes two detours that exporters take with attention's heads, and their shape arithmetic."""

from collections.abc import Callable

import numpy as np
import onnx_ir as ir

from ....graph.basics import is_op
from ....graph.symbols import Dims, Size
from ..site import Edit, Site

Build = Callable[[], ir.Value]


def repeat_heads(last: Site) -> Edit | None:
    """Write Reshape(Expand(Unsqueeze(x[b, h, t, d], 2), n), [b, h n, t, d]) as a Gather."""
    expand = last.before(0, "Expand")
    first = expand.before(0, "Unsqueeze") if expand else None
    if expand is None or first is None or first.sizes(first.input(1)) != [2]:
        return None
    dims, wide = list(first.input_dims()), last.sizes(expand.input(1)) or []
    if len(dims) != 4 or wide[:2] + wide[3:] != dims:
        return None
    heads, copies = wide[1:3]
    if not (isinstance(heads, int) and isinstance(copies, int)):
        return None
    if last.sizes(last.input(1)) != [dims[0], heads * copies, *dims[2:]]:
        return None

    def make() -> None:
        repeated = last.op("Gather", first.input(0), np.arange(heads).repeat(copies), axis=1)
        last.replace_by(repeated, first.node, expand.node)

    return Edit([first.node, expand.node, last.node], make)


def keep_heads_apart(last: Site) -> Edit | None:
    """Run the products between Reshapes from [b, h, t, d] to [b h, t, d] and back in 4-D."""
    if last.before(0, "MatMul", "Softmax") is None:
        return None
    target, before = last.reshape_target(), last.input_dims()
    if len(target) != 4 or len(before) != 3 or target[3] != before[2] or 0 in target:
        return None
    nodes = [last.node]
    build = _in_4d(last, 0, target[:2], nodes)
    return None if build is None else Edit(nodes, lambda: last.replace_by(build()))


def _in_4d(reader: Site, index: int, lead: list[Size], nodes: list[ir.Node]) -> Build | None:
    """Return a function that computes an input with its first axis split into `lead`."""
    maker = reader.input(index).producer()
    if maker is None or maker.graph is not reader.node.graph:
        return None
    site = reader.at(maker)
    if is_op(maker, "Reshape"):
        return _before_merging(site, lead, nodes)
    # The ops are copied, so others may read them only for their shapes.
    if any(not is_op(n, "Shape") and n is not reader.node for n in maker.outputs[0].consumers()):
        return None
    if is_op(maker, "Transpose") and site.ints("perm") == [0, 2, 1]:
        attributes: dict[str, object] = {"perm": [0, 1, 3, 2]}
    elif is_op(maker, "Softmax") and maker.attributes.get_int("axis", -1) in (-1, 2):
        attributes = {"axis": -1}
    elif is_op(maker, "MatMul"):
        attributes = {}
    else:
        return None
    nodes.append(maker)
    parts = [part for i in range(len(maker.inputs)) if (part := _in_4d(site, i, lead, nodes))]
    if len(parts) < len(maker.inputs):
        return None
    return lambda: site.op(maker.op_type, *(part() for part in parts), **attributes)


def _before_merging(merge: Site, lead: list[Size], nodes: list[ir.Node]) -> Build | None:
    dims, target = merge.input_dims(), merge.reshape_target()
    if len(target) != 3 or target[0] != merge.product(*lead):
        return None
    if len(dims) != 4 or not _has_shape(merge, dims, [*lead, *target[1:]]):
        return _reshaped_apart(merge, lead, nodes)
    nodes.append(merge.node)
    split = merge.before(0, "Reshape")
    if split and split.before(0, "MatMul", "Softmax"):  # split only to be merged again
        inner, more = split.input_dims(), [split.node]
        if len(inner) == 3 and inner[2] == dims[3] and (build := _in_4d(split, 0, lead, more)):
            nodes += more
            return build
    return lambda: merge.input(0)


def _has_shape(merge: Site, dims: Dims, wanted: list[Size]) -> bool:
    """Return whether the Reshape can only succeed if its input has the `wanted` shape."""
    if [*dims[:2], dims[3]] == [*wanted[:2], wanted[3]]:
        return True
    # A mask that enlarged an axis would change the number of values.
    return all(map(merge.fits, wanted, dims)) and all(map(merge.is_positive, wanted))


def _reshaped_apart(merge: Site, lead: list[Size], nodes: list[ir.Node]) -> Build | None:
    """Reshape to 4-D a tensor whose shape need not start with `lead`, such as a cache."""
    asked = merge.sizes(merge.input(1)) or []
    target = [*lead, *asked[1:]]
    has_no_zero = all(size == -1 or merge.is_positive(size) for size in target)
    if len(target) != 4 or not has_no_zero or not merge.can_compute(target):
        return None
    nodes.append(merge.node)
    return lambda: merge.op("Reshape", merge.input(0), merge.vector_of(target))
