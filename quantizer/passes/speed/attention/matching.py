"""Recognizes Softmax(scale * queries @ keys' + masks) @ values, by what its ops compute.

A `require` with a reason ends up in the report, as the cause of an attention that stays unfused.
"""

from dataclasses import dataclass, replace

import numpy as np
import onnx_ir as ir

from ....graph.basics import constant_of, is_constant, is_op, sole_consumer, upstream
from ....graph.symbolic_shapes import broadcast_shapes
from ....graph.symbols import fits
from ..site import Site, require, required, scalar_of
from .operands import HEADS_FIRST, Operand, factor_of, is_idle, trace_operand

_KEYS_TURNED = [0, 1, 3, 2]
_ON_WEIGHTS = ("Cast", "Dropout", "Expand", "Identity", "Mul", "Reshape", "Transpose", "Where")
_ABSORBING = -1e30  # adding a score to such a fill changes nothing, so it may be added as a bias
_HIDING = -1e4  # a fill that leaves a weight of exactly 0 beside any score


@dataclass(frozen=True)
class Mask:
    """A Mask is added to the scores. With a `fill`, it is a condition, and hides where `hides`."""

    value: ir.Value
    fill: float | None = None
    hides: bool = True


@dataclass
class Attention:
    """An Attention holds what the kernel needs. `nodes` are the ops that it replaces.

    With `zeroes_blind_rows`, a query that may see no key gives zeros, and not NaN. `turn` puts the
    heads back side by side, and `merge` joins them; a model may lack either.
    """

    queries: Operand
    keys: Operand
    values: Operand
    masks: list[Mask]
    scale: float
    zeroes_blind_rows: bool
    mixing: Site
    turn: Site | None
    merge: Site | None
    nodes: list[ir.Node]

    @property
    def groups(self) -> int:
        """How many heads of the queries share each head of the keys."""
        return self.queries.heads // self.keys.heads


def weighs_values(weights: ir.Value, depth: int = 4) -> bool:
    """Tell whether a Softmax's output soon multiplies a computed matrix, as in attention."""
    return depth > 0 and any(
        not any(map(is_constant, node.inputs))
        if is_op(node, "Einsum", "MatMul")
        else is_op(node, *_ON_WEIGHTS) and weighs_values(node.outputs[0], depth - 1)
        for node in weights.consumers()
    )


def match_attention(softmax: Site) -> Attention:
    """Return the attention around a Softmax."""
    require(weighs_values(softmax.output))
    nodes = [softmax.node]
    mixing, is_guarded = _mixing(softmax, nodes)
    product, masks, scale = _scores(softmax, nodes)
    require(softmax.input_dims(), "its shapes are not known")
    require(softmax.output.dtype == ir.DataType.FLOAT, "it does not compute in float32")
    require(len(softmax.input_dims()) == 4, "its scores are not [batch, head, query, key]")
    require(softmax.node.attributes.get_int("axis", -1) in (-1, 3), "its Softmax is not over keys")
    queries = trace_operand(product, 0, [0, 1, 2, 3])
    keys, values = trace_operand(product, 1, _KEYS_TURNED), trace_operand(mixing, 1, [0, 1, 2, 3])
    turn = _only_reader(mixing, "Transpose")
    turn = turn if turn and turn.ints("perm") == HEADS_FIRST else None
    masks = [_narrowed(softmax, product, mask) for mask in _absorbing(masks)]
    nodes += [node for each in (queries, keys, values) for node in each.nodes]
    nodes += [turn.node] if turn else []
    scale *= queries.scale * keys.scale
    merge = turn and _only_reader(turn, "Reshape")
    found = Attention(queries, keys, values, masks, scale, is_guarded, mixing, turn, merge, nodes)
    _check_operands(found)
    _check_masks(found, softmax)
    return found


def _only_reader(site: Site, op_type: str) -> Site | None:
    reader = sole_consumer(site.output)
    is_near = reader and reader.graph is site.node.graph and reader.inputs[0] is site.output
    return site.at(reader) if reader and is_near and is_op(reader, op_type) else None


def _mixing(softmax: Site, nodes: list[ir.Node]) -> tuple[Site, bool]:
    """Return the product with the values, and whether Where(IsNaN(p), 0, p) comes before it."""
    site, is_guarded, is_shared = softmax, False, False
    while not is_op(site.node, "MatMul"):
        weights = site.output
        readers = [site.at(node) for node in weights.consumers() if not is_op(node, "IsNaN")]
        onward = next((each for each in readers if _passes_on(each, weights)), None)
        site = required(onward, "its weights pass through an op that the kernel lacks")
        is_guarded |= is_op(site.node, "Where")
        is_shared |= len(readers) > 1
        require(not weights.is_graph_output(), "the model returns its attention weights")
        nodes.append(site.node)
    require(site.node.graph is softmax.node.graph, "it ends inside a branch")
    require(not is_shared, "its attention weights are also read elsewhere")
    return site, is_guarded


