"""What the user asks for. Each option is typed, checked and documented here, once."""

from collections.abc import Callable
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, Self

from . import option_types as types
from .choices import Effort, Form, ScaleAlgo, Target
from .errors import ConfigError, suggest
from .op_ids import OpId
from .op_table import MATRIX_PRODUCTS, OpSpec, op_table
from .propagation import QuantParams
from .rules import check_rule

Progress = Callable[[str, int, int | None], object]


def _option(default: object, read: Callable[[Any], object], doc: str) -> Any:
    """`read` checks a value and returns a copy of it in its stored type."""
    return field(default=default, metadata={"read": read, "doc": doc})


@dataclass(kw_only=True)
class QuantizerConfig:
    """The options of `quantize`. A wrong name or value is a `ConfigError` when it is set."""

    # First, because the rules may name these ops.
    custom_ops: tuple[OpSpec, ...] = _option(
        (), types.custom_ops, "Your own op-table rows, such as one that declares an op immutable."
    )
    rules: dict[str, dict[str, ScaleAlgo]] = _option(
        (), types.rules, "`{op type: {connection: algorithm}}`, laid over the default rules."
    )
    default_scale_algo: ScaleAlgo = _option(
        ScaleAlgo.MAX, types.activation_algo, "The algorithm for connections that have no rule."
    )
    percentile: float = _option(
        99.99, types.number(above=50, at_most=100), "The share of values that PERCENTILE keeps."
    )
    enabled_op_types: set[str] = _option(
        (), types.names, "The op types that may be quantized. Empty means all."
    )
    excluded_op_ids: set[OpId] = _option(
        (), types.op_ids, "Ops that stay float, by name, glob or position."
    )
    overrides: dict[OpId, dict[str, ScaleAlgo | Form]] = _option(
        (),
        types.overrides,
        "`{op ID or glob: {connection: algorithm, 'form': form}}` for single ops. A later entry "
        "beats an earlier one, and a name or position beats a glob.",
    )
    scales: dict[str, QuantParams] = _option(
        (), types.scales, "`{tensor name: QuantParams}`: scales to keep as they are given."
    )
    warmup_data: Any = _option(
        None, lambda data: data, "The warm-up data, if the call does not pass it."
    )
    warmup_batch_size: int | None = _option(
        None,
        types.optional(types.count),
        "Rows in each batch that a whole array is cut into. By default the model's fixed batch "
        "size, or else the array is one batch.",
    )
    effort: Effort = _option(
        Effort.FAST, Effort, "`fast` applies the rules in one pass and checks the result."
    )
    target: Target = _option(
        Target.CPU,
        Target,
        "`cpu` uses what is fastest on onnxruntime; `portable` writes only standard ONNX ops.",
    )
    min_sqnr_db: float = _option(
        20.0, types.number(), "The fidelity aimed at. A result below it comes with a warning."
    )
    rewrite_files: tuple[Path, ...] = _option(
        (), types.paths, "Files with your own rewrite rules, which run after the built-in ones."
    )
    rewrites: dict[str, bool] = _option(
        (), types.switches, "`{rule name: on or off}`. Every rule is on by default."
    )
    custom_op_libraries: tuple[Path, ...] = _option(
        (), types.paths, "Shared libraries with the model's custom ops, for onnxruntime."
    )
    dump_dir: Path | None = _option(
        None, types.optional(types.path), "A folder that gets the graph after each stage."
    )
    progress: bool | Progress = _option(
        True,
        types.progress,
        "Whether to show progress bars, or a callback `(stage, done, total)` in their place.",
    )

    def __new__(cls, *arguments: object, **options: object) -> Self:
        for name in options:
            cls._reader(name)
        return super().__new__(cls)

    @classmethod
    def _reader(cls, name: str) -> Any:
        readers = {option.name: option.metadata["read"] for option in fields(cls)}
        if name not in readers:
            raise ConfigError(f"There is no option {name!r}. {suggest(name, readers)}")
        return readers[name]

    def __setattr__(self, name: str, value: Any) -> None:
        read = self._reader(name)
        try:
            value = read(value)
            if name == "rules":
                for op_type, algos in value.items():
                    for connection, algo in algos.items():
                        check_rule(self._spec(op_type), connection, algo)
            if name == "enabled_op_types":
                for op_type in value:
                    self._spec(op_type)
        except ConfigError as error:
            raise ConfigError(f"{name}: {error}") from None
        super().__setattr__(name, value)

    def _spec(self, op_type: str) -> OpSpec:
        specs = {spec.op_type: spec for spec in op_table(self.custom_ops).values()}
        if op_type not in specs:
            raise ConfigError(
                f"{op_type!r} is no op type that can be quantized. {suggest(op_type, specs)}"
            )
        return specs[op_type]

    def set_scale_algo(self, op_type: str, connection: str, algo: ScaleAlgo | str) -> None:
        """Set the rule for one connection, named as in the op's ONNX schema."""
        algos = {**self.rules.get(op_type, {}), connection: ScaleAlgo(algo)}
        self.rules = {**self.rules, op_type: algos}

    def scale_algo(self, op_type: str, connection: str) -> ScaleAlgo:
        """The algorithm in force for one connection: your rule, or else the default."""
        spec = self._spec(op_type)
        check_rule(spec, connection, ScaleAlgo.NONE)
        if connection in self.rules.get(op_type, {}):
            return ScaleAlgo(self.rules[op_type][connection])
        if connection in spec.weights:
            return ScaleAlgo.MAX_CH
        if op_type in ("Conv", *MATRIX_PRODUCTS) and connection != spec.bias:
            return ScaleAlgo.KL
        return self.default_scale_algo
