"""Reads text files; makes text safe to show, and tables of it for a terminal."""

import io
import json
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from ..core.errors import ConfigError

# A node's name as the runtimes quote it, or else a number that is no part of a word.
_NAME_OR_NUMBER = re.compile(
    r"((?:Name:|with name )'[^']*')|(?<![^\W_])-?\d+(?:\.\d+)?(?:e[-+]?\d+)?"
)


def read_text(path: Path, limit: int) -> str:
    """Return the text of a UTF-8 or UTF-16 file, or raise a `ConfigError` without its name."""
    try:
        with path.open("rb") as stream:
            data = stream.read(limit + 1)
        if len(data) > limit:
            raise ConfigError(f"it is too large: it may hold at most {limit >> 20} MiB.")
        return io.TextIOWrapper(io.BytesIO(data), json.detect_encoding(data)).read()
    except OSError as error:
        raise ConfigError(f"cannot read it: {error.strerror or error}.") from None
    except UnicodeError:
        raise ConfigError("it is not UTF-8 or UTF-16 text. Save it as UTF-8.") from None


def printable(text: str) -> str:
    """Escape the characters that could break lines, hide text or steer a terminal."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def without_values(message: str, texts: Iterable[str] = ()) -> str:
    """Remove numbers and `texts` from another library's message: they may be input values."""
    for text in sorted({text for text in texts if text and text in message}, key=len, reverse=True):
        message = re.sub(rf"(?<!\w){re.escape(text)}(?!\w)", "#", message)
    return _NAME_OR_NUMBER.sub(lambda match: match[1] or "#", message)


def first_few(items: Sequence[str], most: int = 3) -> str:
    """List the first of some items, as in "a, b, c and 2 more"."""
    return ", ".join(items[:most]) + (f" and {len(items) - most} more" if items[most:] else "")


def format_table(rows: Sequence[Sequence[str]]) -> str:
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)
