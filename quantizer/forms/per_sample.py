"""Runs a kernel that finds one scale for all of its input on each sample of a batch in turn."""

from collections.abc import Callable, Sequence

import onnx_ir as ir

from .builder import Builder

Kernel = Callable[..., list[ir.Value]]  # it adds its nodes, from its inputs to its outputs


def per_sample(
    b: Builder,
    kernel: Kernel,
    inputs: Sequence[ir.Value],
    count: ir.Value,
    in_turn: Callable[[], list[ir.Value]],
) -> list[ir.Value]:
    """Takes `in_turn` only for a `count` above 1: a Scan slows short calls, and fails on none."""
    whole = b.subgraph(lambda: kernel(*inputs))
    choice = b.node(
        "If",
        b.op("Greater", count, b.ints(1)),
        outputs=len(whole.outputs),
        then_branch=b.subgraph(in_turn),
        else_branch=whole,
    )
    return list(choice.outputs)


def scan_samples(
    b: Builder, kernel: Kernel, inputs: Sequence[ir.Value], axes: list[int], results: list[int]
) -> list[ir.Value]:
    """The samples lie along `axes` of the inputs, and along the axes `results` of the outputs."""

    def one_sample(*slices: ir.Value) -> list[ir.Value]:
        made = kernel(*(b.op("Unsqueeze", x, b.ints(a)) for x, a in zip(slices, axes, strict=True)))
        return [b.op("Squeeze", y, b.ints(axis)) for y, axis in zip(made, results, strict=True)]

    body = b.subgraph(one_sample, inputs=len(inputs))
    for inner, outer in zip(body.inputs, inputs, strict=True):
        inner.dtype = outer.dtype or ir.DataType.FLOAT
    scan = b.node(
        "Scan",
        *inputs,
        outputs=len(results),
        body=body,
        num_scan_inputs=len(inputs),
        scan_input_axes=axes,
        scan_output_axes=results,
    )
    return list(scan.outputs)
