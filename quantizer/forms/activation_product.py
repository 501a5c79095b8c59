"""An integer product of two activations, each with one scale that is found at run time.

Both take unsigned codes. No bound on a weight can help here, and unsigned by unsigned is the one
product that saturates on no CPU. With VNNI it is as fast as the others. In a batch of
matrices, as in attention, each sample gets its own scales.
"""

from dataclasses import replace

import onnx_ir as ir

from ..ops.op import Op
from ..ops.samples import reads_one_sample
from ..plan import OpPlan
from .builder import Builder
from .dynamic import DYNAMIC, dynamic_codes
from .form_spec import Cost
from .per_sample import per_sample, scan_samples


def _rank(op: Op) -> int:
    """That of both operands, or 0 if they differ or are not known."""
    ranks = {0 if value.shape is None else len(value.shape) for value in op.data}
    return ranks.pop() if len(ranks) == 1 else 0


def _write(b: Builder, op: Op, plan: OpPlan) -> list[ir.Value]:
    def kernel(*operands: ir.Value) -> list[ir.Value]:
        left, right = (dynamic_codes(b, value) for value in operands)
        sums = b.op("MatMulInteger", left[0], right[0], left[2], right[2])
        floats = b.op("Cast", sums, to=ir.DataType.FLOAT)
        return [b.op("Mul", floats, b.op("Mul", left[1], right[1]))]

    if plan.batch_dependent or _rank(op) < 3 or reads_one_sample(op):
        return kernel(*op.data)
    count = b.op("Max", *(b.size(value, 0) for value in op.data))

    def in_turn() -> list[ir.Value]:
        shape = b.op("Concat", count, b.ints(*[1] * (_rank(op) - 1)), axis=0)  # one may broadcast
        return scan_samples(b, kernel, [b.op("Expand", x, shape) for x in op.data], [0, 0], [0])

    return per_sample(b, kernel, op.data, count, in_turn)


INTEGER_ATTENTION = replace(
    DYNAMIC,
    takes=lambda op: op.multiplies_activations,
    write=_write,
    cost=Cost("pair_product", nodes=3, input_passes=2.5),
    pair_safe=False,
    keeps_samples_apart=lambda op: _rank(op) >= 3,
    needs_tuning="a product of two activations is quantized only where tuning finds that it pays",
)
