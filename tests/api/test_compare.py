import json
import weakref

import numpy as np
import onnx
import pytest
from helpers import batches, build, normal, weights

import quantizer
from quantizer import ConfigError, DataError, ModelError, QuantizerConfig, quantize
from quantizer.api import comparing as measuring
from quantizer.report.speed import why_slower
from quantizer.runtime.clock import Latency, Timing
from quantizer.runtime.kernels import Kernel

SAME = build("g (float[N,4] x) => (float[N,4] y) { y = Identity(x) }")
# Never picks class 0.
BIASED = build("g (float[N,4] x) => (float[N,4] y) { y = Add(x, b) }", b=[-9.0, 0, 0, 0])
LABELS = np.arange(40) % 4
X = np.eye(4, dtype=np.float32)[LABELS]
PARTS, LABEL_PARTS = np.split(X, 5), np.split(LABELS, 5)


@pytest.fixture(autouse=True)
def short_timing(monkeypatch):
    monkeypatch.setattr(measuring, "_TIMING_SECONDS", 0)


def compare(*arguments, **options):
    return quantizer.compare(*arguments, progress=False, **options)


def test_takes_a_model_in_every_form(tmp_path):
    model = build("g (float[N,64] x) => (float[N,64] y) { y = MatMul(x, w) }", w=weights(64, 64))
    feeds = batches(8, 64)
    result = quantize(model, QuantizerConfig(effort="fast", progress=False), feeds)
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, location="m.data")
    found = compare(tmp_path / "m.onnx", result, feeds)
    again = compare(onnx.load(tmp_path / "m.onnx").SerializeToString(), result.model, feeds)
    assert found.outputs == again.outputs
    assert 25 < found.outputs["y"].sqnr_db < 60
    assert found.size_ratio > 2
    assert found.float_model.float_share == pytest.approx(1)
    assert "integer" in {kernel.kind for kernel in found.int8_model.kernels}
    assert found.int8_model.p95_ms >= found.int8_model.median_ms > 0


@pytest.mark.parametrize(
    ("data", "options"),
    [
        (PARTS, {"labels": LABELS}),
        (PARTS, {"labels": LABELS.tolist()}),
        (PARTS, {"labels": LABELS[:, None]}),
        (PARTS, {"labels": LABEL_PARTS}),
        (PARTS, {"labels": np.stack(LABEL_PARTS)}),
        (iter(PARTS), {"labels": iter(LABEL_PARTS)}),
        (list(zip(PARTS, LABEL_PARTS, strict=True)), {}),
        ({"x": X, "labels": LABELS}, {"batch_size": 7}),
        (X, {"labels": LABELS, "batch_size": 7}),
    ],
)
def test_top_one_from_labels_in_every_form(data, options):
    accuracy = compare(SAME, BIASED, data, **options).accuracy
    assert (accuracy.float_score, accuracy.int8_score, accuracy.count) == (1, 0.75, 40)
    assert 0 < accuracy.interval[0] < accuracy.drop == 0.25 < accuracy.interval[1] < 0.5


def test_negative_labels_are_padding():
    accuracy = compare(SAME, BIASED, X, labels=np.where(LABELS, LABELS, -100)).accuracy
    assert (accuracy.drop, accuracy.count) == (0, 30)


@pytest.mark.parametrize("labels", [LABELS + 0.5, LABELS + 1, X.astype(int), ["cat"] * 40])
def test_labels_that_are_no_classes_get_a_note(labels):
    found = compare(SAME, BIASED, X, labels=labels)
    assert found.accuracy is None
    assert "no top-1" in found.notes[0]


@pytest.mark.parametrize(
    "labels", [LABELS[1:], np.tile(LABELS, 2), LABEL_PARTS[1:], LABEL_PARTS * 2, "labels.npy"]
)
def test_labels_must_cover_the_data(labels):
    with pytest.raises(DataError, match="labels"):
        compare(SAME, BIASED, PARTS, labels=labels)


def hits(outputs, label):
    return np.mean(outputs[0].argmax(-1) == label)


@pytest.mark.parametrize("metric", [None, hits])
def test_agreeing_models_leave_a_doubt_that_data_narrows(metric):
    few, many = (
        compare(SAME, SAME, PARTS * n, labels=LABEL_PARTS * n, metric=metric).accuracy.interval
        for n in (1, 10)
    )
    assert few[0] < many[0] < 0 < many[1] < few[1]


def test_metric_of_each_batch():
    accuracy = compare(SAME, BIASED, X, labels=LABELS, metric=hits, batch_size=2).accuracy
    assert accuracy.interval == pytest.approx((0.25 - 0.12, 0.25 + 0.12), abs=1e-3)


def test_metric_of_a_session():
    found = compare(SAME, BIASED, X, metric=lambda s: hits(s.run(None, {"x": X}), LABELS))
    assert (found.accuracy.drop, found.accuracy.interval) == (0.25, None)
    assert "no interval" in found.notes[0]


