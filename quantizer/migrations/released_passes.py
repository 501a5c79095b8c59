"""Runs the passes as the releases did, for the plans and calibrations of formats 1 and 2."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import onnx_ir as ir

from ..graph.basics import Array
from ..passes.prepare import PREPARE, flatten, fold, normalize
from ..passes.prepare.float16 import widen
from ..passes.prepare.opsets import settle_versions
from ..passes.speed import SPEED_PASSES
from ..passes.step import Pass, Step, unpack_steps
from .released_attention import RELEASED_ATTENTION
from .released_site import ReleasedContext


@dataclass(frozen=True)
class ReleasedStep(Step):
    """A ReleasedStep runs its pass as the release that recorded it did."""

    version: int = 1  # only `prepare` had a second one

    def apply(self, named: Pass, model: ir.Model) -> None:
        if self.name == PREPARE.name:
            return self._prepare(model)
        for each in (*SPEED_PASSES, RELEASED_ATTENTION):  # the last of a name counts
            if each.name == self.name:
                named = replace(each, context_type=ReleasedContext).row
        return super().apply(named, model)

    def _prepare(self, model: ir.Model) -> None:
        """Prepare without widening bfloat16, and at version 1 without respelling changed ops."""
        if self.version == 1:
            flatten(model)
            settle_versions(model, keep_opset=False)
        else:
            normalize(model, **self.args)
        widen(model, ir.DataType.FLOAT16)
        fold(model)


def released_steps(entries: list[dict[str, Any]], arrays: Mapping[str, Array]) -> tuple[Step, ...]:
    """Return a file's steps. Those with a version are a release's, also if it was saved again."""
    steps = unpack_steps([{"name": entry.get("pass")} | entry for entry in entries], arrays)
    return tuple(
        ReleasedStep(**vars(step), version=entry["version"]) if "version" in entry else step
        for step, entry in zip(steps, entries, strict=True)
    )


def steps_of_format_1(
    rewrites: list[dict[str, Any]], factors: dict[str, Array]
) -> tuple[Step, ...]:
    """Return the steps that made a plan or calibration of format 1, which names none."""
    rules = (
        Step("rewrite", {key: r[key] for key in ("name", "text", "matches")}, {}, r["reason"])
        for r in rewrites
    )
    equalized = [Step("equalize", arrays=factors)] if factors else []
    return (ReleasedStep("prepare"), *rules, Step("import_scales"), *equalized)
