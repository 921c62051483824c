import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

from sklip._input.outliers import OutlierDetector, usual_ranges


def reference_range(column):
    """The rule as the manual states it, on all values."""
    values = np.sort(column[np.isfinite(column)])
    middle = min(11, (len(values) - 1) // 2)
    sizes = np.abs(values - (values[middle] + values[~middle]) / 2)
    falling, n_outliers = np.sort(sizes[sizes > 0])[::-1], 0
    for n in range(1, len(falling) - 4):
        if n - n_outliers <= 4 and falling[n - 1] > 10 * falling[n]:
            n_outliers = n
    usual = values[sizes <= falling[n_outliers]] if len(falling) else values
    return usual.min(), usual.max()


def follow(values):
    return OutlierDetector.start(1).after(values[:, None])[1][:, 0]


@pytest.mark.parametrize("seed", range(20))
def test_both_detectors_follow_the_rule_on_any_layout(seed):
    rng = np.random.default_rng(seed)
    n = rng.choice([3, 9, 30, 400])
    X = rng.standard_t(2, (n, 8)) * (rng.random((n, 8)) < rng.random(8) + 0.1)
    for j in range(8):
        X[rng.integers(n, size=j), j] = rng.choice([-1e4, 1e4, 1e8], j)
    X[rng.integers(n), 0] = np.nan
    expected = np.transpose([reference_range(column) for column in X.T])
    assert_array_equal(usual_ranges(X), expected)
    assert_array_equal(usual_ranges(sparse.csr_array(X)), expected)
    assert_array_equal(OutlierDetector.start(8).after(X)[0].ranges, expected)


def test_a_value_is_clipped_until_it_keeps_coming():
    y = np.random.default_rng(0).normal(230, 1, 3000)
    y[1000::200] = -9999
    clipped = follow(y)
    assert (clipped[1000:1800:200] > 225).all()
    assert_array_equal(clipped[1800:], y[1800:])
    assert_array_equal(clipped[:1000], y[:1000])


@pytest.mark.parametrize("seed", range(5))
def test_heavy_tails_and_rare_events_keep_their_total(seed):
    rng = np.random.default_rng(seed)
    claims = (rng.random(120_000) < 0.002) * rng.lognormal(7, 1, 120_000)
    for y in claims, rng.lognormal(0, 1.5, 120_000), np.arange(120_000.0) ** 2:
        assert follow(y).sum() > 0.995 * y.sum()
        assert usual_ranges(y[:, None])[1] == y.max()


def test_rare_outliers_do_not_add_up_and_an_old_scale_is_forgotten():
    y = np.random.default_rng(0).normal(size=400_000)
    y[:1000] *= 1e6
    y[60_000::20_000] = 1e6
    clipped = follow(y)
    assert np.abs(clipped[1000:]).max() < 6
    assert np.count_nonzero(clipped != y) == len(y[60_000::20_000])


def test_chunks_do_not_matter():
    y = np.random.default_rng(0).standard_cauchy((60_000, 2)) ** 3
    detector, parts = OutlierDetector.start(2), []
    for chunk in np.split(y, [1, 2, 30, 1024, 1025, 55_000]):
        detector, clipped = detector.after(chunk)
        parts.append(clipped)
    whole, expected = OutlierDetector.start(2).after(y)
    assert (expected != y).any()
    assert_array_equal(np.vstack(parts), expected)
    assert_array_equal(detector.ends, whole.ends)
