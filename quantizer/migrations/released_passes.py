"""The earlier versions of the passes. Only a stored plan or calibration runs them."""

from dataclasses import replace
from functools import cached_property

import onnx_ir as ir

from ..graph.basics import name_of
from ..graph.symbols import Dims, Size
from ..passes.prepare import prepare
from ..passes.speed import SPEED_PASSES, SpeedPass
from ..passes.speed.leftovers.shape_ops import share_reshape_target
from ..passes.speed.site import Site, Workshop
from ..passes.step import Pass, Step
from .computed_sizes import sizes_in, times
from .declared_shapes import symbolic_shapes

_SPEED_PASSES_OF_VERSION_1 = (
    *("unfuse_layers", "leftovers", "dead_rows", "left_weights", "conv1d_as_matmul"),
    *("transposed_convs", "conv1d_as_conv2d", "stem", "align_channels", "upsampling"),
    *("merge_moves", "fuse_attention"),
)


class _ReleasedWorkshop(Workshop):
    """Shows the rules the sizes that version 1 of the speed passes saw."""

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


def _version_1(each: SpeedPass) -> Pass:
    rules = [rule for rule in each.rules if rule is not share_reshape_target]
    return replace(each, version=1, rules=rules, workshop=_ReleasedWorkshop).row


def _prepare(model: ir.Model, step: Step) -> None:
    """Neither version widened bfloat16, and the first did not respell ops."""
    prepare(model, **step.args, respell=step.version > 1, widened=[ir.DataType.FLOAT16])


RELEASED_PASSES = [
    *(Pass("prepare", version, "always", _prepare) for version in (1, 2)),
    *(_version_1(each) for each in SPEED_PASSES if each.name in _SPEED_PASSES_OF_VERSION_1),
]