def _passes_on(site: Site, weights: ir.Value) -> bool:
    if not is_op(site.node, "Where"):
        return is_idle(site) or (is_op(site.node, "MatMul") and site.input(0) is weights)
    test = site.before(0, "IsNaN")
    is_guard = test is not None and test.input(0) is weights is site.input(2)
    return is_guard and scalar_of(site.input(1)) == 0


def _scores(softmax: Site, nodes: list[ir.Node]) -> tuple[Site, list[Mask], float]:
    """Return the product of queries and keys, the masks, and the factor on that product."""
    site, index, masks, scale = softmax, 0, list[Mask](), 1.0
    unknown = "its scores pass through an op that the kernel lacks"
    while True:
        maker = site.before(index, "MatMul", "Mul", "Div", "Add", "Where", "Cast", "Identity")
        site, index = required(maker, unknown), 0
        nodes.append(site.node)
        if is_op(site.node, "MatMul"):
            return site, masks, scale
        if is_op(site.node, "Mul", "Div"):
            index, factor = required(factor_of(site), "its scale is not a constant")
            scale *= factor
        elif is_op(site.node, "Add", "Where"):
            require(scale == 1, "its mask is scaled with its scores")
            index = max(range(len(site.node.inputs))[-2:], key=lambda i: _nearness(site.input(i)))
            masks.insert(0, _mask(site, index))
        else:
            require(is_idle(site), unknown)


def _nearness(value: ir.Value, depth: int = 6) -> int:
    """Tell scores from masks: they come from a product that nothing else reads, a few ops back."""
    node = value.producer()
    if node is None or not depth or sole_consumer(value) is None:
        return 0
    if is_op(node, "MatMul"):
        return depth
    return max((_nearness(each, depth - 1) for each in node.inputs if each), default=0)


def _mask(site: Site, scores: int) -> Mask:
    if is_op(site.node, "Add"):
        return Mask(site.input(1 - scores))
    fill = constant_of(site.input(3 - scores))
    is_low = fill is not None and fill.size == 1 and fill.ndim <= 4 and fill.item() <= _HIDING
    require(is_low, "its mask writes a value that does not hide a key")
    return Mask(site.input(0), float(np.asarray(fill).item()), hides=scores == 2)


def _absorbing(masks: list[Mask]) -> list[Mask]:
    """Lower a fill such as -1e9, so that a query that sees no key still weighs all keys alike."""
    fills = {mask.fill for mask in masks} - {-np.inf}
    if all(fill is None or fill <= _ABSORBING for fill in fills):
        return masks
    require(len(fills) == 1, "its masks hide keys by different amounts")
    return [replace(mask, fill=min(required(mask.fill), _ABSORBING)) for mask in masks]


def _narrowed(site: Site, product: Site, mask: Mask) -> Mask:
    """Return the mask as it was before it was expanded to the scores, which broadcast it anyway."""
    value, scores = mask.value, product.output_dims()
    while node := value.producer():
        before, after = site.dims(node.inputs[0]), site.dims(value)
        keeps_type = is_op(node, "Expand", "Cast") and site.at(node).input(0).dtype == value.dtype
        if not keeps_type or before is None or after is None:
            break
        if broadcast_shapes(before, scores) != broadcast_shapes(after, scores):
            break
        value = site.at(node).input(0)
    return Mask(value, mask.fill, mask.hides)


def _check_operands(found: Attention) -> None:
    q, k, v = found.queries, found.keys, found.values
    is_alike = q.size == k.size == v.size and (k.heads, k.copies) == (v.heads, v.copies)
    is_grouped = q.heads == k.heads * k.copies or k.heads * k.copies == 1
    require(is_alike and is_grouped and q.copies == 1, "its heads differ in number or in size")
    require(v.scale == 1 and not q.cache and found.scale, "its operands are not the usual ones")
    require(bool(k.cache) == bool(v.cache), "only one of its keys and values has a cache")
    require(k.is_computed and v.is_computed, "plain ops are faster on a cache that it only reads")
    if k.cache and v.cache:
        _check_caches(found, k.cache, v.cache)


def _check_caches(found: Attention, *caches: Site) -> None:
    q, k, v = found.queries, found.keys, found.values
    joins = {cache.node for cache in caches}
    require(len(joins) == 2, "its keys and values share one cache")
    require(all(len(each.input_dims()) == 4 for each in caches), "its cache's shape is not known")
    # The kernel would write a cache with the batch of the queries.
    is_alike = q.batch == k.batch == v.batch and k.length == v.length
    require(is_alike, "its queries, keys and values may be of different sequences")
    reads = [value for each in (q, k, v) for value in (each.source, *(each.rotary or ()))]
    reads += [*(mask.value for mask in found.masks), *(cache.input(0) for cache in caches)]
    require(joins.isdisjoint(upstream(reads)), "its operands or masks depend on its new cache")


def _check_masks(found: Attention, site: Site) -> None:
    for mask in found.masks:
        dims = required(site.dims(mask.value), "its mask's shape is not known")
        heads = dims[-3] if len(dims) > 2 else 1
        require(fits(heads, found.queries.heads), "its mask may have other heads than it has")
        is_plain = found.groups == 1 and not found.zeroes_blind_rows
        require(is_plain or heads == 1, "the kernel cannot take its mask for each head")
