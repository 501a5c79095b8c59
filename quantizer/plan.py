"""The plan: what each op becomes and why. With the float model it fixes the file."""

import hashlib
import json
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from .core.choices import Form, Target
from .core.errors import ConfigError
from .graph.basics import Array
from .io.atomic import PathLike, is_side_name, replacing
from .io.paths import user_path
from .io.versions import DAMAGE, check_version
from .ops.op_spec import OpSpec
from .passes.channel_groups import EQUALIZE
from .passes.rewrite import Rewrite, rewrites_of
from .passes.step import Step, pack_steps, steps_of_format_1, unpack_steps
from .propagation import QuantParams

_FORMAT = "onnx-int8-quantizer plan"
_VERSION = 2

# What the file holds of each class. A new field reaches it only by a new version.
_PLAIN_OP_KEYS = ("name", "op_type", "reason", "batch_dependent", "writes_codes")
_GRID_KEYS = ("scale", "zero_point", "dtype", "axis", "origin")
_SPEC_KEYS = (
    *("op_type", "role", "data", "weights", "bias", "weight_axis", "kernel", "output_range"),
    "domain",
)

# The keys of OpPlan.arrays.
SMOOTHING = "smoothing"  # what each input channel is divided by
BIAS = "bias"  # the corrected bias


def codes_key(connection: str) -> str:
    """For a weight's codes, where they are not simply the nearest."""
    return f"codes.{connection}"


@dataclass(frozen=True, eq=False)
class OpPlan:
    """The decision on one op. `ids` are the positions of the user's nodes that it stands for.

    Internal: `weights`, `input`, `writes_codes`, `arrays` and the constructor.
    """

    name: str
    op_type: str
    ids: tuple[int, ...]
    form: Form
    reason: str
    batch_dependent: bool = field(default=False, repr=False)  # one scale spans the whole batch
    weights: dict[str, QuantParams] = field(default_factory=dict, repr=False)
    # A matrix product's own grid for its smoothed input, which no other op shares.
    input: QuantParams | None = field(default=None, repr=False)
    writes_codes: bool = field(default=False, repr=False)
    arrays: dict[str, Array] = field(default_factory=dict, repr=False)  # derived from data


@dataclass(frozen=True, eq=False)
class Plan:
    """`ops` is in running order. `scales` holds the grid of each activation, by name.

    Internal: `custom_ops`, `steps`, `fingerprint`, `weight_marks`, `writer`, `rewrites`,
    `equalization` and the constructor.
    """

    ops: tuple[OpPlan, ...]
    scales: dict[str, QuantParams] = field(repr=False)
    target: Target
    custom_ops: tuple[OpSpec, ...] = field(repr=False)
    steps: tuple[Step, ...] = field(repr=False)  # from the user's model to the one with these ops
    fingerprint: str = field(repr=False)  # of the user's model
    weight_marks: dict[str, float] = field(repr=False)  # by layer, after the steps
    writer: int = field(default=3, repr=False)  # the version of the last edits to the file
    _inputs: tuple[Path, ...] = field(default=(), repr=False)  # the files that its run read

    @property
    def rewrites(self) -> tuple[Rewrite, ...]:
        return rewrites_of(self.steps)

    @property
    def equalization(self) -> dict[str, Array]:
        """What the channels of a group of tensors are divided by, under the first tensor's name."""
        kept = (step for step in self.steps if step.name == EQUALIZE.name and not step.refusal)
        return {name: factors for step in kept for name, factors in step.arrays.items()}

    def save(self, path: PathLike) -> None:
        """Write JSON, atomically. Arrays that tuning derived go to `<path>.npz`.

        It replaces no file that the run read, and no `<path>.npz` but an earlier plan's.
        """
        steps, arrays = pack_steps(self.steps)
        arrays |= {f"{i}.{k}": a for i, op in enumerate(self.ops) for k, a in op.arrays.items()}
        with replacing(path, _with_arrays_file, plan_owns, self._inputs) as draft:
            target = user_path(path).resolve()
            # Left behind, the earlier plan's arrays would pass for someone else's file.
            is_outdated = not arrays and plan_owns(target, _arrays_file(target))
            if arrays:
                np.savez(_arrays_file(draft), allow_pickle=False, **arrays)
            document = {
                "format": _FORMAT,
                "version": _VERSION,
                "fingerprint": self.fingerprint,
                "arrays_sha256": _digest(_arrays_file(draft)) if arrays else None,
                "target": self.target,
                "custom_ops": [_pick(vars(spec), _SPEC_KEYS) for spec in self.custom_ops],
                "steps": steps,
                "weight_marks": self.weight_marks,
                "writer": self.writer,
                "scales": {name: _grid_to_json(params) for name, params in self.scales.items()},
                "ops": [_op_to_json(op) for op in self.ops],
            }
            draft.write_bytes(_sealed(document))
        if is_outdated:
            _arrays_file(target).unlink()

    @classmethod
    def load(cls, path: PathLike) -> "Plan":
        try:
            document = json.loads(user_path(path).read_bytes())
            if not isinstance(document, dict) or document.get("format") != _FORMAT:
                raise ConfigError(f"{path} is no plan. Pass a file that Plan.save wrote.")
            check_version(document["version"], _VERSION, path, "plan", ConfigError)
            if document.pop("checksum") != _checksum(document):
                raise ConfigError(
                    f"The plan {path} was edited or damaged. Save it again; to change a scale or "
                    "a form, use the options `scales` and `overrides`."
                )
            return _plan_from_json(document, _load_arrays(user_path(path).resolve(), document))
        except OSError as error:
            raise ConfigError(f"Cannot read {error.filename}: {error.strerror}.") from error
        except DAMAGE as error:
            raise ConfigError(f"The plan {path} is damaged: {error!r}. Save it again.") from error


