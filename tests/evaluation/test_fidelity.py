"""No loud part, mean, row or call hides a poor one; and nothing empty passes for perfect."""

import numpy as np
import onnx_ir as ir
import pytest
from helpers import batches, build, first_outputs, normal, untimed, weights
from scipy.special import softmax

from quantizer import AccuracyError, ConfigError, compare
from quantizer.api import comparing
from quantizer.evaluation.class_scores import are_class_scores
from quantizer.evaluation.subjects import learn_subjects

ROWS = batches(32, 64, count=16)
UNEVEN = np.repeat(np.float32([3000, 1]), [16, 48])
STATIC = {"effort": "fast", "overrides": {0: {"form": "static"}}}


@pytest.fixture(autouse=True)
def short_timing(monkeypatch):
    monkeypatch.setattr(comparing, "_TIMING_SECONDS", 0)


def judged(body, error, feeds=ROWS, shape="n,64", **constants):
    """The figures of a model whose output is off by `error` times the cosine of the input."""
    head = f"g (float[{shape}] x) => (float[{','.join('?' * (shape.count(',') + 1))}] y)"
    exact = build(f"{head} {{ {body}  y = Identity(out) }}", **constants)
    off = "c = Cos(x)  e = Mul(c, error)  y = Add(out, e)"
    other = build(f"{head} {{ {body}  {off} }}", error=error, **constants)
    return compare(exact, other, feeds, progress=False).outputs["y"]


def test_a_plain_output_is_judged_by_about_its_sqnr():
    output = judged("out = Neg(x)", 0.01)
    assert output.judged_db == pytest.approx(output.sqnr_db, abs=0.5)


@pytest.mark.parametrize("mean", [290.0, 300 * normal(64)], ids=["shared", "of each column"])
def test_a_mean_is_no_signal(mean):
    output = judged("out = Add(x, mean)", 0.3, mean=mean)
    assert output.sqnr_db > 55
    assert output.judged_db == pytest.approx(13, abs=1)


@pytest.mark.parametrize(
    ("shape", "gain", "part"),
    [
        ((32, 64), np.repeat([500.0, 1, 500], [4, 18, 42]), "columns 4 to 21"),
        ((2, 22, 50), np.repeat([500.0, 1], [4, 18])[:, None], "columns 4 to 21 (axis 1)"),
    ],
)
def test_small_columns_are_a_part(shape, gain, part):
    declared = ",".join(["n", *map(str, shape[1:])])
    output = judged("out = Mul(x, gain)", 0.3, batches(*shape), declared, gain=gain)
    assert (output.worst_part, round(output.judged_db)) == (part, 13)
    assert output.sqnr_db > 55


def test_an_input_of_a_concat_is_a_part():
    body = """a, b = Split<axis=1>(x, sizes)  j = Concat<axis=1>(a, b)  t = Transpose(j)
              u = Tanh(t)  out = Transpose(u)"""
    output = judged(body, np.repeat([0.0, 0.3], [63, 1]), sizes=[63, 1])
    assert output.worst_part == "column 63"
    assert output.judged_db < 12 < 25 < output.sqnr_db


@pytest.mark.parametrize("loud", [np.s_[0], np.s_[:, 0]], ids=["batch", "row"])
def test_a_loud_few_do_not_hide_the_rest(loud):
    x = normal(16, 32, 64)
    x[loud] *= 100
    output = judged("out = Neg(x)", 0.3, list(x))
    assert output.judged_db < 15 < 35 < output.sqnr_db


def test_a_quiet_fifth_of_the_rows_counts():
    x = normal(16, 30, 64)
    x[:, ::5] /= 50
    output = judged("out = Neg(x)", 0.02, list(x))
    assert output.judged_db < 15 < 30 < output.sqnr_db


def test_a_masks_fill_value_is_no_signal():
    output = judged("out = Add(x, mask)", 0.3, mask=np.where(np.tri(32, 64, 8), 0, -1e9))
    assert output.judged_db == pytest.approx(13, abs=1)


