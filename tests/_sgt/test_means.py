"""Totals of skewed targets, rare flags and new levels."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from sklip import SGTClassifier, SGTRegressor


def skewed(seed, n=8000):
    """Return rows, weights, and two targets: rare claims, and skewed costs."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, 3))
    rate = np.exp(0.5 * X[:, 0])
    claims = (rng.random(n) < 0.005 * rate) * rng.lognormal(7, 1, n)
    return X, rng.uniform(1, 3, n), np.c_[claims, rate * rng.lognormal(0, 1.5, n)]


@pytest.mark.parametrize("n_estimators", [1, 5])
@pytest.mark.parametrize("loss", ["squared_error", "poisson"])
def test_totals_are_kept(loss, n_estimators):
    params = {"loss": loss, "n_estimators": n_estimators, "random_state": 0}
    X, w, Y = skewed(0)
    found = SGTRegressor(**params).fit(X, Y, w).predict(X)
    assert_allclose(w @ found, w @ Y, rtol=1e-6)
    for half in X[:, 0] > 0, X[:, 0] < 0:
        assert_allclose(w * half @ found[:, 1], w * half @ Y[:, 1], rtol=0.06)
    ratios = [
        w @ SGTRegressor(**params).partial_fit(X, Y, w).predict(X) / (w @ Y)
        for X, w, Y in map(skewed, range(8))
    ]
    assert (np.abs(np.mean(ratios, axis=0) - 1) < [0.08, 0.02]).all()


@pytest.mark.parametrize("n_classes", [2, 3])
def test_fit_keeps_the_count_of_a_rare_class(n_classes):
    X, _, Y = skewed(0)
    y = np.where(Y[:, 0] > 0, 0, 1 + (X[:, 1] > 0) * (n_classes - 2))
    model = SGTClassifier(n_estimators=5, random_state=0).fit(X, y)
    assert_allclose(model.predict_proba(X).sum(axis=0), np.bincount(y), rtol=0.02)


@pytest.mark.parametrize(
    "params", [{}, {"categorical_features": [2]}, {"loss": "poisson"}]
)
@pytest.mark.parametrize("seed", range(3))
def test_a_rare_flag_is_learned_in_every_leaf(seed, params):
    rng = np.random.default_rng(seed)
    X = np.c_[rng.normal(size=(12_000, 2)), rng.random(12_000) < 0.003]
    y = 20 + 3 * X[:, 0] + 1000 * X[:, 2] + rng.normal(size=len(X))
    flagged, stop = np.c_[X[:300, :2], np.ones(300)], X[:, 2].nonzero()[0][:30][-1] + 1
    model = SGTRegressor(n_estimators=1, random_state=0, **params)
    assert model.partial_fit(X[:stop], y[:stop]).predict(flagged).mean() > 520
    assert model.fit(X, y).predict(flagged).mean() == pytest.approx(1020, rel=0.1)


@pytest.mark.parametrize(("drift", "n_rows"), [(True, 200), (False, 2000)])
def test_a_machine_that_is_switched_off_and_on_is_followed(drift, n_rows):
    X = np.random.default_rng(0).normal(size=(10_000, 3))
    on, model = 230 + X[:, 0], SGTRegressor(drift=drift, random_state=0)
    model.partial_fit(X, on)
    for y in np.zeros(len(X)), on:
        model.partial_fit(X[:n_rows], y[:n_rows])
        assert np.abs(model.predict(X) - y).mean() < 12
        model.partial_fit(X[n_rows:2000], y[n_rows:2000])
