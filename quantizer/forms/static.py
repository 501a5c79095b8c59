"""Static INT8:  op(x, w, b)  ->  DQ(Q(op(DQ(Q(x)), DQ(w), DQ(int32 b)))).

onnxruntime fuses each such group into one integer kernel.
"""

from dataclasses import replace

import numpy as np
import onnx_ir as ir

from ..core.choices import Form
from ..graph.basics import Array, name_of
from ..ops.op import Family, Op
from ..ops.op_spec import Role
from ..ops.op_table import HARD_SIGMOID
from ..plan import OpPlan
from ..propagation import QuantParams
from .builder import Builder
from .form_spec import Cost, FormSpec, Inputs
from .operands import layer_bias, layer_codes
from .products import add_bias, integer_product, layer_matrix
from .smoothed_input import smoothed_input


def _write(b: Builder, op: Op, plan: OpPlan) -> list[ir.Value]:
    if op.role is not Role.LAYER:
        return _weightless(b, op)
    return _shared_grid_layer(b, op, plan) if plan.input is None else _own_grid_layer(b, op, plan)


def _own_grid_layer(b: Builder, op: Op, plan: OpPlan) -> list[ir.Value]:
    """A static product from floats to floats, which adds its bias inside the kernel."""
    # The order of the constants is a part of what a released plan replays to.
    x, w, grid = smoothed_input(b, op, plan), layer_matrix(b, op, plan), plan.input
    assert grid is not None
    step, zero_point = b.grid(grid, name_of(x))
    codes = b.once(("own grid", x, step, zero_point), lambda: b.quantize(x, grid, name_of(x)))
    if not b.target.products_as_qdq:
        return [integer_product(b, codes, step, zero_point, w)]
    rows = b.once(("own rows", codes), lambda: b.dequantize(codes, grid, name_of(x)))
    weight = b.op("DequantizeLinear", w.codes, w.steps, w.zero_point, axis=1, domain=b.qdq_domain)
    y = b.node("MatMul", rows, weight)
    y.name = op.name if b.graph is op.node.graph else y.name
    return [add_bias(b, y.outputs[0], w.bias)]


def _shared_grid_layer(b: Builder, op: Op, plan: OpPlan) -> list[ir.Value]:
    ((connection, params),) = plan.weights.items()
    source = op.weights[connection]
    x, input_params = b.on_grid(op.data[0]), b.scales[name_of(op.data[0])]
    codes = b.weight_codes(layer_codes(op, plan, connection), source)
    inputs = [x, b.dequantize(codes, params, name_of(source))]
    bias = layer_bias(op, plan)
    if bias is not None and b.target.int32_bias:
        inputs.append(_int32_bias(b, bias, input_params, params))
    elif bias is not None:
        inputs.append(b.constant(bias, f"{b.scope}_bias"))
    if op.spec is not None and op.spec.bias is None:  # the op has no input for one
        y = b.copy(op.node, *inputs[:2]).outputs[0]
        y = y if bias is None else b.op("Add", y, inputs[2])
    else:
        y = b.copy(op.node, *inputs).outputs[0]
    if plan.writes_codes:
        return [b.round_trip(y, name_of(op.outputs[0]))]
    return [b.fence(y) if _readers_stop_fusion(b, op) and not b.target.fused_ops else y]


def _readers_stop_fusion(b: Builder, op: Op) -> bool:
    """Whether the runtime would leave a layer that writes floats on a float kernel."""
    readers = {node.op_type for node in op.outputs[0].consumers()}
    return (
        name_of(op.outputs[0]) in b.scales  # a Q beside other readers
        or not readers.isdisjoint(("Relu", "Clip"))  # it then expects a Q after the clamp
        or "Expand" in readers  # it may drop this one, and so meet any other
        or (op.bias is None and "Add" in readers)  # the two would become a float Gemm
    )


def _int32_bias(b: Builder, bias: Array, x: QuantParams, w: QuantParams) -> ir.Value:
    step = x.scale * w.scale
    codes = np.rint(bias.astype(np.float64) / step).astype(np.int32)
    return b.op(
        "DequantizeLinear",
        b.constant(codes, f"{b.scope}_bias"),
        b.constant(step, f"{b.scope}_bias_scale"),
        b.constant(np.zeros(np.shape(step), np.int32), "bias_zero_point"),
        axis=None if w.axis is None else 0,
        domain=b.qdq_domain,
    )


