"""Samples what each layer multiplies its weight by: rows of a matrix, or patches of an image."""

from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

import ml_dtypes
import numpy as np

from ..core.choices import Form
from ..core.graphs import Array, Feed, name_of
from ..core.progress import track
from ..data.padding import drop_padding, real_positions
from ..ops.op import Family, Op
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
        slot: tensor if problem.ops[slot[0]].family is Family.PRODUCT else slot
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
        rng, masks = (
            np.random.default_rng(number),
            real_positions(problem.evidence.masks, feeds[number]),
        )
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
    if op.family is not Family.RECURRENT:
        return name_of(op.data[0]) if Form.STATIC in (*op.forms, *op.dropped) else ""
    if op.node.attributes.get_int("layout"):
        return ""
    # R multiplies the states, which are also the op's results.
    tensor = op.data[0] if connection == "W" else op.view.optional("Y") or op.view.optional("Y_h")
    return "" if tensor is None else name_of(tensor)


def _width(op: Op) -> int:
    return int(op.weight().size // op.weight().shape[op.axis] * op.groups)


def _join(parts: list[LayerInput]) -> LayerInput:
    fields = zip(*((part.stored, part.real, part.padded) for part in parts), strict=True)
    return LayerInput(*map(np.concatenate, fields))


def _sample(
    op: Op, connection: str, x: Array, masks: list[Array], count: int, rng: np.random.Generator
) -> LayerInput:
    if op.layer is not None and connection in op.layer.rows:
        return LayerInput(op.layer.rows[connection](op, x, count, rng).astype(_STORED))
    masks = [] if op.family is Family.RECURRENT else masks  # those run along the first axis
    every, real = (rows.reshape(-1, x.shape[-1]) for rows in (x, drop_padding(x, masks)))
    chosen = real[rng.choice(len(real), min(count, len(real)), replace=False)]
    extremes = (np.stack([rows.min(0), rows.max(0)])[None] for rows in (real, every))
    return LayerInput(np.repeat(chosen[:, None].astype(_STORED), op.groups, axis=1), *extremes)
