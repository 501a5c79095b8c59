"""Times finished models against the user's own file."""

from collections.abc import Iterable

import onnx_ir as ir

from ..config import QuantizerConfig
from ..data.sample import Sample
from ..runtime.clock import Timing, time_in_turn
from ..runtime.draws import with_fixed_draws
from ..runtime.sessions import Session
from .target_runtime import opener_for

_SECONDS = 0.3  # for each model


def time_against(
    reference: ir.Model, models: Iterable[ir.Model], calls: Sample, config: QuantizerConfig
) -> list[Timing]:
    """Time each of the `models` in turn with the `reference`."""

    def session(model: ir.Model) -> Session:
        """With fixed draws, since they may set how much work a call is."""
        return opener_for(config)(with_fixed_draws(model), config.threads)

    baseline = session(reference)
    pairs = ([baseline, session(model)] for model in models)
    return [time_in_turn(pair, calls, config.threads, _SECONDS, hurry=True) for pair in pairs]
