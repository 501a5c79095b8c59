"""Puts the verdict into words, for the page and for a terminal alike."""

from collections.abc import Mapping

from ..runtime.clock import KindTiming
from .leftover_weights import describe_float_weights
from .verdict import OutputVerdict, Verdict

_NAMED_OUTPUTS, _NAMED_SIZES = 8, 4


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + ("" if count == 1 else "es" if noun.endswith("ch") else "s")


def tallied(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{count:,} {name}" for name, count in counts.items())


def in_bytes(size: int) -> str:
    for unit, factor in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if size >= factor:
            return f"{size / factor:.1f} {unit}"
    return f"{size} B"


def size_share(verdict: Verdict) -> str:
    return f"{verdict.int8_bytes / max(verdict.float_bytes, 1):.0%}"


def in_decibels(value: float | None) -> str:
    return "unverified" if value is None else f"{value:.1f} dB"


def headline(verdict: Verdict) -> str:
    speed = "not timed" if verdict.speedup is None else f"{verdict.speedup:.2f}x float speed"
    fidelity = f"SQNR {in_decibels(verdict.sqnr_db)}" if verdict.outputs else "not checked"
    parts = [f"{in_bytes(verdict.float_bytes)} -> {in_bytes(verdict.int8_bytes)}", speed, fidelity]
    if verdict.warnings:
        parts.append(counted(len(verdict.warnings), "warning"))
    return ", ".join(parts)


def verdict_lines(verdict: Verdict, most_outputs: int = _NAMED_OUTPUTS) -> list[tuple[str, str]]:
    """Return pairs of a label and a text. Of many outputs, the worst are named."""
    sizes = f"{in_bytes(verdict.float_bytes)} to {in_bytes(verdict.int8_bytes)}"
    outputs = sorted(verdict.outputs, key=lambda output: output.judged_db or 0)
    unnamed = len(outputs) - most_outputs
    lines = [
        ("Size", f"{sizes}, {size_share(verdict)} of the float model"),
        ("Memory", _memory(verdict)),
        ("Speed", _speed(verdict)),
        *(("Calls", _calls(kind)) for kind in verdict.calls if len(verdict.calls) > 1),
        ("Passes", _passes(verdict)),
        ("Fidelity", _fidelity(verdict)),
        ("Covers", _coverage(verdict)),
        *(("Output", _output(output)) for output in outputs[:most_outputs]),
        ("Output", f"and {unnamed:,} more, none worse" if unnamed > 0 else ""),
        ("Metric", _metric(verdict)),
        ("Layers", tallied(verdict.layers) or "none with a float32 weight"),
        ("Integer", _integer_layers(verdict)),
        ("Float", describe_float_weights(verdict.float_weights) if verdict.float_weights else ""),
        ("CPU", verdict.cpu),
        ("Runtime", _runtime(verdict)),
        ("Batches", _batches(verdict)),
    ]
    return [(label, text) for label, text in lines if text]


def _memory(verdict: Verdict) -> str:
    if verdict.memory is None:
        return ""
    before, after = map(in_bytes, verdict.memory.values())
    return f"{before} to {after}, for a loaded session"


def _speed(verdict: Verdict) -> str:
    if verdict.speedup is None:
        return "not timed; compare(float_model, int8_model, batches) measures it"
    threads = counted(verdict.threads, "thread")
    whole = f"{verdict.speedup:.2f} times your float file's, on {threads}"
    if verdict.float_speedup is None:
        return whole
    return (
        f"{whole}: {verdict.float_speedup:.2f} from passes that help in float too, and "
        f"{verdict.speedup / verdict.float_speedup:.2f} from INT8"
    )


def _calls(kind: KindTiming) -> str:
    return (
        f"with {kind.inputs}: {kind.share:.0%} of the calls, {kind.speedup:.2f} times the speed "
        f"of {kind.float_ms:.3g} ms"
    )


def _passes(verdict: Verdict) -> str:
    return ", ".join(
        each.name + (f" ({each.gain:.2f}x)" if each.gain else "")
        for each in verdict.speed_passes
        if each.kept
    )


def _fidelity(verdict: Verdict) -> str:
    if not verdict.outputs:
        return "not checked; compare(float_model, int8_model, batches) measures it"
    held, others = verdict.held_out_batches, verdict.checked_batches - verdict.held_out_batches
    if verdict.check_data:
        batches = f"{counted(held, 'batch')} of check_data"
    elif held:
        batches = f"{counted(held, 'warm-up batch')} held out from calibration and tuning"
        batches += f", and {others:,} of rare kinds that also set the ranges" * bool(others)
    else:
        batches = f"{counted(others, 'warm-up batch')} that also set the ranges"
    state = ", each model carrying its own state" if verdict.state_links else ""
    return f"SQNR against your float file, on {batches}{state}"


def _coverage(verdict: Verdict) -> str:
    """Describe the batches and sizes that the check covered.

    Inputs of like sizes, as a mask or a cache's layers are, are named once.
    """
    names: dict[str, str] = {}
    for name, axes in verdict.checked_sizes.items():
        spans = (str(low) if low == high else f"{low} to {high}" for low, high in axes)
        names.setdefault(f"[{', '.join(spans)}]", name)
    shown = ", ".join(f"{name} {sizes}" for sizes, name in list(names.items())[:_NAMED_SIZES])
    advice = "; fidelity and speed may differ at other sizes, which check_data can cover"
    return shown and shown + advice


def _output(output: OutputVerdict) -> str:
    agreement = "" if output.agreement is None else f", {output.agreement:.1%} argmax agreement"
    judged, plain = in_decibels(output.judged_db), in_decibels(output.sqnr_db)
    where = f"in {output.worst_part}" if output.worst_part else "around its mean"
    detail = "" if judged == plain else f" {where} ({plain} pooled)"
    return f"{output.name}: {judged}{detail}{agreement}"


def _metric(verdict: Verdict) -> str:
    scores = (verdict.metric or {}).values()
    return " to ".join("not a number" if score is None else f"{score:.5g}" for score in scores)


def _integer_layers(verdict: Verdict) -> str:
    if not (layers := verdict.integer_layers):
        return ""
    others = [name for name, is_integer in layers.items() if not is_integer]
    named = f"; in float: {', '.join(others[:_NAMED_OUTPUTS])}" * bool(others)
    more = f" and {len(others) - _NAMED_OUTPUTS} more" * (len(others) > _NAMED_OUTPUTS)
    ran = f"{len(layers) - len(others)} of {counted(len(layers), 'static layer')}"
    return f"the compiled model runs {ran} on integers{named}{more}"


def _runtime(verdict: Verdict) -> str:
    release = verdict.oldest_onnxruntime
    needs = "judged on OpenVINO; " * (verdict.target == "openvino")
    needs += f"loads in onnxruntime {release} or newer; " * bool(release)
    if not verdict.onnxruntime_only_ops:
        return f"{needs}no op that only onnxruntime has"
    advice = '; target="portable" adds none' * (verdict.target == "cpu")
    return f"{needs}only onnxruntime has these ops: {tallied(verdict.onnxruntime_only_ops)}{advice}"


def _batches(verdict: Verdict) -> str:
    if not verdict.batch_dependent_ops:
        return ""
    return (
        f"one scale spans the batch in {counted(verdict.batch_dependent_ops, 'op')}, so a sample's "
        "result depends on its neighbours, as your form override or batch_independent=False allows"
    )
