"""Samples what each layer multiplies its weight by: rows of a matrix, or patches of an image."""

import math
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

import ml_dtypes
import numpy as np

from ..core.choices import Form
from ..core.graphs import Array, Feed, name_of
from ..core.progress import track
from ..data.padding import drop_padding, find_masks
from ..ops.op import Op
from ..ops.op_table import MATRIX_PRODUCTS, RECURRENT
from ..planning import Problem
from ..runtime.sessions import core_count

_MOST_ROWS, _FEWEST_ROWS = 8192, 256
_MOST_BYTES = 512 << 20
_STORED = ml_dtypes.bfloat16  # half the room of float32, and all of its range


@dataclass(frozen=True)
class LayerInput:
    """`stored` is [row, group, value], with the values in the order of `to_rows`.

    Except for patches and states, `real` and `padded` are [feed, (lowest, highest), channel],
    without and with the padded positions.
    """

    stored: Array
    real: Array = field(default_factory=lambda: np.zeros(0))
    padded: Array = field(default_factory=lambda: np.zeros(0))

    def rows(self, most: int | None = None) -> Array:
        stride = 1 if most is None else -(-len(self.stored) // most)
        return self.stored[::stride].astype(np.float32)


Slot = tuple[str, str]  # an op's name and the connection of a weight


def sample_inputs(problem: Problem, feeds: Sequence[Feed]) -> dict[Slot, LayerInput]:
    """For the weights whose inputs can be fetched, and are finite and not empty."""
    slots = {
        (op.name, connection): tensor
        for op in problem.layers
        if problem.wishes[op.name].form is not Form.FLOAT and op.node.graph is problem.model.graph
        for connection in op.weights
        if (tensor := _multiplied(op, connection))
    }
    # Matrix products on one tensor see the same rows.
    keys = {
        slot: tensor if problem.ops[slot[0]].op_type in MATRIX_PRODUCTS else slot
        for slot, tensor in slots.items()
    }
    readers = defaultdict(list)
    for slot in {key: slot for slot, key in keys.items()}.values():
        readers[slots[slot]].append(slot)
    if not readers:
        return {}
    width = sum(_width(problem.ops[name]) for group in readers.values() for name, _ in group)
    count = -(-min(max(_MOST_BYTES // (2 * width), _FEWEST_ROWS), _MOST_ROWS) // len(feeds))
    observer = problem.observer(list(readers), masked=False)

    def sample(number: int) -> dict[object, LayerInput]:
        rng, masks = np.random.default_rng(number), find_masks(feeds[number])
        return {
            keys[name, connection]: _sample(problem.ops[name], connection, x, masks, count, rng)
            for tensor, x in observer(feeds[number])
            if x.size and np.isfinite([x.min(), x.max()]).all()
            for name, connection in readers[tensor]
        }

    parts = defaultdict(list)
    with ThreadPoolExecutor(core_count()) as pool:
        results = pool.map(sample, range(len(feeds)))
        for result in track(results, "sample", problem.config.progress, len(feeds)):
            for key, part in result.items():
                parts[key].append(part)
    joined = {key: _join(parts.pop(key)) for key in list(parts)}
    return {slot: joined[key] for slot, key in keys.items() if key in joined}


def _multiplied(op: Op, connection: str) -> str:
    """The name of the tensor that the weight multiplies, or "" if we cannot sample it."""
    if op.op_type not in RECURRENT:
        return name_of(op.data[0]) if Form.STATIC in op.forms else ""
    if op.node.attributes.get_int("layout"):
        return ""
    # R multiplies the states, which are also the op's results.
    tensor = op.data[0] if connection == "W" else op.view.optional("Y") or op.view.optional("Y_h")
    return "" if tensor is None else name_of(tensor)


def _groups(op: Op) -> int:
    if op.op_type in RECURRENT:
        return len(op.weight())
    return int(op.view.attribute("group")) if op.op_type == "Conv" else 1


def _width(op: Op) -> int:
    return int(op.weight().size // op.weight().shape[op.axis] * _groups(op))


def _join(parts: list[LayerInput]) -> LayerInput:
    fields = zip(*((part.stored, part.real, part.padded) for part in parts), strict=True)
    return LayerInput(*map(np.concatenate, fields))


def _sample(
    op: Op, connection: str, x: Array, masks: list[Array], count: int, rng: np.random.Generator
) -> LayerInput:
    if op.op_type == "Conv":
        return LayerInput(_patches(op, x, count, rng).astype(_STORED))
    if connection == "R":  # [..., direction, batch, state]
        states = np.moveaxis(x, -3, -2).reshape(-1, x.shape[-3], x.shape[-1])
        return LayerInput(rng.permutation(states)[:count].astype(_STORED))
    masks = [] if op.op_type in RECURRENT else masks  # those run along the first axis
    every, real = (rows.reshape(-1, x.shape[-1]) for rows in (x, drop_padding(x, masks)))
    chosen = real[rng.choice(len(real), min(count, len(real)), replace=False)]
    extremes = (np.stack([rows.min(0), rows.max(0)])[None] for rows in (real, every))
    return LayerInput(np.repeat(chosen[:, None].astype(_STORED), _groups(op), axis=1), *extremes)


def _patches(op: Op, x: Array, count: int, rng: np.random.Generator) -> Array:
    kernel, size = np.array(op.weight().shape[2:]), np.array(x.shape[2:])
    strides, dilations = (
        np.array(op.view.attribute(a) or [1] * len(size)) for a in ("strides", "dilations")
    )
    reach = dilations * (kernel - 1)
    pads = np.array(op.view.attribute("pads") or [0] * 2 * len(size)).reshape(2, -1)
    if op.view.attribute("auto_pad").startswith("SAME"):
        total = np.maximum((size - 1) // strides * strides + reach + 1 - size, 0)
        before = (total + (op.view.attribute("auto_pad") == "SAME_LOWER")) // 2
        pads = np.stack([before, total - before])
    grid = (len(x), *np.maximum((size + pads.sum(0) - reach - 1) // strides + 1, 1).tolist())
    picks = rng.choice(math.prod(grid), min(count, math.prod(grid)), replace=False)
    image, *corner = np.unravel_index(np.sort(picks), grid)
    taps = np.indices(kernel.tolist()).reshape(len(size), 1, -1)
    # [axis, patch, tap]
    at = (np.array(corner).T * strides - pads[0]).T[:, :, None] + taps * dilations[:, None, None]
    inside = np.clip(at, 0, size[:, None, None] - 1)
    values = np.moveaxis(x, 1, -1)[(image[:, None], *inside)]
    values[(at != inside).any(0)] = 0
    by_group = values.reshape(*values.shape[:2], _groups(op), -1).swapaxes(1, 2)
    return np.asarray(by_group.reshape(len(values), _groups(op), -1))
