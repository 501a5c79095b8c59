"""Calibrate once and quantize many times, in parts, and on other processes."""

import io
import json
import multiprocessing
import threading
import time
import weakref
import zipfile
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import reduce

import numpy as np
import onnx
import pytest
from helpers import batches, build, normal, weights
from hypothesis import given, settings
from hypothesis import strategies as st

from quantizer import (
    Calibration,
    ConfigError,
    DataError,
    QuantizerConfig,
    QuantizerWarning,
    calibrate,
    quantize,
)
from quantizer.passes.source import load_source
from quantizer.runtime.segments import find_cuts, tensor_sizes
from quantizer.statistics import workers

TEXT = """g (float[n,8,h,w] x) => (float[n,10] y) {
    [conv1] a = Conv<pads=[1,1,1,1]>(x, w1)  [relu1] r = Relu(a)
    [conv2] c = Conv<pads=[1,1,1,1]>(r, w2)  [add] s = Add(c, r)  [relu2] t = Relu(s)
    twice = Relu(t)  p = GlobalAveragePool(twice)  f = Flatten(p)  [fc] y = Gemm(f, w3) }"""
MODEL = build(TEXT, w1=weights(16, 8, 3, 3), w2=weights(16, 16, 3, 3), w3=weights(16, 10))
DATA = [{"x": normal(2, 8, 8, 8, seed=i, std=1.5**i)} for i in range(8)]


def config(**options):
    return QuantizerConfig(**{"effort": "fast", "progress": False, **options})


@pytest.fixture(scope="module")
def whole():
    return calibrate(MODEL, config(), DATA)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"rules": {"Conv": {"X": "MSE", "Y": "PERCENTILE"}}},
        {"enabled_op_types": {"Conv"}},
        *({"excluded_op_ids": {name}} for name in ("conv1", "relu1", "add", "relu2", "fc")),
    ],
)
def test_one_calibration_gives_the_fast_file_of_any_config(whole, options):
    direct = quantize(MODEL, config(**options), DATA)
    assert quantize(MODEL, config(**options), whole).model == direct.model


def test_alone_it_gives_the_fast_file_and_says_so(whole):
    with pytest.warns(QuantizerWarning, match='effort="fast"'):
        result = quantize(MODEL, QuantizerConfig(progress=False), whole)
    assert result.model == quantize(MODEL, config(), DATA).model


def test_with_warmup_data_it_is_tuned(whole):
    tuned = config(effort="balanced", timing=False, warmup_data=DATA)
    assert quantize(MODEL, tuned, whole).model == quantize(MODEL, tuned).model
    assert quantize(MODEL, tuned, whole).model != quantize(MODEL, config(), whole).model


@settings(max_examples=12)
@given(st.permutations(range(len(DATA))), st.sets(st.integers(1, len(DATA) - 1), max_size=3))
def test_any_split_in_any_order_merges_to_the_same(whole, order, cuts):
    shares = np.split(np.array(order), sorted(cuts))
    parts = [calibrate(MODEL, config(), [DATA[i] for i in share]) for share in shares]
    merged = reduce(Calibration.merge, parts)
    assert merged == whole
    assert quantize(MODEL, config(), merged).scales == quantize(MODEL, config(), whole).scales


def test_it_survives_saving(whole, tmp_path):
    whole.save(tmp_path / "stats")
    assert Calibration.load(tmp_path / "stats") == whole
    assert [file.name for file in tmp_path.iterdir()] == ["stats"]


def test_another_model_is_refused(whole):
    other = build(TEXT, w1=weights(16, 8, 3, 3), w2=weights(16, 16, 3, 3), w3=normal(16, 10))
    with pytest.raises(DataError, match="another model"):
        quantize(other, config(), whole)
    with pytest.raises(DataError, match="same model"):
        whole.merge(calibrate(other, config(), DATA[:1]))


def test_other_rewrite_rules_are_refused(whole):
    with pytest.raises(ConfigError, match="relu_of_relu"):
        quantize(MODEL, config(rewrites={"relu_of_relu": False}), whole)


