import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

from sklip import SGTClassifier, SGTRegressor
from sklip._sgt.forest.binning import Bins
from sklip._sgt.forest.sharpening import HardRows
from tests.trees import streams


def rare_event(n, low, high, seed=0):
    """Return rows, and whether their second feature is between two quantiles."""
    shares = np.random.default_rng(seed).random((n, 3))
    return -np.log(1 - shares), (low < shares[:, 1]) & (shares[:, 1] <= high)


@pytest.mark.parametrize("band", [(0.995, 1), (0, 0.005), (0.4, 0.405)], ids=str)
@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_an_event_that_is_rarer_than_a_bin_is_found(method, band):
    X, y = rare_event(20_000 if method == "fit" else 100_000, *band)
    model = SGTClassifier(n_estimators=1, max_epochs=8, random_state=0)
    model.fit(X, y) if method == "fit" else model.partial_fit(X, y, [False, True])
    X, y = rare_event(50_000, *band, seed=1)
    found = model.predict(X)
    assert found[y].mean() > 0.85
    assert y[found].mean() > 0.85


def test_a_rare_large_target_is_found():
    X, y = rare_event(100_000, 0.995, 1)
    y = 100.0 * y + np.random.default_rng(1).normal(size=len(y))
    assert SGTRegressor(n_estimators=1).partial_fit(X, y).score(X, y) > 0.9


def test_the_cuts_are_the_same_for_any_chunks_and_containers():
    X, y = rare_event(20_000, 0.99, 1)
    X[:, 0] *= X[:, 0] > 1
    whole, parts = (
        SGTClassifier(n_estimators=1).partial_fit(X, y, [False, True]),
        SGTClassifier(n_estimators=1),
    )
    for rows in np.array_split(np.arange(len(y)), 23):
        parts.partial_fit(sparse.csr_array(X[rows]), y[rows], [False, True])
        parts = pickle.loads(pickle.dumps(parts))
    bins, others = (one._stream.champion.forest.bins for one in (whole, parts))
    assert_array_equal(bins.upper, others.upper)
    assert not np.array_equal(bins.upper, Bins.fit(X[:1000], [], 32).upper)


def test_errors_that_are_spread_out_cut_nothing():
    X, y = streams.classes(60_000)
    y = np.random.default_rng(1).random(len(y)) < 0.01
    bins = (
        SGTClassifier(n_estimators=1)
        .partial_fit(X, y, [False, True])
        ._stream.booster.forest.bins
    )
    assert_array_equal(bins.upper, Bins.fit(X[:1000], [], 32).upper)


@pytest.mark.parametrize("seed", range(20))
def test_cut_bins_stay_few_and_in_order(seed):
    rng = np.random.default_rng(seed)
    scale = rng.choice([1e-300, 1, 1e300])
    X = scale * rng.normal(size=(4000, 2)).round(rng.integers(2, 6))
    X[::50] = np.nan
    first = bins = Bins.fit(X, [], max_bins := int(rng.integers(8, 40)))
    hard, order = HardRows(), np.argsort(X[:, 0])[:-80]
    for start in [0, len(order) - 30, *rng.integers(len(order) - 30, size=20)]:
        g = np.zeros((1, len(X)))
        g[0, order[start : start + 30]] = 1
        bins = hard.sharpened(bins, X, g, np.ones_like(g))
        assert bins.n_bins.max() <= max_bins
        upper, centre = bins.upper[: bins.start[1]], bins.centre[: bins.start[1]]
        assert upper[-1] == np.inf
        assert_array_equal(np.searchsorted(upper, centre), range(len(upper)))
    assert bins is not first
