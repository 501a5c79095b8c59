"""An integer product of two activations, each with one scale that is found at run time.

Both take unsigned codes. No bound on a weight can help here, and unsigned by unsigned is the one
product that saturates on no CPU. With VNNI it is as fast as the others.
"""

from dataclasses import replace

import onnx_ir as ir

from ..ops.op import Op
from ..plan import OpPlan
from .builder import Builder
from .dynamic import DYNAMIC, dynamic_codes
from .form_spec import INTEGER_PRODUCT, Cost


def _write(b: Builder, op: Op, plan: OpPlan) -> list[ir.Value]:
    left, right = (dynamic_codes(b, value) for value in op.data)
    sums = b.op("MatMulInteger", left[0], right[0], left[2], right[2])
    return [b.op("Mul", b.op("Cast", sums, to=ir.DataType.FLOAT), b.op("Mul", left[1], right[1]))]


INTEGER_ATTENTION = replace(
    DYNAMIC,
    takes=lambda op: op.multiplies_activations,
    write=_write,
    cost=Cost(1.5 * INTEGER_PRODUCT, nodes=3, input_passes=2.5),
    pair_safe=False,
    needs_tuning="a product of two activations is quantized only where tuning finds that it pays",
)
