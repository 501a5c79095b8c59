"""Builds HTML and SVG. Every string is escaped unless `tag` made it."""

from collections.abc import Iterable, Sequence
from html import escape

from ..io.text import printable


class Markup(str):
    """Marks text that is already HTML."""


def join(children: Iterable[str]) -> Markup:
    return Markup("".join(c if isinstance(c, Markup) else escape(printable(c)) for c in children))


def tag(name: str, /, *children: str, **attributes: str | float) -> Markup:
    """Build one element.

    In an attribute's name, `_` stands for `-`, and is dropped at the end: `class_`.
    """
    pairs = "".join(
        f' {key.rstrip("_").replace("_", "-")}="{_attribute(value)}"'
        for key, value in attributes.items()
    )
    return Markup(f"<{name}{pairs}>{join(children)}</{name}>")


def _attribute(value: str | float) -> str:
    return join([value]) if isinstance(value, str) else f"{round(value, 2):g}"


def section(title: str, *children: str) -> Markup:
    return tag("section", tag("h2", title), *children)


def aside(text: str) -> Markup:
    return tag("p", text, class_="quiet")


def fold(summary: str, *children: str) -> Markup:
    return tag("details", tag("summary", summary), *children)


def table(columns: dict[str, int], rows: Iterable[Sequence[str]]) -> Markup:
    """Build a table. `columns` gives each heading's share of the width, in percent."""
    head = tag("tr", *(tag("th", h, style=f"width:{width}%") for h, width in columns.items()))
    return tag("table", head, *(tag("tr", *(tag("td", cell) for cell in row)) for row in rows))


def name_tag(name: str) -> Markup:
    """Show a name from the model. A very long one scrolls in its own box."""
    return tag("code", name, class_="name")


def form_tag(form: str) -> Markup:
    return tag("span", tag("i", class_=f"dot {form}"), form, class_="form")