def plan_owns(plan: Path, side: Path) -> bool:
    """Whether the file is a plan that keeps its arrays in `side`, or in a spare copy of it."""
    with suppress(OSError, *DAMAGE):
        document = json.loads(plan.read_bytes())
        is_same = document["arrays_sha256"] == _digest(side)
        return is_same or is_side_name(document.get("arrays_file"), side)
    return False


def _sealed(document: dict[str, Any]) -> bytes:
    return (json.dumps(document | {"checksum": _checksum(document)}) + "\n").encode()


def _with_arrays_file(plan: Path, name: str) -> bytes:
    document = json.loads(plan.read_bytes())
    del document["checksum"]
    return _sealed(document | {"arrays_file": name})


def _checksum(document: dict[str, Any]) -> str:
    """Forms and scales depend on each other, so an edit to one can silently spoil the model.

    It covers the content and its order, but not the white space.
    """
    return hashlib.sha256(json.dumps(document).encode()).hexdigest()


def _arrays_file(path: Path) -> Path:
    return path.with_name(f"{path.name}.npz")


def _digest(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def _load_arrays(path: Path, document: dict[str, Any]) -> dict[str, Array]:
    if document["arrays_sha256"] is None:
        return {}
    file = path.with_name(document.get("arrays_file", _arrays_file(path).name))
    if _digest(file) != document["arrays_sha256"]:
        raise ConfigError(f"{file} belongs to another plan. Keep the two files together.")
    with np.load(file, allow_pickle=False) as archive:
        return dict(archive)


def _pick(table: dict[str, Any], keys: tuple[str, ...]) -> dict[str, Any]:
    return {key: table[key] for key in keys}


def _grid_to_json(params: QuantParams) -> dict[str, Any]:
    return _pick(params.to_dict(), _GRID_KEYS) | {"signed": params.signed}


def _grid_from_json(entry: dict[str, Any]) -> QuantParams:
    return QuantParams(**_pick(entry, _GRID_KEYS))


def _op_to_json(op: OpPlan) -> dict[str, Any]:
    return _pick(vars(op), _PLAIN_OP_KEYS) | {
        "ids": op.ids,
        "form": op.form,
        "weights": {connection: _grid_to_json(params) for connection, params in op.weights.items()},
        "input": op.input and _grid_to_json(op.input),
        "arrays": list(op.arrays),
    }


def _op_from_json(entry: dict[str, Any], number: int, arrays: dict[str, Array]) -> OpPlan:
    return OpPlan(
        **_pick(entry, _PLAIN_OP_KEYS),
        ids=tuple(entry["ids"]),
        form=Form(entry["form"]),
        weights={name: _grid_from_json(grid) for name, grid in entry["weights"].items()},
        input=entry["input"] and _grid_from_json(entry["input"]),
        arrays={key: arrays[f"{number}.{key}"] for key in entry["arrays"]},
    )


def _plan_from_json(document: dict[str, Any], arrays: dict[str, Array]) -> Plan:
    if document["version"] == 1:
        factors = {n: arrays[f"equalization.{i}"] for i, n in enumerate(document["equalization"])}
        steps, marks = steps_of_format_1(document["rewrites"], factors), {}
    else:
        steps, marks = unpack_steps(document["steps"], arrays), document["weight_marks"]
    return Plan(
        tuple(_op_from_json(op, i, arrays) for i, op in enumerate(document["ops"])),
        {name: _grid_from_json(grid) for name, grid in document["scales"].items()},
        Target(document["target"]),
        tuple(OpSpec(**_pick(spec, _SPEC_KEYS)) for spec in document["custom_ops"]),
        steps,
        document["fingerprint"],
        marks,
        1 if document["version"] == 1 else document["writer"],
    )
