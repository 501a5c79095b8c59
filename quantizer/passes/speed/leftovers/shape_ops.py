"""Simplifies Reshapes to computed shapes, and Transposes that were written in several steps."""

import numpy as np
import onnx_ir as ir

from ....graph.basics import constant_of, is_op
from ....graph.op_ids import inherit_ids
from ..site import Edit, Site, require, required


def fix_reshape_target(site: Site) -> Edit:
    """Make a computed target constant: Concat(batch, length, 12, 64)  ->  [0, 0, 12, 64]."""
    given: list[int | None] = []
    for part in required(site.producer(1, "Concat")).node.inputs:
        constant, length = constant_of(part), required(site.fixed_dims(part) or None)[0]
        given += [None] * length if constant is None else constant.tolist()
    before, after, target = site.input_dims(), site.output_dims(), []
    require(len(given) == len(after))
    if site.node.attributes.get_int("allowzero"):
        require(0 not in given)
        # Only with this attribute does the runtime work out a -1 beside an empty axis.
        given = [None if number == -1 and not site.is_released else number for number in given]
    for axis, (number, dim) in enumerate(zip(given, after, strict=True)):
        if number is None and before[axis : axis + 1] == (dim,):
            number = 0
        elif number is None and isinstance(dim, int) and dim > 0:
            number = dim
        target.append(required(number))

    def make() -> None:
        site.node.attributes.pop("allowzero", None)
        site.node.replace_input_with(1, site.constant(target))

    return Edit([site.node], make)


def share_reshape_target(site: Site) -> Edit:
    """Give one target to all Reshapes that compute the inputs' sizes from inner tensors."""
    concat, sizes = required(site.producer(1, "Concat")), required(site.sizes(site.input(1)))
    require(site.can_compute(sizes) and _reads_inner_shapes(concat.node))
    return Edit([site.node], lambda: site.node.replace_input_with(1, site.vector_of(sizes)))


def _reads_inner_shapes(node: ir.Node) -> bool:
    makers = [maker for value in node.inputs if value and (maker := value.producer())]
    return bool(makers) if is_op(node, "Shape") else any(map(_reads_inner_shapes, makers))


def fix_known_size(site: Site) -> Edit:
    """Replace Shape(x)[i] with the number, where that size is fixed."""
    shape, index = required(site.producer(0, "Shape")), required(site.constant_input(1))
    dims = shape.input_dims()
    require(not shape.node.attributes and index.size == 1)
    require(-len(dims) <= index.item() < len(dims) and isinstance(dims[index.item()], int))
    number = np.full(index.shape, dims[index.item()], np.int64)
    return Edit([site.node], lambda: site.bypass(site.constant(number)))


def unbatch_transpose(last: Site) -> Edit:
    """Write Reshape(Transpose(Reshape(x, [-1, m, n])), [..., n, m]) as one Transpose."""
    turn = required(last.before(0, "Transpose"))
    first = required(turn.before(0, "Reshape"))
    before, merged = first.input_dims(), first.output_dims()
    require(turn.ints("perm") == [0, 2, 1] and len(before) >= 2 and before[-2:] == merged[1:])
    order = [*range(len(before) - 2), len(before) - 1, len(before) - 2]
    require(last.output_dims() == tuple(before[axis] for axis in order))

    def make() -> None:
        last.replace_by(last.op("Transpose", first.input(0), perm=order), first.node, turn.node)

    return Edit([first.node, turn.node, last.node], make)


def drop_idle_reshape(site: Site) -> Edit:
    before, after = required(site.dims(site.input(0))), required(site.dims(site.output))
    require(len(before) == len(after) and not site.output.is_graph_output())
    if before != after:
        # The number of values stays, so the last unknown size does too, unless another one is 0.
        kept = [old for old, new in zip(before, after, strict=True) if old == new]
        require(len(kept) == len(before) - 1 and not any(map(site.may_be_zero, kept)))
    return Edit([site.node], lambda: site.bypass(site.input(0)))


def merge_transposes(last: Site) -> Edit:
    first = required(last.before(0, "Transpose"))
    require(first.ints("perm") and last.ints("perm"))

    def make() -> None:
        last.set_ints(perm=np.take(first.ints("perm"), last.ints("perm")).tolist())
        last.node.replace_input_with(0, first.input(0))
        inherit_ids(last.node, first.node)

    return Edit([first.node, last.node], make)
