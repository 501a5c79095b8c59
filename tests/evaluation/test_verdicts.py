"""Scored apart from the product, on fresh data, no result is poor."""

import numpy as np
import pytest
from helpers import build, first_outputs, normal, untimed, weights

WIDTH, STEPS = 64, 10
POOR_DB = 14  # 6 dB under the aim, since single columns and fresh data fare worse


class RandomModel:
    """Layers on [batch, step, 64], with some of the traits that hide error."""

    def __init__(self, seed):
        self.rng, self.lines, self.constants = np.random.default_rng(seed), [], {}
        self.gain = self.sizes() if self.chance(0.3) else np.ones(WIDTH)
        self.offset = 200 * self.chance(0.2)
        self.loud_batch, self.padded = self.chance(0.2), self.chance(0.4)
        self.true_is_padding, self.forks = self.chance(0.5), self.chance(0.4)
        self.fork_share = self.rng.choice([0, 0.1, 0.5])
        first = self.weight() / self.gain[:, None]
        hidden = self.op("MatMul", "x", self.constant(first))
        hidden = self.op("Sub", hidden, self.constant(self.offset * first.sum(0)))
        for _ in range(self.rng.integers(1, 3)):
            hidden = self.op(self.rng.choice(["Relu", "Tanh", "Identity"]), hidden)
            hidden = self.fork(hidden) if self.forks else hidden
            hidden = self.op("MatMul", hidden, self.constant(self.weight()))
        heads = [self.head(hidden) for _ in range(self.rng.integers(1, 4))]
        joined = self.op("Concat<axis=2>", *heads)
        if self.padded:
            marks, zero = self.op("Unsqueeze", "marks", self.constant([2])), self.constant(0.0)
            joined = self.op(
                "Where", marks, *((zero, joined)[:: 1 if self.true_is_padding else -1])
            )
        self.model = build(
            f"""g (float[n,t,{WIDTH}] x, bool[n,t] marks, bool flag) => (float[n,t,?] y)
                {{ {" ".join(self.lines)}  y = Identity({joined}) }}""",
            **self.constants,
        )

    def chance(self, share):
        return bool(self.rng.random() < share)

    def sizes(self, count=WIDTH):
        return 10.0 ** self.rng.choice([0, 0, self.rng.uniform(1, 3)], count)

    def weight(self, columns=WIDTH):
        return self.rng.standard_normal((WIDTH, columns)) / WIDTH**0.5

    def constant(self, value):
        self.constants[name := f"c{len(self.constants)}"] = value
        return name

    def op(self, op_type, *inputs):
        self.lines.append(f"v{len(self.lines)} = {op_type}({', '.join(inputs)})")
        return f"v{len(self.lines) - 1}"

    def fork(self, value):
        branches = (
            f"{side}_branch = {name} () => (float[n,t,?] {name}) {{{name} = MatMul({value}, {w})}}"
            for side, gain in (("then", self.rng.choice([0.1, 6])), ("else", 1))
            for name, w in [(f"{side}{len(self.lines)}", self.constant(gain * self.weight()))]
        )
        return self.op(f"If<{', '.join(branches)}>", "flag")

    def head(self, hidden):
        columns = self.rng.choice([2, 4, 16])
        sizes = self.sizes(columns) if self.chance(0.5) else self.sizes(1)
        out = self.op("MatMul", hidden, self.constant(self.weight(columns) * sizes))
        return self.op("Add", out, self.constant(300 * sizes)) if self.chance(0.3) else out

    def feed(self, rows, flag, loudness=1):
        x = self.rng.standard_normal((rows, STEPS, WIDTH)) * self.gain * loudness + self.offset
        real = np.arange(STEPS) < self.rng.integers(3, STEPS + 1, (rows, 1))
        marks = real != self.true_is_padding
        return {"x": x.astype(np.float32), "marks": marks, "flag": np.array(flag)}, real

    def warm_up(self):
        loudness = [30 if self.loud_batch and i == 2 else 1 for i in range(20)]
        return [self.feed(8, i < 20 * self.fork_share, loudness[i])[0] for i in range(20)]

    def worst_column_db(self, quantized, flag):
        feed, real = self.feed(128, flag)
        want, got = (y[real].astype(float) for y in first_outputs((self.model, quantized), feed))
        return 10 * np.log10(np.min(want.var(0) / (np.square(want - got).mean(0) + 1e-30)))


@pytest.mark.parametrize("effort", ["fast", "balanced"])
@pytest.mark.parametrize("seed", range(30))
def test_no_result_is_poor(seed, effort):
    case = RandomModel(seed)
    result = untimed(case.model, case.warm_up(), effort=effort)
    worst = min(case.worst_column_db(result.model, flag) for flag in (False, True))
    warnings = [each for each in result.report.warnings if "bytes stay float" not in each]
    assert worst > POOR_DB
    # Nor does it cry wolf, or flee to float.
    assert not warnings
    assert effort == "fast" or any(op.weights for op in result.plan.ops)


SIZE, CLASSES, LEAST_SCORE = 32, 18, 0.25


def detector():
    """As YOLO exports do: boxes in pixels and scores from 0 to 1 share one output."""
    gain = np.repeat([40, 1], [8, 40])  # the features of the boxes, and those of the scores
    return build(
        f"""g (float[n,8,{SIZE},{SIZE}] image) => (float[n,{4 + CLASSES},{SIZE**2}] output0) {{
            c1 = Conv<pads=[1,1,1,1]>(image, w1)  r1 = Relu(c1)
            c2 = Conv<pads=[1,1,1,1]>(r1, w2)  r2 = Elu(c2)
            reach = Conv(r2, wb)  boxes = Mul(reach, stride)  moved = Add(boxes, cells)
            logits = Conv(r2, ws, rare)  scores = Sigmoid(logits)
            both = Concat<axis=1>(moved, scores)  output0 = Reshape(both, shape) }}""",
        w1=weights(48, 8, 3, 3) * np.exp(normal(48, 1, 1, 1, std=0.7)),
        w2=weights(48, 48, 3, 3) * gain[:, None, None, None],
        wb=weights(4, 48, 1, 1) / 8,
        ws=1.2 * weights(CLASSES, 48, 1, 1) * (gain == 1)[:, None, None],
        rare=np.full(CLASSES, -5.0),
        stride=20.0,
        cells=20.0 * np.tile(np.indices((SIZE, SIZE)), (2, 1, 1)),
        shape=[0, 4 + CLASSES, -1],
    )


PICTURES = list(normal(32, 1, 8, SIZE, SIZE))


def kept_detections(quantized):
    want, got = first_outputs((detector(), quantized), {"image": normal(640, 8, SIZE, SIZE)})
    found = want[:, 4:] > LEAST_SCORE
    assert 500 < found.sum() < 0.005 * found.size
    return np.mean(got[:, 4:][found] > LEAST_SCORE)


def test_a_detector_keeps_its_rare_low_scores():
    result = untimed(detector(), PICTURES)
    assert kept_detections(result.model) >= 0.96
    assert result.report.warnings == []
    assert result.model.ByteSize() < 0.45 * detector().ByteSize()


def test_a_rule_that_costs_accuracy_gives_way_and_need_not_pin():
    rules = {"rules": {"Conv": {"X": "PERCENTILE"}}, "percentile": 99}
    result = untimed(detector(), PICTURES, **rules)
    assert "Your rules.Conv.X could not keep" in str(result.report)
    assert kept_detections(result.model) >= 0.9
    result = untimed(detector(), PICTURES, rules_pin_form=False, **rules)
    assert result.report.warnings == []
    assert kept_detections(result.model) >= 0.96
