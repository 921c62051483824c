"""Chunks, checkpoints, warm-up, drift, memory and threads."""

import pickle
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone

from sklip import SGTClassifier, SGTRegressor
from tests.trees import streams


def eventful_stream(n):
    """Return rows with late categories, a feature that wakes, gaps and a flip."""
    X, y = streams.classes(n, n_classes=3)
    rng = np.random.default_rng(1)
    X[:, 2] = rng.integers(2 + np.arange(n) // 400)
    X[:1500, 1], X[rng.random(n) < 0.05, 0] = 0.5, np.nan
    y[n // 2 :] = 2 - y[n // 2 :]
    return X, y


MODELS = [
    SGTClassifier(),
    SGTClassifier(n_estimators=5, drift=True, max_memory_mb=0.5),
    SGTClassifier(multi_class="reference", categorical_split="multiway", drift=True),
    SGTRegressor(n_estimators=3, drift=True),
    SGTRegressor(loss="huber", drift=True),
]


def configured(model):
    return clone(model).set_params(categorical_features=[2], random_state=0)


def response(model):
    return "predict_proba" if isinstance(model, SGTClassifier) else "predict"


@pytest.mark.parametrize("model", MODELS)
def test_chunks_and_checkpoints_do_not_change_the_model(model):
    X, y = eventful_stream(8000)
    whole = streams.feed(configured(model), X, y, [])
    extra = {"classes": [0, 1, 2]} if isinstance(model, SGTClassifier) else {}
    cuts = np.unique([1, 2, *np.random.default_rng(0).integers(3, len(y), 30)])
    pieces = configured(model)
    for rows in np.split(np.arange(len(y)), cuts):
        pieces.partial_fit(X[rows], y[rows], **extra).predict(X[:1])
        pieces = pickle.loads(pickle.dumps(pieces))
    method = response(model)
    assert whole.n_nodes_ > 10
    assert_array_equal(getattr(pieces, method)(X), getattr(whole, method)(X))


@pytest.mark.parametrize("model", [MODELS[1], MODELS[3]])
def test_test_then_train_equals_one_row_at_a_time(model):
    X, y = eventful_stream(1400)
    weight = np.random.default_rng(0).integers(4, size=len(y)).astype(float)
    weight[0], method = 1, response(model)
    extra = {"classes": [0, 1, 2]} if isinstance(model, SGTClassifier) else {}
    slow, expected = configured(model), []
    for i in range(len(y)):
        row = slice(i, i + 1)
        expected += [getattr(slow, method)(X[row])[0]] if i else []
        slow.partial_fit(X[row], y[row], sample_weight=weight[row], **extra)
    fast = configured(model)
    found = fast.test_then_train(
        X, y, sample_weight=weight, response_method=method, **extra
    )
    assert_allclose(found[1:], expected, rtol=1e-12)
    assert_array_equal(fast.predict(X), slow.predict(X))


def test_rows_without_weight_are_left_out_and_the_scale_of_weights_is_free():
    X, y = streams.classes(4000)
    weight = np.random.default_rng(0).integers(3, size=len(y)).astype(float)
    kept = weight > 0
    full = SGTClassifier().partial_fit(X, y, [0, 1], weight)
    fewer = SGTClassifier().partial_fit(X[kept], y[kept], [0, 1], 1e-4 * weight[kept])
    assert_allclose(full.predict_proba(X), fewer.predict_proba(X), rtol=1e-6)


def test_the_caller_may_reuse_its_buffer():
    X, y = streams.values(1500)
    model, buffer, targets = SGTRegressor(), np.empty((10, 4)), np.empty(10)
    for first in range(0, len(y), 10):
        buffer[:], targets[:] = X[first : first + 10], y[first : first + 10]
        model.partial_fit(buffer, targets)
    assert_array_equal(model.predict(X), SGTRegressor().partial_fit(X, y).predict(X))


def test_predictions_during_the_warm_up_use_the_rows_seen():
    X, y = streams.classes(2000)
    early = SGTClassifier().partial_fit(X[:10], [1] * 9 + [0], classes=[0, 1])
    assert_allclose(early.predict_proba(X)[:, 1], 9.5 / 11)
    assert SGTClassifier().partial_fit(X[:500], y[:500], [0, 1]).score(X, y) > 0.75


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("before", [0.0, 7.0, np.nan, "elsewhere"])
def test_a_feature_is_used_once_it_varies_or_moves(before, form):
    X = np.random.default_rng(0).random((9000, 3))
    y = (X[:, 1] > 0.5).astype(int)
    X[:2000, 1] = X[:2000, 2] - 50 if before == "elsewhere" else before
    model = streams.feed(SGTClassifier(), form(X[:8000]), y[:8000], 1000)
    assert model.score(X[8000:], y[8000:]) > 0.96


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


def test_memory_stays_under_the_limit_and_learning_goes_on():
    X, y = streams.values(120_000, width=10)
    model = SGTRegressor(n_estimators=3, max_memory_mb=3, random_state=0)
    free = streams.feed(clone(model).set_params(max_memory_mb=None), X, y, 10_000)
    tracemalloc.start()
    sizes = []
    for first in range(0, len(y), 1000):
        model.partial_fit(X[first : first + 1000], y[first : first + 1000])
        sizes.append(model.n_nodes_)
        assert model.memory_mb_ <= 3
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 3.3e6 < free.memory_mb_ * 1e6 / 2
    assert len(pickle.dumps(model)) < 3e6
    assert sizes[-1] > sizes[60] > sizes[20]
    assert model.score(X, y) > free.score(X, y) - 0.005


def test_dropping_statistics_keeps_predictions_and_allows_more_learning():
    X, y = streams.classes(30_000)
    model = streams.feed(SGTClassifier(), X[:10_000], y[:10_000], 1000)
    size, before, n_nodes = (
        len(pickle.dumps(model)),
        model.predict_proba(X),
        model.n_nodes_,
    )
    saved = pickle.dumps(model.drop_statistics())
    assert len(saved) < size / 10
    assert_array_equal(pickle.loads(saved).predict_proba(X), before)
    assert pickle.loads(saved).partial_fit(X[10_000:], y[10_000:]).n_nodes_ > n_nodes


def test_threads_give_the_same_model():
    X, y = streams.classes(20_000, n_classes=4)
    one, three = (
        SGTClassifier(n_estimators=10, n_jobs=n_jobs, random_state=0, max_memory_mb=8)
        .partial_fit(X, y, range(4))
        .predict_proba(X)
        for n_jobs in (1, 3)
    )
    assert_array_equal(one, three)


def test_parameters_may_change_in_a_stream_unless_they_shape_the_trees():
    X, y = streams.classes(20_000)
    model = SGTClassifier(max_depth=1).partial_fit(X[:5000], y[:5000], [0, 1])
    assert model.n_nodes_ == 3
    assert model.set_params(max_depth=2).partial_fit(X, y).n_nodes_ == 7
    with pytest.raises(ValueError, match="n_estimators cannot change"):
        model.set_params(n_estimators=2).partial_fit(X, y)
    with pytest.raises(ValueError, match="n_estimators cannot change"):
        model.partial_fit(X, y)


@pytest.mark.filterwarnings("error")
def test_drift_takes_a_large_target_after_a_constant_one():
    X, y = streams.values(8000)
    y = np.where(np.arange(len(y)) < 3000, 0, 1e9 * y)
    model = SGTRegressor(drift=True).partial_fit(X, y)
    assert model.score(X[3000:], y[3000:]) > 0.8
