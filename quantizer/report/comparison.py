"""Holds what `compare` returns, and lays it out for a terminal and for a notebook."""

import json
import math
from dataclasses import asdict, dataclass
from typing import Any

from ..evaluation.scorers import Accuracy
from ..io.text import format_table, printable
from ..runtime.clock import KindTiming
from ..runtime.kernels import Kernel
from .markup import tag
from .wording import counted

Table = list[tuple[str, ...]]  # the first row is the head

_MOST_KERNELS, _MOST_STATES = 8, 4


@dataclass(frozen=True)
class OutputFidelity:
    """Says how closely one output of the INT8 model follows the float model's.

    `sqnr_db` is None for an output that is not float, `agreement` for one with no argmax.
    `judged_db` is the figure that `quantize` goes by: that of `worst_part`, around its mean.
    `kl` is the mean KL divergence of an output that scores the next token.
    """

    sqnr_db: float | None
    agreement: float | None
    judged_db: float | None
    worst_part: str
    kl: float | None = None


@dataclass(frozen=True)
class ModelCost:
    """Holds one model's size, latency and kernels.

    The shares are of the time in kernels. `kernels` has the costliest first.
    """

    size_bytes: int
    median_ms: float
    p95_ms: float
    float_share: float
    conversion_share: float
    kernels: tuple[Kernel, ...]


@dataclass(frozen=True, repr=False)
class Comparison:
    """Holds the measurements of two models on the same batches. It prints as a table.

    Internal: the constructor.
    """

    accuracy: Accuracy | None
    outputs: dict[str, OutputFidelity]
    float_model: ModelCost
    int8_model: ModelCost
    speedup: float
    calls: tuple[KindTiming, ...]
    size_ratio: float
    why_slower: str | None
    batches: int
    state_links: dict[str, str]
    threads: int
    cpu: str
    notes: tuple[str, ...]

    def to_dict(self) -> dict[str, Any]:
        """Return the fields, in JSON's types."""
        return dict(json.loads(self.to_json()))

    def to_json(self) -> str:
        """Return the fields as strict JSON, which holds neither NaN nor infinity."""
        return json.dumps(asdict(self), indent=2, allow_nan=False)

    def __repr__(self) -> str:
        remarks = "\n".join(map(printable, _remarks(self)))
        return "\n\n".join([*map(format_table, _tables(self)), remarks])

    def _repr_html_(self) -> str:
        remarks = (tag("p", remark) for remark in _remarks(self))
        return tag("div", *map(_html_table, _tables(self)), *remarks)


def _html_table(table: Table) -> str:
    cells = (
        [tag("td" if i else "th", cell, style="text-align: left") for cell in row]
        for i, row in enumerate(table)
    )
    return tag("table", *(tag("tr", *row) for row in cells))


def _tables(comparison: Comparison) -> list[Table]:
    return [
        _summary(comparison),
        *([_calls(comparison.calls)] if len(comparison.calls) > 1 else []),
        _outputs(comparison),
        _kernels("Float", comparison.float_model),
        _kernels("INT8", comparison.int8_model),
    ]


def _summary(comparison: Comparison) -> Table:
    both = (comparison.float_model, comparison.int8_model)
    speed, size = _ratio(comparison.speedup), _ratio(comparison.size_ratio, "smaller", "larger")
    return [
        ("", "Float", "INT8", "Change"),
        *([_accuracy(comparison.accuracy)] if comparison.accuracy else []),
        ("Median latency", *(f"{_figure(cost.median_ms)} ms" for cost in both), speed),
        ("p95 latency", *(f"{_figure(cost.p95_ms)} ms" for cost in both), ""),
        ("Size", *(f"{_figure(cost.size_bytes / 1e6)} MB" for cost in both), size),
        ("Time in float", *(f"{cost.float_share:.0%}" for cost in both), ""),
        ("Time converting", *(f"{cost.conversion_share:.0%}" for cost in both), ""),
    ]


def _figure(value: float) -> str:
    return f"{value:.3g}" if value < 100 else f"{value:.0f}"


def _ratio(ratio: float, better: str = "faster", worse: str = "slower") -> str:
    return f"{ratio:.2f}x {better}" if ratio >= 1 else f"{1 / ratio:.2f}x {worse}"


def _accuracy(accuracy: Accuracy) -> tuple[str, ...]:
    style = ".2%" if accuracy.name == "top-1" else ".4g"
    change = f"drop {accuracy.drop:{style}}"
    if accuracy.interval:
        low, high = accuracy.interval
        change += f" (95% interval {low:{style}} to {high:{style}}, n={accuracy.count})"
    scores = (format(score, style) for score in (accuracy.float_score, accuracy.int8_score))
    return (accuracy.name.capitalize(), *scores, change)


def _calls(kinds: tuple[KindTiming, ...]) -> Table:
    table: Table = [("Calls with", "Share", "Float", "INT8", "Change")]
    for kind in kinds:
        times = (f"{_figure(ms)} ms" for ms in (kind.float_ms, kind.float_ms / kind.speedup))
        table.append((kind.inputs, f"{kind.share:.0%}", *times, _ratio(kind.speedup)))
    return table


def _outputs(comparison: Comparison) -> Table:
    states = set(comparison.state_links.values())
    table: Table = [("Output", "SQNR", "Agreement", "Worst part")]
    worst_first = sorted(states, key=lambda name: comparison.outputs[name].judged_db or math.inf)
    hidden = set(worst_first[_MOST_STATES:])
    for name, output in comparison.outputs.items():
        if name in hidden:
            continue
        sqnr = "-" if output.sqnr_db is None else f"{output.sqnr_db:.1f} dB"
        agreement = "-" if output.agreement is None else f"{output.agreement:.2%}"
        agreement += "" if output.kl is None else f", KL {output.kl:.2g}"
        worst = "-" if output.judged_db is None else f"{output.judged_db:.1f} dB"
        worst += f" in {output.worst_part}" * bool(output.worst_part)
        table.append((f"{name} (state)" if name in states else name, sqnr, agreement, worst))
    return table + [(f"{len(hidden)} more states", "", "", "none worse")] * bool(hidden)


def _kernels(side: str, cost: ModelCost) -> Table:
    table: Table = [(f"{side} model's kernels", "Kind", "Calls", "Time")]
    shown, rest = cost.kernels[:_MOST_KERNELS], cost.kernels[_MOST_KERNELS:]
    table += [(k.op_type, k.kind, _figure(k.calls), f"{k.share:.1%}") for k in shown]
    if rest:
        calls, share = sum(k.calls for k in rest), sum(k.share for k in rest)
        table.append((f"{len(rest)} more", "", _figure(calls), f"{share:.1%}"))
    return table


def _remarks(comparison: Comparison) -> list[str]:
    threads, batches = counted(comparison.threads, "thread"), counted(comparison.batches, "batch")
    setting = f"Compared on {batches}. Timed on {threads} of {comparison.cpu}."
    return [*filter(None, [comparison.why_slower]), *comparison.notes, setting]
