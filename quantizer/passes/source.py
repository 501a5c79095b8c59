"""The user's model, taken through the passes that keep it float."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache

import onnx_ir as ir

from ..config import QuantizerConfig
from ..core.errors import QuantizerError
from ..evaluation.checker import Checker
from ..graph.basics import Feed
from ..graph.op_ids import SourceOp, tag_ops
from ..io.loading import ModelSource, fingerprint, load_model, model_size
from .interface import defaults_step
from .opset_check import must_keep_opset
from .pass_table import PASSES, pass_of
from .prepare import PREPARE
from .rewrite import warn_of_refused_rules
from .step import Pass, Step
from .user_names import UserNames, read_names


@dataclass(frozen=True)
class Source:
    """`ops`, `fingerprint` and `size` are those of the user's model; `model` is what it became."""

    model: ir.Model
    ops: list[SourceOp]
    fingerprint: str
    size: int  # in bytes, external data included
    steps: tuple[Step, ...] = ()
    names: UserNames = field(default_factory=UserNames)

    def after(self, step: Step, model: ir.Model | None = None) -> "Source":
        """Return a copy with one more step, and with the `model` that it made if it made one."""
        return replace(self, model=model or self.model, steps=(*self.steps, step))


def open_source(model: ModelSource) -> Source:
    """Before any pass."""
    loaded = load_model(model)
    return Source(
        loaded, tag_ops(loaded), fingerprint(loaded), model_size(loaded), names=read_names(loaded)
    )


def prepare_source(source: Source, config: QuantizerConfig, feed: Feed) -> Source:
    """The passes that all others rely on. `feed` is empty if there is no data."""
    source = apply_steps(source, [defaults_step(source.model, feed)])
    args = {"keep_opset": True} if feed and must_keep_opset(source.model, config, feed) else {}
    return apply_steps(source, [Step(PREPARE.name, args)])


def load_source(model: ModelSource) -> Source:
    return prepare_source(open_source(model), QuantizerConfig(), {})


def apply_steps(source: Source, steps: Iterable[Step]) -> Source:
    """A pass that is always kept edits `source.model` itself, so no weight is held twice."""
    for step in steps:
        model = source.model
        if not step.refusal:
            each = pass_of(step)
            model = model if each.keep == "always" else model.clone()
            step.apply(each, model)
        source = source.after(step, model)
    return source


def run_passes(source: Source, config: QuantizerConfig, feeds: Sequence[Feed]) -> Source:
    """Take a prepared model through the passes that come before calibration."""
    checker = Checker(source.model, config, feeds)
    for each in (each for each in PASSES if each.keep in ("always", "if_equal")):
        if each.keep == "always":
            source = _run_pass(source, each, config, None)
        else:
            source = _all_at_once(source, each, config, checker) or _run_pass(
                source, each, config, checker
            )
    warn_of_refused_rules(source.steps, config)
    return source


def _run_pass(
    source: Source, each: Pass, config: QuantizerConfig, checker: Checker | None
) -> Source:
    while True:
        tried = [step for step in source.steps if step.name == each.name]
        if (args := each.find(source.model, config, tried)) is None:
            return source
        step = Step(each.name, args)
        source = apply_steps(source, [step]) if checker is None else _attempt(source, step, checker)


def _all_at_once(
    source: Source, each: Pass, config: QuantizerConfig, checker: Checker
) -> Source | None:
    """One check then serves for all of the steps. None if some step is at fault."""
    try:
        changed = _run_pass(source, each, config, None)
    except QuantizerError:
        return None
    return None if changed is not source and checker.refusal(lambda: changed.model) else changed


def _attempt(source: Source, step: Step, checker: Checker) -> Source:
    """With the step applied if the outputs stay the same, and else with it refused."""
    candidate = cache(lambda: apply_steps(source, [step]))
    refusal = checker.refusal(lambda: candidate().model)
    return apply_steps(source, [replace(step, refusal=refusal)]) if refusal else candidate()
