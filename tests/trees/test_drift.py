import numpy as np
import pytest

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
        SGTRegressor(loss=loss, drift=True), X[:-1000], y[:-1000], 1000
    )
    assert model.score(X[-1000:], y[-1000:]) > 0.88


def test_drift_costs_nothing_on_a_steady_stream():
    X, y = streams.classes(60_000, n_classes=3)
    plain, wary = (
        np.mean(SGTClassifier(drift=drift).test_then_train(X, y, [0, 1, 2]) != y)
        for drift in (False, True)
    )
    assert wary <= plain + 0.001


def test_drift_follows_runs_of_one_label_row_by_row():
    X = np.random.default_rng(0).random((6000, 2))
    y = np.arange(len(X)) // 25 % 2
    wrong = SGTClassifier(drift=True).test_then_train(X, y, [0, 1]) != y
    assert wrong[2000:].mean() < 0.1


@pytest.mark.filterwarnings("error")
def test_drift_takes_a_large_target_after_a_constant_one():
    X, y = streams.values(8000)
    y = np.where(np.arange(len(y)) < 3000, 0, 1e9 * y)
    model = SGTRegressor(drift=True).partial_fit(X, y)
    assert model.score(X[3000:], y[3000:]) > 0.8
