"""Times finished models against the user's own file."""

from collections.abc import Iterable
from dataclasses import replace

import onnx_ir as ir

from ..config import QuantizerConfig
from ..data.sample import Sample
from ..runtime.clock import Timing, time_in_turn, warm_up
from ..runtime.draws import with_fixed_draws
from .target_runtime import kernels_of, opener_for

CLEARLY_FASTER = 1.5  # a result below this speedup is profiled, and its report says why
_SECONDS = 0.25


def time_against(
    reference: ir.Model, models: Iterable[ir.Model], calls: Sample, config: QuantizerConfig
) -> list[Timing]:
    """Time the `models` in turn with the `reference`, and profile the first if it gains little."""
    result, *others = models
    # Random draws are fixed, since they may set how much work a call is.
    fixed = map(with_fixed_draws, [reference, result, *others])
    sessions = [opener_for(config)(model, config.threads) for model in fixed]
    if warm_up(sessions, calls) > _SECONDS:
        calls = calls.distinct()  # a slow call stands for all with its shapes
    timings = time_in_turn(sessions, calls, config.threads, _SECONDS)
    del sessions  # profiling opens its own
    if timings[0].speedup < CLEARLY_FASTER:
        timings[0] = replace(timings[0], kernels=kernels_of(config, result, calls))
    return timings
