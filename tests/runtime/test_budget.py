"""Tuning takes its ranges from all of the data, within a budget, and on any executor."""

import mmap
import multiprocessing
import os
import weakref
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pytest
from helpers import batches, build, normal, session, sqnr, untimed, weights

from quantizer import Calibration, ConfigError, QuantizerConfig, calibrate, quantize
from quantizer.calibration import Histogram
from quantizer.evaluation.values import thinned
from quantizer.graph.protos import to_proto
from quantizer.passes.source import load_source
from quantizer.runtime import memory
from quantizer.runtime.cached_segments import CachedSegments
from quantizer.runtime.segments import even_cuts
from quantizer.runtime.workers import run_on

GAIN = np.where(np.arange(64) % 16, 1, 40).astype(np.float32)


def mlp():
    return build(
        """g (float[n,64] x) => (float[n,64] y)
           { [first] h = MatMul(x, a)  r = Relu(h)  [second] y = MatMul(r, b) }""",
        a=weights(64, 256) / GAIN[:, None],
        b=weights(256, 64),
    )


def rows(count):
    return [{"x": feed["x"] * GAIN} for feed in batches(64, 64, count=count)]


def test_a_rare_value_in_one_batch_of_a_thousand_changes_the_smoothing():
    feeds = rows(1000)
    rare = {"x": feeds[501]["x"].copy()}  # which no sample has
    rare["x"][0, 5] = 400
    plain, warned = (
        untimed(mlp(), f).plan.ops[0] for f in (feeds, [*feeds[:501], rare, *feeds[502:]])
    )
    shares = [op.arrays["smoothing"][5] / op.arrays["smoothing"][6] for op in (plain, warned)]
    assert shares[1] > 2 * shares[0]


def test_a_rare_value_reaches_an_equalized_range():
    gain = np.where(np.arange(16) % 4, 1, 30).astype(np.float32)
    model = build(
        """g (float[n,16,8,8] x) => (float[n,16,4,4] y)
           { c = Conv(x, a)  r = Relu(c)  y = Conv(r, b) }""",
        a=weights(16, 16, 3, 3) * gain[:, None, None, None],
        b=weights(16, 16, 3, 3, seed=1) / gain[:, None, None],
    )
    feeds = batches(1, 16, 8, 8, count=1000)
    louder = [*feeds[:501], {"x": 4 * feeds[501]["x"]}, *feeds[502:]]
    plain, warned = (untimed(model, each) for each in (feeds, louder))
    assert plain.plan.equalization
    widest = [
        result._findings.statistics.ranges.histograms["r"].maximum for result in (plain, warned)
    ]
    assert widest[1] > 1.5 * widest[0]


def test_channel_ranges_merge_exactly_and_are_saved(tmp_path):
    values, (whole, one, other) = normal(20, 6), (Histogram() for _ in range(3))
    for histogram, part in ((whole, values), (one, values[:7]), (other, values[7:])):
        histogram.add(part, -1)
    np.testing.assert_array_equal(one.merge(other).channels.ends, whole.channels.ends)
    np.testing.assert_array_equal(whole.channels.ends[1], values.max(0))
    made = calibrate(mlp(), QuantizerConfig(progress=False), rows(4))
    made.save(tmp_path / "saved")
    ends = [c.histograms["x"].channels.ends for c in (made, Calibration.load(tmp_path / "saved"))]
    np.testing.assert_array_equal(*ends)


def test_a_small_budget_still_tunes_and_an_impossible_one_fails_early():
    assert sqnr(mlp(), untimed(mlp(), rows(64), memory_budget_mb=1).model, rows(4)) > 25
    with pytest.raises(ConfigError, match="memory_budget_mb=1 cannot be met: the tensor"):
        untimed(mlp(), batches(2048, 64), memory_budget_mb=1)


@pytest.mark.parametrize(("room", "runs"), [(1 << 20, 4), (0, 6)])
def test_a_relay_skips_the_parts_that_it_has_room_to_remember(room, runs):
    class Counted:
        def __init__(self, model):
            self.session = session(to_proto(model))

        def run(self, *arguments):
            calls.append(1)
            return self.session.run(*arguments)

    calls, (feed,) = [], rows(1)
    segments_cache = CachedSegments(load_source(mlp()).model, 3, Counted, 1024)
    with segments_cache.remembering(room):
        segments_cache.run(["y"], feed)
    np.testing.assert_allclose(
        segments_cache.run(["y"], feed), session(mlp()).run(None, feed), atol=1e-5
    )
    assert len(calls) == runs


def test_a_relay_holds_no_tensor_that_the_next_parts_do_not_read():
    class Watched:
        def __init__(self, model):
            self.session = session(to_proto(model))

        def run(self, *arguments):
            alive.append(sum(earlier() is not None for earlier in made))
            results = self.session.run(*arguments)
            made.extend(map(weakref.ref, results))
            return results

    made, alive = [], []
    CachedSegments(load_source(mlp()).model, 3, Watched, 1024).run(["y"], rows(1)[0])
    assert alive == [0, 1, 1]


@pytest.mark.parametrize(("widths", "cut"), [((8, 64, 64), 2), ((64, 64, 8), 4), ((8, 8, 8), 3)])
def test_a_model_is_cut_where_the_least_is_handed_on(widths, cut):
    sizes = [64, 64, *widths, 64, 64]
    layers = " ".join(f"x{i + 1} = MatMul(x{i}, w{i})" for i in range(6))
    model = build(
        f"g (float[n,64] x0) => (float[n,64] x6) {{ {layers} }}",
        **{f"w{i}": weights(*sizes[i : i + 2], seed=i) for i in range(6)},
    )
    assert even_cuts(load_source(model).model, 2) == [cut, 6]


def test_freed_memory_is_given_back_once_the_process_has_grown(monkeypatch):
    given_back = []
    monkeypatch.setattr(memory, "release_freed_memory", lambda: given_back.append(True))
    sweep = memory.Sweeper(budget_mb=64)
    sweep()
    assert not given_back
    with mmap.mmap(-1, 64 << 20) as fresh:  # which no earlier test can have left resident
        fresh.write(bytes(len(fresh)))
        sweep()
        sweep()
    assert len(given_back) == 1


def test_kept_outputs_do_not_hold_on_to_their_session():
    (output,) = session(mlp()).run(None, rows(1)[0])
    kept = thinned({"y": output})["y"]
    np.testing.assert_array_equal(kept, output)
    assert kept.base is None and not np.shares_memory(kept, output)


def test_every_long_stage_tells_its_total_so_that_a_bar_shows_the_time_left():
    totals = {}
    config = QuantizerConfig(progress=lambda stage, done, total: totals.update({stage: total}))
    quantize(mlp(), config, rows(16))
    stages = {"calibrate", "sample", "round weights", "measure layers"}
    assert {*stages, "try algorithms"} <= totals.keys()
    assert None not in totals.values()


class Job:
    """Counts how often it is sent."""

    sent = 0

    def __reduce__(self):
        Job.sent += 1
        return Job, ()

    def __call__(self):
        return lambda item: os.getpid()


def test_workers_get_a_job_once_and_tune_to_the_same_file():
    config = QuantizerConfig(timing=False, progress=False)
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        remote = quantize(mlp(), config, rows(16), executor=pool)
        workers = dict(run_on(pool, Job(), range(100)))
    assert remote.model == quantize(mlp(), config, rows(16)).model
    assert sorted(workers) == list(range(100))
    assert Job.sent < 20  # not with each task, though an answer can reach the wrong worker
