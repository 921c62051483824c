import numpy as np
import pytest

from sklip._sgt.forest.params import deal_features


@pytest.mark.parametrize("n_each", [1, 3, 7])
def test_features_are_dealt_evenly(n_each):
    subsets = deal_features(10, 7, n_each, np.random.default_rng(0))
    assert subsets.sum(axis=1).tolist() == [n_each] * 10
    assert np.ptp(subsets.cumsum(axis=0), axis=1).max() <= 1
