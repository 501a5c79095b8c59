"""Writes a matched attention as MultiHeadAttention, whose operands are [batch, position, width].

Query heads that share a key head become further queries of that head. So the cache is never
repeated, and any mask still applies; GroupQueryAttention would assume a causal one.
"""

from functools import partial

import onnx_ir as ir

from ....graph.basics import MICROSOFT, constant_of, is_op, name_of, sole_consumer
from ....graph.edits import take_over
from ....graph.op_ids import inherit_ids
from ....graph.symbols import Size, broadcast, total
from ..site import Edit, Site, required
from .caches import first_like, past_of
from .masks import bias_of, for_each_query, is_blank, visible_keys, without_blind_rows
from .matching import Attention, match_attention
from .operands import HEADS_FIRST, Operand
from .rotary import rotate
from .sizes import computed


def fuse(softmax: Site) -> Edit:
    """Fuse the attention around a Softmax.

    Where the length is free it always pays: the kernel is as fast on short inputs, and gains on
    long ones, whatever the lengths of the warm-up were.
    """
    found = match_attention(softmax)
    has_free_length = bool(found.keys.cache) or not isinstance(found.keys.length, int)
    first = first_like(softmax, found.keys.cache.input(0)) if found.keys.cache else None
    return Edit(found.nodes, partial(_write, found, first), always_pays=has_free_length)


def _write(found: Attention, first_cache: ir.Value | None) -> None:
    site, q, k, v = found.mixing, found.queries, found.keys, found.values
    batch, length, key_length = _sizes(found)
    operands = [_rows(site, q, batch, length), *(_rows(site, x, batch, key_length) for x in (k, v))]
    if found.groups > 1:
        apart = site.op("Reshape", operands[0], [0, 0, k.heads, found.groups, k.size])
        target = computed(site, [0, site.product(length, found.groups), k.heads * k.size])
        operands[0] = site.op("Reshape", site.op("Transpose", apart, perm=[0, 1, 3, 2, 4]), target)
    queries, keys = _bias_lengths(found, length, key_length)
    seen = total(k.cache.input_dims()[2], keys) if k.cache else keys
    bias = sees = None
    if found.masks:
        bias = bias_of(site, found.masks)
        bias, sees = without_blind_rows(site, bias) if found.zeroes_blind_rows else (bias, None)
    if bias is not None and not k.cache and _is_shared_by_heads(found):
        bias = site.op("Expand", bias, computed(site, [seen]))
        result = _on_visible_keys(found, operands, bias, length)
    else:
        bias = bias and for_each_query(site, bias, queries, seen, found.groups)
        result = _with_cache(found, operands, bias, first_cache)
    if found.groups > 1:
        target = computed(site, [0, length, found.groups, k.heads, k.size])
        result = site.op("Transpose", site.op("Reshape", result, target), perm=[0, 1, 3, 2, 4])
        result = site.op("Reshape", result, [0, 0, q.heads * q.size])
    _hand_on(found, result if sees is None else site.op("Mul", result, sees))


def _sizes(found: Attention) -> tuple[Size, Size, Size]:
    """Return the batch, the queries' length and the new keys', since the kernel cannot broadcast.

    With a cache, more masks or positions than sequences raise an error.
    """
    site, q, k, v = found.mixing, found.queries, found.keys, found.values
    if k.cache:
        return q.batch, q.length, k.length
    batch, _, length, _ = site.output_dims()
    if _keeps_the_queries_shape(found):
        batch, length = q.batch, q.length
    rotated = (site.dims(factor) or () for factor in k.rotary or ())
    return batch, length, broadcast(k.length, v.length, *(d[-2] for d in rotated if d[1:]))


def _bias_lengths(found: Attention, queries: Size, keys: Size) -> tuple[Size, Size]:
    """Return the lengths of the first cached attention with these masks, whose bias then serves.

    That needs a mask with a row for each query. The kernel raises an error if a length differs.
    """
    site = found.mixing
    rows = ((site.dims(mask.value) or ())[-2:-1] for mask in found.masks)
    if not found.keys.cache or all(each in ((), (1,)) for each in rows):
        return queries, keys
    return site.context.lengths.setdefault((site.node.graph, *found.masks), (queries, keys))


