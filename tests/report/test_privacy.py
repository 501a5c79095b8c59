"""Reports and messages get passed around, so they show shapes and never an input's values."""

import re
import traceback

import numpy as np
import pytest
from helpers import batches, build, normal, untimed, weights

from quantizer import DataError, QuantizerConfig, compare, quantize
from quantizer.api import comparing

SECRET = 7340021


def test_kinds_of_call_are_named_without_their_flags(monkeypatch):
    monkeypatch.setattr(comparing, "_TIMING_SECONDS", 0)
    text = """g (float[n,64] x, int64[1] customer) => (float[n,64] y)
              { c = Cast<to=1>(customer)  s = Sin(c)  a = Add(x, s)  y = MatMul(a, w) }"""
    model = build(text, w=weights(64, 64))
    feeds = [f | {"customer": np.array([SECRET + i % 2])} for i, f in enumerate(batches(4, 64))]
    result = quantize(model, None, feeds, progress=False)
    found, report = compare(model, result, feeds, progress=False), result.report
    shown = [report, report.html, report.to_dict(), found, repr(found), found.to_dict(), result]
    assert str(SECRET) not in " ".join(map(str, [*shown, QuantizerConfig(warmup_data=feeds)]))
    assert [kind.inputs for kind in found.calls] == [f"customer as in batch {i}" for i in (0, 1)]


@pytest.mark.parametrize(
    ("kind", "body", "value", "named"),
    [
        ("int64", "[lookup_2] y = Gather(w, x)", SECRET, "'lookup_2'.*out of"),
        ("int64", "y = Reshape(w, x)", SECRET, "Reshape"),
        ("int16", "y = Cast<to=1>(x)", SECRET, "overflow"),
        ("string", "y = Cast<to=1>(x)", f"Ada{SECRET}", "Cast"),
    ],
)
def test_an_error_quotes_no_value(kind, body, value, named, capfd):
    shape = "?,?" if "Gather" in body else "?"
    model = build(f"g ({kind}[1] x) => (float[{shape}] y) {{ {body} }}", w=weights(64, 64))
    with pytest.raises(DataError, match=named) as caught:
        untimed(model, [{"x": np.array([value])}])
    shown = [*traceback.format_exception(caught.value), *capfd.readouterr()]
    assert str(SECRET) not in "".join(shown)


def test_only_a_tensor_behind_a_layer_is_plotted_with_figures():
    text = """g (float[n,64] x) => (float[n,64] y)
              { r = Abs(x)  h = MatMul(r, a)  y = MatMul(h, b) }"""
    model = build(text, a=weights(64, 64) / 9000, b=weights(64, 64))
    feeds = [9000 * normal(32, 64, seed=i) for i in range(8)]
    page = untimed(model, feeds, rules={"MatMul": {"A": "MAX"}}).report.html
    figures = re.findall(r"<figure>.*?</figure>", page, re.DOTALL)
    assert sorted("The range, " in figure for figure in figures) == [False, True]
    assert not any(re.search(r"\d{5}|e\+0", figure) for figure in figures)
