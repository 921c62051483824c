"""The gap between classes, against all pairs of rows."""

import numpy as np
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist

from sklip.nets._certified.geometry import measure

X = np.random.default_rng(0).normal(size=(60, 4))


@pytest.mark.parametrize("rows", [X, X + 1e7, sparse.csr_matrix(X + 1e7)])
@pytest.mark.parametrize("y", [np.arange(60) % 3, X[:, :2] > 0])
def test_the_gap_is_the_median_distance_to_another_class(rows, y):
    differs = (y[:, None] != y).reshape(60, 60, -1).any(axis=2)
    expected = np.median(np.where(differs, cdist(X, X), np.inf).min(axis=1))
    found = measure(rows, y, np.random.default_rng(0))
    assert found.gap == pytest.approx(expected)
    assert found.scale == pytest.approx(np.sqrt(X.var(axis=0).mean()))


@pytest.mark.parametrize(
    ("rows", "y"),
    [
        (X[:1], [0]),
        (X[:3], [0, 0, 0]),
        (np.ones((4, 2)), [0, 1, 0, 1]),
        (X[[0, 0, 1, 1]], [0, 1, 0, 1]),
    ],
)
def test_lengths_stay_positive_for_one_class_or_repeated_rows(rows, y):
    found = measure(rows, np.array(y), np.random.default_rng(0))
    assert 1e-2 < found.gap < np.inf
    assert 1e-2 < found.scale < np.inf
