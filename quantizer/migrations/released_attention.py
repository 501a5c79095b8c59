"""Fuses attention as the releases did, for their plans: with no cache, and no broadcasting."""

from typing import NamedTuple

import onnx_ir as ir

from ..graph.basics import MICROSOFT, is_op
from ..passes.speed.site import Edit, Site, scalar_of
from ..passes.speed.speed_pass import SpeedPass

_HEADS_FIRST, _KEYS_TURNED = [0, 2, 1, 3], [0, 2, 3, 1]


_Read = tuple[Site, int]  # a node and one of its inputs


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

    def make() -> None:
        inputs = [site.input(index) for site, index in ((q.split, 0), *others[1])]
        mask = masking and _as_bias(last, masking.input(1 - at), *inputs[:2])
        extras = [] if mask is None else [None, None, mask]
        y = last.op("MultiHeadAttention", *inputs, *extras, num_heads=q.number, scale=scale)
        fused = y.producer()
        assert fused is not None
        fused.domain, y.dtype = MICROSOFT, ir.DataType.FLOAT
        last.replace_by(last.op("Reshape", y, [0, 0, q.number, q.size]), *nodes)

    return Edit([*nodes, last.node], make)


def _as_bias(site: Site, mask: ir.Value, queries: ir.Value, keys: ir.Value) -> ir.Value:
    """The kernel broadcasts a mask over the batch and the heads, but not over positions."""
    lengths = [site.size_of(value, -2) for value in (queries, keys)]
    return site.op("Expand", mask, site.op("Concat", [1, 1], *lengths, axis=0))


RELEASED_ATTENTION = SpeedPass(
    "fuse_attention", "Attention as one kernel", {"Transpose": [_fuse]}, domain=MICROSOFT
)
