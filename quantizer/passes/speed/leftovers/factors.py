"""Simplifies multiplications by a scalar, such as the scale of attention's queries."""

from functools import partial

import numpy as np

from ....graph.basics import is_constant, is_op, name_of
from ....graph.op_ids import inherit_ids
from ..site import Edit, Site, is_moderate, require, required, scalar_of

_MOVES = ("Reshape", "Squeeze", "Transpose", "Unsqueeze")


def fold_factor(site: Site) -> Edit:
    """Fold a scalar into the weight before it: (x @ w + b) * c  ->  x @ (c w) + c b."""
    at = int(is_op(site.node, "Mul") and is_constant(site.input(0)))
    number = required(scalar_of(site.input(1 - at)))
    require(is_moderate(number))
    factor = np.float32(number if is_op(site.node, "Mul") else 1 / number)
    chain, scaled = _linear_chain(site, at)
    # A weight that others read too would be stored twice.
    require(len(chain[-1].input(1).uses()) == 1 and site.input_dims(at))

    def make() -> None:
        for step, index in scaled:
            step.set_parameter(index, np.asarray(factor * np.array(step.constant_input(index))))
        for step in chain:
            output = step.output
            output.name = site.context.editor.name(f"{name_of(output)}_scaled")
        inherit_ids(chain[-1].node, site.node)
        site.bypass(site.input(at))

    return Edit([site.node, *(step.node for step in chain)], make)


def _linear_chain(site: Site, index: int) -> tuple[list[Site], list[tuple[Site, int]]]:
    """Return the nodes up to a product with a weight, and their inputs that take the factor."""
    chain, scaled = list[Site](), list[tuple[Site, int]]()
    while True:
        site, index = required(site.before(index, "Add", "MatMul", *_MOVES)), 0
        chain.append(site)
        constants = [is_constant(value) for value in site.node.inputs]
        if is_op(site.node, "Add"):
            require(any(constants))
            index = constants.index(False) if False in constants else 0
            scaled.append((site, 1 - index))
        elif is_op(site.node, "MatMul") and constants[1]:
            return chain, [*scaled, (site, 1)]


def divide_by_root(site: Site) -> Edit | None:
    """Write x * (1 / Sqrt(v)) as x / Sqrt(v), which the runtime knows as part of an RMS norm."""
    for at in (0, 1):
        inverse = site.before(at, "Div", "Reciprocal")
        if inverse is None or not inverse.before(len(inverse.node.inputs) - 1, "Sqrt"):
            continue
        # A 1 with an axis gives one to a scalar.
        keeps_rank = site.is_released or site.dims(inverse.input(0)) == ()
        keeps_rank = keeps_rank or bool(inverse.input_dims(-1))
        if is_op(inverse.node, "Reciprocal") or (scalar_of(inverse.input(0)) == 1 and keeps_rank):
            return Edit([inverse.node, site.node], partial(_divide, site, 1 - at, inverse))
    return None


def _divide(site: Site, index: int, inverse: Site) -> None:
    site.replace_by(site.op("Div", site.input(index), inverse.input(-1)), inverse.node)
