"""Writes the section on why a model is not faster: where its time goes, and what to try."""

from collections import Counter
from collections.abc import Sequence

from ..core.choices import Effort
from ..ops.op_table import LAYERS
from ..plan import OpPlan
from ..runtime.cpu import find_cpu
from ..runtime.kernels import Kernel
from .findings import Findings
from .markup import Markup, aside, join, section, table, tag
from .verdict import Verdict, layers_of
from .wording import counted

_FAST_ENOUGH = 1.5
_NAMED_KERNELS, _NAMED_REASONS = 4, 5
_WORTH_LISTING = 0.02  # of the run time


def may_be_slow(findings: Findings) -> bool:
    """Tell whether a result is not clearly faster, or is untimed and has a float layer."""
    if findings.timing is not None:
        return findings.timing.speedup < _FAST_ENOUGH
    layers = layers_of(findings)
    return not (layers and all(op.form.is_integer for op in layers))


def speed_section(verdict: Verdict, findings: Findings) -> Markup:
    layers = layers_of(findings)
    slow = [op for op in layers if not op.form.is_integer]
    if not may_be_slow(findings):
        return Markup()
    title = "What may limit its speed" if verdict.speedup is None else "Why it is not faster"
    parts = [_time_shares(findings), _float_layers(slow, len(layers))]
    if find_cpu().vnni is False and len(slow) < len(layers):
        parts.append(tag("p", "This CPU has no VNNI, the instructions that speed up INT8 on x86."))
    return section(title, *parts)


def _time_shares(findings: Findings) -> Markup:
    if findings.check is None:
        return aside("compare() shows the kernels that run, and the time still spent in float.")
    config, kernels = findings.graph.config, findings.kernels
    # The runtime's fused kernels keep the layer's op type in their names.
    names = [*(layer.row.op_type for layer in LAYERS), "FullyConnected", "RNNSeq"]
    floats = [kernel for kernel in kernels if kernel.kind == "float"]
    of_layers = [k for k in floats if any(name in k.op_type for name in names)]
    accuracy = "A lower min_sqnr_db, or a metric, frees layers that were kept for accuracy."
    groups = (
        (
            "Layers in float",
            of_layers,
            'See the reasons below, and try effort="balanced".'
            if config.effort is Effort.FAST
            else f"See the reasons below. {accuracy} Larger batches help small layers.",
        ),
        (
            "Other float ops",
            [kernel for kernel in floats if kernel not in of_layers],
            "INT8 cannot shorten these. A rewrite rule or another export may remove some.",
        ),
        (
            "Converting to and from INT8",
            [kernel for kernel in kernels if kernel.kind == "conversion"],
            "Each float op between INT8 ones adds a conversion. Exclude fewer ops.",
        ),
        (
            "Shapes and indices",
            [kernel for kernel in kernels if kernel.kind == "other"],
            "Export with fixed shapes, so that these are folded.",
        ),
        (
            "Integer kernels",
            [kernel for kernel in kernels if kernel.kind == "integer"],
            "Serve larger batches, or on more threads.",
        ),
    )
    rows = [
        (what, f"{_share(found):.0%}", _costliest(found), advice)
        for what, found, advice in sorted(groups, key=lambda group: -_share(group[1]))
        if _share(found) >= _WORTH_LISTING
    ]
    columns = {"The INT8 model's time": 22, "Share": 8, "Kernels": 30, "What to try": 40}
    return join(
        [table(columns, rows), aside("Measured by the runtime's profiler, on warm-up batches.")]
    )


def _share(kernels: Sequence[Kernel]) -> float:
    return sum(kernel.share for kernel in kernels)


def _costliest(kernels: Sequence[Kernel]) -> str:
    return ", ".join(f"{k.op_type} {k.share:.0%}" for k in kernels[:_NAMED_KERNELS])


def _float_layers(slow: Sequence[OpPlan], total: int) -> Markup:
    if not total:
        return tag("p", "The model has no layer with a float32 weight, where INT8 would save time.")
    if not slow:
        return Markup()
    reasons = Counter(op.reason for op in slow).most_common(_NAMED_REASONS)
    rest = len(slow) - sum(count for _, count in reasons)
    items = [f"{counted(count, 'layer')}: {reason}" for reason, count in reasons]
    items += [f"{rest:,} more, for the reasons given below"] * bool(rest)
    lead = f"Arithmetic stays float in {len(slow):,} of {counted(total, 'layer')}."
    return join([tag("p", lead), tag("ul", *(tag("li", item) for item in items))])
