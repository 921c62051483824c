"""The intervals' engine, against generated errors whose quantiles are known."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, stats

from sklip._base.plain import from_plain, to_plain
from sklip._input.intervals import Intervals, predict_interval

pytestmark = pytest.mark.filterwarnings("error")
Z = stats.norm.ppf(0.95)


def draw(n_rows, seed=0):
    rng = np.random.default_rng(seed)
    return rng.uniform(-1, 1, (n_rows, 6)), rng.normal(size=n_rows)


def fit(X, errors, weight=None, predicted=None):
    predicted = np.zeros(len(errors)) if predicted is None else predicted
    weight = np.ones(len(errors)) if weight is None else weight
    return Intervals.fit(X, predicted[:, None], (predicted + errors)[:, None], weight)


def stream(intervals, X, errors, size=10_000):
    for first in range(0, len(errors), size):
        y = errors[first : first + size, None]
        intervals = intervals.after(X[first : first + size], 0 * y, y, np.ones(len(y)))
    return intervals


def ends(intervals, X, coverage=0.9):
    return predict_interval(intervals, X, np.zeros(X.shape[0]), coverage)


def typical_miss(found, expected):
    return np.abs(found / expected - 1).mean()


@pytest.mark.parametrize("coverage", [0.5, 0.9, 0.98])
def test_each_tail_has_its_own_quantile(coverage):
    X, errors = draw(4000)[0], stats.expon.rvs(-3, size=4000, random_state=0)
    levels = stats.expon.cdf(ends(fit(X, errors), X, coverage), -3).mean(axis=0)
    assert_allclose(levels, [(1 - coverage) / 2, (1 + coverage) / 2], atol=0.015)


def test_few_errors_give_the_coverage_on_average():
    X, rng = np.zeros((29, 1)), np.random.default_rng(0)
    found = [ends(fit(X, rng.normal(size=29)), X[:1])[0] for _ in range(400)]
    assert np.diff(stats.norm.cdf(found)).mean() == pytest.approx(0.9, abs=0.012)


def test_too_few_errors_give_infinite_ends():
    X, errors = draw(19)
    assert np.isfinite(ends(fit(X, errors), X)).all()
    assert_array_equal(ends(fit(X[1:], errors[1:]), X[:1]), [[-np.inf, np.inf]])
    assert_array_equal(ends(Intervals.start(1), X[:1]), [[-np.inf, np.inf]])


SPREADS = {
    "two columns": lambda X: np.exp(X[:, 0]) * (0.5 + X[:, 1] ** 2),
    "a category": lambda X: np.where(X[:, 2] == 3, 5.0, 1.0),
    "a rare flag": lambda X: np.where(X[:, 3] == 0, 10.0, 1.0),
    "a gap": lambda X: np.where(np.isnan(X[:, 4]), 4.0, 1.0),
    "nothing": lambda X: np.ones(len(X)),
}


@pytest.mark.parametrize("cause", SPREADS)
@pytest.mark.parametrize("is_stream", [False, True])
def test_the_width_follows_the_row(cause, is_stream):
    X, noise = draw(5000)
    X[:, 2], X[:, 3] = np.floor(3 * X[:, 2] + 3), X[:, 3] > -0.9
    X[X[:, 4] > 0.6, 4], X[::50, 5] = np.nan, np.inf
    spread = SPREADS[cause](X)
    rows = X, spread * noise
    found = ends(stream(Intervals.start(1), *rows) if is_stream else fit(*rows), X)
    expected = Z * np.c_[-spread, spread]
    for part in slice(None), spread >= np.quantile(spread, 0.97):
        assert typical_miss(found[part], expected[part]) < 0.2


@pytest.mark.parametrize("width", [3, 500])
def test_the_width_follows_the_prediction_and_stays_above_zero(width):
    X, rng = sparse.eye_array(4000, width, format="csr"), np.random.default_rng(0)
    mean = np.exp(rng.uniform(0, 4, 4000))
    intervals = fit(X, rng.exponential(mean) - mean, predicted=mean)
    found = predict_interval(intervals, X, mean, 0.9)
    assert typical_miss(found[:, 1], stats.expon.ppf(0.95) * mean) < 0.12
    assert found.min() == 0


def test_weights_count_as_repeated_rows():
    X, noise = draw(4000)
    is_heavy = np.arange(4000) % 2
    errors, weight = noise * (1 + 4 * is_heavy), 1 + 8 * is_heavy
    expected = np.quantile(errors.repeat(weight), [0.05, 0.95])
    assert_allclose(ends(fit(X, errors, 1e-9 * weight), X).mean(0), expected, rtol=0.03)


@pytest.mark.parametrize("is_stream", [False, True])
def test_outliers_do_no_harm(is_stream):
    X, noise = draw(3000)
    errors, start = noise * np.exp(X[:, 0]), Intervals.start(1)
    spoiled = np.where(np.isin(np.arange(3000), [3, 1500, 2800]), 1e60, errors)
    clean, found = (
        ends(stream(start, X, one) if is_stream else fit(X, one), X)
        for one in (errors, spoiled)
    )
    assert typical_miss(found, clean) < 0.05


def test_exact_predictions_give_points():
    X = draw(500)[0]
    for intervals in (
        fit(X, np.zeros(500)),
        stream(Intervals.start(1), X, np.zeros(500)),
    ):
        assert not ends(intervals, X).any()


def test_the_gain_of_averaging_is_found():
    rng = np.random.default_rng(0)
    X, y, own = np.zeros((4000, 1)), *rng.normal(size=(2, 4000, 1))
    # One bag adds noise of its own, and the mean has learned a third of each error.
    truth = rng.uniform(-100, 100, (4000, 1))
    rows = X, truth + 0.45 * own, truth + y, np.ones(4000)
    found = ends(Intervals.fit(*rows, averaged=truth + y / 3), X[:1])[0]
    assert_allclose(found, np.quantile(y, [0.05, 0.95]), rtol=0.03)


@pytest.mark.parametrize("factor", [100, 0.01])
def test_a_stream_follows_a_new_scale_soon(factor):
    X, noise = draw(3600)
    intervals = stream(fit(X[:3000], noise[:3000]), X[3000:], factor * noise[3000:])
    assert typical_miss(ends(intervals, X), factor * np.array([-Z, Z])) < 0.3


def test_the_margin_makes_up_for_a_scale_that_keeps_changing():
    (X, noise), intervals, covered = draw(30_000), Intervals.start(1), []
    scales = np.exp(0.4 * np.random.default_rng(1).normal(size=100))
    for rows, scale in zip(np.arange(30_000).reshape(100, -1), scales, strict=True):
        (low, high), errors = ends(intervals, X[rows]).T, scale * noise[rows]
        covered.append((low <= errors) & (errors <= high))
        intervals = stream(intervals, X[rows], errors)
    assert np.mean(covered[15:]) == pytest.approx(0.9, abs=0.015)


def test_chunks_and_saving_do_not_matter_and_the_size_is_bounded():
    X, noise = draw(9000)
    errors, start = noise * np.exp(X[:, 0]), Intervals.start(1)
    saved = to_plain(stream(start, X[:777], errors[:777], size=1))
    resumed = stream(from_plain(Intervals, saved), X[777:], errors[777:], size=301)
    assert_array_equal(ends(resumed, X), ends(stream(start, X, errors), X))
    assert len(pickle.dumps(to_plain(resumed))) < 8 * (2 * 4096 + 9 * 2304)


@pytest.mark.parametrize("coverage", [0, 1, 90, "high", np.nan, None])
def test_a_bad_coverage_is_refused(coverage):
    with pytest.raises(ValueError, match="'coverage' parameter must be a number in"):
        ends(Intervals.start(1), np.zeros((1, 1)), coverage)