def test_bad_files_are_refused(whole, tmp_path):
    path = tmp_path / "stats"
    with pytest.raises(DataError, match="Cannot read"):
        Calibration.load(path)
    whole.save(path)
    good, arrays = path.read_bytes(), dict(np.load(io.BytesIO(path.read_bytes())))
    for content in (b"", good[: len(good) // 2], good[:200] + b"?" * 50 + good[250:]):
        path.write_bytes(content)
        with pytest.raises(DataError, match="damaged"):
            Calibration.load(path)
    with zipfile.ZipFile(path, "w") as archive, archive.open("header.npy", "w") as member:
        np.save(member, np.array([{}]), allow_pickle=True)
    with pytest.raises(DataError, match="damaged"):
        Calibration.load(path)
    malformed = json.dumps(json.loads(arrays["header"].tobytes()) | {"version": None})
    write_arrays(path, arrays | {"header": np.frombuffer(malformed.encode(), np.uint8)})
    with pytest.raises(DataError, match="damaged"):
        Calibration.load(path)
    newer = json.dumps(json.loads(arrays["header"].tobytes()) | {"version": 99})
    write_arrays(path, arrays | {"header": np.frombuffer(newer.encode(), np.uint8)})
    with pytest.raises(DataError, match="Upgrade"):
        Calibration.load(path)


def test_no_batches_are_refused():
    with pytest.raises(DataError, match="no warm-up batches"):
        calibrate(MODEL, config())


def test_a_small_memory_budget_runs_the_model_in_parts_to_the_same_result():
    feeds = [{"x": normal(1, 8, 8, 8)}, *batches(1, 8, 128, 128, count=2)]
    tight = calibrate(MODEL, config(memory_budget_mb=1), feeds)
    assert tight == calibrate(MODEL, config(), feeds)
    model, tensors = load_source(MODEL).model, ["r", "c", "t"]
    cuts = [find_cuts(model, tensor_sizes(model, tensors, feed), 1 << 20) for feed in feeds[:2]]
    assert cuts == [[5], [2, 4, 5]]


def test_parts_hand_on_what_a_subgraph_or_a_sequence_reads():
    model = build(
        """g (float[n,256] x, bool flag) => (float[n,256] y) {
            a = MatMul(x, w)  list = SequenceConstruct(a)  b = MatMul(a, w)  c = MatMul(b, w)
            back = SequenceAt(list, zero)  d = MatMul(c, w)
            e = If(flag) <then_branch = t () => (float[n,256] u) { u = Add(a, d) },
                          else_branch = f () => (float[n,256] v) { v = Add(back, x) }>
            y = MatMul(e, w) }""",
        w=weights(256, 256),
        zero=np.int64(0),
    )
    feeds = [{"x": normal(1024, 256), "flag": np.array(flag)} for flag in (True, False)]
    assert calibrate(model, config(memory_budget_mb=1), feeds) == calibrate(model, config(), feeds)


@pytest.mark.parametrize(("effort", "most"), [("fast", 18), ("balanced", 140)])
def test_a_long_stream_is_not_kept(effort, most, monkeypatch):
    from quantizer.data import warmup

    alive, peak, read = weakref.WeakValueDictionary(), [0], warmup.read_feeds

    def watched(*arguments):
        for number, feed in enumerate(read(*arguments)):
            alive[number] = feed["x"]
            peak[0] = max(peak[0], len(alive))
            yield feed

    monkeypatch.setattr(warmup, "read_feeds", watched)
    stream = (normal(1, 8, 4, 4, seed=i) for i in range(600))
    quantize(MODEL, config(effort=effort, timing=False), stream)
    assert peak[0] <= most + multiprocessing.cpu_count()


def test_threads_load_the_model_once_and_few_batches_are_in_flight(whole, monkeypatch):
    loads, done, ahead, lock = [], [], [], threading.Lock()
    load, collect = workers.open_source, workers.collect_from

    def collecting(*arguments, **options):
        result = collect(*arguments, **options)
        with lock:
            done.append(1)
        return result

    def stream():
        for number, feed in enumerate(DATA):
            ahead.append(number - len(done))
            yield feed

    monkeypatch.setattr(workers, "open_source", lambda model: loads.append(1) or load(model))
    monkeypatch.setattr(workers, "collect_from", collecting)
    with ThreadPoolExecutor(3) as pool:
        assert calibrate(MODEL, config(), stream(), executor=pool, in_flight=3) == whole
    assert len(loads) == 1
    assert max(ahead) < 3


def test_processes_read_shards_and_external_weights_themselves(whole, tmp_path):
    copy = onnx.ModelProto.FromString(MODEL.SerializeToString())
    onnx.save(copy, tmp_path / "m.onnx", save_as_external_data=True, size_threshold=0)
    for i in range(0, len(DATA), 2):
        np.save(tmp_path / f"{i}.npy", np.stack([feed["x"] for feed in DATA[i : i + 2]]))
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        assert calibrate(tmp_path / "m.onnx", config(), tmp_path, executor=pool) == whole
        np.save(tmp_path / "9.npy", normal(2, 5, 8, 8))
        with pytest.raises(DataError, match=r"9\.npy"):
            calibrate(MODEL, config(), tmp_path, executor=pool)


def test_a_dask_cluster_gives_the_same_also_when_it_loses_a_worker(whole):
    distributed = pytest.importorskip("distributed")
    options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    with (
        distributed.LocalCluster(n_workers=2, **options) as cluster,
        cluster.get_client() as client,
    ):
        assert calibrate(MODEL, config(), DATA, executor=client.get_executor()) == whole
        before = set(client.nthreads())

        def stream():
            for number, feed in enumerate(DATA):
                if number == 5:
                    next(iter(cluster.workers.values())).process.process.kill()
                yield feed

        executor = client.get_executor()
        assert calibrate(MODEL, config(), stream(), executor=executor, in_flight=3) == whole
        deadline = time.monotonic() + 10  # the scheduler may hear of the loss after the last task
        while before <= set(client.nthreads()) and time.monotonic() < deadline:
            time.sleep(0.05)
        assert not before <= set(client.nthreads())


def test_a_misplaced_calibration_is_told_where_it_goes(whole):
    with pytest.raises(ConfigError, match="in place of the batches"):
        quantize(MODEL, config(warmup_data=whole))


def write_arrays(path, arrays):
    with path.open("wb") as file:
        np.savez(file, **arrays)
