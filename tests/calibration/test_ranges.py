from functools import partial
from itertools import pairwise

import numpy as np
import pytest
from scipy.stats import entropy

from quantizer.calibration import (
    Histogram,
    kl,
    kl_range,
    lost_share,
    max_range,
    mse_range,
    percentile_range,
)

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def histogram_of(*arrays):
    histogram = Histogram()
    for values in arrays:
        histogram.add(values)
    return histogram


def kept_width(histogram):
    return np.ptp(kl_range(histogram)) / np.ptp(max_range(histogram))


def slow_divergence(histogram, threshold):
    bins, counts = np.array(histogram.bins), histogram.counts.astype(float)
    inside = np.abs(bins) < threshold
    smooth = kl.without_spikes(histogram) * inside
    spikes = (counts - smooth)[inside].sum()
    p, q = smooth.copy(), np.zeros_like(smooth)
    filled = np.flatnonzero(smooth)
    p[filled[0]] += counts[bins <= -threshold].sum()
    p[filled[-1]] += counts[bins >= threshold].sum()
    start, stop = max(min(bins[0], 0), 1 - threshold), min(max(bins[-1], 0) + 1, threshold)
    merged_away = 0
    for left, right in pairwise(np.floor(np.linspace(start, stop, 257))):
        level = (bins >= left) & (bins < right) & (smooth > 0)
        if level.any():
            q[level] = smooth[level].mean()
            merged_away += level.sum() - 1
    return entropy([*p, spikes], [*q, spikes]) - merged_away / 2 / counts.sum()


@pytest.mark.parametrize(
    "shape",
    [
        lambda x: x,
        lambda x: np.maximum(x, 0),
        lambda x: -1 - np.abs(x),
        lambda x: np.where(x < -1, 0.7, x),
        lambda x: x[:500],
        lambda x: np.array([-9.0, 0.1, 8.0]),
    ],
)
def test_divergence_matches_the_obvious_version(shape, rng):
    histogram = histogram_of(shape(rng.laplace(size=100_000)))
    thresholds = np.array([4096, 2000, 1333, 700, 400])
    expected = [slow_divergence(histogram, threshold) for threshold in thresholds]
    np.testing.assert_allclose(kl.divergences(histogram, thresholds), expected, atol=1e-10)


@pytest.mark.parametrize(
    "choose", [max_range, kl_range, mse_range, partial(percentile_range, percentile=99.9)]
)
def test_ranges_hold_zero_and_stay_within_the_data(choose, rng):
    for values in ([], [0.0, -0.0], [np.nan]):
        assert choose(histogram_of(values)) == (0.0, 0.0)
    normal, huge = rng.normal(size=5000), np.finfo(float).max
    for values in ([3.0], [-3.0], [5e-324], [-huge, huge], normal, normal + 50, normal * 1e-310):
        low, high = choose(histogram_of(values))
        assert min(*values, 0) <= low <= 0 <= high <= max(*values, 0)
        assert max(-low, high) >= np.abs(values).max() / 2


def test_kl_clips_long_tails_and_moderate_outliers(rng):
    assert 0.5 < kept_width(histogram_of(rng.laplace(size=262_144))) < 0.95
    assert 0.25 < kept_width(histogram_of(rng.normal(size=500_000), [12, -14, 15])) < 0.6


def test_kl_ignores_spikes(rng):
    values = np.abs(rng.laplace(size=300_000))
    plain = kept_width(histogram_of(values))
    for constant in (0.0, 1e-9, 0.37):
        spiked = histogram_of(values, np.full(900_000, constant))
        assert kept_width(spiked) == pytest.approx(plain, abs=0.05)


@pytest.mark.parametrize("size", [3000, 30_000, 300_000])
@pytest.mark.parametrize("spread", [35, 60])
def test_kl_does_not_clip_pixels(size, spread, rng):
    pixels = np.clip(rng.normal(110, spread, (size, 3)).round(), 0, 255) / 255
    for values in (pixels, (pixels - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]):
        histogram = histogram_of(values)
        assert kl_range(histogram) == max_range(histogram)


@pytest.mark.parametrize("size", [100, 2000, 8000])
def test_kl_barely_clips_small_samples(size, rng):
    for _ in range(5):
        assert kept_width(histogram_of(rng.normal(size=size))) > 0.85
        assert kept_width(histogram_of(np.maximum(rng.normal(size=size), 0))) > 0.8


def test_kl_keeps_a_batch_that_is_much_wider_than_the_rest(rng):
    batches = rng.normal(size=(8, 50_000))
    batches[3] *= 1000
    clipped = np.clip(batches, *kl_range(histogram_of(batches)))
    assert np.square(batches - clipped).sum() <= kl.MAX_CLIPPED_ENERGY * np.square(batches).sum()


def test_percentile_counts_non_zero_magnitudes(rng):
    values = rng.normal(size=100_000)
    histogram = histogram_of(values, np.zeros(1_000_000))
    limit = np.percentile(np.abs(values), 99)
    assert percentile_range(histogram, 99) == pytest.approx((-limit, limit), rel=2e-3)
    assert percentile_range(histogram, 100) == max_range(histogram)
    for wrong in (0, 101, np.nan):
        with pytest.raises(ValueError, match="percentile"):
            percentile_range(histogram, wrong)


def test_mse_finds_the_least_real_error(rng):
    values = rng.laplace(size=200_000)

    def error(low, high):
        step = (high - low) / 255
        first = round(low / step)
        return np.square(np.clip(np.round(values / step), first, first + 255) * step - values).sum()

    low, high = values.min(), values.max()
    best = min(error(max(low, -t), min(high, t)) for t in np.linspace(5, 15, 30))
    assert error(*mse_range(histogram_of(values))) < min(1.02 * best, error(low, high))


def test_lost_share_counts_non_zero_values_that_round_to_zero(rng):
    values = np.append(rng.normal(size=50_000), 300)
    expected = np.mean(np.abs(values) < 0.6)
    assert lost_share(histogram_of(values, np.zeros(9000)), 1.2) == pytest.approx(
        expected, abs=0.01
    )
    assert lost_share(histogram_of([0.0]), 1) == lost_share(histogram_of([5.0]), 1) == 0
