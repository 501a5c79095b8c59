"""Computes only the first or last row if no other is read: f(x)[row]  ->  f(x[row]).

A classifier reads one token, so its last block needs queries and an MLP for that one alone.
"""

import numpy as np
import onnx_ir as ir

from ...graph.basics import is_constant, is_op
from .site import END, Edit, Site, require, required
from .speed_pass import SpeedPass

_ELEMENTWISE = (
    *("Abs", "Add", "Cast", "Clip", "Div", "Elu", "Erf", "Exp", "Gelu", "HardSigmoid"),
    *("HardSwish", "IsNaN", "LeakyRelu", "Log", "Mul", "Neg", "Pow", "Reciprocal", "Relu"),
    *("Sigmoid", "Softplus", "Sqrt", "Sub", "Tanh", "Where"),
)
_OVER_THE_LAST = ("LayerNormalization", "LogSoftmax", "RMSNormalization", "Softmax")

# Axes are counted from the end. For each input of a node that has the rows, their axis in it.
Needs = dict[int, int]


def _chosen_row(site: Site) -> tuple[int, int]:
    """Return the axis, and 0 or -1, of the one row that a Gather or a Slice must take."""
    if is_op(site.node, "Gather"):
        index = required(site.constant_input(1))
        require(index.size == 1 and index.item() in (0, -1))
        return site.node.attributes.get_int("axis", 0), index.item()
    given = [required(site.constant_input(index)) for index in range(1, len(site.node.inputs))]
    require(len(given) >= 3 and all(array.size == 1 for array in given))
    start, end, axis, *step = (array.item() for array in given)
    require(step in ([], [1]))
    require((start, end) == (0, 1) or (start == -1 and end >= np.iinfo(np.int32).max))
    return axis, start


def _needs(site: Site, axis: int) -> Needs | None:
    """Return which inputs hold the rows along an axis of the output, or None if they are mixed."""
    node = site.node
    if is_op(node, *_ELEMENTWISE):
        return dict.fromkeys(range(len(node.inputs)), axis)
    if is_op(node, *_OVER_THE_LAST):
        rank = len(site.input_dims())
        first = node.attributes.get_int("axis", -1)
        is_apart = axis < (first if first < 0 else first - rank) and rank
        return dict.fromkeys(range(len(node.inputs)), axis) if is_apart else None
    if is_op(node, "ReduceMean") and node.attributes.get_int("keepdims") != 0:
        given = site.constant_input(1)
        axes = site.ints("axes") if given is None else given.tolist()
        return {0: axis} if axes == [-1] and axis < -1 else None
    if is_op(node, "MatMul"):
        left, right = (len(site.dims(value) or ()) for value in node.inputs)
        has_rows = right > 1 and (left > 1 or site.is_released)
        return {0: axis} if axis == -2 and has_rows else None
    if is_op(node, "Transpose") and (order := site.ints("perm")):
        return {0: order[axis] - len(order)}
    if is_op(node, "Reshape") and site.constant_input(1) is not None:
        before, after = site.input_dims(), site.output_dims()
        place = len(after) + axis
        if place >= 0 and before[: place + 1] == after[: place + 1]:
            return {0: place - len(before)}
    return None


def _hoist(selector: Site) -> Edit:
    row_axis, row = _chosen_row(selector)
    dims = selector.input_dims()
    require(dims and dims[row_axis] != 1)
    # Each use of a tensor that needs only the one row, with its axis.
    wanted = {(selector.node, 0): row_axis % len(dims) - len(dims)}
    region: dict[ir.Node, int] = {}
    makers = {selector.input(0).producer()}
    for node in (node for node in reversed(required(selector.node.graph)) if node in makers):
        output, site = node.outputs[0], selector.at(node)
        axes = {wanted.get((use.node, use.idx)) for use in output.uses()}
        if len(axes) != 1 or len(node.outputs) > 1 or output.is_graph_output():
            continue
        axis = axes.pop()
        needs = None if axis is None else _needs(site, axis)
        ranks = {i: site.dims(node.inputs[i]) for i in needs or () if node.inputs[i] is not None}
        if axis is not None and needs is not None and None not in ranks.values():
            region[node] = axis
            for index, own in ranks.items():
                if own and len(own) >= -needs[index] and own[needs[index]] != 1:
                    wanted[node, index] = needs[index]
                    makers.add(site.input(index).producer())
    require(any(is_op(node, "MatMul") and is_constant(node.inputs[1]) for node in region))

    def make() -> None:
        for (node, index), axis in wanted.items():
            site = selector.at(node)
            if site.input(index).producer() not in region:
                cut = [row], [1 if row == 0 else END], [axis]
                node.replace_input_with(index, site.op("Slice", site.input(index), *cut))
        for node, axis in region.items():
            if is_op(node, "Reshape"):
                target = np.array(selector.at(node).constant_input(1))
                # A 0 copies the input's size, which is 0 if there are no rows.
                copies = not (selector.is_released or node.attributes.get_int("allowzero"))
                target[axis] = 0 if copies and target[axis] < 0 else min(abs(target[axis]), 1)
                selector.at(node).set_parameter(1, target)

    return Edit([*region, selector.node], make)


DEAD_ROWS = SpeedPass(
    "dead_rows",
    "Rows that nothing reads left out",
    {"Gather": [_hoist], "Slice": [_hoist]},
    always_pays=True,
)
