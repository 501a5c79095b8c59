"""What each subcommand does. It returns its result as text and as an object for JSON."""

import json
import textwrap
from argparse import Namespace
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from ..config import QuantizerConfig
from ..config.options import parse_setting
from ..core.atomic import PathLike, check_side_file, file_path, model_owns
from ..core.errors import ConfigError, DataError
from ..core.loading import model_files
from ..core.protos import MOST_PROTO_BYTES
from ..core.text import format_table, printable
from ..data.feeds.pictures import image_folder
from ..data.feeds.reading import is_picture_folder, sources_of
from ..plan import Plan, plan_owns
from .comparing import compare
from .dump import dump_files
from .inputs import files_read
from .listing import list_ops
from .output_checks import beside, check_distinct, check_writable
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
    checked = arguments.check_data and Path(arguments.check_data)
    config.warmup_data, checked = _with_picture_flags(arguments, config.warmup_data, checked)
    _check_outputs(files, _inputs(arguments, config, checked), config)
    _check_side_files(files, arguments.model)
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
    if arguments.quiet:
        config.progress = False
    return config


def _with_picture_flags(arguments: Namespace, *data: Any) -> list[Any]:
    """Each set of data, with the flags applied to its folders of pictures."""
    flags = {name: v for name in _PICTURE_FLAGS if (v := getattr(arguments, name)) is not None}
    paths = [path for each in data for path in sources_of(each)]
    # The flags also settle what a folder of mostly arrays is read as.
    folders = list(filter(is_picture_folder, paths)) or [p for p in paths if flags and p.is_dir()]
    if flags and not folders:
        raise ConfigError(
            f"--{next(iter(flags))} is for a folder of pictures. Name one that exists."
        )
    read = {path: replace(image_folder(path, **flags), by_flags=True) for path in folders}
    return [
        [read.get(path, path) for path in each] if isinstance(each, list) else read.get(each, each)
        for each in data
    ]


def _inputs(arguments: Namespace, config: QuantizerConfig, checked: Any) -> list[PathLike]:
    inputs: list[PathLike] = [arguments.model, *files_read(arguments.model, config, checked)]
    if arguments.config is not None:
        inputs.append(arguments.config)
    if arguments.plan is not None:
        inputs += [arguments.plan, beside(arguments.plan, ".npz")]
    return inputs


def _check_outputs(files: dict[str, str], inputs: list[PathLike], config: QuantizerConfig) -> None:
    outputs: list[PathLike] = [*files.values(), beside(files["model"], ".data")]
    if "plan" in files:
        outputs.append(beside(files["plan"], ".npz"))
    check_distinct([*outputs, *dump_files(config)], inputs)
    for path in files.values():
        check_writable(path)


def _check_side_files(files: dict[str, str], model: str) -> None:
    """Saving checks these too, but only after the long work."""
    if "plan" in files:
        check_side_file(file_path(files["plan"]), beside(files["plan"], ".npz"), plan_owns)
    output, data = file_path(files["model"]), beside(files["model"], ".data")
    if data.exists() and sum(f.stat().st_size for f in model_files(model)) >= MOST_PROTO_BYTES:
        check_side_file(output, data, model_owns)


def run_compare(arguments: Namespace) -> Answer:
    (data,) = _with_picture_flags(arguments, Path(arguments.data))
    comparison = compare(
        arguments.float_model,
        arguments.int8_model,
        data,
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
