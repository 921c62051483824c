"""BRkNN against its definition."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from sklip import BRkNN
from sklip._base.decision import cardinality_cut
from tests.multilabel import reference
from tests.multilabel.reference import smoothed


@pytest.mark.parametrize("weights", ["uniform", "distance", "gaussian"])
def test_brknn(data, weights):
    X, y, queries = data
    shares = reference.vote_shares(X, y, queries, 6, weights)
    proba = BRkNN(6, smoothing=0.06, weights=weights).fit(X, y).predict_proba(queries)
    assert_allclose(proba, smoothed(shares, 6, y, 0.06))


def test_brknn_without_smoothing_predicts_a_tied_vote(data):
    X, y, queries = data
    shares = reference.vote_shares(X, y, queries, 4)
    assert (shares == 0.5).any()
    assert_array_equal(BRkNN(4, smoothing=0).fit(X, y).predict(queries), shares >= 0.5)


def test_brknn_variants(data):
    X, y, queries = data
    proba = smoothed(reference.vote_shares(X, y, queries, 6), 6, y, 0.06)
    a = BRkNN(6, smoothing=0.06, variant="a", threshold=0.7).fit(X, y).predict(queries)
    b = BRkNN(6, smoothing=0.06, variant="b").fit(X, y).predict(queries)
    assert (proba.max(axis=1) < 0.7).any()
    for i, query in enumerate(queries):
        ranking = sorted(range(y.shape[1]), key=lambda label: -proba[i, label])
        passed = {label for label in ranking if proba[i, label] >= 0.7}
        size = int(y[reference.neighbors(X, query, 6)].sum() / 6 + 0.5)
        assert set(np.flatnonzero(a[i])) == (passed or {ranking[0]})
        assert set(np.flatnonzero(b[i])) == set(ranking[:size])


def test_cardinality_cut_comes_from_leave_one_out_votes(data):
    X, y, queries = data
    model = BRkNN(5, smoothing=0.05, threshold="cardinality").fit(X, y)
    held_out = smoothed(reference.held_out_counts(X, y, 5) / 5, 5, y, 0.05)
    assert model.threshold_ == pytest.approx(cardinality_cut([held_out], y.sum()))
    chosen = model.predict_proba(queries) >= model.threshold_
    assert_array_equal(model.predict(queries), chosen)
