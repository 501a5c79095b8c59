"""Reads and replays plans of formats 1 and 2: a JSON file, and its arrays in `<path>.npz`.

They hold no graph, so a replay runs the passes and the writer as their release did. Saved again,
the two files become members of the zip.
"""

import hashlib
import io
import json
import math
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx_ir as ir

from ..core.errors import ConfigError
from ..graph.basics import Array
from ..plan import Plan
from ..plan.archive import as_array, check_format, edited
from ..plan.as_json import plan_from_json
from ..planning import FloatGraph
from .released_passes import released_steps, steps_of_format_1
from .released_writers import emit_as_released

_DOCUMENT, _ARRAYS = "old/plan.json", "old/plan.json.npz"
_MARKED_VALUES = 1024


def read_old_files(path: Path) -> dict[str, Array]:
    """Return the bytes of the plan's one or two files, if they are as its release wrote them."""
    content = path.read_bytes()
    document = json.loads(content)
    check_format(document, path)
    # The checksum covers the content and its order, but not the white space.
    if document.pop("checksum") != hashlib.sha256(json.dumps(document).encode()).hexdigest():
        raise edited(path)
    if document["arrays_sha256"] is None:
        return {_DOCUMENT: as_array(content)}
    path = path.resolve()
    side = path.with_name(document.get("arrays_file", f"{path.name}.npz"))
    arrays = side.read_bytes()
    if hashlib.sha256(arrays).hexdigest() != document["arrays_sha256"]:
        raise ConfigError(f"{side} belongs to another plan. Keep the two files together.")
    return {_DOCUMENT: as_array(content), _ARRAYS: as_array(arrays)}


def is_old_plan(files: Mapping[str, Array]) -> bool:
    """Tell whether a plan's files are those of `read_old_files`, and not a model."""
    return _DOCUMENT in files


def old_decisions(files: Mapping[str, Array]) -> Plan:
    """Return the decisions that the files hold, with their arrays and their release's passes."""
    document, arrays = json.loads(files[_DOCUMENT].tobytes()), {}
    if _ARRAYS in files:
        with np.load(io.BytesIO(files[_ARRAYS].data), allow_pickle=False) as archive:
            arrays = dict(archive)
    if document["version"] == 1:
        factors = {n: arrays[f"equalization.{i}"] for i, n in enumerate(document["equalization"])}
        steps = steps_of_format_1(document["rewrites"], factors)
    else:
        steps = released_steps(document["steps"], arrays)
    return replace(plan_from_json(document | {"steps": []}, arrays), steps=steps)


def emit_old_plan(graph: FloatGraph, plan: Plan, files: Mapping[str, Array]) -> ir.Model:
    """Return the model that the plan's release wrote. `graph` has been through the plan's steps."""
    document = json.loads(files[_DOCUMENT].tobytes())
    marks = {op.name: sum(_mark(op.weight(c)) for c in op.weights) for op in graph.layers}
    for name, mark in document.get("weight_marks", {}).items():
        if not math.isclose(marks.get(name, math.nan), mark, rel_tol=1e-4):
            raise ConfigError(
                f"The plan's steps no longer give {name!r} the weights that the plan was made "
                "for. Quantize the model again from its data."
            )
    return emit_as_released(graph.model, plan, document.get("writer", 1))


def _mark(weight: Array) -> float:
    """Return a checksum that, unlike a digest, hardly changes with the weight's last bits."""
    values = weight.flat[:: weight.size // _MARKED_VALUES | 1].astype(float)
    return float((np.abs(values) + values / 2) @ np.linspace(1, 2, len(values)))
