import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit
from sklearn.metrics import log_loss

from sklip import SGTClassifier, SGTRegressor
from sklip._sgt.forest.records import HELD, N_RATES
from sklip._sgt.offsets import _RATES
from tests.trees import streams


def runs(n, seed=0):
    """Return classes that a feature and a hidden level of about 60 rows decide."""
    rng = np.random.default_rng(seed)
    X, level = rng.normal(size=(n, 2)), rng.normal(size=n // 60 + 1).repeat(60)
    return X, (rng.random(n) < expit(X[:, 0] + 2 * level[:n])).astype(int)


def chunked_loss(model, X, y, size=500):
    model.partial_fit(X[:3000], y[:3000], [0, 1])
    found = []
    for first in range(3000, len(y), size):
        found.append(model.predict_proba(X[first : first + size]))
        model.partial_fit(X[first : first + size], y[first : first + size])
    return log_loss(y[3000:], np.concatenate(found))


def test_runs_help_the_next_row_and_do_not_mislead_a_chunk():
    X, y = runs(20_000)
    plain = chunked_loss(SGTClassifier(n_estimators=1), X, y)
    assert chunked_loss(SGTClassifier(n_estimators=1, drift=True), X, y) < plain + 0.005
    assert (
        chunked_loss(SGTClassifier(n_estimators=1, drift=True, horizon=1), X, y)
        > plain + 0.1
    )
    found = SGTClassifier(n_estimators=1, drift=True).test_then_train(
        X, y, [0, 1], None, "predict_proba"
    )
    assert log_loss(y[3000:], found[3000:]) < plain - 0.08


@pytest.mark.parametrize("has_runs", [False, True])
def test_predict_departs_from_the_next_row_only_where_offsets_go_stale(has_runs):
    X, y = runs(8000) if has_runs else streams.classes(8000)
    model = SGTClassifier(n_estimators=3, drift=True, random_state=0)
    expected = model.partial_fit(X, y, [0, 1]).decision_function(X[:1])
    twice = X[[0, 0]], y[[0, 0]]
    asked, learned = model.test_then_train(*twice, None, [0, 1], "decision_function")
    assert asked == pytest.approx(expected[0], rel=1e-12)
    assert (learned != asked) == has_runs


def test_offsets_and_their_held_copies_match_a_plain_loop():
    X, y = streams.values(3000)
    model = SGTRegressor(n_estimators=2, drift=True, horizon=7, random_state=0)
    model.partial_fit(X[:1000], y[:1000])
    X, y = X[1000:1050], y[1000:1050] + 1  # too few to fill a block
    booster, leaves, plain = model._stream.champion, model.apply(X), model.predict(X)
    own, shared = np.zeros((booster.forest.n_nodes, N_RATES)), np.zeros(N_RATES)
    for i in range(len(y)):
        if i % 7 == 0:
            held = own.copy()
        g = plain[i] + shared + own[leaves[i]].sum(axis=0) - y[i]
        shared = _RATES[:, 1] * shared - _RATES[:, 0] * g
        own[leaves[i]] = _RATES[:, 3] * own[leaves[i]] - _RATES[:, 2] * g / 2
    found = model.partial_fit(X, y)._stream.champion.forest.offsets[: len(own)]
    assert_allclose(found[:, :N_RATES], own)
    assert_allclose(found[leaves[-1], HELD : HELD + N_RATES], held[leaves[-1]])
    assert_allclose(booster.offsets.shared[0, :N_RATES], shared)


@pytest.mark.parametrize("horizon", [1, 1000])
def test_a_prediction_is_a_constant_plus_a_value_for_each_leaf(horizon):
    X, y = streams.classes(5000, n_classes=3)
    y[3000:] = (y[3000:] + np.arange(2000) // 100) % 3
    model = SGTClassifier(n_estimators=2, drift=True, horizon=horizon, random_state=0)
    booster = model.partial_fit(X, y, [0, 1, 2])._stream.booster
    constants, values = booster.constants_and_values(horizon)
    summed = constants + values[model.apply(X)].reshape(-1, 2, 3).sum(axis=1)
    assert_allclose(summed, model.decision_function(X), atol=1e-12)
    assert np.any(values != booster.forest.nodes["value"][: len(values)])


def test_several_responses_come_from_one_pass():
    X, y = streams.classes(1500, n_classes=3)
    methods = "predict_proba", "predict"
    found = SGTClassifier(n_estimators=1, drift=True).test_then_train(
        X, y, range(3), None, methods
    )
    for method, response in zip(methods, found, strict=True):
        alone = SGTClassifier(n_estimators=1, drift=True).test_then_train(
            X, y, range(3), None, method
        )
        assert_array_equal(response, alone)
    (values,) = SGTRegressor(n_estimators=1).test_then_train(
        X, y, response_method=("predict",)
    )
    assert values.shape == y.shape
