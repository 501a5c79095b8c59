"""Sums the profiler's calls by kernel, and reads from them why a model is slow."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import onnx_ir as ir

from ..data.sample import Sample
from .clock import Timing
from .profiling import KernelCall, profile

# Their time is that of their subgraphs' kernels, which the profiler lists as well.
PARENTS = ("If", "Loop", "Scan", "SequenceMap", "BeamSearch", "GreedySearch", "Sampling")
_CONVERSIONS = ("QuantizeLinear", "DequantizeLinear", "DynamicQuantizeLinear")
# Known by name, because the profiler leaves out the weights that a kernel has packed.
_INTEGER = re.compile(r"^Q[A-Z]|Integer|Quantize|NBits")
_SHAPE_ONLY = ("Flatten", "Identity", "Reshape", "Shape", "Size", "Squeeze", "Unsqueeze")
_ROUNDS = 3
_BYTES = {"int8", "uint8"}
_INT8_ACCURACY_LEVEL = 4
_WITHIN_NOISE = 0.95
_TINY_MS = 0.1


@dataclass(frozen=True)
class Kernel:
    """`kind` is "integer", "float", "conversion" or "other". `calls` is for one run."""

    op_type: str
    kind: str
    calls: float
    share: float


def measure_kernels(model: ir.Model, options: Any, calls: Sample) -> tuple[Kernel, ...]:
    """The kernels that onnxruntime runs after its fusions, the costliest first."""
    runs = profile(model, options, [*calls.feeds] * _ROUNDS)
    in_float = _float_block_products(model)
    counts: dict[tuple[str, str], float] = defaultdict(float)
    times: dict[tuple[str, str], float] = defaultdict(float)
    for i, weight in enumerate(calls.weights):
        # Each call from its best round: the first plans memory, and any may be interrupted.
        for rounds in zip(*runs[i :: len(calls)], strict=False):
            call = min(rounds, key=lambda call: call.microseconds)
            if call.op_type not in PARENTS:
                key = call.op_type, "float" if call.name in in_float else _kind(call)
                counts[key] += weight
                times[key] += weight * max(call.microseconds, 1)
    return ranked_kernels(counts, times)


def ranked_kernels(
    counts: Mapping[tuple[str, str], float], times: Mapping[tuple[str, str], float]
) -> tuple[Kernel, ...]:
    """Both are by op type and kind."""
    total, keys = sum(times.values()), sorted(times, key=lambda key: -times[key])
    return tuple(Kernel(*key, round(counts[key], 6), times[key] / total) for key in keys)


def _float_block_products(model: ir.Model) -> set[str | None]:
    """Below the INT8 accuracy level, MatMulNBits only stores integers."""
    return {
        node.name
        for node in model.graph.all_nodes()
        if node.op_type == "MatMulNBits"
        and node.attributes.get_int("accuracy_level") != _INT8_ACCURACY_LEVEL
    }


def _kind(call: KernelCall) -> str:
    if call.op_type in _SHAPE_ONLY:
        return "other"
    types = {name.lower() for name, _ in (*call.inputs, *call.outputs)}
    has_float = any("float" in name or name == "double" for name in types)
    casts_codes = call.op_type == "Cast" and has_float and types & {*_BYTES, "int32"}
    if call.op_type in _CONVERSIONS or casts_codes:
        return "conversion"
    if _INTEGER.search(call.op_type) or types & _BYTES:
        return "integer"
    return "float" if has_float else "other"


def share_of(kind: str, kernels: Sequence[Kernel]) -> float:
    return float(sum(kernel.share for kernel in kernels if kernel.kind == kind))


def why_slower(timing: Timing, before: Sequence[Kernel], after: Sequence[Kernel]) -> str | None:
    """One sentence, which names the kind of kernel that accounts for most of the lost time."""
    if timing.speedup >= 1:
        return None
    if timing.speedup >= _WITHIN_NOISE:
        return "INT8 is no faster: the difference is within the noise of a timing."
    converting, integer = share_of("conversion", after), share_of("integer", after)
    # As shares of the INT8 model's time, in which the float model takes `speedup`.
    lost = 1 - timing.speedup
    added_float = share_of("float", after) - timing.speedup * share_of("float", before)
    if converting and not integer:
        cause = (
            "the runtime chose no integer kernel, so it does all the float work and also spends "
            f"{converting:.0%} of its time converting to and from INT8"
        )
    elif converting >= lost / 2:
        cause = (
            f"converting to and from INT8 takes {converting:.0%} of its time, which is more "
            "than its integer kernels save"
        )
    elif added_float >= lost / 2:
        cause = (
            f"its float kernels alone, led by {_costliest('float', after)}, take longer than the "
            "float model's, as when quantization breaks a fusion or a layout"
        )
    elif integer:
        cause = (
            f"its integer kernels, led by {_costliest('integer', after)}, take {integer:.0%} of "
            "its time and lose to the float ones at these shapes on this CPU"
        )
    else:
        cause = "it runs no integer kernel"
    if timing.baseline.median_ms < _TINY_MS:
        cause += "; a run this short is mostly the fixed cost of each call, which INT8 cannot cut"
    return f"INT8 is slower because {cause}."


def _costliest(kind: str, kernels: Sequence[Kernel]) -> str:
    return next(kernel.op_type for kernel in kernels if kernel.kind == kind)
