"""The sections on what each op became, and what that means for speed."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from ..core.choices import Form
from ..forms import described_forms
from ..plan import BIAS, SMOOTHING, OpPlan, codes_key
from ..runtime.cpu import find_cpu
from .findings import Findings
from .markup import Markup, aside, fold, form_tag, join, name_tag, section, table, tag
from .verdict import Verdict, layers_of
from .wording import counted, tallied

_FAST_ENOUGH = 1.5
_OPEN_ROWS, _OPEN_GROUPS, _NAMED_TYPES, _NAMED_REASONS = 24, 12, 6, 5


def speed_section(verdict: Verdict, findings: Findings) -> Markup:
    """Empty if the model is clearly faster, or is untimed and has only integer layers."""
    layers = layers_of(findings)
    slow = [op for op in layers if not op.form.is_integer]
    if (layers and not slow) if verdict.speedup is None else verdict.speedup >= _FAST_ENOUGH:
        return Markup()
    causes = [_float_layers(slow, len(layers)), *_other_causes(findings, layers)]
    title = "What may limit its speed" if verdict.speedup is None else "Why it is not faster"
    return section(
        title,
        tag("ul", *(tag("li", cause) for cause in causes if cause)),
        aside("compare() shows the kernels that ran, and the time still spent in float."),
    )


def _float_layers(slow: Sequence[OpPlan], total: int) -> str:
    if not total:
        return "The model has no layer with a float32 weight, which is where INT8 saves time."
    if not slow:
        return ""
    reasons = Counter(op.reason for op in slow).most_common(_NAMED_REASONS)
    rest = len(slow) - sum(count for _, count in reasons)
    items = [f"{counted(count, 'layer')}: {reason}" for reason, count in reasons]
    items += [f"{rest:,} more, for the reasons given below"] * bool(rest)
    lead = f"Arithmetic stays float in {len(slow):,} of {counted(total, 'layer')}."
    return join([lead, tag("ul", *(tag("li", item) for item in items))])


def _other_causes(findings: Findings, layers: Sequence[OpPlan]) -> list[str]:
    causes = []
    floats = Counter(op.op_type for op in _others(findings) if op.form is Form.FLOAT)
    if floats:
        causes.append(
            f"Arithmetic stays float in {counted(floats.total(), 'op')} without weights: "
            f"{_commonest(floats)}."
        )
    dynamic = sum(op.form.is_integer and op.form is not Form.STATIC for op in layers)
    if dynamic:
        causes.append(f"Input scales are found anew on every run in {counted(dynamic, 'layer')}.")
    if any(op.form.is_integer for op in layers):
        causes.append("Converting to and from INT8 takes time, which a small layer barely repays.")
        if find_cpu().vnni is False:
            causes.append("This CPU has no VNNI, the instructions that speed up INT8 on x86.")
    return causes


def _commonest(types: Counter[str]) -> str:
    return tallied(dict(types.most_common(_NAMED_TYPES))) + " and more" * (
        len(types) > _NAMED_TYPES
    )


def _others(findings: Findings) -> list[OpPlan]:
    layers = {op.name for op in layers_of(findings)}
    return [op for op in findings.plan.ops if op.name not in layers]


def forms_section(findings: Findings) -> Markup:
    layers, others = layers_of(findings), _others(findings)
    used = {op.form for op in findings.plan.ops}
    legend = [tag("li", form_tag(f), f" {described_forms()[f].meaning}") for f in Form if f in used]
    parts = [tag("ul", *legend, class_="meanings")]
    if layers:
        listing = _op_table(layers) if len(layers) <= _OPEN_ROWS else _groups(layers)
        parts += [tag("h3", counted(len(layers), "layer")), listing]
    if others:
        parts += [tag("h3", counted(len(others), "other op")), _groups(others)]
    return section("Each op's form", *parts, _rewrites(findings))


def _groups(ops: Sequence[OpPlan]) -> Markup:
    """A fold for each form and reason, the largest first. A rare reason joins its form's rest."""
    sizes = Counter((op.form, op.reason) for op in ops)
    common = {
        key
        for key, size in sizes.most_common(_OPEN_GROUPS)
        if size > 1 or len(sizes) <= _OPEN_GROUPS
    }
    groups: dict[tuple[Form, str], list[OpPlan]] = defaultdict(list)
    for op in ops:
        groups[op.form, op.reason if (op.form, op.reason) in common else "other reasons"].append(op)
    folds = []
    for (form, reason), members in sorted(groups.items(), key=lambda item: -len(item[1])):
        types = tag("b", _commonest(Counter(op.op_type for op in members)))
        folds.append(fold(join([form_tag(form), " ", types, f": {reason}"]), _op_table(members)))
    return join(folds)


def _op_table(ops: Sequence[OpPlan]) -> Markup:
    rows = [
        (name_tag(op.name), ", ".join(map(str, op.ids)), op.op_type, form_tag(op.form), _why(op))
        for op in ops
    ]
    return table({"Op": 26, "IDs": 8, "Type": 13, "Form": 13, "Reason": 40}, rows)


def _why(op: OpPlan) -> Markup:
    repairs = {
        "input smoothed": SMOOTHING in op.arrays,
        "rounding tuned": any(codes_key(connection) in op.arrays for connection in op.weights),
        "bias corrected": BIAS in op.arrays,
    }
    done = ", ".join(name for name, applies in repairs.items() if applies)
    return join([op.reason, tag("span", f" ({done})", class_="quiet") if done else ""])


def _rewrites(findings: Findings) -> Markup:
    plan, parts = findings.plan, []
    rows = [
        (
            name_tag(r.name),
            f"{r.matches:,}",
            "applied" if r.accepted else f"rolled back: {r.reason}",
        )
        for r in plan.rewrites
    ]
    if rows:
        parts.append(table({"Rule": 38, "Matches": 13, "Outcome": 49}, rows))
    if plan.equalization:
        summary = (
            f"Channels were equalized in {counted(len(plan.equalization), 'group')} of tensors"
        )
        parts.append(fold(summary, tag("ul", *(tag("li", name_tag(n)) for n in plan.equalization))))
    return join([tag("h3", "Rewrites"), *parts] if parts else [])
