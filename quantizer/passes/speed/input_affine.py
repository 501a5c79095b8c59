"""Folds scalars into the Conv after them: Conv(x * a + b). With padding, b / a is still added."""

import numpy as np

from ...graph.op_ids import inherit_ids
from .site import Edit, Site, is_moderate, plain_conv_weight, require, required, scalar_of
from .speed_pass import SpeedPass


def _step(site: Site, index: int, op_type: str) -> tuple[Site, int, float] | None:
    """Return the op before an input, the index of its own data, and the number that it applies."""
    step = site.before(index, op_type)
    for at in (0, 1):
        if step is not None and (number := scalar_of(step.input(1 - at))) is not None:
            return step, at, number
    return None


def _ends_a_gelu(mul: Site, index: int) -> bool:
    """Tell whether this is the last Mul of x * (1 + Erf(...)) * 0.5, which the runtime fuses."""
    product = mul.before(index, "Mul")
    sums = (product and product.before(at, "Add") for at in (0, 1))
    return any(add.before(at, "Erf", "Tanh") for add in sums if add for at in (0, 1))


def _fold(conv: Site) -> Edit:
    weight, add = required(plain_conv_weight(conv)), _step(conv, 0, "Add")
    mul = _step(*(add[:2] if add else (conv, 0)), "Mul")
    if mul and (not is_moderate(mul[2]) or (_ends_a_gelu(*mul[:2]) and not conv.is_released)):
        mul = None
    is_padded, first = any(conv.ints("pads")), required(mul or add)
    require(mul or not is_padded)
    steps = [step[0].node for step in (mul, add) if step]

    def make() -> None:
        x, factor, shift = first[0].input(first[1]), mul[2] if mul else 1, add[2] if add else 0
        if shift and is_padded:
            x = conv.op("Add", x, np.float32(shift / factor))
        elif shift:
            moved = shift * weight.reshape(len(weight), -1).sum(1, dtype=np.float64)
            bias = conv.constant_input(2)
            conv.set_parameter(2, (moved if bias is None else moved + bias).astype(np.float32))
        conv.set_parameter(1, weight * np.float32(factor))
        conv.node.replace_input_with(0, x)
        inherit_ids(conv.node, *steps)

    return Edit([*steps, conv.node], make)


FOLD_INPUT_AFFINE = SpeedPass(
    "fold_input_affine", "Factors and offsets folded into the Convs after them", {"Conv": [_fold]}
)
