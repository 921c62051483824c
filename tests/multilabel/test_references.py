"""Each classifier against its definition."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from sklearn.linear_model import LogisticRegression

from sklip import IBLR, BRkNN, ECCkNN, MLkNN
from sklip._common.decision import cardinality_cut
from sklip.multilabel import _chains
from tests.multilabel import reference
from tests.multilabel.reference import make_data


@pytest.fixture(params=[False, True], ids=["real", "tied"])
def data(request):
    X, y = make_data(70, binary=request.param)
    return X[:50], y[:50], X[48:]


def smoothed(shares, n_voters, y, smoothing):
    prior = (1 + y.sum(axis=0)) / (2 + len(y))
    return (n_voters * shares + smoothing * prior) / (n_voters + smoothing)


@pytest.mark.parametrize(("k", "s"), [(1, 1.0), (10, 1.0), (4, 0.3)])
def test_mlknn(data, k, s):
    X, y, queries = data
    model = MLkNN(k, smoothing=s, threshold=0.3).fit(X, y)
    expected = reference.mlknn(X, y, queries, k, s)
    assert_allclose(model.predict_proba(queries), expected)
    assert_array_equal(model.predict(queries), expected >= 0.3)


@pytest.mark.parametrize("weights", ["uniform", "distance"])
def test_brknn(data, weights):
    X, y, queries = data
    shares = reference.vote_shares(X, y, queries, 6, weights == "distance")
    proba = BRkNN(6, weights=weights).fit(X, y).predict_proba(queries)
    assert_allclose(proba, smoothed(shares, 6, y, 0.06))


def test_brknn_without_smoothing_predicts_a_tied_vote(data):
    X, y, queries = data
    shares = reference.vote_shares(X, y, queries, 4)
    assert (shares == 0.5).any()
    assert_array_equal(BRkNN(4, smoothing=0).fit(X, y).predict(queries), shares >= 0.5)


def test_brknn_variants(data):
    X, y, queries = data
    proba = smoothed(reference.vote_shares(X, y, queries, 6), 6, y, 0.06)
    a = BRkNN(6, variant="a", threshold=0.7).fit(X, y).predict(queries)
    b = BRkNN(6, variant="b").fit(X, y).predict(queries)
    assert (proba.max(axis=1) < 0.7).any()
    for i, query in enumerate(queries):
        ranking = sorted(range(y.shape[1]), key=lambda label: -proba[i, label])
        passed = {label for label in ranking if proba[i, label] >= 0.7}
        size = int(y[reference.neighbors(X, query, 6)].sum() / 6 + 0.5)
        assert set(np.flatnonzero(a[i])) == (passed or {ranking[0]})
        assert set(np.flatnonzero(b[i])) == set(ranking[:size])


def test_iblr(data):
    X, y, queries = data
    held_out = reference.held_out_counts(X, y, 5) / 5
    shares = reference.vote_shares(X, y, queries, 5)
    expected = [
        LogisticRegression(C=2, tol=1e-9).fit(held_out, column).predict_proba(shares)
        for column in y.T
    ]
    proba = IBLR(5, C=2).fit(X, y).predict_proba(queries)
    assert_allclose(proba, np.array(expected)[:, :, 1].T, atol=1e-4)


@pytest.mark.parametrize("first_depth", [1, 16])
@pytest.mark.parametrize(
    ("scale", "k", "n_labels", "metric"),
    [
        (1, 4, 6, "euclidean"),
        (0.125, 5, 6, "euclidean"),
        (0, 2, 4, "euclidean"),
        (0.5, 1, 3, "euclidean"),
        (0.25, 4, 70, "euclidean"),
        (0.25, 4, 6, "cityblock"),
    ],
)
@pytest.mark.parametrize("binary", [False, True])
def test_ecc_shortcut_equals_a_search_at_every_link(
    monkeypatch, binary, scale, k, n_labels, metric, first_depth
):
    monkeypatch.setattr(_chains, "_FIRST_DEPTH", first_depth)
    X, y = make_data(100, n_labels=n_labels, binary=binary)
    X, y, queries = scale * X[:90], y[:90], scale * X[90:]
    model = ECCkNN(k, metric=metric, n_estimators=3, random_state=0).fit(X, y)
    squares = cdist(queries, X, metric) ** 2
    if metric == "euclidean":
        squares = cdist(queries, X, "sqeuclidean")
    votes = np.array(
        [
            reference.chain_votes(row, y, model.orders_, model.sample_counts_, k)
            for row in squares
        ]
    )
    assert_allclose(model.predict_proba(queries), smoothed(votes / 3, 3, y, 0.03))
    assert_array_equal(model.predict(queries), votes >= 2)


def test_ecc_draws_bootstrap_samples_and_different_orders():
    model = ECCkNN(random_state=0).fit(*make_data(200, n_labels=8))
    assert_array_equal(model.sample_counts_.sum(axis=1), [200] * 50)
    assert (model.sample_counts_ == 0).mean() == pytest.approx(1 / np.e, abs=0.02)
    assert (np.sort(model.orders_) == np.arange(8)).all()
    assert len(np.unique(model.orders_, axis=0)) > 45


def test_cardinality_cut_comes_from_leave_one_out_votes(data):
    X, y, queries = data
    model = BRkNN(5, threshold="cardinality").fit(X, y)
    held_out = smoothed(reference.held_out_counts(X, y, 5) / 5, 5, y, 0.05)
    assert model.threshold_ == pytest.approx(cardinality_cut([held_out], y.sum()))
    chosen = model.predict_proba(queries) >= model.threshold_
    assert_array_equal(model.predict(queries), chosen)


def test_ecc_leaves_every_copy_of_a_row_out_of_its_own_vote(data):
    X, y, _ = data
    model = ECCkNN(3, n_estimators=5, threshold="cardinality", random_state=0).fit(X, y)
    votes = [
        reference.chain_votes(row, y, model.orders_, model.sample_counts_, 3, skip=i)
        for i, row in enumerate(cdist(X, X, "sqeuclidean"))
    ]
    held_out = smoothed(np.array(votes) / 5, 5, y, 0.05)
    assert model.threshold_ == pytest.approx(cardinality_cut([held_out], y.sum()))
