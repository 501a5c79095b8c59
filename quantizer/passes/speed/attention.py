"""Fuses Softmax(heads(q) @ heads(k)' * scale + mask) @ heads(v) into one MultiHeadAttention.

One kernel saves the Transposes, and the passes over the scores.
"""

from functools import cache
from typing import NamedTuple

import onnx_ir as ir

from ...graph.basics import MICROSOFT, is_op
from ...graph.symbols import fits
from .site import Edit, Site, scalar_of
from .speed_pass import SpeedPass

_HEADS_FIRST, _KEYS_TURNED = [0, 2, 1, 3], [0, 2, 3, 1]


_Read = tuple[Site, int]  # a node and one of its inputs
# By axis of an operand, the sizes that it must be broadcast to, each as an operand and its axis.
_Growth = dict[int, list[tuple[int, int]]]


class _Heads(NamedTuple):
    """[batch, position, number * size], and the nodes that split it into heads."""

    split: Site
    turn: Site
    number: int
    size: int


def _heads(product: Site, index: int, order: list[int]) -> _Heads | None:
    turn = product.before(index, "Transpose")
    split = turn.before(0, "Reshape") if turn and turn.ints("perm") == order else None
    if turn is None or split is None or split.input(0).dtype != ir.DataType.FLOAT:
        return None
    before, after = split.dims(split.input(0)) or (), split.dims(split.node.outputs[0]) or ()
    if len(before) != 3 or len(after) != 4 or before[0] != after[0]:
        return None
    count, size = after[2:]
    if not (isinstance(count, int) and isinstance(size, int)):
        return None
    keeps_positions = before[1] == after[1] or before[2] == count * size
    return _Heads(split, turn, count, size) if keeps_positions else None


def _keys_and_values(
    product: Site, mixing: Site, q: _Heads
) -> tuple[list[Site], list[_Read]] | None:
    """The nodes that the kernel replaces, and where it reads. A cache is in heads already."""
    k, v = _heads(product, 1, _KEYS_TURNED), _heads(mixing, 1, _HEADS_FIRST)
    if k and v and q[2:] == k[2:] == v[2:]:
        return [*k[:2], *v[:2]], [(k.split, 0), (v.split, 0)]
    turn = product.before(1, "Transpose")
    if turn is None or turn.ints("perm") != [0, 1, 3, 2]:
        return None
    reads = [(turn, 0), (mixing, 1)]
    shapes = [site.dims(site.input(index)) or () for site, index in reads]
    return (
        ([turn], reads) if all(dims[1::2] == q[2:] and len(dims) == 4 for dims in shapes) else None
    )


def _scores(site: Site, index: int) -> tuple[list[Site], float] | None:
    """The product of queries and keys behind an input, any op that scales it, and the factor."""
    if product := site.before(index, "MatMul"):
        return [product], 1.0
    scaling = site.before(index, "Mul", "Div")
    for at in () if scaling is None else (0, 1) if is_op(scaling.node, "Mul") else (0,):
        assert scaling is not None
        product, number = scaling.before(at, "MatMul"), scalar_of(scaling.input(1 - at))
        if product and number:
            return [product, scaling], number if is_op(scaling.node, "Mul") else 1 / number
    return None


def _fuse(last: Site) -> Edit | None:
    is_last = is_op(last.node, "Transpose") and last.ints("perm") == _HEADS_FIRST
    mixing = last.before(0, "MatMul") if is_last else None
    softmax = mixing.before(0, "Softmax") if mixing else None
    if not mixing or not softmax or softmax.node.attributes.get_int("axis", -1) not in (-1, 3):
        return None
    masking = softmax.before(0, "Add")
    at = int(masking is not None and _scores(masking, 0) is None)
    scores = _scores(masking or softmax, at)
    if scores is None:
        return None
    (product, *scaling), scale = scores
    q = _heads(product, 0, _HEADS_FIRST)
    others = q and _keys_and_values(product, mixing, q)
    if not q or not others:
        return None
    replaced = [*q[:2], *others[0], product, *scaling, masking, softmax, mixing]
    nodes = [site.node for site in replaced if site is not None]
    reads = [(q.split, 0), *others[1], *([(masking, 1 - at)] if masking else [])]
    growth = [{}] * 3 if last.is_released else _growth(reads, q.number)
    if growth is None:
        return None

    def make() -> None:
        inputs = _broadcast_operands(last, reads, growth)
        mask = masking and _as_bias(last, masking.input(1 - at), *inputs[:2])
        extras = [] if mask is None else [None, None, mask]
        y = last.op("MultiHeadAttention", *inputs, *extras, num_heads=q.number, scale=scale)
        fused = y.producer()
        assert fused is not None
        fused.domain, y.dtype = MICROSOFT, ir.DataType.FLOAT
        last.replace_by(last.op("Reshape", y, [0, 0, q.number, q.size]), *nodes)

    return Edit([*nodes, last.node], make)


def _growth(reads: list[_Read], heads: int) -> list[_Growth] | None:
    """How the queries, keys and values must grow, since the kernel does not broadcast them.

    `reads` are those three, and any mask. None if the mask could add an axis, or heads.
    """
    shapes = [site.dims(site.input(index)) for site, index in reads]
    q, k, v, *masks = (dims for dims in shapes if dims is not None)
    if None in shapes or any(len(dims) > 4 for dims in masks):
        return None
    mask = (1, 1, 1, 1, *(masks[0] if masks else ()))[-4:]
    if not fits(mask[1], heads):
        return None
    batches = {q[0]: (0, 0), k[0]: (1, 0), v[0]: (2, 0), mask[0]: (3, -4)}
    growth: list[_Growth] = [
        {0: [place for size, place in batches.items() if not fits(size, dims[0])]}
        for dims in (q, k, v)
    ]
    growth[0][-2] = [] if fits(mask[2], q[-2]) else [(3, -2)]
    # A mask may repeat a single key, but only up to the number of values.
    growth[1][-2] = [] if fits(mask[3], k[-2]) or k[-2] == v[-2] else [(2, -2)]
    return [{axis: places for axis, places in each.items() if places} for each in growth]


def _broadcast_operands(site: Site, reads: list[_Read], growth: list[_Growth]) -> list[ir.Value]:
    values = [reader.input(index) for reader, index in reads]

    @cache
    def size(*places: tuple[int, int]) -> ir.Value:
        own = site.size_of(values[places[0][0]], places[0][1])
        if len(places) == 1:
            return own
        return site.op("Where", site.op("Equal", own, [1]), size(*places[1:]), own)

    def grown(operand: int) -> ir.Value:
        # Keys and values have an axis for the heads if they come from a cache.
        in_heads = not is_op(reads[operand][0].node, "Reshape")
        target: list[object] = [[1]] * (3 + in_heads)
        for axis, places in growth[operand].items():
            target[axis] = size(*places)
        return site.op("Expand", values[operand], site.op("Concat", *target, axis=0))

    return [grown(operand) if growth[operand] else values[operand] for operand in range(3)]


def _as_bias(site: Site, mask: ir.Value, queries: ir.Value, keys: ir.Value) -> ir.Value:
    """The kernel broadcasts a mask over the batch and the heads, but not over positions."""
    lengths = [site.size_of(value, -2) for value in (queries, keys)]
    return site.op("Expand", mask, site.op("Concat", [1, 1], *lengths, axis=0))


FUSE_ATTENTION = SpeedPass(
    "fuse_attention", "Attention as one kernel", {"Transpose": [_fuse]}, domain=MICROSOFT
)
