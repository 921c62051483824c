"""Chunks, checkpoints, the warm-up, memory, and chunks that a loss rejects."""

import pickle
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone

from sklip import SGTClassifier, SGTRegressor
from sklip._base.plain import from_plain, to_plain
from sklip._sgt.booster import Booster
from sklip._sgt.forest.threads import SERIAL
from tests.trees import streams
from tests.trees.streams import NotBelow, Squared


def eventful_stream(n):
    """Return rows with late categories, a feature that wakes, gaps and a flip."""
    X, y = streams.classes(n, n_classes=3)
    rng = np.random.default_rng(1)
    X[:, 2] = rng.integers(2 + np.arange(n) // 400)
    X[:1500, 1], X[rng.random(n) < 0.05, 0] = 0.5, np.nan
    y[n // 2 :] = 2 - y[n // 2 :]
    return X, y


MODELS = [
    SGTClassifier(n_estimators=1),
    SGTClassifier(n_estimators=5, drift=True, max_memory_mb=0.5),
    SGTClassifier(
        n_estimators=1,
        multi_class="reference",
        categorical_split="multiway",
        drift=True,
    ),
    SGTRegressor(n_estimators=3, drift=True),
    SGTRegressor(n_estimators=1, loss="huber", drift=True),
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
    model = clone(model).set_params(horizon=1)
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
    full = SGTClassifier(n_estimators=1).partial_fit(X, y, [0, 1], weight)
    fewer = SGTClassifier(n_estimators=1).partial_fit(
        X[kept], y[kept], [0, 1], 1e-4 * weight[kept]
    )
    assert_allclose(full.predict_proba(X), fewer.predict_proba(X), rtol=1e-6)


def test_the_caller_may_reuse_its_buffer():
    X, y = streams.values(1500)
    model, buffer, targets = (
        SGTRegressor(n_estimators=1),
        np.empty((10, 4)),
        np.empty(10),
    )
    for first in range(0, len(y), 10):
        buffer[:], targets[:] = X[first : first + 10], y[first : first + 10]
        model.partial_fit(buffer, targets)
    assert_array_equal(
        model.predict(X), SGTRegressor(n_estimators=1).partial_fit(X, y).predict(X)
    )


def test_predictions_during_the_warm_up_use_the_rows_seen():
    X, y = streams.classes(2000)
    early = SGTClassifier(n_estimators=1).partial_fit(
        X[:10], [1] * 9 + [0], classes=[0, 1]
    )
    assert_allclose(early.predict_proba(X)[:, 1], 9.5 / 11)
    assert (
        SGTClassifier(n_estimators=1).partial_fit(X[:500], y[:500], [0, 1]).score(X, y)
        > 0.75
    )


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("before", [0.0, 7.0, np.nan, "elsewhere"])
def test_a_feature_is_used_once_it_varies_or_moves(before, form):
    X = np.random.default_rng(0).random((9000, 3))
    y = (X[:, 1] > 0.5).astype(int)
    X[:2000, 1] = X[:2000, 2] - 50 if before == "elsewhere" else before
    model = streams.feed(SGTClassifier(n_estimators=1), form(X[:8000]), y[:8000], 1000)
    assert model.score(X[8000:], y[8000:]) > 0.96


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
    model = streams.feed(SGTClassifier(n_estimators=1), X[:10_000], y[:10_000], 1000)
    size, before, n_nodes = (
        len(pickle.dumps(model)),
        model.predict_proba(X),
        model.n_nodes_,
    )
    saved = pickle.dumps(model.drop_statistics())
    assert len(saved) < size / 10
    assert_array_equal(pickle.loads(saved).predict_proba(X), before)
    assert pickle.loads(saved).partial_fit(X[10_000:], y[10_000:]).n_nodes_ > n_nodes


@pytest.mark.parametrize("n_rows", [500, 3000])
def test_frozen_trees_predict_as_before_and_leave_no_trace(n_rows):
    X, y = eventful_stream(5000)
    model = configured(MODELS[3]).partial_fit(X[:n_rows], y[:n_rows])
    trees = model._stream.booster
    frozen, before = trees.frozen(), trees.predict(X, [1000, 1], SERIAL)
    model.partial_fit(X[n_rows:], y[n_rows:])
    for one in frozen, from_plain(Booster, to_plain(frozen)):
        assert_array_equal(one.predict(X, [1000, 1], SERIAL), before)
    expected = configured(MODELS[3]).partial_fit(X, y).predict(X)
    assert_array_equal(model.predict(X), expected)


@pytest.mark.parametrize("n_rows", [500, 2000])
def test_a_rejected_chunk_does_not_install_its_loss(n_rows):
    X, y = streams.values(4000)
    model = SGTRegressor(n_estimators=1, loss=(good := Squared())).partial_fit(
        X[:n_rows], y[:n_rows]
    )
    before = model.predict(X)
    with pytest.raises(ValueError, match="NaN or infinity"):
        model.set_params(loss=NotBelow(np.inf)).partial_fit(X[n_rows:], y[n_rows:])
    assert_array_equal(model.predict(X), before)
    model.set_params(loss=good).partial_fit(X[n_rows:], y[n_rows:])
    expected = SGTRegressor(n_estimators=1, loss=good).partial_fit(X, y)
    assert_array_equal(model.predict(X), expected.predict(X))


def test_a_row_that_breaks_the_loss_costs_a_large_model_no_statistics():
    X, y = streams.values(14_000, width=60)
    model = SGTRegressor(n_estimators=1, loss=NotBelow(-100)).partial_fit(
        X[:10_000], y[:10_000]
    )
    untouched = pickle.loads(pickle.dumps(model))
    assert model.memory_mb_ > 5
    with pytest.raises(ValueError, match="y=-999"):
        model.partial_fit(X[:1000], np.append(y[:999], -999))
    for one in model, untouched:
        one.partial_fit(X[10_000:], y[10_000:])
    assert_array_equal(model.predict(X), untouched.predict(X))


def test_a_row_without_weight_never_reaches_the_loss():
    X, y = streams.values(1500)
    model = SGTRegressor(n_estimators=1, loss=NotBelow(-100)).partial_fit(X, y)
    assert model.partial_fit(X[:2], [1, -999], [1, 0]).score(X, y) > 0.8
