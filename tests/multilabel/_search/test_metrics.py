"""Metrics other than the Euclidean."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.metrics import pairwise_distances
from sklearn.metrics.pairwise import distance_metrics

from sklip import BRkNN
from tests.multilabel.reference import make_data, ranked


@pytest.mark.parametrize(
    ("metric", "params"),
    [
        ("manhattan", None),
        ("cosine", None),
        ("chebyshev", None),
        ("hamming", None),
        ("jaccard", None),
        ("minkowski", {"p": 3}),
        ("minkowski", None),
        (lambda a, b, power: np.abs(a - b).sum() ** power, {"power": 2}),
    ],
)
@pytest.mark.filterwarnings("error")
def test_other_metrics_agree_on_dense_and_sparse_ties(metric, params):
    X, y = make_data(n_features=12, binary=True)
    X[:, 0] = 1
    name = "cityblock" if metric == "manhattan" else metric
    expected = cdist(X[40:], X[:40], name, **params or {}).round(10)
    for layout in np.asarray, sparse.csr_matrix:
        model = BRkNN(5, metric=metric, metric_params=params).fit(
            layout(X[:40]), y[:40]
        )
        distances, indices = model.kneighbors(layout(X[40:]))
        assert_array_equal(indices, ranked(expected, 5))
        assert_allclose(distances, np.sort(expected)[:, :5], atol=1e-9)


@pytest.mark.parametrize("metric", ["seuclidean", "mahalanobis"])
def test_fitted_metrics_use_the_training_rows_alone(metric):
    X, y = make_data()
    params = {"V": X[:40].var(axis=0, ddof=1)}
    if metric == "mahalanobis":
        params = {"VI": np.linalg.inv(np.cov(X[:40].T))}
    distances, _ = BRkNN(5, metric=metric).fit(X[:40], y[:40]).kneighbors(X[40:])
    assert_allclose(distances, np.sort(cdist(X[40:], X[:40], metric, **params))[:, :5])


@pytest.mark.parametrize("metric", ["seuclidean", "mahalanobis"])
def test_fitted_metrics_ignore_units_and_constant_columns(metric):
    X, y = make_data()
    expected = BRkNN(5, metric=metric).fit(X[:40], y[:40]).kneighbors(X[40:])[0]
    X = np.c_[X * [1e-6, 1e6, 1, 1, 1, 1], np.where(np.arange(60) < 40, 0.1, 0.2)]
    model = BRkNN(5, metric=metric).fit(X[:40], y[:40])
    assert_allclose(model.kneighbors(X[40:])[0], expected)


def test_missing_values_do_not_cost_exactness():
    X, y = make_data()
    X = np.where(np.abs(X) > 1.5, np.nan, np.round(X))
    squares = pairwise_distances(X[40:], X[:40], metric="nan_euclidean") ** 2
    model = BRkNN(5, metric="nan_euclidean").fit(X[:40] + 1e9, y[:40])
    distances, indices = model.kneighbors(X[40:] + 1e9)
    assert_array_equal(indices, ranked(squares.round(9), 5))
    assert_allclose(distances**2, np.sort(squares)[:, :5])


def test_undefined_distances_come_last():
    X = np.array([[np.nan, 1], [0, np.nan], [3, np.nan]])
    model = BRkNN(3, metric="nan_euclidean", weights="distance").fit(X, [0, 1, 1])
    distances, indices = model.kneighbors([[1, np.nan]])
    assert indices.tolist() == [[1, 2, 0]]
    assert distances[0, 2] == np.inf
    assert np.isfinite(model.predict_proba([[1, np.nan], [np.nan, np.nan]])).all()


@pytest.mark.parametrize(
    "metric",
    [*sorted(distance_metrics().keys() - {"precomputed"}), "chebyshev", "seuclidean"],
)
def test_sparse_rows_may_have_int64_indices(metric):
    X, y = make_data(n_features=2)
    wide = sparse.csr_array(X)
    wide.indices, wide.indptr = (
        wide.indices.astype(np.int64),
        wide.indptr.astype(np.int64),
    )
    expected = BRkNN(metric=metric).fit(X, y).predict_proba(X)
    assert_array_equal(BRkNN(metric=metric).fit(wide, y).predict_proba(wide), expected)
    assert wide.indices.dtype == np.int64


@pytest.mark.parametrize("metric", ["euclidean", "seuclidean", "mahalanobis"])
def test_an_outlier_costs_only_its_own_row(metric):
    X, y = make_data(200)
    model = BRkNN(1, metric=metric)
    clean = model.fit(X[:150], y[:150]).kneighbors(X[150:])[1]
    X[0, 0] = 1e12
    assert np.mean(model.fit(X[:150], y[:150]).kneighbors(X[150:])[1] == clean) > 0.85
