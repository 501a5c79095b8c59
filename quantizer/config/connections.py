"""Checks which scale algorithm may be set on which connection, and how each is spelled."""

import re
from collections.abc import Collection, Iterable
from dataclasses import replace

import onnx

from ..core.choices import ScaleAlgo
from ..core.errors import ConfigError, suggest
from ..graph.schemas import find_schema
from ..ops.op import Family
from ..ops.op_spec import OpSpec
from ..ops.op_table import op_types_of

PER_CHANNEL = (ScaleAlgo.MAX_CH, ScaleAlgo.MAX_CH_RNN)
_NUMBERED = re.compile(r"(in|out)put\d+")  # the connections of an op without a schema


def spelled(name: str, known: Collection[str]) -> str:
    """Return the one known name that differs from `name` only in letter case, or else `name`."""
    if name in known:
        return name
    matches = {candidate for candidate in known if candidate.lower() == name.lower()}
    return matches.pop() if len(matches) == 1 else name


def find_spec(op_type: str, specs: Iterable[OpSpec]) -> OpSpec:
    by_type = {spec.op_type: spec for spec in specs}
    spec = by_type.get(spelled(op_type, by_type))
    if spec is None:
        raise ConfigError(
            f"{op_type!r} is no op type that can be quantized. {suggest(op_type, by_type)}"
        )
    return spec


def spelled_connection(connection: str, *specs: OpSpec) -> str:
    if _NUMBERED.fullmatch(connection.lower()):
        return connection.lower()
    return spelled(connection, [name for spec in specs for name in _connections(spec)])


def spelled_spec(spec: OpSpec) -> OpSpec:
    """Return a user's row for a standard op, with the names that its schema has."""
    if not spec.domain and find_schema(spec.op_type) is None:
        standard = [schema.name for schema in onnx.defs.get_all_schemas() if not schema.domain]
        spec = replace(spec, op_type=spelled(spec.op_type, standard))
    return replace(spec, data=tuple(spelled_connection(name, spec) for name in spec.data))


def _connections(spec: OpSpec) -> list[str]:
    schema = find_schema(spec.op_type, spec.domain)
    if schema is None:
        return ["input0", "output0"]
    return [formal.name for formal in (*schema.inputs, *schema.outputs)]


def check_rule(spec: OpSpec, connection: str, algo: ScaleAlgo) -> str:
    """Return the connection as the schema spells it."""
    connection = spelled_connection(connection, spec)
    known, has_schema = _connections(spec), find_schema(spec.op_type, spec.domain) is not None
    if connection not in known and (has_schema or not _NUMBERED.fullmatch(connection)):
        raise ConfigError(
            f"{spec.op_type} has no connection {connection!r}, only {', '.join(known)}. "
            + suggest(connection, known)
        )
    if algo in PER_CHANNEL and connection not in spec.weights:
        raise ConfigError(
            f"{algo} is for weights, and {spec.op_type}'s {connection} is none. "
            "Use MAX, KL, PERCENTILE or MSE."
        )
    recurrent = op_types_of(Family.RECURRENT)
    if algo is ScaleAlgo.MAX_CH_RNN and spec.op_type not in recurrent:
        raise ConfigError(f"{algo} is for {', '.join(recurrent)}. Use MAX_CH for {spec.op_type}.")
    return connection
