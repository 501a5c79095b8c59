import pickle
from fractions import Fraction
from functools import reduce

import numpy as np
import pytest

from quantizer.calibration import Histogram

pytestmark = pytest.mark.filterwarnings("error")


def histogram_of(*arrays):
    histogram = Histogram()
    for values in arrays:
        histogram.add(values)
    return histogram


def awkward_parts(rng, dtype):
    info = np.finfo(dtype)
    parts = [
        [],
        [0.0, 0.0],
        [-0.0],
        [np.nan, np.inf, -np.inf],
        [info.max, -info.max],
        rng.integers(-99, 99, 20) * float(info.smallest_subnormal),
        rng.uniform(-1, 1, 50) * 2.0 ** int(rng.integers(info.minexp, info.maxexp)),
        rng.normal(size=200),
        rng.uniform(3, 40, 200),
        -rng.uniform(3, 9, 200),
    ]
    chosen = rng.choice(len(parts), rng.integers(1, 5))
    return [np.array(parts[index], dtype) for index in chosen]


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_any_split_and_order_gives_the_same_histogram(dtype):
    rng = np.random.default_rng(0)
    for _ in range(150):
        parts = awkward_parts(rng, dtype)
        values = rng.permutation(np.concatenate(parts))
        whole = histogram_of(values)
        assert whole.count == np.isfinite(values).sum() == values.size - whole.non_finite
        assert whole.zeros == (values == 0).sum()
        for pieces in (parts, np.split(values, np.sort(rng.integers(0, values.size + 1, 3)))):
            assert histogram_of(*pieces).to_array().tobytes() == whole.to_array().tobytes()
            assert reduce(Histogram.merge, map(histogram_of, pieces[::-1])) == whole
        assert Histogram.from_array(whole.to_array()) == whole


@pytest.mark.parametrize("scale", [1e-42, 1.0, 1e37])
def test_bins_match_exact_arithmetic(scale):
    values = (np.random.default_rng(1).normal(size=500) * scale).astype(np.float32)
    histogram = histogram_of(values)
    indices = np.array(
        [int(Fraction(x) / Fraction(2) ** histogram.exponent) for x in values.tolist() if x]
    )
    assert 2048 <= np.abs(indices).max() < 4096
    assert np.array_equal(histogram.counts, np.bincount(indices - indices.min()))
    assert (histogram.minimum, histogram.maximum) == (values.min(), values.max())


def test_large_strided_and_integer_arrays_are_counted_in_full():
    values = np.random.default_rng(2).integers(-5, 200, (700, 600))[:, ::2]
    assert histogram_of(values) == histogram_of(*values.astype(np.float32))
    assert histogram_of(values).count == values.size


def test_merge_leaves_its_operands_alone():
    a, b = histogram_of([1.0]), histogram_of([-9.0])
    a.merge(b).add([5.0])
    assert (a, b) == (histogram_of([1.0]), histogram_of([-9.0]))
    assert a != b


def test_pickles():
    histogram = histogram_of([1.0, 0.0, np.nan])
    assert pickle.loads(pickle.dumps(histogram)) == histogram


@pytest.mark.parametrize("position", range(6))
@pytest.mark.parametrize("value", [np.nan, np.inf, -7.5])
def test_a_damaged_entry_is_rejected(position, value):
    array = histogram_of([-1.0, 0.0, 2.0]).to_array()
    array[position] = value
    with pytest.raises(ValueError, match="Malformed histogram"):
        Histogram.from_array(array)


def test_other_arrays_are_rejected():
    array = histogram_of([-1.0, 2.0]).to_array()
    for wrong in ([], array[:-1], array[None], array.astype(str), np.zeros(6)):
        with pytest.raises(ValueError, match="Malformed histogram"):
            Histogram.from_array(wrong)
