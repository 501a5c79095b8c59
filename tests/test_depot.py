"""A large model's weights are written to disk once, and nothing stays there."""

import gc
import os
import tempfile
from pathlib import Path

import numpy as np
import pytest
from helpers import batches, build, session, sqnr, untimed, weights

from quantizer import DataError, QuantizerError
from quantizer.core import depot
from quantizer.core.graphs import constant_of, weight_bytes
from quantizer.core.loading import fingerprint, load_model
from quantizer.runtime.sessions import open_session, session_options

pytestmark = pytest.mark.skipif(os.name != "posix", reason="Windows keeps the weights in memory")
FEEDS = batches(4, 1536, count=8)


def large():
    return build(
        "g (float[n,1536] x) => (float[n,3] y) { h = MatMul(x, a)  r = Relu(h)  y = MatMul(r, b) }",
        a=weights(1536, 1537),
        b=weights(1537, 3),
    )


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    return tmp_path


def on_disk(folder):
    return sum(file.stat().st_size for file in folder.iterdir())


def test_sessions_share_one_copy_and_still_open_once_it_is_gone(folder):
    model, wanted = load_model(large()), session(large()).run(None, FEEDS[0])
    mark = fingerprint(model)
    with depot.Depot() as own:
        own.take_in(model)
        own.take_in(model)
        sessions = [open_session(model, session_options()) for _ in range(3)]
        assert weight_bytes(model) <= on_disk(folder) < 1.01 * weight_bytes(model)
    assert on_disk(folder) < 0.01 * weight_bytes(model)
    sessions.append(open_session(model, session_options()))
    for each in sessions:
        np.testing.assert_array_equal(each.run(None, FEEDS[0]), wanted)
    assert fingerprint(model) == mark


def test_a_view_of_a_mapped_weight_reaches_the_session_as_it_is(folder):
    model = load_model(large())
    with depot.Depot() as own:
        own.take_in(model)
        a, b = (model.graph.initializers[name] for name in "ab")
        for view in (constant_of(a).ravel()[5 : 5 + 3 * 1537].reshape(-1, 3), constant_of(a)[:3].T):
            b.const_value = type(b.const_value)(view, name="b")
            (got,) = open_session(model, session_options()).run(None, FEEDS[0])
            wanted = np.maximum(FEEDS[0]["x"] @ constant_of(a), 0) @ view
            np.testing.assert_allclose(got, wanted, atol=1e-3)


def test_the_result_is_the_same_and_no_file_outlives_the_call(folder, monkeypatch):
    result = untimed(large(), FEEDS)
    gc.collect()
    assert not list(folder.iterdir())
    assert sqnr(large(), result.model, FEEDS) > 25
    assert result.report.to_dict()
    monkeypatch.setattr(depot.Depot, "take_in", lambda *_: None)
    assert untimed(large(), FEEDS).model == result.model


def test_a_full_disk_is_named_with_the_fix(folder, monkeypatch):
    def refuse(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(Path, "open", refuse)
    with pytest.raises(QuantizerError, match=r"No space left on device\. Set TMPDIR"):
        untimed(large(), FEEDS)
    assert not list(folder.iterdir())


def test_a_failed_call_leaves_no_weights_on_disk(folder):
    with pytest.raises(DataError):
        untimed(large(), iter([*FEEDS, {"x": np.zeros((4, 5), np.float32)}]))
    assert on_disk(folder) < 1 << 16
