import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

from sklip._input.outliers import usual_ranges
from sklip.multilabel._embeddings.scaling import tree_scaling
from sklip.multilabel._search.spread import describe_columns

pytestmark = pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array])


def test_columns_are_described_as_one_at_a_time(layout):
    rng = np.random.default_rng(0)
    X = rng.standard_cauchy((301, 30)) * (rng.random((301, 30)) < np.linspace(0, 1, 30))
    X[:, -3:] += 50
    X[5, 10:] = 1e9
    for column, found in zip(
        X.T, np.transpose(describe_columns(layout(X))), strict=True
    ):
        off = (column - np.median(column))[column != np.median(column)]
        expected = [np.median(column), 0, 0, 0, 0]
        if len(off):
            spread = np.quantile(abs(off), 0.5, method="lower")
            tame = usual_ranges(column[:, None]) - np.median(column)
            expected[1:] = tame.min(), tame.max(), spread, len(off)
        assert_allclose(found, expected)


def test_clean_columns_are_scaled_by_their_whole_range(layout):
    rng = np.random.default_rng(0)
    spikes = rng.normal(0, 1e-9, 500) + (rng.random(500) < 0.05)
    X = np.c_[rng.normal(size=500), rng.lognormal(size=500), spikes, np.arange(500) + 9]
    scaling = tree_scaling(layout(X))
    assert_allclose(1 / scaling.factor, np.ptp(X, axis=0))
    assert abs(scaling.apply(layout(X)) / scaling.weight).max() <= 1
