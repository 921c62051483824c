import numpy as np
from numpy.testing import assert_allclose

from sklip._sgt.forest.binning import Bins
from sklip._sgt.forest.forest import Forest
from sklip._sgt.forest.params import TreeParams
from sklip._sgt.forest.records import G


def test_rebinning_keeps_the_statistics_of_other_features():
    rng = np.random.default_rng(0)
    X, g = rng.random((500, 2)) * [0, 1], rng.normal(size=(1, 500))
    forest = Forest.start(
        Bins.fit(X, [], 8), np.ones((1, 2), bool), TreeParams(grace_period=10**6)
    )
    forest.update(X, forest.route(X), g)
    forest.rebin(bins := forest.bins.refreshed(rng.random((100, 2))))
    expected = np.bincount(bins.codes(X)[1::2], g[0])
    expected[bins.skipped[1]] = 0
    first = forest.first_cells[0, 1]
    assert first > 0
    assert_allclose(forest.pool.array[0, first : first + 8, G], expected)
