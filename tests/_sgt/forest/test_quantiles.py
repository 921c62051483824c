import numpy as np
from numpy.testing import assert_array_equal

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


def test_neighbouring_and_huge_floats_are_told_apart():
    X = np.array([[1.0, -1.7e308], [np.nextafter(1.0, 2), 1.7e308]])
    assert Bins.fit(X, [], 8).codes(X).tolist() == [0, 0, 1, 1]
