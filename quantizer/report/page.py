"""Puts the sections together into one page."""

from .error_sections import accuracy_sections
from .findings import Findings
from .markup import Markup, fold, join, tag
from .op_sections import forms_section
from .speed import speed_section
from .style import style_sheet
from .trade_sections import passes_section, trade_section
from .verdict import Verdict
from .wording import in_bytes, in_decibels, size_share, verdict_lines

_TITLE = "Quantization report"
_HEAD = Markup(
    '<meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">'
    '<meta http-equiv="Content-Security-Policy" '
    "content=\"default-src 'none'; style-src 'unsafe-inline'\">"
    f"<title>{_TITLE}</title>"
)


def render_page(verdict: Verdict, findings: Findings) -> str:
    body = tag(
        "body",
        tag("h1", _TITLE),
        _cards(verdict),
        *(tag("p", tag("b", "Warning: "), text, class_="warning") for text in verdict.warnings),
        *(tag("p", text, class_="note") for text in verdict.notes),
        _facts(verdict),
        speed_section(findings),
        passes_section(verdict),
        trade_section(findings),
        forms_section(findings),
        accuracy_sections(findings),
    )
    head = tag("head", _HEAD, tag("style", Markup(style_sheet())))
    return "<!DOCTYPE html>\n" + tag("html", head, body, lang="en") + "\n"


def _cards(verdict: Verdict) -> Markup:
    speed = "not timed" if verdict.speedup is None else f"{verdict.speedup:.2f}\u00d7"
    fidelity = in_decibels(verdict.sqnr_db) if verdict.outputs else "not checked"
    cards = (
        (in_bytes(verdict.int8_bytes), f"{size_share(verdict)} of the float size"),
        (speed, "speed, against float"),
        (fidelity, "SQNR of the worst part"),
    )
    return tag("div", *(tag("div", tag("b", big), label) for big, label in cards), class_="cards")


def _facts(verdict: Verdict) -> Markup:
    def listing(lines: list[tuple[str, str]]) -> Markup:
        return tag("dl", *(join([tag("dt", label), tag("dd", text)]) for label, text in lines))

    short, full = verdict_lines(verdict), verdict_lines(verdict, len(verdict.outputs))
    outputs = listing([line for line in full if line[0] == "Output"])
    return join([listing(short), fold("Every output", outputs) if short != full else ""])