def _keeps_the_queries_shape(found: Attention) -> bool:
    """Tell whether the Reshape after the attention would fail on a result that has grown."""
    q, merge = found.queries, found.merge
    if merge is None or merge.output_dims()[:-1] != (q.batch, q.length):
        return False
    reader, width = sole_consumer(merge.output), merge.output_dims()[-1]
    if reader is not None and is_op(reader, "MatMul") and reader.inputs[0] is merge.output:
        width = (merge.dims(reader.inputs[1]) or (width,))[0]
    return width == q.heads * q.size


def _rows(site: Site, operand: Operand, batch: Size, length: Size) -> ir.Value:
    """Return the operand as [batch, length, heads * size], rotated."""
    x, order = operand.source, [operand.order[axis] for axis in HEADS_FIRST]
    dims = (operand.batch, operand.length, operand.heads * operand.size)
    split = x.producer()
    if order != sorted(order):
        x = site.op("Reshape", site.op("Transpose", x, perm=order), [0, 0, dims[2]])
    elif split is not None and is_op(split, "Reshape") and site.dims(split.inputs[0]) == dims:
        x = required(split.inputs[0])
    else:
        x = site.op("Reshape", x, [0, 0, dims[2]])
    if dims[:2] != (batch, length):
        x = site.op("Expand", x, computed(site, [batch, length, 1]))
    return rotate(site, x, operand.rotary, batch, length, operand.heads) if operand.rotary else x


def _is_shared_by_heads(found: Attention) -> bool:
    shapes = (found.mixing.dims(mask.value) or () for mask in found.masks)
    return all(dims[-3:-2] in ((), (1,)) for dims in shapes)


def _kernel(found: Attention, *inputs: ir.Value | None) -> ir.Node:
    """Return a node that is in no graph yet."""
    own = {"num_heads": found.keys.heads, "scale": found.scale, "domain": MICROSOFT}
    hint = f"{name_of(found.mixing.node)}_fused"
    node = found.mixing.context.editor.node("MultiHeadAttention", inputs, hint, **own)
    node.outputs[0].dtype = ir.DataType.FLOAT
    inherit_ids(node, *found.nodes)
    return node


def _with_cache(
    found: Attention, operands: list[ir.Value], bias: ir.Value | None, first_cache: ir.Value | None
) -> ir.Value:
    """Write the kernel, which also appends to any cache."""
    site, k = found.mixing, found.keys
    caches = [each.cache for each in (k, found.values) if each.cache]
    pasts = [past_of(site, c.input(0), first_cache, k.batch, k.heads, k.size) for c in caches]
    node = _kernel(found, *operands, *([None, None, bias, *pasts] if bias or pasts else []))
    node.resize_outputs(1 + len(caches))
    site.node.prepend(node)
    for cache, present in zip(caches, node.outputs[1:], strict=True):
        old = cache.output
        present.type, present.shape = old.type, old.shape
        take_over(present, old)
        old.name = site.context.editor.name(name_of(old))
    return node.outputs[0]


def _on_visible_keys(
    found: Attention, operands: list[ir.Value], bias: ir.Value, length: Size
) -> ir.Value:
    """Leave out the padding, and take the faster kernel without a bias if that leaves none."""
    site = found.mixing
    kept = visible_keys(site, bias)
    operands = [operands[0], *(site.op("Gather", x, kept, axis=1) for x in operands[1:])]
    bias = site.op("Gather", bias, kept, axis=3)
    extras = [None, None, for_each_query(site, bias, length, 1, found.groups)]
    kernels = {"then_branch": _kernel(found, *operands)}
    kernels["else_branch"] = _kernel(found, *operands, *extras)
    branches = {
        key: ir.Graph([], node.outputs, nodes=[node], name=name_of(node))
        for key, node in kernels.items()
    }
    result = site.op("If", is_blank(site, bias), **branches)
    result.dtype = ir.DataType.FLOAT
    return result


def _hand_on(found: Attention, result: ir.Value) -> None:
    """Give the result, [batch, length, heads * size], to what read the heads."""
    site, q, merge = found.mixing, found.queries, found.merge
    target = constant_of(merge.input(1)) if merge else None
    if merge and len(merge.output_dims()) in (2, 3) and (target is None or target[2:].all()):
        merge.node.replace_input_with(0, result)
        return
    heads = site.op("Reshape", result, [0, 0, q.heads, q.size])
    if found.turn:
        found.turn.replace_by(heads)
    else:
        site.replace_by(site.op("Transpose", heads, perm=HEADS_FIRST))
