"""Which scale algorithm may be set on which connection."""

import re

from .choices import ScaleAlgo
from .errors import ConfigError, suggest
from .node_view import find_schema
from .op_table import RECURRENT, OpSpec

PER_CHANNEL = (ScaleAlgo.MAX_CH, ScaleAlgo.MAX_CH_RNN)


def has_connection(spec: OpSpec, connection: str) -> bool:
    if find_schema(spec.op_type, spec.domain) is None:
        return re.fullmatch(r"(in|out)put\d+", connection) is not None
    return connection in _connections(spec)


def _connections(spec: OpSpec) -> list[str]:
    schema = find_schema(spec.op_type, spec.domain)
    if schema is None:
        return ["input0", "output0"]
    return [formal.name for formal in (*schema.inputs, *schema.outputs)]


def check_rule(spec: OpSpec, connection: str, algo: ScaleAlgo) -> None:
    if not has_connection(spec, connection):
        known = _connections(spec)
        raise ConfigError(
            f"{spec.op_type} has no connection {connection!r}, only {', '.join(known)}. "
            + suggest(connection, known)
        )
    if algo in PER_CHANNEL and connection not in spec.weights:
        raise ConfigError(
            f"{algo} is for weights, and {spec.op_type}'s {connection} is none. "
            "Use MAX, KL, PERCENTILE or MSE."
        )
    if algo is ScaleAlgo.MAX_CH_RNN and spec.op_type not in RECURRENT:
        raise ConfigError(f"{algo} is for {', '.join(RECURRENT)}. Use MAX_CH for {spec.op_type}.")
