"""Formats the findings on one result, and runs nothing."""

import json
from dataclasses import asdict
from functools import cached_property
from html import escape
from typing import Any

import onnx

from ..io.atomic import PathLike, replacing
from ..io.text import printable
from .findings import Findings
from .page import render_page
from .verdict import Verdict
from .wording import headline, verdict_lines


class Report:
    """A Report says what was done to a model: `str()` gives the verdict, and `html` the page.

    Internal: the constructor.
    """

    def __init__(self, model: onnx.ModelProto, findings: Findings) -> None:
        self._findings, self._plan = findings, findings.plan
        self._verdict = Verdict(model, findings)

    def __getstate__(self) -> dict[str, Any]:
        """Pickle the page in place of the findings, which hold the float model and its data."""
        return {name: getattr(self, name) for name in ("_plan", "_verdict", "html")}

    @property
    def warnings(self) -> list[str]:
        """The warnings that `quantize` gave."""
        return list(self._verdict.warnings)

    @cached_property
    def html(self) -> str:
        """The whole report as one self-contained HTML page."""
        return render_page(self._verdict, self._findings)

    def save(self, path: PathLike) -> None:
        """Write the page atomically, in UTF-8.

        Args:
            path: Where to write it.

        Raises:
            QuantizerError: The path cannot be written, or is a file that the run read.
        """
        with replacing(path, inputs=self._plan._inputs) as draft:
            draft.write_bytes(self.html.encode())

    def to_dict(self) -> dict[str, Any]:
        """Return the verdict, the ops and the rewrites as strict JSON, with None if unmeasured."""
        keys = ("name", "op_type", "ids", "form", "reason", "batch_dependent")
        ops = [{key: getattr(op, key) for key in keys} for op in self._plan.ops]
        facts = vars(self._verdict) | {"ops": ops, "rewrites": self._plan.rewrites}
        return dict(json.loads(json.dumps(facts, default=asdict)))

    def __str__(self) -> str:
        lines = list(verdict_lines(self._verdict))
        lines += [("Warning", message) for message in self._verdict.warnings]
        lines += [("Note", message) for message in self._verdict.notes]
        width = max(len(label) for label, _ in lines)
        return "\n".join(f"{label:<{width}}  {printable(text)}" for label, text in lines)

    def __repr__(self) -> str:
        return f"<Report: {headline(self._verdict)}>"

    def _repr_html_(self) -> str:
        # A frame keeps the page's styles and the notebook's apart.
        return (
            f'<iframe sandbox title="Quantization report" srcdoc="{escape(self.html)}" '
            'style="width:100%;height:44rem;border:1px solid #8884;resize:vertical"></iframe>'
        )
