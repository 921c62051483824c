import numpy as np
import pytest
from numpy.testing import assert_array_equal

from sklip import SGTClassifier, SGTRegressor
from tests.trees import streams


@pytest.mark.parametrize("n_estimators", [1, 5])
def test_drift_recovers_from_a_flip_in_chunks(n_estimators):
    X, y = streams.classes(47_000)
    y[40_000:] = 1 - y[40_000:]
    model = SGTClassifier(n_estimators=n_estimators, drift=True, random_state=0)
    streams.feed(model, X[:46_000], y[:46_000], 1000)
    assert model.score(X[46_000:], y[46_000:]) > 0.88
    assert model._stream.champion.forest.clock < 6000


@pytest.mark.parametrize("loss", ["squared_error", "absolute_error", "poisson"])
def test_drift_recovers_in_regression(loss):
    X, y = streams.values(38_000)
    y = np.abs(np.where(np.arange(len(y)) < 30_000, y, 30 - 4 * y))
    model = streams.feed(
        SGTRegressor(random_state=0, loss=loss, drift=True), X[:-1000], y[:-1000], 1000
    )
    assert model.score(X[-1000:], y[-1000:]) > 0.88


def test_drift_costs_nothing_on_a_steady_stream():
    X, y = streams.classes(60_000, n_classes=3)
    plain, wary = (
        np.mean(
            SGTClassifier(random_state=0, drift=drift).test_then_train(X, y, [0, 1, 2])
            != y
        )
        for drift in (False, True)
    )
    assert wary <= plain + 0.001


def test_drift_follows_runs_of_one_label_row_by_row():
    X = np.random.default_rng(0).random((6000, 2))
    y = np.arange(len(X)) // 25 % 2
    wrong = SGTClassifier(random_state=0, drift=True).test_then_train(X, y, [0, 1]) != y
    assert wrong[2000:].mean() < 0.1


@pytest.mark.filterwarnings("error")
def test_drift_takes_a_large_target_after_a_constant_one():
    X, y = streams.values(8000)
    y = np.where(np.arange(len(y)) < 3000, 0, 1e9 * y)
    model = SGTRegressor(random_state=0, drift=True).partial_fit(X, y)
    assert model.score(X[3000:], y[3000:]) > 0.8


@pytest.mark.parametrize("n_estimators", [1, 10])
def test_an_abrupt_drift_is_learned_within_a_block(n_estimators):
    X, y = streams.classes(42_000)
    y[40_000:] = X[40_000:, 2] > X[40_000:, 3]
    model = SGTClassifier(n_estimators=n_estimators, drift=True, random_state=0)
    model.partial_fit(X[:41_000], y[:41_000], [0, 1])
    assert model.score(X[41_000:], y[41_000:]) > 0.8


def test_a_shift_of_the_level_does_not_cost_the_trees():
    X, y = streams.values(24_000)
    y[20_000:20_500] += 3
    model = SGTRegressor(random_state=0, drift=True).partial_fit(X, y)
    assert model._stream.champion.forest.clock > 22_000


def test_rows_without_weight_do_not_move_an_alarm():
    X, y = streams.values(6000)
    y[4000:] = 6 * X[4000:, 2]
    weight = (np.random.default_rng(0).random(len(y)) < 0.7).astype(float)
    kept, model = weight > 0, SGTRegressor(random_state=0, drift=True)
    found = model.test_then_train(X, y, weight)
    fewer = SGTRegressor(random_state=0, drift=True)
    assert_array_equal(found[kept], fewer.test_then_train(X[kept], y[kept]))
    assert_array_equal(model.predict(X), fewer.predict(X))
    assert model._stream.champion.forest.clock < 2000
