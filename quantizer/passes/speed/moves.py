"""Merges Slices, Concats and Reshapes of small, fixed shapes into one GatherElements.

A streaming model packs and unpacks its state so on every call, where each op's fixed cost counts.
"""

import math

import numpy as np
import onnx_ir as ir

from ...graph.basics import Array, is_constant, is_op, sole_consumer
from ...graph.symbolic_shapes import sliced_places
from .site import Edit, Site, require, required
from .speed_pass import SpeedPass

_MOVES = ("Concat", "Flatten", "Reshape", "Slice", "Squeeze", "Transpose", "Unsqueeze")
_MOST_VALUES = 1024  # they are moved one by one, and each index takes room

_Source = tuple[ir.Node, int, list[int]]  # a node, one of its inputs, and that one's shape


def _is_move(site: Site) -> bool:
    node = site.node
    if not is_op(node, *_MOVES):
        return False
    data = _data(site)
    if any(map(is_constant, data)) or not all(map(is_constant, node.inputs[len(data) :])):
        return False
    shapes = [site.fixed_dims(value) for value in (*data, *node.outputs)]
    return all(dims is not None and math.prod(dims) <= _MOST_VALUES for dims in shapes)


def _data(site: Site) -> list[ir.Value]:
    count = len(site.node.inputs) if is_op(site.node, "Concat") else 1
    return [site.input(index) for index in range(count)]


def _trace(site: Site, moves: list[ir.Node], sources: list[_Source]) -> Array:
    """Return each output value's place among the values of the `sources`, laid end to end."""
    node, parts = site.node, []
    moves.append(node)
    for index, value in enumerate(_data(site)):
        maker = value.producer()
        if maker is not None and sole_consumer(value) is node and _is_move(site.at(maker)):
            parts.append(_trace(site.at(maker), moves, sources))
        else:
            dims, start = site.fixed_dims(value) or [], sum(math.prod(s[2]) for s in sources)
            parts.append(start + np.arange(math.prod(dims)).reshape(dims))
            sources.append((node, index, dims))
    if node.op_type == "Concat":
        return np.concatenate(parts, node.attributes.get_int("axis", 0))
    if node.op_type == "Transpose":
        return parts[0].transpose(site.ints("perm") or None)
    if node.op_type == "Slice":
        return _sliced(site, parts[0])
    return parts[0].reshape(site.fixed_dims(node.outputs[0]) or [])


def _sliced(site: Site, array: Array) -> Array:
    starts, ends, axes, steps = (site.constant_input(index) for index in range(1, 5))
    for i, (start, end) in enumerate(zip(required(starts), required(ends), strict=True)):
        axis, step = i if axes is None else int(axes[i]), 1 if steps is None else int(steps[i])
        array = array.take(sliced_places(array.shape[axis], int(start), int(end), step), axis)
    return array


def _merge(last: Site) -> Edit:
    reader = sole_consumer(last.output)
    require(_is_move(last) and not (reader is not None and _is_move(last.at(reader))))
    moves, sources = list[ir.Node](), list[_Source]()
    places, shapes = _trace(last, moves, sources), [dims for *_, dims in sources]
    in_order = np.array_equal(places.ravel(), np.arange(sum(map(math.prod, shapes))))
    can_stack = len({tuple(dims[1:]) for dims in shapes}) == 1 and all(shapes)
    # Flattening one source is free if others do it too, and reshapes in a row count as one.
    steps = 1 if len(sources) == 1 else 2 + (not in_order) + len(sources) * (not can_stack)
    require(len(moves) > steps + (len(sources) == 1 and not in_order))

    def make() -> None:
        values = [last.at(node).input(index) for node, index, _ in sources]
        if len(values) > 1:
            values = values if can_stack else [last.op("Reshape", v, [-1]) for v in values]
            values = [last.op("Concat", *values, axis=0)]
        if in_order:
            moved = last.op("Reshape", values[0], list(places.shape))
        else:
            moved = _picked(last, values[0], places)
        last.replace_by(moved, *moves)

    return Edit(moves, make)


def _picked(site: Site, source: ir.Value, places: Array) -> ir.Value:
    """Pick single values with GatherElements, which is several times as fast at it as Gather."""
    row = places.astype(np.int32).reshape(*[1] * (places.ndim - 1), -1)
    flat = site.op("Reshape", source, [*row.shape[:-1], -1])
    picked = site.op("GatherElements", flat, row, axis=-1)
    return picked if row.shape == places.shape else site.op("Reshape", picked, list(places.shape))


MERGE_MOVES = SpeedPass(
    "merge_moves", "Small Slices, Concats and Reshapes merged", dict.fromkeys(_MOVES, (_merge,))
)
