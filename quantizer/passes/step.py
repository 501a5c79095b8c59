"""A pass makes one float model from another. A step is the record of one use of it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import onnx_ir as ir

from ..config import QuantizerConfig
from ..graph.basics import Array


@dataclass(frozen=True)
class Step:
    """A Step records one use of the pass called `name`, so that it can be repeated without data.

    `args` holds JSON's types. With a `refusal`, the step was tried and undone.
    """

    name: str
    args: dict[str, Any] = field(default_factory=dict)
    arrays: dict[str, Array] = field(default_factory=dict, repr=False)
    refusal: str = ""

    def apply(self, named: "Pass", model: ir.Model) -> None:
        """Edit the model with the pass that this step names."""
        named.apply(model, self)


Finder = Callable[[ir.Model, QuantizerConfig, Sequence[Step]], dict[str, Any] | None]


def once(model: ir.Model, config: QuantizerConfig, tried: Sequence[Step]) -> dict[str, Any] | None:
    return None if tried else {}


@dataclass(frozen=True)
class Pass:
    """A Pass is an edit of a float model that keeps its function. `apply` needs no data.

    `find` gives the arguments of the pass's next step, after those `tried`, or None. `keep` says
    when a step stays: "if_equal" if the first feeds give the same outputs; a pass that is kept
    "if_faster" or "if_better" is left to tuning.
    """

    name: str
    keep: Literal["always", "if_equal", "if_faster", "if_better"]
    apply: Callable[[ir.Model, Step], object]
    find: Finder = once


def pack_steps(steps: Sequence[Step]) -> tuple[list[dict[str, Any]], dict[str, Array]]:
    """Return the steps as entries in JSON's types, and the arrays that those refer to."""
    entries = [vars(step) | {"arrays": list(step.arrays)} for step in steps]
    arrays = {
        f"step.{i}.{k}": array
        for i, step in enumerate(steps)
        for k, array in enumerate(step.arrays.values())
    }
    return entries, arrays


def unpack_steps(entries: list[dict[str, Any]], arrays: Mapping[str, Array]) -> tuple[Step, ...]:
    """Return the steps that `pack_steps` was given."""
    return tuple(
        Step(
            entry["name"],
            dict(entry["args"]),
            {name: arrays[f"step.{i}.{k}"] for k, name in enumerate(entry["arrays"])},
            entry["refusal"],
        )
        for i, entry in enumerate(entries)
    )
