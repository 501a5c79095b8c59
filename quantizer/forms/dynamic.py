"""Writes integer products in which each activation gets one scale, found at run time.

In a product of two activations both are unsigned. No bound on a weight can help there, and unsigned
by unsigned is the one product that saturates on no CPU. With VNNI it is as fast as the others.
"""

from dataclasses import replace

import numpy as np
import onnx_ir as ir

from ..core.choices import Form
from ..graph.basics import Array
from ..ops.op import Family, Op
from ..plan import OpPlan
from .builder import Builder
from .form_spec import Cost, FormSpec, Inputs
from .operands import Matrix, add_bias, integer_sums, layer_matrix
from .per_sample import has_one_scale, per_sample
from .smoothing import smoothed_input


def _quantize(b: Builder, x: ir.Value) -> Matrix:
    node = b.once(("dynamic", x), lambda: b.node("DynamicQuantizeLinear", x, outputs=3))
    return Matrix(*node.outputs)


def _multiply(b: Builder, x: Matrix, w: Matrix) -> ir.Value:
    return add_bias(b, b.op("Mul", integer_sums(b, x, w), b.op("Mul", x.scale, w.scale)), w.bias)


def dynamic_product(b: Builder, x: ir.Value, w: Matrix) -> ir.Value:
    """Return x @ w + bias from standard ops, which onnxruntime fuses into DynamicQuantizeMatMul."""
    return _multiply(b, _quantize(b, x), w)


def _write_layer(b: Builder, op: Op, plan: OpPlan) -> list[ir.Value]:
    return [dynamic_product(b, smoothed_input(b, op, plan), layer_matrix(b, op, plan))]


def _input_scale(inputs: Inputs) -> Array:
    widths = inputs.padded.max((1, 2), initial=0) - inputs.padded.min((1, 2), initial=0)
    return np.asarray(np.sqrt(np.mean(np.square(widths, dtype=np.float64))) / 255)


def _rank(op: Op) -> int:
    """Return the rank of both operands, or 0 if they differ or are not known."""
    ranks = {len(value.shape or ()) for value in op.data}
    return ranks.pop() if len(ranks) == 1 else 0


def _write_attention(b: Builder, op: Op, plan: OpPlan) -> list[ir.Value]:
    """Multiply two activations. In a batch of matrices, each sample gets its own scales."""

    def kernel(left: ir.Value, right: ir.Value) -> list[ir.Value]:
        return [_multiply(b, _quantize(b, left), _quantize(b, right))]

    if has_one_scale(op, plan) or _rank(op) < 3:
        return kernel(*op.data)
    count = b.op("Max", *(b.size(value, 0) for value in op.data))
    return per_sample(b, kernel, op.data, count, [0, 0], [0], broadcast_rank=_rank(op))


DYNAMIC = FormSpec(
    Form.DYNAMIC,
    "integer arithmetic, with one input scale found at run time",
    "#1a9e77",
    lambda op: op.family is Family.PRODUCT,
    _write_layer,
    Cost("integer_product", nodes=1.5, input_passes=1.5),
    _input_scale,
    pair_safe=True,
    batch_dependent=True,
)
INTEGER_ATTENTION = replace(
    DYNAMIC,
    takes=lambda op: op.multiplies_activations,
    write=_write_attention,
    cost=Cost("pair_product", nodes=3, input_passes=2.5),
    pair_safe=False,
    keeps_samples_apart=lambda op: _rank(op) >= 3,
    needs_tuning="a product of two activations is quantized only where tuning finds that it pays",
)
