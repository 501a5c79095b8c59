"""Estimates run times in nanoseconds, from a table of kernel rates and the shapes at warm-up."""

import math
from collections.abc import Mapping

from ..core.choices import Form
from ..forms import spec_of
from ..ops.layers import LSTM
from ..ops.op import Family, Op
from ..planning import FloatGraph
from ..statistics.work import Work
from ..targets.rates import Rates
from .regions import Regions

_VIEWS = ("Flatten", "Identity", "Reshape", "Shape", "Squeeze", "Unsqueeze")  # they copy nothing
# These fuse with nothing, and reading their operands takes as long as another node.
_MOVES = ("Concat", "Gather", "GatherElements", "Pad", "Range", "Slice", "Split", "Transpose")
_FUSED_SHARE = 0.5  # of the other ops without weights, which the runtime merges into others
_LANES, _FLOAT_LANES = 16, 8  # the integers, and the floats, that a kernel takes at once
_TILE_ROWS = 4  # an integer product takes no less time for fewer rows
_CACHE_BYTES, _CACHED_SHARE = 8 << 20, 0.4  # a small model's weights stay in the CPU's cache
_DENSE_CHANNELS = 4  # the values that an integer kernel multiplies and adds at once
_ATTENTION_NODES, _SOFTMAX_PASSES = 12, 3  # what the fused kernel's set-up and Softmax amount to


def float_time(graph: FloatGraph, work: Mapping[str, Work], rates: Rates) -> float:
    """Estimate an average call of the float model."""
    layers = (op for op in graph.choosers if op.name in work)
    own = sum(layer_time(graph, op, Form.FLOAT, work[op.name], rates) for op in layers)
    return own + weightless_time(graph, work, rates)


def fastest_time(graph: FloatGraph, work: Mapping[str, Work], rates: Rates) -> float:
    """Estimate an average call with every layer in its fastest form, whatever its error."""
    total, gains = weightless_time(graph, work, rates), {}
    for op in (op for op in graph.choosers if op.name in work):
        fixed = graph.constraints[op.name].form
        times = {f: layer_time(graph, op, f, work[op.name], rates) for f in op.forms}
        if op.family is Family.CONV and Form.STATIC in op.forms and not fixed:
            total += times[Form.FLOAT]
            gains[op.name] = times[Form.FLOAT] - times[Form.STATIC]
        else:
            total += times[fixed] if fixed in times else min(times.values())
    inside, borders = Regions(graph, work, rates).divide(gains)
    return total + borders - sum(gains[name] for name in inside)


def weightless_time(graph: FloatGraph, work: Mapping[str, Work], rates: Rates) -> float:
    """Estimate the ops that have no form to choose."""
    choosers = {op.name for op in graph.choosers}
    others = (op for name, op in graph.ops.items() if name in work and name not in choosers)
    return sum(_weightless_time(op, work[op.name], rates) for op in others)


def _weightless_time(op: Op, work: Work, rates: Rates) -> float:
    if op.op_type == "MultiHeadAttention":
        return _attention_time(op, work, rates)
    if op.op_type == "Resize":  # with the channels last, as integer Convs keep them
        return work.calls * rates.node + work.outputs * rates.unfolding
    if op.op_type in _MOVES:
        return 2 * work.calls * rates.node + work.outputs * rates.value * _FUSED_SHARE
    values = 0 if op.op_type in _VIEWS else work.outputs
    return (work.calls * rates.node + values * rates.value) * _FUSED_SHARE


def _attention_time(op: Op, work: Work, rates: Rates) -> float:
    time = work.calls * _ATTENTION_NODES * rates.node + 4 * work.inputs * rates.value
    for (queries, keys), share in work.shapes.items():
        scores = math.prod(queries[:2]) * keys[-2] * op.node.attributes.get_int("num_heads", 1)
        time += share * 2 * math.prod(queries) * keys[-2] * rates.float_product
        time += share * scores * _SOFTMAX_PASSES * rates.value * _FUSED_SHARE
    return time


def layer_time(
    graph: FloatGraph, op: Op, form: Form, work: Work, rates: Rates, smoothed: bool = False
) -> float:
    """Estimate one layer in one form. A Conv's borders are left out: its neighbours set them."""
    if op.family is Family.LOOKUP:
        return work.calls * rates.node + work.outputs * rates.value
    cost = spec_of(op, form).cost
    rate: float = getattr(rates, cost.kernel)
    if op.layer is None:  # a product of two activations is a small product for each head
        time = work.calls * cost.nodes * rates.node
        for (left, right), share in work.shapes.items():
            time += share * math.prod(left) * (right[-1] if len(right) > 1 else 1) * rate
            time += share * (math.prod(left) + math.prod(right)) * cost.input_passes * rates.value
        return time
    size = sum(op.weight(connection).size for connection in op.weights)
    uses = op.layer.uses(op, work.inputs, work.outputs)
    reads = work.steps if op.family is Family.RECURRENT else work.calls
    if op.layer is LSTM and form.is_integer and not graph.mixes_samples(op, form):
        reads = uses  # it takes one sample at a time
    reading = reads * size * (1 if form.is_integer else 4) * rates.weight_byte
    reading *= _CACHED_SHARE if graph.source.size < _CACHE_BYTES else 1
    if op.op_type in ("Conv", "ConvTranspose"):
        return reading + work.calls * rates.node + _conv_time(op, form, uses, work, rates)
    if cost.step_nodes:
        nodes = (work.steps * op.groups + work.calls) * cost.step_nodes
        return reading + uses * size * rate + nodes * rates.node
    if cost.kernel == "integer_product" and op.family is Family.PRODUCT:
        rows = ((math.prod(shapes[0][:-1]), share) for shapes, share in work.shapes.items())
        uses += sum(share * max(_TILE_ROWS - count, 0) for count, share in rows)
    extra = smoothed and form.is_integer
    values = (cost.input_passes + extra) * work.inputs + cost.output_passes * work.outputs
    nodes = (cost.nodes + extra) * work.calls
    return reading + uses * size * rate + nodes * rates.node + values * rates.value


def _conv_time(op: Op, form: Form, positions: float, work: Work, rates: Rates) -> float:
    weight = op.weight()
    products = positions * weight.size
    if form.is_integer and op.is_depthwise:
        return products * rates.integer_depthwise * (rates.unaligned if op.groups % _LANES else 1)
    if form.is_integer and weight.shape[1] % _DENSE_CHANNELS:  # a slower kernel, which unfolds
        unfolding = positions * weight[0].size * op.groups * rates.unfolding
        return float(products * rates.integer_conv * rates.unaligned + unfolding)
    if form.is_integer:
        return products * rates.integer_conv
    if op.family is Family.CONV and weight.ndim == 4:
        return products * (rates.float_depthwise if op.is_depthwise else rates.float_conv)
    # Any other unfolds its input, and makes a matrix product for each sample and group.
    lanes = max(positions, work.steps * _FLOAT_LANES)
    is_pointwise = op.family is Family.CONV and weight[0, 0].size == 1
    unfolded = 0 if is_pointwise else positions * weight[0].size * op.groups
    return lanes * weight.size * rates.float_product + unfolded * rates.unfolding