def test_unlikely_classes_and_dead_columns_do_not_steer():
    bias = np.repeat([0.0, -15], [8, 56])
    assert judged("b = Add(x, bias)  out = Softmax(b)", 5e-5, bias=bias).judged_db > 30
    assert judged("out = Mul(x, gain)", 1e-3, gain=np.repeat([1.0, 0], [60, 4])).judged_db > 55


def test_a_changed_shape_is_wholly_wrong():
    text = "g (float[n,64] x) => (float[?,?] y) { y = Slice(x, start, end) }"
    one, other = (build(text, start=[0], end=[end]) for end in (5, 4))
    assert compare(one, other, ROWS, progress=False).outputs["y"].judged_db == 0


@pytest.mark.parametrize("effort", ["fast", "balanced"])
def test_outputs_without_a_signal_are_unverified(effort):
    text = "g (float[n,64] x) => (float[n,64] y) { h = MatMul(x, w)  a = Add(h, b)  y = Relu(a) }"
    report = untimed(build(text, w=weights(64, 64), b=-99.0), ROWS, effort=effort).report
    assert report.to_dict()["sqnr_db"] is None
    assert "unverified" in report.warnings[0]
    assert "y: unverified" in str(report)


def two_heads():
    return build(
        """g (float[n,64] x) => (float[n,64] touchy, float[n,64] calm)
           { [first] touchy = MatMul(x, a)  [second] calm = MatMul(x, b) }""",
        a=weights(64, 64) / UNEVEN[:, None],
        b=weights(64, 64),
    )


def test_the_option_outputs_names_what_matters():
    feeds = [feed["x"] * UNEVEN for feed in ROWS]
    with pytest.raises(AccuracyError, match="`touchy`"):
        untimed(two_heads(), feeds, **STATIC)
    report = untimed(two_heads(), feeds, outputs="calm", **STATIC).report.to_dict()
    assert ([output["name"] for output in report["outputs"]], report["warnings"]) == (["calm"], [])
    assert "`touchy` unjudged" in report["notes"][0]
    with pytest.raises(ConfigError, match=r"outputs.*Did you mean 'calm'"):
        untimed(two_heads(), feeds, outputs=["clam"])


DECISIONS = {
    "ArgMax": ("int64[n] y", "y = ArgMax<axis=1, keepdims=0>(h)"),
    "ArgMin": ("int64[n] y", "i = ArgMin<axis=1, keepdims=0>(h)  y = Gather(labels, i)"),
    "TopK": ("int64[n,1] y", "v, y = TopK(h, one)"),
    "threshold": ("float[n,64] y", "g = Greater(h, zero)  y = Cast<to=1>(g)"),
    "Ceil": ("float[n,64] y", "y = Ceil(h)"),
}


@pytest.mark.parametrize("kind", DECISIONS)
def test_a_discrete_result_is_judged_by_its_scores(kind):
    output, body = DECISIONS[kind]
    model = build(
        f"g (float[n,64] x) => ({output}) {{ h = MatMul(x, w)  {body} }}",
        w=weights(64, 64) / UNEVEN[:, None],
        labels=np.arange(64)[::-1],
        one=[1],
        zero=0.0,
    )
    feeds = [feed["x"] * UNEVEN for feed in ROWS]
    with pytest.raises(AccuracyError, match="`h, behind y`"):
        untimed(model, feeds, **STATIC)
    result = untimed(model, feeds)
    want, got = first_outputs((model, result.model), {"x": normal(9999, 64) * UNEVEN})
    assert np.mean(want == got) > 0.94
    assert result.report.warnings == []
    assert result.plan.ops[0].weights


def test_past_a_decision_both_models_take_the_same_one():
    model = build(
        """g (float[n,64] x) => (float[?,64] y) {
            h = MatMul(x, w)  best = ReduceMax<axes=[1], keepdims=0>(h)
            [keep] g = Greater(best, two)  rows = Compress<axis=0>(h, g)  y = MatMul(rows, w) }""",
        w=weights(64, 64),
        two=2.3,
    )
    feeds = batches(512, 64)
    result = untimed(model, feeds, effort="fast")
    lengths = [list(map(len, first_outputs((model, result.model), feed))) for feed in feeds]
    assert any(want != got for want, got in lengths)
    assert result.report.to_dict()["sqnr_db"] > 25
    assert "`keep` were judged by the scores" in str(result.report)


