"""Converts a plan's decisions to JSON's types and back.

Arrays, such as SmoothQuant's factors, are listed by name only: the INT8 graph already holds them.
"""

from collections.abc import Mapping
from typing import Any

from ..core.choices import Form, Target
from ..graph.basics import Array
from ..ops.op_spec import OpSpec
from ..passes.step import pack_steps, unpack_steps
from ..propagation import QuantParams
from .decisions import OpPlan, Plan

Json = dict[str, Any]

# What the file holds of each class. A new field reaches it only by a new format.
_PLAIN_OP_KEYS = ("name", "op_type", "reason", "batch_dependent", "writes_codes")
_PARAMS_KEYS = ("scale", "zero_point", "dtype", "axis", "origin")
_SPEC_KEYS = (
    *("op_type", "role", "data", "weights", "bias", "weight_axis", "kernel", "output_range"),
    "domain",
)


def plan_to_json(plan: Plan) -> Json:
    """Return the plan's decisions, in JSON's types."""
    return {
        "fingerprint": plan.fingerprint,
        "target": plan.target,
        "custom_ops": [_pick(vars(spec), _SPEC_KEYS) for spec in plan.custom_ops],
        "steps": pack_steps(plan.steps)[0],
        "scales": scales_to_json(plan.scales),
        "ops": list(map(_op_to_json, plan.ops)),
    }


def plan_from_json(document: Json, arrays: Mapping[str, Array]) -> Plan:
    """Return the plan that `document` describes. `arrays` supplies those that it names."""
    return Plan(
        tuple(_op_from_json(op, i, arrays) for i, op in enumerate(document["ops"])),
        scales_from_json(document["scales"]),
        Target(document["target"]),
        tuple(OpSpec(**_pick(spec, _SPEC_KEYS)) for spec in document["custom_ops"]),
        unpack_steps(document["steps"], arrays),
        document["fingerprint"],
    )


def scales_to_json(scales: Mapping[str, QuantParams]) -> Json:
    """Return named quantization parameters, in JSON's types."""
    return {name: _params_to_json(params) for name, params in scales.items()}


def scales_from_json(entries: Json) -> dict[str, QuantParams]:
    """Return the quantization parameters that `scales_to_json` was given."""
    return {name: _params_from_json(entry) for name, entry in entries.items()}


def _pick(table: Json, keys: tuple[str, ...]) -> Json:
    return {key: table[key] for key in keys}


def _params_to_json(params: QuantParams) -> Json:
    return _pick(params.to_dict(), _PARAMS_KEYS) | {"signed": params.signed}


def _params_from_json(entry: Json) -> QuantParams:
    return QuantParams(**_pick(entry, _PARAMS_KEYS))


def _op_to_json(op: OpPlan) -> Json:
    return _pick(vars(op), _PLAIN_OP_KEYS) | {
        "ids": op.ids,
        "form": op.form,
        "weights": scales_to_json(op.weights),
        "input": op.input and _params_to_json(op.input),
        "arrays": list(op.arrays),
    }


def _op_from_json(entry: Json, number: int, arrays: Mapping[str, Array]) -> OpPlan:
    return OpPlan(
        **_pick(entry, _PLAIN_OP_KEYS),
        ids=tuple(entry["ids"]),
        form=Form(entry["form"]),
        weights=scales_from_json(entry["weights"]),
        input=entry["input"] and _params_from_json(entry["input"]),
        arrays={key: arrays[f"{number}.{key}"] for key in entry["arrays"]},
    )
