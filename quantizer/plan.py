"""The plan: what each op becomes and why. With the float model it fixes the file."""

import hashlib
import json
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any

from .core.archives import read_arrays, write_arrays
from .core.atomic import PathLike, replacing
from .core.choices import Form, Target
from .core.errors import ConfigError
from .core.graphs import Array
from .core.versions import check_version
from .ops.op_table import OpSpec
from .passes.rewrite import Rewrite
from .propagation import QuantParams

_FORMAT = "onnx-int8-quantizer plan"
_VERSION = 1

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

    Internal: `custom_ops`, `rewrites`, `fingerprint`, `equalization` and the constructor.
    """

    ops: tuple[OpPlan, ...]
    scales: dict[str, QuantParams] = field(repr=False)
    target: Target
    custom_ops: tuple[OpSpec, ...] = field(repr=False)
    rewrites: tuple[Rewrite, ...] = field(repr=False)
    fingerprint: str = field(repr=False)
    # What the channels of a group of tensors are divided by, under the first tensor's name.
    equalization: dict[str, Array] = field(default_factory=dict, repr=False)

    def save(self, path: PathLike) -> None:
        """Write JSON, atomically. Arrays that tuning derived go to `<path>.npz`."""
        arrays = {f"{i}.{k}": a for i, op in enumerate(self.ops) for k, a in op.arrays.items()}
        arrays |= {f"equalization.{i}": a for i, a in enumerate(self.equalization.values())}
        with replacing(path) as draft:
            if arrays:
                write_arrays(_arrays_file(draft), arrays)
            document = {
                "format": _FORMAT,
                "version": _VERSION,
                "fingerprint": self.fingerprint,
                "arrays_sha256": _digest(_arrays_file(draft)) if arrays else None,
                "target": self.target,
                "custom_ops": [asdict(spec) for spec in self.custom_ops],
                "rewrites": [asdict(rewrite) for rewrite in self.rewrites],
                "equalization": list(self.equalization),
                "scales": _scales_to_json(self.scales),
                "ops": [_op_to_json(op) for op in self.ops],
            }
            document["checksum"] = _checksum(document)
            draft.write_text(json.dumps(document) + "\n", "utf-8")

    @classmethod
    def load(cls, path: PathLike) -> "Plan":
        try:
            document = json.loads(Path(path).read_bytes())
            if not isinstance(document, dict) or document.get("format") != _FORMAT:
                raise ConfigError(f"{path} is no plan. Pass a file that Plan.save wrote.")
            check_version(document["version"], _VERSION, path, "plan", ConfigError)
            if document.pop("checksum") != _checksum(document):
                raise ConfigError(
                    f"The plan {path} was edited or damaged. Save it again; to change a scale or "
                    "a form, use the options `scales` and `overrides`."
                )
            return _plan_from_json(document, _load_arrays(Path(path), document["arrays_sha256"]))
        except OSError as error:
            raise ConfigError(f"Cannot read {error.filename}: {error.strerror}.") from error
        except (ValueError, TypeError, LookupError, AttributeError, RecursionError) as error:
            raise ConfigError(f"The plan {path} is damaged: {error!r}. Save it again.") from error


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


def _load_arrays(path: Path, digest: str | None) -> dict[str, Array]:
    if digest is None:
        return {}
    file = _arrays_file(path.resolve())
    if _digest(file) != digest:
        raise ConfigError(f"{file} belongs to another plan. Keep the two files together.")
    return read_arrays(file)


def _scales_to_json(scales: dict[str, QuantParams]) -> dict[str, Any]:
    return {name: {**params.to_dict(), "signed": params.signed} for name, params in scales.items()}


def _scales_from_json(scales: dict[str, Any]) -> dict[str, QuantParams]:
    names = [entry.name for entry in fields(QuantParams)]
    return {name: QuantParams(**{key: s[key] for key in names}) for name, s in scales.items()}


def _op_to_json(op: OpPlan) -> dict[str, Any]:
    return {
        **vars(op),
        "weights": _scales_to_json(op.weights),
        "input": op.input and op.input.to_dict(),
        "arrays": list(op.arrays),
    }


def _plan_from_json(document: dict[str, Any], arrays: dict[str, Array]) -> Plan:
    ops = []
    for i, op in enumerate(document["ops"]):
        typed = {
            "ids": tuple(op["ids"]),
            "form": Form(op["form"]),
            "weights": _scales_from_json(op["weights"]),
            "input": op["input"] and QuantParams(**op["input"]),
            "arrays": {key: arrays[f"{i}.{key}"] for key in op["arrays"]},
        }
        ops.append(OpPlan(**{**op, **typed}))
    return Plan(
        tuple(ops),
        _scales_from_json(document["scales"]),
        Target(document["target"]),
        tuple(OpSpec(**spec) for spec in document["custom_ops"]),
        tuple(Rewrite(**rewrite) for rewrite in document["rewrites"]),
        document["fingerprint"],
        {name: arrays[f"equalization.{i}"] for i, name in enumerate(document["equalization"])},
    )
