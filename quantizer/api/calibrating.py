"""Calibrate once, quantize many times: makes a `Calibration`, and takes one up again."""

from concurrent.futures import Executor
from functools import partial
from typing import Any

from ..config import QuantizerConfig, own_config
from ..core.errors import ConfigError, DataError
from ..core.loading import ModelSource
from ..core.progress import track
from ..data.feeds import list_shards
from ..data.padding import Mask, find_masks
from ..data.warmup import Warmup
from ..judge.judging import Evidence
from ..passes.rewrite import load_rules, rewrites_of
from ..passes.source import Source, open_source, prepare_source, run_passes
from ..planning import pose_problem, tensors_to_observe
from ..runtime.crew import check_executor
from ..runtime.drivers import lazy_runner
from ..runtime.observer import collect_from
from ..runtime.sessions import core_count, open_briefly
from ..tuning import apply_sure_passes
from .recording_calls import calls_for
from .saved_calibration import Calibration
from .workers import collect_on


def calibrate(
    model: ModelSource,
    config: QuantizerConfig | None = None,
    warmup_batches: Any = None,
    *,
    executor: Executor | None = None,
    in_flight: int = 16,
) -> Calibration:
    """Collect the statistics that `quantize` needs, whatever rules or exclusions it then gets.

    With an `executor`, its workers run the batches, at most `in_flight` at a time. They read a
    list or folder of files themselves.
    """
    config = own_config(config)
    check_executor(executor)
    if not isinstance(in_flight, int) or in_flight < 1:
        raise ConfigError(f"in_flight must be a whole number of 1 or more, not {in_flight!r}.")
    source = open_source(model)
    warmup = open_warmup(warmup_batches, source, config)
    warmup.require()
    source = prepare_source(source, config, warmup.given)
    source = apply_sure_passes(run_passes(source, config, warmup.first), config, warmup.first)
    masks = masks_of(source, config, warmup)
    tensors = _every_useful_tensor(source, config)
    problem = pose_problem(source, config, Evidence(masks))
    if executor is None:
        observer = problem.observer(tensors)
        histograms, count = collect_from(warmup, observer, core_count(), problem.channel_axes)
    else:
        files = list_shards(warmup.data)
        shards = track(files, "calibrate", config.progress) if len(files) > 1 else warmup
        histograms, count = collect_on(executor, model, problem, tensors, shards, in_flight)
    names = tuple(rule.name for rule in load_rules(config.rewrite_files, config.rewrites))
    return Calibration(histograms, count, source.fingerprint, source.steps, names)


def open_warmup(batches: Any, source: Source, config: QuantizerConfig) -> Warmup:
    """The batches, or else the config's data."""
    data = config.warmup_data if batches is None else batches
    data = calls_for(data, [source.model], config, [source.fingerprint])
    return Warmup(data, source.model.graph, config.warmup_batch_size, config.progress)


def masks_of(source: Source, config: QuantizerConfig, warmup: Warmup) -> tuple[Mask, ...]:
    opener = partial(open_briefly, libraries=config.custom_op_libraries)
    return find_masks(warmup.first, lazy_runner(source.model, opener))


def _every_useful_tensor(source: Source, config: QuantizerConfig) -> list[str]:
    """Rules and exclusions only take ops off the integers, so the defaults need the most."""
    tensors: set[str] = set()
    for each in (config, QuantizerConfig(custom_ops=config.custom_ops)):
        problem = pose_problem(source, each)
        tensors.update(tensors_to_observe(problem, before_clamps=True))
    return sorted(tensors)


def check_calibration(calibration: Calibration, source: Source, config: QuantizerConfig) -> None:
    if calibration.fingerprint != source.fingerprint:
        raise DataError("The calibration was made for another model. Call calibrate() on this one.")
    wanted = {rule.name for rule in load_rules(config.rewrite_files, config.rewrites)}
    asked_for = wanted - {
        rule.name for rule in load_rules((), {}) if rule.name not in config.rewrites
    }
    applied = {rewrite.name for rewrite in rewrites_of(calibration.steps) if rewrite.accepted}
    if differing := sorted((applied - wanted) | (asked_for - set(calibration.rule_names))):
        raise ConfigError(
            f"The calibration was made with other rewrite rules ({', '.join(differing)}). Give "
            "calibrate() and quantize() the same rewrites and rewrite_files."
        )
