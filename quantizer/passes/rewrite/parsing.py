"""Reads rules from text and from files."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache
from importlib import resources
from pathlib import Path

import onnx

from ...core.errors import ConfigError, suggest
from ...io.text import read_text
from .rule import Rule, check_rule

MAX_FILE_BYTES = 1 << 20
MAX_NESTING = 16  # ONNX's parser is recursive

_REPLACEMENT = "replacement"
# Comments, strings and arrows are tokens so that the brackets in them do not count.
_TOKEN = re.compile(r'#[^\n]*|"(?:[^"\\]|\\.)*"?|=>|\w+|\S', re.DOTALL)


def load_rules(files: Sequence[Path], switches: Mapping[str, bool]) -> list[Rule]:
    """Return the rules that are switched on: the built-in ones, then those of each file."""
    rules = list(_built_in_rules())
    for file in files:
        rules += parse_rules(_read(Path(file)), str(file))
    _check_names(rules)
    names = [rule.name for rule in rules]
    for name in switches:
        if name not in names:
            raise ConfigError(f"rewrites: no rule is named {name!r}. {suggest(name, names)}")
    return [rule for rule in rules if switches.get(rule.name, True)]


def parse_rules(text: str, origin: str) -> list[Rule]:
    """Return the rules in `text`. An error names `origin` as where the text came from."""
    spans = list(_function_spans(text, origin))
    if not spans:
        raise ConfigError(f"{origin} has no rule. A rule is a pattern, then its replacement.")
    functions = [_parse_function(text, span, origin) for span in spans]
    rules = []
    for i in range(0, len(functions), 2):
        pattern, *following = functions[i : i + 2]
        if pattern.name == _REPLACEMENT or [f.name for f in following] != [_REPLACEMENT]:
            raise ConfigError(
                f"{origin}, at {pattern.name!r}: a rule is two functions: the pattern, "
                f"which has the rule's name, and then one named {_REPLACEMENT!r}."
            )
        try:
            check_rule(pattern, following[0])
        except ConfigError as error:
            cause = str(error) if str(error).endswith((".", "?")) else f"{error}."
            raise ConfigError(f"{origin}, rule {pattern.name!r}: {cause}") from error
        own_text = text[spans[i].start : spans[i + 1].stop]
        rules.append(Rule(pattern.name, own_text, origin, pattern, following[0]))
    _check_names(rules)
    return rules


@cache
def _built_in_rules() -> tuple[Rule, ...]:
    text = resources.files(__package__).joinpath("built_in.rules").read_text("utf-8")
    return tuple(replace(rule, built_in=True) for rule in parse_rules(text, "the built-in rules"))


def _read(file: Path) -> str:
    if not os.path.isfile(file):  # noqa: PTH113 - Path.is_file raises if it may not look
        raise ConfigError(f"rewrite_files: {file} is missing, or is not a regular file.")
    try:
        return read_text(file, MAX_FILE_BYTES)
    except ConfigError as error:
        raise ConfigError(f"rewrite_files: {file}: {error}") from None


def _function_spans(text: str, origin: str) -> Iterator[slice]:
    """Yield where each function lies in `text`, since ONNX's parser takes one at a time."""
    if "\0" in text:
        raise ConfigError(f"{origin} is not text. Save it as UTF-8.")
    start, depth = None, 0
    for token in _TOKEN.finditer(text):
        word = token.group()
        if start is None and not word.startswith("#"):
            start = token.start()
        depth += (word in ("{", "(", "<", "[")) - (word in ("}", ")", ">", "]"))
        if depth > MAX_NESTING:
            raise ConfigError(f"{origin} nests brackets more than {MAX_NESTING} deep.")
        if word == "}" and depth <= 0:
            yield slice(start, token.end())
            start, depth = None, 0
    if start is not None:
        yield slice(start, len(text))  # unfinished: the parser says what is missing


def _parse_function(text: str, span: slice, origin: str) -> onnx.FunctionProto:
    try:
        return onnx.parser.parse_function(text[span])
    except (onnx.parser.ParseError, ValueError, TypeError, IndexError, RuntimeError) as error:
        line = text.count("\n", 0, span.start) + 1
        cause = error.args[0] if error.args else error
        cause = cause.decode(errors="replace") if isinstance(cause, bytes) else str(cause)
        raise ConfigError(
            f"{origin}: the function that starts on line {line} is not in ONNX's text format: "
            f"{cause[:500]}"
        ) from error


def _check_names(rules: Sequence[Rule]) -> None:
    origins: dict[str, str] = {}
    for rule in rules:
        if rule.name in origins:
            raise ConfigError(
                f"{rule.origin}: the rule name {rule.name!r} is already used in "
                f"{origins[rule.name]}. Rename the rule."
            )
        origins[rule.name] = rule.origin
