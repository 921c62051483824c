"""MLkNN against its definition."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import make_pipeline

from sklip import MLkNN
from tests.multilabel import reference


@pytest.mark.parametrize(("k", "s"), [(1, 1.0), (10, 1.0), (4, 0.3)])
def test_mlknn(data, k, s):
    X, y, queries = data
    model = MLkNN(k, smoothing=s, threshold=0.3).fit(X, y)
    expected = reference.mlknn(X, y, queries, k, s)
    assert_allclose(model.predict_proba(queries), expected)
    assert_array_equal(model.predict(queries), expected >= 0.3)


@pytest.mark.parametrize("weights", ["distance", "gaussian"])
def test_weighted_votes_are_shared_between_whole_numbers(data, weights):
    X, y, queries = data
    k, cells = 6, np.arange(7)
    held_out = k * reference.vote_shares(X, y, X, k, weights, leave_out=True)
    votes = k * reference.vote_shares(X, y, queries, k, weights)
    proba = MLkNN(k, weights=weights, smoothing=1).fit(X, y).predict_proba(queries)
    for label, on in enumerate(y.T == 1):
        parts = (1 - abs(held_out[:, [label]] - cells)).clip(0)
        joint = [
            (1 + rows.sum()) * (1 + parts[rows].sum(axis=0)) / (k + 1 + rows.sum())
            for rows in (~on, on)
        ]
        expected = np.interp(votes[:, label], cells, joint[1] / sum(joint))
        assert_allclose(proba[:, label], expected)


@pytest.mark.filterwarnings("error")
def test_only_a_kernel_embedding_gets_fifty_gaussian_votes():
    X, y = reference.make_data()
    frozen = FrozenEstimator(clone(reference.KERNEL).fit(X, y))
    for embedding in reference.KERNEL, frozen, make_pipeline(reference.KERNEL):
        explicit = MLkNN(50, weights="gaussian", embedding=embedding).fit(X, y)
        auto = MLkNN(embedding=embedding).fit(X, y)
        assert_array_equal(auto.likelihood_, explicit.likelihood_)
    assert MLkNN(embedding=reference.KERNEL).fit(X[:20], y[:20]).n_neighbors_ == 19
    assert MLkNN(embedding=reference.LINEAR).fit(X, y).n_neighbors_ == 10


def test_rare_labels_are_not_smoothed_away_by_many_weighted_votes():
    y = np.eye(30, dtype=int).repeat(6, axis=0)
    model = MLkNN(weights="gaussian").fit(y, y)
    assert_array_equal(model.predict(y), y)
    sure = model.predict_proba(y).max()
    assert sure > model.set_params(smoothing=1).fit(y, y).predict_proba(y).max()
