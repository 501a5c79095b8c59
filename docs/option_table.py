"""Writes the option table into configuration.md. Run: python -m docs.option_table"""

import re
from enum import Enum
from pathlib import Path

from quantizer import QuantizerConfig

PAGE = Path(__file__).with_name("configuration.md")
_TABLE = re.compile(r"(?<=<!-- options -->\n).*?(?=<!-- end of options -->)", re.DOTALL)


def _default(value: object) -> str:
    if isinstance(value, tuple | set | dict) and not value:
        return "empty"
    return f"`{value if isinstance(value, Enum) else repr(value)}`"


def _table() -> str:
    rows = [("Option", "Type", "Default", "Meaning"), ("---",) * 4]
    for option in QuantizerConfig.options():
        rows.append((f"`{option.name}`", f"`{option.type}`", _default(option.default), option.doc))
    escaped = ([cell.replace("|", r"\|") for cell in row] for row in rows)
    return "".join(f"| {' | '.join(row)} |\n" for row in escaped)


def current_page() -> str:
    """The page, with the table that the code gives now."""
    page, found = _TABLE.subn(lambda _: f"\n{_table()}\n", PAGE.read_text("utf-8"))
    if found != 1:
        raise ValueError(f"{PAGE} needs <!-- options --> and <!-- end of options -->, once each.")
    return page


if __name__ == "__main__":
    PAGE.write_text(current_page(), "utf-8")
