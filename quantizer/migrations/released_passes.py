"""The passes as the releases ran them, for the plans and calibrations of formats 1 and 2."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import onnx_ir as ir

from ..graph.basics import Array, name_of
from ..graph.symbols import Dims, Size
from ..passes.prepare import PREPARE, flatten, fold, normalize
from ..passes.prepare.float16 import widen
from ..passes.prepare.opsets import settle_versions
from ..passes.speed import SPEED_PASSES
from ..passes.speed.leftovers.shape_ops import share_reshape_target
from ..passes.speed.site import Site, Workshop
from ..passes.step import Pass, Step, unpack_steps
from .computed_sizes import sizes_in, times
from .declared_shapes import symbolic_shapes

_CHANGED_SPEED_PASSES = (
    *("unfuse_layers", "leftovers", "dead_rows", "left_weights", "conv1d_as_matmul"),
    *("transposed_convs", "conv1d_as_conv2d", "stem", "align_channels", "upsampling"),
    *("merge_moves", "fuse_attention"),
)


class _ReleasedWorkshop(Workshop):
    """Shows the rules the sizes that the released speed passes saw."""

    is_released = True

    @cached_property
    def _declared(self) -> dict[str, Dims]:
        return symbolic_shapes(self.model)

    def dims(self, value: ir.Value) -> Dims | None:
        return self._declared.get(name_of(value))

    def sizes(self, value: ir.Value) -> list[Size] | None:
        return sizes_in(Site(value.consumers()[0], self), value)

    def reshaped(self, reshape: ir.Node) -> list[Size]:
        return sizes_in(Site(reshape, self), reshape.inputs[1]) or []

    def product(self, size: Size, factor: Size) -> Size:
        return times(size, factor)


@dataclass(frozen=True)
class ReleasedStep(Step):
    """A ReleasedStep runs its pass as the release that recorded it did."""

    version: int = 1  # only `prepare` had a second one

    def apply(self, named: Pass, model: ir.Model) -> None:
        if self.name == PREPARE.name:
            return self._prepare(model)
        if self.name in _CHANGED_SPEED_PASSES:
            today = next(each for each in SPEED_PASSES if each.name == self.name)
            rules = [rule for rule in today.rules if rule is not share_reshape_target]
            named = replace(today, rules=rules, workshop=_ReleasedWorkshop).row
        return super().apply(named, model)

    def _prepare(self, model: ir.Model) -> None:
        """Neither version widened bfloat16, and the first did not respell ops."""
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
