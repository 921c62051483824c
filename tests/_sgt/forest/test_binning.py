import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

from sklip._base.plain import to_plain
from sklip._sgt.forest import binning
from sklip._sgt.forest.binning import Bins


def edges(bins, j):
    return bins.upper[bins.start[j] : bins.start[j + 1] - 1]


@pytest.mark.parametrize("max_bins", [2, 7, 255])
def test_codes_agree_with_searchsorted_dense_and_sparse(max_bins):
    rng = np.random.default_rng(max_bins)
    X = rng.normal(size=(700, 4)).round(2) * (rng.random((700, 4)) < [1, 0.5, 0.1, 1])
    X[:, 3], X[::9, 0] = X[:, 3] > 0, np.nan
    bins, stored = Bins.fit(X, [], max_bins), sparse.csr_array(X)
    expected = np.column_stack(
        [np.searchsorted(edges(bins, j), X[:, j]) for j in range(4)]
    )
    expected[::9, 0] = bins.n_bins[0]
    assert bins.n_bins.max() <= max_bins
    assert_array_equal(bins.codes(X), expected.ravel())
    assert_array_equal(bins.codes(stored), expected[X != 0])
    assert_array_equal(Bins.fit(stored, [], max_bins).upper, bins.upper)


def test_only_stale_features_are_binned_again():
    rng = np.random.default_rng(0)
    bins = Bins.fit(rng.random((1000, 3)) * [1, 1, 0], [], 16)
    assert bins.refreshed(rng.random((200, 3)) * [1, 1, 0]) is bins
    mended = bins.refreshed(rng.random((200, 3)) + np.array([0, 5, 0]))
    assert_array_equal(edges(mended, 0), edges(bins, 0))
    assert (edges(mended, 1) > 5).sum() >= 8
    assert (edges(mended, 1) < 1).sum() >= 3
    assert mended.features.tolist() == [0, 1, 2]


def test_many_columns_are_cut_in_slabs_to_the_same_bins(monkeypatch):
    X = np.random.default_rng(0).normal(size=(5000, 100))
    X[:, ::7], X[::3, 5] = np.abs(X[:, ::7]).round(), np.nan
    tracemalloc.start()
    sliced = Bins.fit(X, [0, 98], 32)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    monkeypatch.setattr(binning, "_MAX_SLABS", 1)
    whole = Bins.fit(X, [0, 98], 32)
    assert peak < 5 * X.nbytes
    np.testing.assert_equal(to_plain(sliced), to_plain(whole))