def _weightless(b: Builder, op: Op) -> list[ir.Value]:
    if op.grid is not None:
        return _imported_pair(b, op)
    if op.spec is HARD_SIGMOID and b.target.clips_integers:
        return [_hard_sigmoid(b, op)]
    if _keeps_codes(b, op):
        name = name_of(op.outputs[0])
        return [b.restore(_clamp(b, b.codes(op.data[0]), op.bounds, b.scales[name]), name)]
    inputs = [b.on_grid(v) if v is not None and v in op.data else v for v in op.node.inputs]
    node = b.copy(op.node, *inputs)
    if op.op_type == "AveragePool":
        node.attributes.pop("dilations", None)  # all 1, but the kernel rejects the attribute
    outputs = [value for value in node.outputs if value.name]
    return [b.round_trip(new, name_of(old)) for old, new in zip(op.outputs, outputs, strict=True)]


def _hard_sigmoid(b: Builder, op: Op) -> ir.Value:
    """Clip(alpha x + beta, 0, 1) is an Add: alpha joins the input's step, and the grid clips."""
    (x,), name = op.data, name_of(op.outputs[0])
    grid, beta = b.scales[name_of(x)], op.view.attribute("beta")
    sloped = replace(grid, scale=grid.scale * np.float32(op.view.attribute("alpha")))
    exact = b.target.activations.for_range(beta, beta)
    offset = b.dequantize(
        b.exact_constant(exact.quantize(np.array(beta)), "offset"), exact, "offset"
    )
    line = b.op("Add", b.dequantize(b.codes(x), sloped, name_of(x)), offset)
    codes = b.quantize(line, b.scales[name], name)
    return b.restore(_clamp(b, codes, (0, 1), b.scales[name]), name)


def _imported_pair(b: Builder, op: Op) -> list[ir.Value]:
    """A Q/DQ pair of the user's model, written in the target's type and merged with our own."""
    x, names = op.node.inputs[0], [name_of(value) for value in op.outputs]
    assert x is not None
    own = b.scales.get(name_of(x))
    return [
        b.restore(b.codes(x), name)
        if own is not None and replace(own, origin=b.scales[name].origin) == b.scales[name]
        else b.round_trip(x, name)
        for name in names
    ]


def _keeps_codes(b: Builder, op: Op) -> bool:
    """Whether the op can vanish: its output is its input's codes, at most clamped."""
    if op.role is Role.RESCALING or op.op_type not in ("Identity", "Mul", "Relu", "Clip"):
        return False
    before, after = b.scales[name_of(op.data[0])], b.scales[name_of(op.outputs[0])]
    if not b.target.clips_integers and _cuts(op.bounds, after):
        return False
    same_step = np.isclose(before.scale * op.factor, after.scale, rtol=1e-6, atol=0)
    return bool(same_step and before.zero_point == after.zero_point)


def _cuts(bounds: tuple[float, float], params: QuantParams) -> bool:
    """Whether the bounds cut off any quantized value."""
    low, high = params.quantize(np.array(bounds, np.float64))
    return bool(low > np.iinfo(params.dtype).min or high < np.iinfo(params.dtype).max)


def _clamp(
    b: Builder, codes: ir.Value, bounds: tuple[float, float], params: QuantParams
) -> ir.Value:
    if not _cuts(bounds, params):
        return codes
    low, high = params.quantize(np.array(bounds, np.float64))
    return b.op("Clip", codes, b.exact_constant(low, "low"), b.exact_constant(high, "high"))


def _takes(op: Op) -> bool:
    return op.family in (Family.CONV, Family.PRODUCT) if op.weights else op.role is not None


def _input_grid(inputs: Inputs) -> QuantParams:
    ends = inputs.margin * inputs.real
    return inputs.spec.for_range(float(ends.min()), float(ends.max()))


def _input_steps(inputs: Inputs) -> Array:
    return np.asarray(float(_input_grid(inputs).scale))


STATIC = FormSpec(
    Form.STATIC,
    "integer arithmetic, with ranges fixed at warm-up",
    "var(--blue)",
    _takes,
    _write,
    Cost("integer_product", nodes=2, input_passes=1),
    _input_steps,
    _input_grid,
    writes_qdq=True,
    calibrated=True,
    pair_safe=True,
)
