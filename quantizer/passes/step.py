"""A pass makes one float model from another. A step is the record of one use of it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import onnx_ir as ir

from ..config import QuantizerConfig
from ..graph.basics import Array


@dataclass(frozen=True)
class Step:
    """`args` holds JSON's types. With a `refusal`, the step was tried and undone."""

    name: str
    version: int
    args: dict[str, Any] = field(default_factory=dict)
    arrays: dict[str, Array] = field(default_factory=dict, repr=False)
    refusal: str = ""


Finder = Callable[[ir.Model, QuantizerConfig, Sequence[Step]], dict[str, Any] | None]


def once(model: ir.Model, config: QuantizerConfig, tried: Sequence[Step]) -> dict[str, Any] | None:
    return None if tried else {}


@dataclass(frozen=True)
class Pass:
    """`apply` edits a model, and needs no data. What a released version does must never change.

    `find` gives the arguments of the pass's next step, after those `tried`, or None. `keep` says
    when a step stays: "if_equal" if the first feeds give the same outputs; a pass that is kept
    "if_faster" or "if_better" is left to tuning.
    """

    name: str
    version: int
    keep: Literal["always", "if_equal", "if_faster", "if_better"]
    apply: Callable[[ir.Model, Step], object]
    find: Finder = once


def pack_steps(steps: Sequence[Step]) -> tuple[list[dict[str, Any]], dict[str, Array]]:
    """For a file: entries in JSON's types, and the arrays that they refer to."""
    entries = [
        {
            "pass": step.name,
            "version": step.version,
            "args": step.args,
            "arrays": list(step.arrays),
            "refusal": step.refusal,
        }
        for step in steps
    ]
    arrays = {
        f"step.{i}.{k}": array
        for i, step in enumerate(steps)
        for k, array in enumerate(step.arrays.values())
    }
    return entries, arrays


def unpack_steps(entries: list[dict[str, Any]], arrays: Mapping[str, Array]) -> tuple[Step, ...]:
    return tuple(
        Step(
            entry["pass"],
            entry["version"],
            dict(entry["args"]),
            {name: arrays[f"step.{i}.{k}"] for k, name in enumerate(entry["arrays"])},
            entry["refusal"],
        )
        for i, entry in enumerate(entries)
    )


def steps_of_format_1(
    rewrites: list[dict[str, Any]], factors: dict[str, Array]
) -> tuple[Step, ...]:
    """Plans and calibrations of format 1 name no passes: these are the ones that made them."""
    rules = (
        Step("rewrite", 1, {key: r[key] for key in ("name", "text", "matches")}, {}, r["reason"])
        for r in rewrites
    )
    equalized = [Step("equalize", 1, arrays=factors)] if factors else []
    return (Step("prepare", 1), *rules, Step("import_scales", 1), *equalized)