@pytest.mark.parametrize(
    "options",
    [{"metric": lambda: 1}, {"metric": lambda s: None}, {"threads": 0}, {"batch_size": 0}],
)
def test_bad_arguments_are_named(options):
    with pytest.raises(ConfigError, match=f"^{next(iter(options))}"):
        compare(SAME, SAME, X, **options)


def test_no_batches():
    with pytest.raises(DataError, match="no batches"):
        compare(SAME, SAME, [])


def test_outputs_are_matched_by_name():
    text = "g (float[N,4] x) => (float[N,4] %s, float[N,4] %s) { y = Neg(x) z = Relu(x) }"
    one, other = build(text % ("y", "z")), build(text % ("z", "y"))
    assert all(output.sqnr_db > 100 for output in compare(one, other, X).outputs.values())
    with pytest.raises(ModelError, match=r"outputs differ.*'z'"):
        compare(SAME, one, X)
    with pytest.raises(ModelError, match="inputs differ"):
        compare(SAME, build("g (float[N,4] a) => (float[N,4] y) { y = Neg(a) }"), X)


@pytest.mark.parametrize("is_read", [True, False])
def test_padding_does_not_count_if_the_float_model_shows_it(is_read):
    head = "g (float[1,6,3] x, float[1,6,1] mask) => (float[1,6,3] y)"
    masked = build(head + "{y = Mul(x, mask)}" if is_read else head + "{y = Identity(x)}")
    filled = build(head + "{m = Mul(x, mask)  gap = Sub(one, mask)  y = Add(m, gap)}", one=1.0)
    feed = {"x": normal(1, 6, 3), "mask": np.float32([1, 1, 1, 1, 0, 0]).reshape(1, 6, 1)}
    assert (compare(masked, filled, [feed]).outputs["y"].sqnr_db > 100) == is_read


def test_error_builds_up_in_a_stream():
    text = """g (float[1,4] x, float[1,4] state) => (float[1,4] y, float[1,4] new_state)
        { kept = Mul(state, k) new_state = Add(kept, x) y = Neg(new_state) }"""
    ones = np.ones((1, 4), np.float32)
    arguments = build(text, k=1.0), build(text, k=0.9), [(ones, 0 * ones)] * 20
    streamed, apart = compare(*arguments), compare(*arguments, state_links={})
    assert streamed.state_links == {"state": "new_state"}
    assert streamed.outputs["y"].sqnr_db < 20 < 100 < apart.outputs["y"].sqnr_db


def test_batches_are_not_kept():
    held, most = [], []

    def watch(outputs, label):
        held.append(weakref.ref(outputs[0]))
        most.append(sum(reference() is not None for reference in held))
        return 1

    assert compare(SAME, BIASED, (X for _ in range(100)), metric=watch).batches == 100
    assert max(most) <= 4


def test_a_subgraph_counts_once():
    model = build("""g (float[N,4] x, bool c) => (float[N,4] y) { y = If(c) <
        then_branch = a () => (float[N,4] t) { t = Tanh(x) },
        else_branch = b () => (float[N,4] e) { e = Exp(x) }> }""")
    kernels = compare(model, model, [(X, np.array(True))]).int8_model.kernels
    assert kernels == (Kernel("Tanh", "float", 1, 1),)


@pytest.mark.parametrize(
    ("shares", "cause"),
    [
        ((0.5, 0.5, 0), "no integer kernel"),
        ((0.1, 0.5, 0.4), "converting"),
        ((0.9, 0.05, 0.05), "float kernels alone, led by Conv"),
        ((0.05, 0.05, 0.9), "led by ConvInteger"),
    ],
)
def test_says_why_int8_is_slower(shares, cause):
    kinds = [("Conv", "float"), ("QuantizeLinear", "conversion"), ("ConvInteger", "integer")]
    after = [Kernel(*kind, 1, share) for kind, share in zip(kinds, shares, strict=True) if share]
    before, latency = [Kernel("Conv", "float", 1, 1)], Latency(1, 1)
    assert cause in why_slower(Timing(latency, latency, 0.5), before, after)
    assert why_slower(Timing(latency, latency, 1.5), before, after) is None


def test_shows_odd_names_and_broken_outputs_safely():
    models = [build(f"g (float[N,4] x) => (float[N,4] y) {{y = {op}(x)}}") for op in ("Abs", "Log")]
    for model in models:
        model.graph.output[0].name = model.graph.node[0].output[0] = "<script>\x1b"
    found = compare(*models, -X, metric=lambda outputs, _: outputs[0].sum())
    assert "<script>" not in found._repr_html_()
    assert "<script>\\x1b" in str(found) == repr(found)
    assert json.loads(found.to_json(), parse_constant=pytest.fail) == found.to_dict()
    assert "NaN" in found.notes[0]
