"""The work that is measured depends on the model and the feeds alone."""

from helpers import build, normal, weights

from quantizer import QuantizerConfig
from quantizer.data.sample import Sample
from quantizer.passes.source import load_source
from quantizer.planning import read_graph
from quantizer.statistics.work import measure_work


def random_rows(ops):
    """How many values reach the product. The runtime seeds a random op by its place."""
    model = build(
        f"""g (float[4096] x, float[4096,8] table) => (float[?,8] y) {{
            {ops}  r = RandomNormalLike(a)  keep = Greater(r, zero)
            rows = Compress<axis=0>(table, keep)  [product] y = MatMul(rows, w) }}""",
        w=weights(8, 8),
        zero=0.0,
    )
    graph = read_graph(load_source(model), QuantizerConfig())
    calls = Sample([{"x": normal(4096), "table": normal(4096, 8)}], [0], {0: 1})
    return measure_work(graph, calls, calls)["product"].inputs


def test_sizes_that_random_numbers_set_are_the_same_before_and_after_an_edit():
    assert random_rows("a = Abs(x)") == random_rows("n = Neg(x)  a = Abs(n)") > 0
