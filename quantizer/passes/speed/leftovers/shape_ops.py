"""Simplifies Reshapes to computed shapes, and Transposes that were written in several steps."""

import numpy as np
import onnx_ir as ir

from ....graph.basics import constant_of, is_op
from ....graph.op_ids import inherit_ids
from ..site import Edit, Site


def fix_reshape_target(site: Site) -> Edit | None:
    """Make a computed target constant: Concat(batch, length, 12, 64)  ->  [0, 0, 12, 64]."""
    if (concat := site.producer(1, "Concat")) is None:
        return None
    before, after = site.input_dims(), site.output_dims()
    given: list[int | None] = []
    for part in concat.node.inputs:
        constant, length = constant_of(part), site.fixed_dims(part)
        if not length:
            return None
        given += [None] * length[0] if constant is None else constant.tolist()
    if len(given) != len(after) or (0 in given and site.node.attributes.get_int("allowzero")):
        return None
    target = []
    for axis, (number, dim) in enumerate(zip(given, after, strict=True)):
        if number is None and before[axis : axis + 1] == (dim,):
            number = 0
        elif number is None and isinstance(dim, int) and dim > 0:
            number = dim
        if number is None:
            return None
        target.append(number)

    def make() -> None:
        site.node.attributes.pop("allowzero", None)
        site.node.replace_input_with(1, site.constant(target))

    return Edit([site.node], make)


def share_reshape_target(site: Site) -> Edit | None:
    """Give one target to all Reshapes that compute the inputs' sizes from inner tensors."""
    if (concat := site.producer(1, "Concat")) is None:
        return None
    sizes = site.sizes(site.input(1))
    if sizes is None or not site.can_compute(sizes) or not _reads_inner_shapes(concat.node):
        return None
    return Edit([site.node], lambda: site.node.replace_input_with(1, site.vector_of(sizes)))


def _reads_inner_shapes(node: ir.Node) -> bool:
    makers = [maker for value in node.inputs if value and (maker := value.producer())]
    return bool(makers) if is_op(node, "Shape") else any(map(_reads_inner_shapes, makers))


def fix_known_size(site: Site) -> Edit | None:
    """Replace Shape(x)[i] with the number, where that size is fixed."""
    shape = site.producer(0, "Shape")
    if shape is None or shape.node.attributes:
        return None
    dims, index = shape.input_dims(), site.constant_input(1)
    if index is None or index.size != 1 or not -len(dims) <= index.item() < len(dims):
        return None
    if not isinstance(size := dims[index.item()], int):
        return None
    number = np.full(index.shape, size, np.int64)
    return Edit([site.node], lambda: site.bypass(site.constant(number)))


def unbatch_transpose(last: Site) -> Edit | None:
    """Write Reshape(Transpose(Reshape(x, [-1, m, n])), [..., n, m]) as one Transpose."""
    turn = last.before(0, "Transpose")
    first = turn.before(0, "Reshape") if turn and turn.ints("perm") == [0, 2, 1] else None
    if turn is None or first is None:
        return None
    before, merged = first.input_dims(), first.output_dims()
    order = [*range(len(before) - 2), len(before) - 1, len(before) - 2]
    if len(before) < 2 or before[-2:] != merged[1:]:
        return None
    if last.dims(last.output) != tuple(before[axis] for axis in order):
        return None

    def make() -> None:
        last.replace_by(last.op("Transpose", first.input(0), perm=order), first.node, turn.node)

    return Edit([first.node, turn.node, last.node], make)


def drop_idle_reshape(site: Site) -> Edit | None:
    if site.output.is_graph_output():
        return None
    before, after = site.dims(site.input(0)), site.dims(site.output)
    if before is None or after is None or len(before) != len(after):
        return None
    # The number of values stays, so the last unknown size does too, unless another one is 0.
    kept = [old for old, new in zip(before, after, strict=True) if old == new]
    if before != after and (len(kept) < len(before) - 1 or any(map(site.may_be_zero, kept))):
        return None
    return Edit([site.node], lambda: site.bypass(site.input(0)))


def merge_transposes(last: Site) -> Edit | None:
    first = last.before(0, "Transpose")
    if first is None or not first.ints("perm") or not last.ints("perm"):
        return None

    def make() -> None:
        last.set_ints(perm=np.take(first.ints("perm"), last.ints("perm")).tolist())
        last.node.replace_input_with(0, first.input(0))
        inherit_ids(last.node, first.node)

    return Edit([first.node, last.node], make)
