"""Runs a kernel that finds one scale for all of its input on each sample of a batch in turn."""

from collections.abc import Callable

import onnx_ir as ir

from ..ops.op import Op
from ..plan import OpPlan
from .builder import Builder


def has_one_scale(op: Op, plan: OpPlan) -> bool:
    """Tell whether one scale may span the op's whole input."""
    return plan.batch_dependent or op.reads_one_sample


def per_sample(
    b: Builder,
    kernel: Callable[..., list[ir.Value]],
    inputs: list[ir.Value],
    count: ir.Value,
    input_axes: list[int],
    output_axes: list[int],
    broadcast_rank: int = 0,
) -> list[ir.Value]:
    """Scan `kernel` over `count` samples. With a `broadcast_rank`, an input may hold only one.

    A `count` up to 1 runs the kernel directly: a Scan slows short calls, and fails on none.
    """

    def one_sample(*slices: ir.Value) -> list[ir.Value]:
        made = kernel(*b.along("Unsqueeze", slices, input_axes))
        return b.along("Squeeze", made, output_axes)

    def in_turn() -> list[ir.Value]:
        full = inputs
        if broadcast_rank:
            shape = b.op("Concat", count, b.ints(*[1] * (broadcast_rank - 1)), axis=0)
            full = [b.op("Expand", x, shape) for x in inputs]
        body = b.subgraph(one_sample, inputs=len(full))
        for inner, outer in zip(body.inputs, full, strict=True):
            inner.dtype = outer.dtype or ir.DataType.FLOAT
        scan = b.node(
            "Scan",
            *full,
            outputs=len(output_axes),
            body=body,
            num_scan_inputs=len(full),
            scan_input_axes=input_axes,
            scan_output_axes=output_axes,
        )
        return list(scan.outputs)

    whole = b.subgraph(lambda: kernel(*inputs))
    return b.branch(b.op("Greater", count, b.ints(1)), b.subgraph(in_turn), whole)
