"""What `quantize` returns."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import onnx
import onnxruntime as ort

from ..config import QuantizerConfig
from ..core.cpu_quota import cpu_quota
from ..evaluation.target_runtime import kernels_of, memory_of
from ..graph.basics import weight_bytes
from ..graph.protos import MOST_PROTO_BYTES, from_proto
from ..io.atomic import PathLike, save_model
from ..propagation import QuantParams
from ..report import Report
from ..report.findings import Findings
from ..report.speed_section import may_be_slow
from ..report.verdict import reach_verdict
from ..report.wording import headline
from ..runtime.sessions import Session, load_session, open_session, register_libraries
from .saved_plan import Plan

_WORTH_WEIGHING = 8 << 20  # bytes of the float model; below it, the runtime's own memory is all


@dataclass(frozen=True, eq=False, repr=False)
class QuantizedModel:
    """A QuantizedModel holds the INT8 `model`, its `plan`, and its `scales` by tensor name.

    Internal: the constructor.
    """

    model: onnx.ModelProto
    plan: Plan
    scales: dict[str, QuantParams]
    _findings: Findings

    @cached_property
    def report(self) -> Report:
        """What was done and what it cost. Print it, save its page, or show it in a notebook.

        The first use measures the memory of a large model, and profiles a slow one.
        """
        findings, model = self._findings, from_proto(self.model)
        config, source = findings.graph.config, findings.graph.source
        if source.size >= _WORTH_WEIGHING:
            memory = memory_of(config, {"float": source.model, "int8": model})
            findings = replace(findings, memory=memory)
        if findings.check is not None and may_be_slow(findings):
            kernels = kernels_of(config, model, findings.check.data.timed)
            findings = replace(findings, kernels=kernels)
        return Report(self.model, findings)

    @cached_property
    def _headline(self) -> str:
        return headline(reach_verdict(self.model, self._findings))

    @cached_property
    def _runs_with(self) -> QuantizerConfig:
        """The options that running the model needs."""
        names = ("custom_op_libraries", "state_links", "target")
        return QuantizerConfig(**{name: self._findings.graph.config.get(name) for name in names})

    def __getstate__(self) -> dict[str, Any]:
        """The findings hold the float model and its data, so the report is finished first."""
        kept = ("model", "plan", "scales", "report", "_headline", "_runs_with")
        return {name: getattr(self, name) for name in kept}

    def __repr__(self) -> str:
        return f"<QuantizedModel: {self._headline}>"

    def _repr_html_(self) -> str:
        return self.report._repr_html_()

    def save(self, path: PathLike) -> None:
        """Write the model atomically. Past 2 GB, its weights go to `<path>.data`.

        Args:
            path: Where to write it. Missing folders are made.

        Raises:
            QuantizerError: The path cannot be written, or is a file that the run read.
        """
        save_model(from_proto(self.model), path, self.plan._inputs)

    def session(
        self, providers: Sequence[Any] | None = None, sess_options: Any = None, **arguments: Any
    ) -> Session:
        """Open the model in onnxruntime.

        Args:
            providers: The execution providers, as for `InferenceSession`.
            sess_options: The session's options. Without them, the config's custom op libraries
                are loaded, and the threads stay within a container's CPU quota.
            **arguments: Any other argument of `InferenceSession`.

        Returns:
            The `InferenceSession`.

        Raises:
            ModelError: onnxruntime cannot load the model.
        """
        if providers is not None:
            arguments["providers"] = providers
        if sess_options is None:
            sess_options = ort.SessionOptions()
            sess_options.intra_op_num_threads = cpu_quota() or 0
            register_libraries(sess_options, self._runs_with.custom_op_libraries)
        model = from_proto(self.model)
        if weight_bytes(model) < MOST_PROTO_BYTES:  # which leaves the caller's options as they are
            return load_session(self.model.SerializeToString(), sess_options, **arguments)
        return open_session(model, sess_options, **arguments)