def test_a_comparison_that_only_selects_is_no_decision():
    text = """g (float[n,64] x) => (float[n,64] y)
              { h = MatMul(x, w)  g = Greater(h, zero)  y = Where(g, h, zero) }"""
    report = untimed(build(text, w=weights(64, 64), zero=0.0), ROWS).report.to_dict()
    assert [output["name"] for output in report["outputs"]] == ["y"]


@pytest.mark.parametrize(("lookup", "is_decision"), [("GatherElements", False), ("Gather", True)])
def test_finding_the_piece_of_a_spline_is_no_decision(lookup, is_decision):
    text = f"""g (float[n,64] x) => (float[n,?] y) {{
        knots = MatMul(x, w)  [find] below = Less(knots, zero)  ones = Cast<to=7>(below)
        count = ReduceSum(ones, last)  piece = Min(count, top)
        heights = MatMul(x, v)  picked = {lookup}<axis=1>(heights, piece)  y = Flatten(picked) }}"""
    model = build(text, w=weights(64, 64), v=weights(64, 64, seed=1), zero=0.0, last=[1], top=[63])
    report = untimed(model, ROWS, effort="fast").report
    assert ("`find` were judged by the scores" in " ".join(str(report).split())) == is_decision


def test_near_ties_count_though_the_scores_are_close():
    codes = normal(64, 1) + normal(64, 64, std=1e-3)
    codes[:, 32:] *= -1
    text = "g (float[n,64] x) => (int64[n,1] y) { h = MatMul(x, w)  y = ArgMax<axis=1>(h) }"
    with pytest.raises(AccuracyError, match="the choices of"):
        untimed(build(text, w=codes), ROWS, **STATIC)


NOISES = {
    "RandomNormalLike": "e = RandomNormalLike(a)  y = Add(a, e)",
    "RandomUniform": "e = RandomUniform<shape=[32,64], high=3.0>()  y = Mul(a, e)",
    "Bernoulli": "e = Bernoulli(halves)  y = Mul(a, e)",
    "Dropout": "y = Dropout(a, half, yes)",
    "in a branch": """y = If(yes) <
        then_branch = t () => (float[32,64] p) { e = RandomNormalLike(a)  p = Add(a, e) },
        else_branch = f () => (float[32,64] q) { q = Identity(a) }>""",
}


@pytest.mark.parametrize("noise", NOISES)
def test_both_models_get_the_same_draws(noise):
    model = build(
        f"g (float[32,64] x) => (float[32,64] y) {{ a = MatMul(x, w)  {NOISES[noise]} }}",
        w=weights(64, 64),
        half=0.5,
        halves=np.full((32, 64), 0.5),
        yes=True,
    )
    result = untimed(model, ROWS)
    assert result.plan.ops[0].weights
    assert 30 < result.report.to_dict()["sqnr_db"] < 60
    assert 30 < compare(model, result, ROWS, progress=False).outputs["y"].judged_db < 60
    running = result.session()
    assert not np.array_equal(*(running.run(None, ROWS[0])[0] for _ in range(2)))


@pytest.mark.parametrize(("change", "is_good"), [("Neg(wave)", True), ("Add(wave, hiss)", False)])
def test_made_up_sound_is_judged_as_it_is_heard(change, is_good):
    def voice(last, loudness=0.08):
        tones = np.sin(np.outer(np.linspace(0.05, 0.3, 8), np.arange(8192)))
        return build(
            f"g (float[1,8] x) => (float[1,8192] y) {{ wave = MatMul(x, tones)  y = {last} }}",
            tones=loudness * tones * (np.arange(8192) < 4096),  # and then a pause
            hiss=normal(8192, std=0.03 * loudness),
        )

    feeds = [{"x": normal(1, 8, seed=i)} for i in range(4)]
    output = compare(voice("Identity(wave)"), voice(change), feeds, progress=False).outputs["y"]
    assert (output.judged_db > 20) == is_good == (output.sqnr_db < 20)
    assert output.worst_part == "the sound's spectrum"
    logits = compare(voice("Identity(wave)", 5), voice(change, 5), feeds, progress=False)
    assert "spectrum" not in logits.outputs["y"].worst_part


