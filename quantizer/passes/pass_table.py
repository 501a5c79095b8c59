"""Every pass, in running order. Older versions are found too, for the plans that name them."""

from ..core.errors import ConfigError
from ..migrations.released_passes import RELEASED_PASSES
from .channel_groups import EQUALIZE
from .equal_weights import SHARE_WEIGHTS
from .imported_scales import IMPORT_SCALES
from .interface import DETACH_DEFAULTS, INFER_OUTPUT_SHAPES
from .prepare import PREPARE
from .rewrite import REWRITE
from .sequence_padding import ZERO_PADDING
from .speed import SPEED_PASSES
from .step import Pass, Step

PASSES: list[Pass] = [
    DETACH_DEFAULTS,
    PREPARE,
    REWRITE,
    ZERO_PADDING,
    INFER_OUTPUT_SHAPES,
    SHARE_WEIGHTS,
    IMPORT_SCALES,  # after all folding, which must not change a weight whose grid is fixed
    *(each.row for each in SPEED_PASSES),
    EQUALIZE,
]


def current_passes() -> list[Pass]:
    """The last row of each name."""
    return list({each.name: each for each in PASSES}.values())


def pass_of(step: Step) -> Pass:
    for each in (*PASSES, *RELEASED_PASSES):
        if (each.name, each.version) == (step.name, step.version):
            return each
    raise ConfigError(
        f"The plan or calibration needs version {step.version} of the pass {step.name!r}, which "
        "this release lacks. Upgrade onnx-int8-quantizer."
    )
