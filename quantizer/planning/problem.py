"""The config, resolved against the ops of one model."""

from collections import defaultdict
from dataclasses import dataclass

import onnx_ir as ir

from ..choices import Form, ScaleAlgo
from ..config import QuantizerConfig
from ..graphs import all_nodes, name_of
from ..op_ids import OpIndex, SourceOp, positions
from ..op_table import Role, op_table
from ..ops import Op, read_ops


@dataclass(frozen=True)
class Wish:
    """What the user set for one op. Tuning never revises it."""

    algos: dict[str, ScaleAlgo]
    form: Form | None = None
    reason: str = ""


@dataclass(frozen=True)
class Problem:
    model: ir.Model
    config: QuantizerConfig
    ops: dict[str, Op]
    wishes: dict[str, Wish]

    @property
    def layers(self) -> list[Op]:
        return [op for op in self.ops.values() if op.role is Role.LAYER]

    def algo(self, op: Op, connection: str) -> ScaleAlgo:
        if connection in self.wishes[op.name].algos:
            return self.wishes[op.name].algos[connection]
        if connection in op.weights:
            return ScaleAlgo.MAX_CH
        if op.spec is not None and connection in op.spec.weights:  # an activation in its place
            return self.config.default_scale_algo
        return self.config.scale_algo(op.op_type, connection)


def pose_problem(model: ir.Model, source_ops: list[SourceOp], config: QuantizerConfig) -> Problem:
    index, names_at = OpIndex(source_ops), defaultdict(list)
    for node in all_nodes(model):
        for position in positions(node):
            names_at[position].append(name_of(node))
    excluded = {
        name
        for op_id in config.excluded_op_ids
        for position in index.find(op_id, "excluded_op_ids")
        for name in names_at[position]
    }
    ops = read_ops(model, op_table(config.custom_ops), config.target, excluded)
    wishes = {name: _wish(op, config, name in excluded) for name, op in ops.items()}
    return Problem(model, config, ops, wishes)


def _wish(op: Op, config: QuantizerConfig, excluded: bool) -> Wish:
    algos = dict(config.rules.get(op.op_type, {}))
    if excluded:
        return Wish(algos, Form.FLOAT, "excluded by excluded_op_ids")
    # A clamp is part of the grid of the op before it, rather than an op to enable.
    enabled = not config.enabled_op_types or op.op_type in config.enabled_op_types
    if op.role not in (None, Role.CLAMP) and not enabled:
        return Wish(algos, Form.FLOAT, f"{op.op_type} is not in enabled_op_types")
    for connection in op.weights:
        if algos.get(connection) is ScaleAlgo.NONE:
            return Wish(algos, Form.FLOAT, f"the rule for its weight {connection} is NONE")
    return Wish(algos)
