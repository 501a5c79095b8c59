"""The report on one result. Only its page needs each layer to be measured."""

from dataclasses import asdict, replace
from functools import cached_property
from html import escape
from typing import Any

import onnx

from ..graph.protos import from_proto
from ..io.atomic import PathLike, replacing
from ..io.text import printable
from ..runtime.memory import session_bytes
from .findings import Findings
from .page import render_page
from .verdict import Verdict, reach_verdict
from .wording import headline, verdict_lines

_WORTH_WEIGHING = 8 << 20  # bytes of the float model; below it, the runtime's own memory is all


class Report:
    """`str()` gives the verdict, and `html` the whole page.

    Internal: `headline` and the constructor.
    """

    def __init__(self, model: onnx.ModelProto, findings: Findings) -> None:
        self._model, self._findings, self._plan = model, findings, findings.plan
        self._brief = reach_verdict(model, findings)

    def __getstate__(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("_plan", "_brief", "_verdict", "html")}

    @cached_property
    def _verdict(self) -> Verdict:
        """With the memory, which takes a process for each model to measure."""
        graph = self._findings.graph
        if graph.source.size < _WORTH_WEIGHING:
            return self._brief
        models = {"float": graph.model, "int8": from_proto(self._model)}
        libraries = graph.config.custom_op_libraries
        sizes = {name: size for name, m in models.items() if (size := session_bytes(m, libraries))}
        return replace(self._brief, memory=sizes if len(sizes) == len(models) else None)

    @property
    def warnings(self) -> list[str]:
        return list(self._brief.warnings)

    @cached_property
    def html(self) -> str:
        """One self-contained page. The first use runs the model once for each quantized layer."""
        return render_page(self._model, self._verdict, self._findings)

    def save(self, path: PathLike) -> None:
        """Write the page atomically, but not over a file that the run read."""
        with replacing(path, inputs=self._plan._inputs) as draft:
            draft.write_bytes(self.html.encode())

    def to_dict(self) -> dict[str, Any]:
        """The verdict, the ops and the rewrites, as strict JSON. What was not measured is None."""
        plan = self._plan
        ops = [
            {
                "name": op.name,
                "op_type": op.op_type,
                "ids": list(op.ids),
                "form": op.form.value,
                "reason": op.reason,
                "batch_dependent": op.batch_dependent,
            }
            for op in plan.ops
        ]
        rewrites = [asdict(rewrite) for rewrite in plan.rewrites]
        return asdict(self._verdict) | {"ops": ops, "rewrites": rewrites}

    def headline(self) -> str:
        """Size, speed and fidelity in one line."""
        return headline(self._brief)

    def __str__(self) -> str:
        lines = verdict_lines(self._verdict)
        lines += [("Warning", message) for message in self._verdict.warnings]
        lines += [("Note", message) for message in self._verdict.notes]
        width = max(len(label) for label, _ in lines)
        return "\n".join(f"{label:<{width}}  {printable(text)}" for label, text in lines)

    def __repr__(self) -> str:
        return f"<Report: {self.headline()}>"

    def _repr_html_(self) -> str:
        # A frame keeps the page's styles and the notebook's apart.
        return (
            f'<iframe sandbox title="Quantization report" srcdoc="{escape(self.html)}" '
            'style="width:100%;height:44rem;border:1px solid #8884;resize:vertical"></iframe>'
        )
