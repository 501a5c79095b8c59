"""Recognizes a rotary position embedding, and writes it as onnxruntime's RotaryEmbedding.

The model's own cosines and sines serve as the kernel's table, with a row for each token of the
call. So any positions and any scaling of the frequencies stay as they were.
"""

from itertools import permutations
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from ....graph.basics import MICROSOFT, constant_of, input_at, is_op
from ....graph.symbolic_shapes import sliced_places
from ....graph.symbols import Size
from ..site import Site, scalar_of
from .sizes import computed

_KEEP_LAST_AXIS = ("Cast", "Cos", "Expand", "Identity", "Sin", "Squeeze", "Unsqueeze")


class Rotary(NamedTuple):
    """A Rotary holds the factors of x * cos + Concat(-x[half:], x[:half]) * sin."""

    cos: ir.Value
    sin: ir.Value


def match_rotary(site: Site) -> tuple[ir.Value, Rotary] | None:
    """Return the tensor in heads that this op finishes rotating, and the factors.

    A model may rotate only the start of each head, and join the rest to it again.
    """
    if is_op(site.node, "Add"):
        return _match_sum(site)
    add = site.producer(0, "Add") if _joins_two_parts(site.node) else None
    found, size = add and _match_sum(add), site.output_dims()[-1:]
    cut = found and found[0].producer()
    if not (found and cut and cut.inputs and size and isinstance(size[0], int)):
        return None
    x = site.at(cut).input(0)
    start, rest = (_places(site, part, x, size[0]) for part in (found[0], site.input(1)))
    is_whole = start and rest is not None and [*start, *rest] == list(range(size[0]))
    return (x, found[1]) if is_whole and site.at(cut).input_dims()[-1:] == size else None


def _joins_two_parts(node: ir.Node) -> bool:
    is_join = is_op(node, "Concat") and len(node.inputs) == 2
    return is_join and node.attributes.get_int("axis") in (-1, 3)


def _match_sum(add: Site) -> tuple[ir.Value, Rotary] | None:
    terms = [mul.node.inputs for index in (0, 1) if (mul := add.producer(index, "Mul"))]
    for plain, turned in permutations(terms, 2):
        for x, cos in permutations(filter(None, plain)):
            for swapped, sin in permutations(filter(None, turned)):
                dims = add.dims(x) or ()
                size = dims[3] if len(dims) == 4 and isinstance(dims[3], int) else 1
                if size % 2 or not _swaps_halves(add, swapped, x, size):
                    continue
                if all(_is_table(add, factor, size) for factor in (cos, sin)):
                    return x, Rotary(cos, sin)
    return None


def _swaps_halves(site: Site, value: ir.Value, x: ir.Value, size: int) -> bool:
    join = value.producer()
    minus = site.at(join).producer(0, "Neg") if join and _joins_two_parts(join) else None
    if join is None or minus is None:
        return False
    halves = [_places(site, part, x, size) for part in (join.inputs[1], minus.input(0))]
    return halves == [range(size // 2), range(size // 2, size)]


def _places(site: Site, part: ir.Value | None, x: ir.Value, size: int) -> range | None:
    """Return the places along the last axis of `x` that `part` holds."""
    node = None if part is None else part.producer()
    if part is None or node is None or not is_op(node, "Slice", "Split") or node.inputs[0] is not x:
        return None
    if is_op(node, "Split"):
        width = (site.dims(part) or (None,))[-1]
        is_last_axis = node.attributes.get_int("axis", 0) in (-1, 3)
        if not (is_last_axis and len(node.outputs) == 2 and isinstance(width, int)):
            return None
        return range(width) if part is node.outputs[0] else range(size - width, size)
    starts, ends, axes, steps = (site.sizes(input_at(node, index)) for index in range(1, 5))
    cut = [*(starts or ()), *(ends or ()), *((steps or ()) if input_at(node, 4) else [1])]
    numbers = [each for each in cut if isinstance(each, int)]
    return sliced_places(size, *numbers) if axes in ([3], [-1]) and len(numbers) == 3 else None


def _is_table(site: Site, factor: ir.Value, size: int) -> bool:
    dims = site.dims(factor) or ()
    is_shared = 0 < len(dims) <= 4 and dims[-3:-2] in ((), (1,))  # by the heads
    return is_shared and _has_equal_halves(site, factor, size)


def _has_equal_halves(site: Site, value: ir.Value, size: int) -> bool:
    """Tell whether a tensor's last axis holds the same values twice, as the kernel assumes."""
    node, dims = value.producer(), site.dims(value) or ()
    if dims[-1:] != (size,):
        return False
    if node is None:
        table = constant_of(value)
        return table is not None and np.array_equal(table, np.roll(table, size // 2, axis=-1))
    own, axis = site.at(node), node.attributes.get_int("axis", 0) % len(dims)
    if is_op(node, "Concat"):
        return axis == len(dims) - 1 and len(node.inputs) == 2 and own.input(0) is own.input(1)
    if is_op(node, "Mul"):
        others = [each for each in node.inputs if each and scalar_of(each) is None]
        return all(_has_equal_halves(site, each, size) for each in others)
    takes_rows = is_op(node, "Gather") and len(own.input_dims()) > 1 and not axis
    takes_rows |= is_op(node, "Slice") and input_at(node, 3) is not None and _spares_last(own)
    keeps_axis = takes_rows or is_op(node, *_KEEP_LAST_AXIS)
    return keeps_axis and _has_equal_halves(site, own.input(0), size)


def _spares_last(cut: Site) -> bool:
    axes = cut.sizes(cut.input(3))
    return axes is not None and not {-1, len(cut.input_dims()) - 1} & set(axes)


def rotate(
    site: Site, rows: ir.Value, rotary: Rotary, batch: Size, length: Size, heads: int
) -> ir.Value:
    """Rotate `rows`, which is [batch, length, heads * size]."""
    size = int((site.dims(rotary.cos) or ())[-1])

    def table(factor: ir.Value) -> ir.Value:
        half = site.op("Slice", factor, [0], [size // 2], [-1])
        shape = computed(site, [batch, 1, length, size // 2])
        # The Reshape fails if there are more positions than tokens, which the kernel would skip.
        each = site.op("Reshape", site.op("Expand", half, shape), shape)
        # The kernel wants as many rows as a sequence is long, also for an empty batch.
        spare = computed(site, [0, 0, length, 0])
        return site.op("Pad", site.op("Reshape", each, [-1, size // 2]), spare)

    def count(end: Size) -> ir.Value:
        return site.op("Range", 0, site.op("Squeeze", computed(site, [end]), [0]), 1)

    starts = site.op("Mul", site.op("Unsqueeze", count(batch), [1]), computed(site, [length]))
    places = site.op("Add", starts, count(length))
    own = {"num_heads": heads, "rotary_embedding_dim": size, "domain": MICROSOFT}
    rotated = site.op("RotaryEmbedding", rows, places, *map(table, rotary), **own)
    rotated.dtype = ir.DataType.FLOAT
    return rotated