def test_class_scores_are_told_from_other_rows():
    def are_scores(rows):
        return are_class_scores([(each, np.array(True)) for each in np.split(rows, 8)])

    rows = normal(64, 100) - 20
    winners = rows + 8 * np.eye(64, 100, dtype=np.float32)
    assert are_scores(winners)
    assert are_scores(winners.reshape(8, 8, 100))
    assert are_scores(softmax(winners, -1))
    assert not are_scores(10 * rows)  # as a regression's
    assert not are_scores(normal(64, 100) * np.repeat([50, 1], [8, 92]))  # as uneven columns
    assert not are_scores(rows + 8 * np.eye(1, 100))  # as an embedding's outlier


SPOKEN = normal(16, 32, 64)  # mostly the blank class, as in a recording of silence
SPOKEN[:, :, 0] += 12 * (np.arange(32) % 8 > 0)
SPOKEN[:, ::8, 1:] += 12 * np.eye(64, 63).reshape(16, 4, 63)


@pytest.mark.parametrize("body", ["out = Add(x, prior)", "a = Add(x, prior)  out = LogSoftmax(a)"])
def test_a_distribution_is_one_part_whatever_its_columns_hold(body):
    prior = np.linspace(0, -20, 64) * (np.arange(64) > 47)
    output = judged(body, 0.2, list(SPOKEN), prior=prior)
    assert output.agreement == 1
    assert output.judged_db > 28


def test_a_changed_distribution_fails_though_its_logits_are_close():
    close = normal(16, 32, 64, std=5)
    for shift in (0, 1):  # two classes stand out, and nearly tie
        close[:, np.arange(32), np.arange(32) + shift] = 80 + normal(16, 32, seed=shift)
    output = judged("out = Identity(x)", -1.5, list(close))
    assert output.judged_db < 20 < output.sqnr_db
    assert output.worst_part in ("the KL divergence", "the choices")


def judged_as_classes(body, **constants):
    """Tell whether the output, made from 16-wide embeddings of 256 tokens, is a distribution."""
    model = build(
        f"g (int64[n] ids, bool go) => (float[n,256] y) {{ e = Gather(table, ids)  {body} }}",
        table=normal(256, 16),
        **constants,
    )
    feed = {"ids": np.arange(64), "go": np.array(True)}
    runs = [(feed, {"y": first_outputs([model], feed)[0]})]
    return learn_subjects(ir.from_proto(model).graph, {"y"}, [], [], runs)["y"].is_distribution


def test_a_merged_decoders_logits_are_class_scores():
    branches = (
        f"""{side}_branch = {side} () => (float[n,256] {side}_y, float[n,16] {side}_h) {{
            {side}_h = LayerNormalization(e, gain)  {side}_y = MatMul({side}_h, head) }}"""
        for side in ("then", "else")
    )
    body = f"y, normalized = If(go) <{', '.join(branches)}>"
    assert judged_as_classes(body, gain=np.ones(16), head=weights(16, 256))


@pytest.mark.parametrize(
    ("body", "are_scores"),
    [
        ("y = MatMul(e, head)", True),
        ("y = Gemm<transB=1>(e, table)", True),
        ("h = MatMul(e, head)  y = Softmax(h)", True),
        ("h = MatMul(e, head)  y = Sigmoid(h)", False),
        ("h = MatMul(e, head)  y = Relu(h)", False),  # as a sparse retriever's weights
        ("h = MatMul(e, up)  y = MatMul(h, out)", False),  # as wide as the table is long, by chance
    ],
)
def test_not_every_output_as_wide_as_a_vocabulary_holds_its_scores(body, are_scores):
    matrices = {"head": weights(16, 256), "up": weights(16, 64), "out": weights(64, 256)}
    assert judged_as_classes(body, **matrices) == are_scores
