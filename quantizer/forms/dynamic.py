"""Integer products whose input gets one scale, found at run time."""

from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from ..core.choices import Form
from ..graph.basics import Array
from ..ops.op import Family, Op
from ..plan import OpPlan
from .builder import Builder
from .form_spec import Cost, FormSpec, Inputs
from .products import Matrix, add_bias, layer_matrix
from .smoothed_input import smoothed_input


def dynamic_codes(b: Builder, x: ir.Value) -> Sequence[ir.Value]:
    """The codes, their step and their zero point."""
    return b.once(("dynamic", x), lambda: b.node("DynamicQuantizeLinear", x, outputs=3).outputs)


def dynamic_product(b: Builder, x: ir.Value, w: Matrix) -> ir.Value:
    """Standard ops, which onnxruntime fuses into DynamicQuantizeMatMul."""
    codes, step, zero_point = dynamic_codes(b, x)
    sums = b.op("MatMulInteger", codes, w.codes, zero_point, w.zero_point)
    y = b.op("Mul", b.op("Cast", sums, to=ir.DataType.FLOAT), b.op("Mul", step, w.steps))
    return add_bias(b, y, w.bias)


def _write(b: Builder, op: Op, plan: OpPlan) -> list[ir.Value]:
    return [dynamic_product(b, smoothed_input(b, op, plan), layer_matrix(b, op, plan))]


def _input_steps(inputs: Inputs) -> Array:
    widths = inputs.padded.max((1, 2), initial=0) - inputs.padded.min((1, 2), initial=0)
    return np.asarray(np.sqrt(np.mean(np.square(widths, dtype=np.float64))) / 255)


DYNAMIC = FormSpec(
    Form.DYNAMIC,
    "integer arithmetic, with one input scale found at run time",
    "#1a9e77",
    lambda op: op.family is Family.PRODUCT,
    _write,
    Cost("integer_product", nodes=1.5, input_passes=1.5),
    _input_steps,
    pair_safe=True,
    batch_dependent=True,
)
