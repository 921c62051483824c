import numpy as np
import pytest
from numpy.testing import assert_array_equal

from sklip import SGTRegressor
from sklip._sgt.forest.binning import Bins


def test_quantiles_have_equal_counts_and_a_common_value_takes_one_bin():
    rng = np.random.default_rng(0)
    X = rng.exponential(size=(3200, 2))
    X[:2880, 1] = 0
    bins = Bins.fit(X, [], 32)
    codes = bins.codes(X).reshape(X.shape)
    assert_array_equal(np.bincount(codes[:, 0]), 100)
    assert bins.n_bins[1] >= 30
    assert_array_equal(codes[:, 1] == 0, X[:, 1] == 0)


@pytest.mark.parametrize(
    "values",
    [
        [-1.7e308, 1.7e308],
        2.0**52 + np.arange(3),
        1.7e9 + np.array([-1.7e9, 0, 0.001, 0.002]),
        1 + 1e-9 * np.arange(5),
        [0, 1e-12, 1e-9, 1e-6, 1],
        np.float32(1e6) + np.arange(4, dtype=np.float32) / 16,
    ],
)
def test_times_large_integers_and_small_steps_keep_their_digits(values):
    X = np.array(values, dtype=float)[:, None]
    assert_array_equal(Bins.fit(X, [], 8).codes(X), range(len(X)))


@pytest.mark.parametrize("computed_as", [np.float32, np.float64])
def test_values_that_differ_by_rounding_share_a_bin(computed_as):
    X = np.sin(2 * np.pi * np.arange(24, dtype=computed_as) / 24)[:, None].astype(float)
    expected = np.unique(X.round(4), return_inverse=True)[1].ravel()
    assert_array_equal(Bins.fit(X, [], 64).codes(X), expected)


@pytest.mark.parametrize("binning", ["quantile", "uniform"])
@pytest.mark.parametrize("method", ["fit", "partial_fit"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_other_precision_gets_the_same_predictions(dtype, method, binning):
    rng = np.random.default_rng(0)
    angle = 2 * np.pi * (hour := rng.integers(5000, size=3000)) / 24
    X, y = np.c_[np.sin(angle), np.cos(angle)], rng.normal(size=24)[hour % 24]
    model = SGTRegressor(n_estimators=1, binning=binning, random_state=0)
    getattr(model, method)(X.astype(dtype), y)
    assert model.n_nodes_ > 20
    assert_array_equal(model.predict(X), model.predict(X.astype(np.float32)))
