"""Who opens sessions, and how often the float model runs, in real calls."""

import math
import time
import traceback
from pathlib import Path

import numpy as np
import onnxruntime as ort
import pytest

import quantizer
from quantizer import calibrate, compare, quantize
from quantizer.api import comparing
from quantizer.data.sample import Sample
from quantizer.evaluation import speed
from quantizer.evaluation.evaluator import Task, make_evaluator
from quantizer.graph.protos import from_proto
from tests.helpers import batches, build, weights

pytestmark = pytest.mark.filterwarnings("ignore::quantizer.QuantizerWarning")

PACKAGE = Path(quantizer.__file__).parent
# These open what they are asked to, so the frame that asks them counts.
PRIMITIVES = ("runtime", "targets", "data", "calibration", "target_runtime.py")
TEXT = """g (float[n,8,8,8] x) => (float[n,10] y) {
    w = Mul(w1, spread)  a = Conv<pads=[1,1,1,1]>(x, w)  r = Relu(a)  b = Conv(r, w2)
    p = GlobalAveragePool(b)  f = Flatten(p)  y = MatMul(f, w3) }"""
MODEL = build(
    TEXT,
    w1=weights(32, 8, 3, 3),
    spread=np.linspace(0.1, 3, 32).reshape(-1, 1, 1, 1),
    w2=weights(64, 32, 1, 1),
    w3=weights(64, 10),
)
FEEDS = batches(2, 8, 8, 8, count=12)


@pytest.fixture
def sessions(monkeypatch):
    """For each session: the package that asked for it, and how many calls it got."""
    opened, init, run = [], ort.InferenceSession.__init__, ort.InferenceSession.run

    def traced_init(self, *args, **kwargs):
        files = (Path(frame.filename) for frame in reversed(traceback.extract_stack()))
        own = [file.relative_to(PACKAGE).parts for file in files if file.is_relative_to(PACKAGE)]
        askers = [parts[0] for parts in own if set(parts).isdisjoint(PRIMITIVES)]
        # The collector's threads have no frame of the statistics that started them.
        self.trace = {"by": (*askers, "statistics")[0], "calls": 0}
        opened.append(self.trace)
        init(self, *args, **kwargs)

    def counted_run(self, *args, **kwargs):
        self.trace["calls"] += 1
        return run(self, *args, **kwargs)

    monkeypatch.setattr(ort.InferenceSession, "__init__", traced_init)
    monkeypatch.setattr(ort.InferenceSession, "run", counted_run)
    monkeypatch.setattr(comparing, "_TIMING_SECONDS", 0)
    return opened


def fast(**options):
    return quantize(MODEL, None, FEEDS, effort="fast", progress=False, **options)


@pytest.mark.parametrize(
    "call",
    [
        lambda: quantize(MODEL, None, FEEDS, progress=False),
        lambda: fast(min_sqnr_db=45),  # which fails its first check
        lambda: calibrate(MODEL, None, FEEDS),
        lambda: compare(MODEL, MODEL, FEEDS, progress=False),
    ],
    ids=["quantize", "fallback", "calibrate", "compare"],
)
def test_only_statistics_and_evaluation_open_sessions(sessions, call):
    call()
    assert sessions
    assert {each["by"] for each in sessions} <= {"statistics", "evaluation"}


def test_a_report_runs_nothing(sessions, monkeypatch):
    monkeypatch.setattr(speed, "CLEARLY_FASTER", math.inf)
    monkeypatch.setattr("quantizer.report.speed.CLEARLY_FASTER", math.inf)
    tuned, untimed = quantize(MODEL, None, FEEDS, progress=False), fast(excluded_op_ids={1})
    sessions.clear()
    assert "Share of the error" in tuned.report.html
    assert "Measured by the runtime" in tuned.report.html
    assert "What may limit its speed" in untimed.report.html
    assert str(tuned.report) and tuned.report.to_dict()
    assert sessions == []


def test_comparing_one_slow_batch_runs_each_model_three_times(sessions, monkeypatch):
    int8, run = fast(min_sqnr_db=0), ort.InferenceSession.run
    monkeypatch.setattr(ort.InferenceSession, "run", lambda *a: time.sleep(0.3) or run(*a))
    sessions.clear()
    found = compare(MODEL, int8, iter(FEEDS[:1]), progress=False)
    assert [each["calls"] for each in sessions] == [3, 3]
    assert "only 2 turns" in found.notes[-1]
    assert found.float_model.float_share > 0.5
    assert "integer" in {kernel.kind for kernel in found.int8_model.kernels}


def test_compare_finds_padding_on_one_row_of_the_batch(sessions, monkeypatch):
    model = build("""g (float[n,t,4] x, float[n,t,1] mask) => (float[n,1,4] y) {
        real = Mul(x, mask)  y = ReduceMean<axes=[1]>(real) }""")
    rows, run = [], ort.InferenceSession.run
    monkeypatch.setattr(
        ort.InferenceSession, "run", lambda *a: rows.append(len(a[2]["x"])) or run(*a)
    )
    feed = {"x": weights(8, 12, 4), "mask": np.ones((8, 12, 1), np.float32)}
    notes = compare(model, model, [feed], progress=False).notes
    assert "Positions that 'mask' marks as padding do not count." in notes
    assert rows[:6] == [1, 1, 1, 1, 8, 8]


def test_a_fast_call_that_passes_runs_each_model_once_for_the_check(sessions):
    fast(min_sqnr_db=0)
    checks = [each["calls"] for each in sessions if each["by"] == "evaluation"]
    assert checks[-2:] == [len(FEEDS)] * 2
    assert max(checks[:-2]) <= 2  # for constants and passes


def test_an_evaluator_runs_the_float_model_once_whatever_it_is_asked(sessions):
    model, int8 = from_proto(MODEL), from_proto(fast(min_sqnr_db=0).model)
    task = Task(model, quantizer.QuantizerConfig(), (), (), {}, is_stream=False)
    sessions.clear()
    evaluator = make_evaluator(task, model, Sample(FEEDS, [0] * len(FEEDS), {0: len(FEEDS)}))
    noises = [each.evaluate(int8).noise for each in (evaluator, evaluator.spread(3), evaluator)]
    assert noises[0] == noises[2] != noises[1]
    assert [each["calls"] for each in sessions] == [12, 12, 3, 12]


def test_an_evaluator_finds_the_calls_on_which_a_result_fails():
    model, int8 = from_proto(MODEL), from_proto(fast(min_sqnr_db=0).model)
    task = Task(model, quantizer.QuantizerConfig(), (), (), {}, is_stream=False)
    feeds = [{"x": feed["x"] * (30 if i in (4, 7) else 1)} for i, feed in enumerate(FEEDS)]
    evaluator = make_evaluator(task, model, Sample(feeds, [0] * len(feeds), {0: len(feeds)}))
    assert list(map(id, evaluator.worst(int8, 2).sample.feeds)) == [id(feeds[4]), id(feeds[7])]
