"""What each subcommand does. It returns its result as text and as an object for JSON."""

import json
import textwrap
from argparse import Namespace
from dataclasses import asdict
from pathlib import Path
from typing import Any

from ..config import QuantizerConfig
from ..config.options import parse_setting
from ..core.atomic import PathLike
from ..core.errors import ConfigError, DataError
from ..core.text import format_table, printable
from ..data.feeds.pictures import image_folder
from ..data.feeds.reading import files_of
from ..plan import Plan
from .comparing import compare
from .listing import list_ops
from .output_checks import beside, check_distinct, check_writable, model_files
from .quantizing import quantize

_PICTURE_FLAGS = ("mean", "std", "scale", "channels", "size", "fit")
_OPTION_FLAGS = ("effort", "target", "prefer")
_CHOOSING_FLAGS = ("warmup", "check_data", "config", "set", "exclude")
Answer = tuple[str, dict[str, Any]]


def run_quantize(arguments: Namespace) -> Answer:
    config = _config(arguments)
    plan = None if arguments.plan is None else Plan.load(arguments.plan)
    named = {"model": arguments.output, "report": arguments.report, "plan": arguments.save_plan}
    files = {kind: path for kind, path in named.items() if path is not None}
    checked = arguments.check_data and _with_picture_flags(Path(arguments.check_data), arguments)
    _check_outputs(files, _inputs(arguments, config, checked), config.dump_dir)
    try:
        result = quantize(arguments.model, config if plan is None else plan, check_data=checked)
    except DataError:
        if config.warmup_data is not None or checked:
            raise
        raise DataError("This model needs warm-up data. Pass --warmup DATA.") from None
    result.save(files["model"])
    if "plan" in files:
        result.plan.save(files["plan"])
    if "report" in files:
        result.report.save(files["report"])
    written = printable(f"Wrote {', '.join(files.values())}")
    return f"{result.report}\n{written}", result.report.to_dict() | {"files": files}


def _config(arguments: Namespace) -> QuantizerConfig:
    """The command line beats the config file."""
    flags = {name: value for name in _OPTION_FLAGS if (value := getattr(arguments, name))}
    others = [f"--{name}" for name in (*flags, *_CHOOSING_FLAGS) if getattr(arguments, name)]
    if arguments.plan is not None and others:
        dropped = ", ".join(others).replace("_", "-")
        raise ConfigError(f"--plan repeats earlier choices, so drop {dropped}.")
    file, allowed = arguments.config, arguments.allow_libraries
    config = QuantizerConfig() if file is None else QuantizerConfig.load(file, allowed)
    for setting in arguments.set:
        config.set(*parse_setting(setting))
    for name, value in flags.items():
        config.set(name, value)
    config.excluded_op_ids |= set(arguments.exclude)
    if arguments.warmup is not None:
        config.warmup_data = Path(arguments.warmup)
    config.warmup_data = _with_picture_flags(config.warmup_data, arguments)
    if arguments.quiet:
        config.progress = False
    return config


def _with_picture_flags(data: Any, arguments: Namespace) -> Any:
    flags = {name: v for name in _PICTURE_FLAGS if (v := getattr(arguments, name)) is not None}
    if flags and not isinstance(data, Path):
        raise ConfigError(f"--{next(iter(flags))} is for a folder of pictures. Pass --warmup DIR.")
    return image_folder(data, **flags) if flags else data


def _inputs(arguments: Namespace, config: QuantizerConfig, checked: Any) -> list[PathLike]:
    data = config.warmup_data or []
    paths = [*(data if isinstance(data, list | tuple) else [data]), *filter(None, [checked])]
    inputs: list[PathLike] = [file for path in paths for file in files_of(path)]
    inputs += [*model_files(arguments.model), *config.rewrite_files, *config.custom_op_libraries]
    if arguments.config is not None:
        inputs.append(arguments.config)
    if arguments.plan is not None:
        inputs += [arguments.plan, beside(arguments.plan, ".npz")]
    return inputs


def _check_outputs(files: dict[str, str], inputs: list[PathLike], dump_dir: Path | None) -> None:
    outputs: list[PathLike] = [*files.values(), beside(files["model"], ".data")]
    if "plan" in files:
        outputs.append(beside(files["plan"], ".npz"))
    if dump_dir is not None:
        outputs += dump_dir.glob("[0-9]-*.onnx")  # a stage's earlier dump may be today's model
    check_distinct(outputs, inputs)
    for path in files.values():
        check_writable(path)


def run_compare(arguments: Namespace) -> Answer:
    comparison = compare(
        arguments.float_model,
        arguments.int8_model,
        _with_picture_flags(Path(arguments.data), arguments),
        target=arguments.target,
        threads=arguments.threads,
        progress=not arguments.quiet,
    )
    return str(comparison), comparison.to_dict()


def run_ops(arguments: Namespace) -> Answer:
    ops = list_ops(arguments.model)
    rows = [(str(op.id), op.op_type, "yes" if op.quantizable else "no", op.name) for op in ops]
    table = format_table([("ID", "Type", "Quantizable", "Name"), *rows])
    return table, {"ops": list(map(asdict, ops))}


def run_options(arguments: Namespace) -> Answer:
    options = [option._asdict() for option in QuantizerConfig.options()]
    options = json.loads(json.dumps(options, default=list))  # sets become lists
    entries = [
        f"{option['name']}: {option['type']} = {json.dumps(option['default'])}\n"
        + textwrap.indent(textwrap.fill(option["doc"], 76), "    ")
        for option in options
    ]
    return "\n".join(entries), {"options": options}
