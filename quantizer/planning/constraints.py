"""Resolves what the user set for each op: by its type, by its ID, or through a scale."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field

from ..config import QuantizerConfig
from ..config.connections import check_rule
from ..core.choices import Form, ScaleAlgo
from ..core.errors import ConfigError
from ..graph.basics import all_nodes, name_of
from ..graph.op_ids import OpId, OpIndex, positions
from ..ops.op import Family, Op
from ..ops.op_spec import Role
from ..passes.source import Source
from ..propagation import QuantParams
from ..targets import TARGETS, TargetSpec

Override = dict[str, ScaleAlgo | Form]


@dataclass(frozen=True)
class Constraint:
    """Holds the user's settings for one op. `pinned` names the one that keeps it static.

    A rule does so only while the result is right. A form or a scale `is_fixed`: it never gives way.
    """

    algos: dict[str, ScaleAlgo]
    form: Form | None = None
    reason: str = ""
    pinned: str = ""
    is_fixed: bool = False


@dataclass(frozen=True)
class Constraints:
    """Holds the config, resolved against the ops of one model. Index it with an op's name.

    `fixed` holds the scales that were given or imported, by tensor name.
    """

    config: QuantizerConfig
    by_op: Mapping[str, Constraint]
    fixed: Mapping[str, QuantParams]
    # By op type and connection. The config checks the spelling on each call, which is slow.
    _algos: dict[tuple[str, str], ScaleAlgo] = field(default_factory=dict, init=False, repr=False)

    def __getitem__(self, name: str) -> Constraint:
        return self.by_op[name]

    @property
    def target(self) -> TargetSpec:
        return TARGETS[self.config.target]

    def paired_channels(self, op: Op) -> int:
        """Return after how many weights the target's kernel starts its pairs afresh, or 0."""
        restarts = self.target.pairs_by_position and op.family is Family.CONV
        return int(op.weight().shape[1]) if restarts else 0

    def has_fixed_weight(self, op: Op) -> bool:
        return any(value.name in self.fixed for value in op.weights.values())

    def has_weight_rule(self, op: Op) -> bool:
        return not self[op.name].algos.keys().isdisjoint(op.weights)

    def algo(self, op: Op, connection: str) -> ScaleAlgo:
        if connection in self[op.name].algos:
            return self[op.name].algos[connection]
        if connection in op.weights:
            return ScaleAlgo.MAX_CH
        if op.spec is None or connection in op.spec.weights:  # an activation in a weight's place
            return self.config.default_scale_algo
        if (key := (op.op_type, connection)) not in self._algos:
            self._algos[key] = self.config.scale_algo(*key)
        return self._algos[key]


class OpFinder:
    """Maps an ID in the user's graph to the ops that stand for it after the rewrites."""

    def __init__(self, source: Source) -> None:
        self.index = OpIndex(source.ops)
        self._names = defaultdict(list)
        for node in all_nodes(source.model):
            for position in positions(node):
                self._names[position].append(name_of(node))

    def find(self, op_id: OpId, option: str) -> list[str]:
        return [name for at in self.index.find(op_id, option) for name in self._names[at]]


def _excluded(finder: OpFinder, config: QuantizerConfig) -> set[str]:
    ids = sorted(config.excluded_op_ids, key=str)
    return {name for op_id in ids for name in finder.find(op_id, "excluded_op_ids")}


def float_ops(finder: OpFinder, config: QuantizerConfig) -> set[str]:
    """Return the ops that the user keeps float by ID."""
    ids = [op_id for op_id, entry in config.overrides.items() if entry.get("form") is Form.FLOAT]
    return _excluded(finder, config).union(*(finder.find(op_id, "overrides") for op_id in ids))


def resolve_constraints(
    ops: Mapping[str, Op], finder: OpFinder, config: QuantizerConfig, fixed: dict[str, QuantParams]
) -> Constraints:
    excluded, overrides = _excluded(finder, config), _overrides(ops, finder, config)
    by_op = {
        name: Constraint({}, Form.FLOAT, "excluded by excluded_op_ids")
        if name in excluded
        else _constraint(op, overrides[name], config, fixed)
        for name, op in ops.items()
    }
    return Constraints(config, by_op, fixed)


def _overrides(
    ops: Mapping[str, Op], finder: OpFinder, config: QuantizerConfig
) -> dict[str, Override]:
    """Give each setting to those of the matched ops that can take it. At least one must."""
    by_op: dict[str, Override] = defaultdict(dict)
    for op_id in sorted(config.overrides, key=lambda key: not finder.index.is_glob(key)):
        matched = [ops[name] for name in finder.find(op_id, "overrides")]
        for key, choice in config.overrides[op_id].items():
            refusals = [_refusal(op, key, choice) for op in matched]
            if refusals and all(refusals):
                raise ConfigError(f"overrides[{op_id!r}]: {refusals[0]}")
            for op, refusal in zip(matched, refusals, strict=True):
                if not refusal:
                    by_op[op.name][key] = choice
    return by_op


def _refusal(op: Op, key: str, choice: ScaleAlgo | Form) -> str:
    if isinstance(choice, Form):
        limit = op.dropped.get(choice, op.limit)
        why = f" ({limit})" if limit else ""
        forms = ", ".join(op.forms)
        return "" if choice in op.forms else f"{op.name!r} cannot be {choice}{why}. Use: {forms}."
    if op.spec is None:
        return f"{op.name!r} takes no algorithm: {op.limit}."
    try:
        check_rule(op.spec, key, choice)
    except ConfigError as error:
        return str(error)
    return ""


def _constraint(
    op: Op, override: Override, config: QuantizerConfig, fixed: Mapping[str, QuantParams]
) -> Constraint:
    algos = dict(config.rules.get(op.op_type, {}))
    algos.update({key: algo for key, algo in override.items() if isinstance(algo, ScaleAlgo)})
    activations = {*op.data, *op.node.outputs}
    connections = {*op.view.input_names, *op.view.output_names} - op.weights.keys()
    ruled = [c for c in algos if c in connections and not activations.isdisjoint(op.view.values(c))]
    pins = [
        f"overrides[{op.name!r}].{c}" if c in override else f"rules.{op.op_type}.{c}"
        for c in ruled
        if config.rules_pin_form
    ]
    scaled = [f"scale of {v.name!r}" for v in (*op.data, *op.outputs) if v.name in fixed]
    pinned = next(iter(scaled + pins), "")
    form = override.get("form")
    if isinstance(form, Form):
        pinned = pinned or ("overrides" if form is Form.STATIC else "")
        return Constraint(algos, form, "set by overrides", pinned, is_fixed=True)
    # A clamp is part of the range of the op before it, rather than an op to enable.
    enabled = not config.enabled_op_types or op.op_type in config.enabled_op_types
    needs_enabling = op.role not in (None, Role.CLAMP) or op.multiplies_activations
    if needs_enabling and not enabled and not op.imported:
        return Constraint(algos, Form.FLOAT, f"{op.op_type} is not in enabled_op_types")
    # A static op may still get an activation's scale by propagation.
    chooses = op.weights or op.multiplies_activations
    needed = [*op.weights, *(ruled if chooses and Form.STATIC not in op.forms else ())]
    for connection in needed:
        if algos.get(connection) is ScaleAlgo.NONE:
            return Constraint(algos, Form.FLOAT, f"the rule for its {connection} is NONE")
    return Constraint(algos, pinned=pinned, is_fixed=bool(scaled))
