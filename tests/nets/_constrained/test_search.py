"""The limit that "auto" finds is a good one, and is used as a given one would be."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.datasets import load_digits, load_wine
from sklearn.metrics import log_loss
from skorch.callbacks import Callback

from sklip import (
    LCCMLPClassifier,
    LCCMLPClassifierCV,
    LCCMLPRegressor,
    MaxGainMLPClassifier,
    MaxGainMLPRegressor,
)
from tests.discovery import response
from tests.nets._constrained.reference import SMALL, X, norms, y

LIMITS = {
    LCCMLPClassifier: ("max_norm", 4),
    LCCMLPRegressor: ("max_norm", 4),
    MaxGainMLPClassifier: ("max_gain", 3),
    MaxGainMLPRegressor: ("max_gain", 3),
}
each_kind = pytest.mark.parametrize("kind", LIMITS)
WIDE = {"hidden_layer_sizes": (48, 48), "max_epochs": 20, "random_state": 0}


def noisy_rows(n_rows, seed):
    """Return rows, a noisy value, and its sign. Only two columns matter."""
    rng = np.random.default_rng(seed)
    rows = rng.normal(size=(n_rows, 20)).astype(np.float32)
    values = rows[:, 0] + rows[:, 1] + 1.5 * rng.normal(size=n_rows)
    return rows, values, values > 0


def loss_on_new_rows(model):
    rows, values, signs = noisy_rows(400, seed=0)
    new_rows, new_values, new_signs = noisy_rows(3000, seed=1)
    if hasattr(model, "predict_proba"):
        return log_loss(new_signs, model.fit(rows, signs).predict_proba(new_rows))
    return 1 - model.fit(rows, values).score(new_rows, new_values)


@each_kind
def test_on_noisy_rows_auto_comes_near_the_best_that_any_model_can_do(kind):
    name, loose = LIMITS[kind]
    # The loss of the true probabilities, or the share of the variance that is noise.
    least = 0.485 if "Classifier" in kind.__name__ else 2.25 / 4.25
    found = loss_on_new_rows(kind(**WIDE))
    assert found < 1.3 * least
    assert found < 0.8 * loss_on_new_rows(kind(**{name: loose}, **WIDE))


def test_cross_validation_does_as_well_as_auto():
    model = LCCMLPClassifierCV(**WIDE)
    assert loss_on_new_rows(model) < 1.01 * loss_on_new_rows(LCCMLPClassifier(**WIDE))
    assert model.max_norms_[model.scores_.mean(axis=0).argmax()] == model.max_norm_
    assert (model.scores_ < 0).all()
    assert not model.batch_norm_


def test_clean_rows_get_batch_norm_unless_it_is_refused():
    rows, digits = load_digits(return_X_y=True)
    model = LCCMLPClassifier(**WIDE).fit(rows[:600] / 16, digits[:600])
    assert model.batch_norm_
    assert model.limit_search_["batch_norm"].sum() == 1
    for given in (False, True):
        model = LCCMLPClassifier(batch_norm=given, **SMALL).fit(X, y)
        assert set(model.limit_search_["batch_norm"]) == {model.batch_norm_} == {given}


@pytest.mark.parametrize(
    ("kind", "rows", "target", "params"),
    [
        (LCCMLPClassifier, X, y, {"norm": np.inf, "early_stopping": True}),
        (LCCMLPClassifier, sparse.csr_array(X), X[:, :3] > 0, {"spectral_decay": 0.01}),
        (MaxGainMLPClassifier, sparse.csr_array(X), y, {"dropout": 0.2, "norm": 3}),
        (LCCMLPRegressor, X, X[:, :2] ** 2, {"solver": "sgd"}),
        (MaxGainMLPRegressor, X, X[:, 0], {"hidden_layer_sizes": ()}),
    ],
)
def test_the_model_is_the_one_that_its_choices_give(kind, rows, target, params):
    name, weights = LIMITS[kind][0], np.arange(len(X)) % 3
    model = kind(**SMALL | params).fit(rows, target, weights)
    limit = getattr(model, f"{name}_")
    assert limit in model.limit_search_["limit"]
    choices = {name: limit, "batch_norm": model.batch_norm_}
    given = clone(model).set_params(**choices).fit(rows, target, weights)
    assert_array_equal(response(model, rows), response(given, rows))
    assert not hasattr(given, "limit_search_")


def test_text_with_many_labels_gets_dropout_however_it_is_stored():
    words = sparse.csr_array(np.random.default_rng(0).random((60, 500)) < 0.05)
    tags = words[:, :10].toarray() > 0
    model = LCCMLPClassifier(**SMALL)
    dense = model.fit(words.toarray(), tags).predict_proba(words)
    assert_array_equal(model.fit(words, tags).predict_proba(words), dense)
    assert (model.dropout_, model.batch_norm_) == (0.3, True)
    assert 0.3 in [getattr(layer, "p", 0) for layer in model.module_]
    assert model.fit(words, tags[:, :3]).dropout_ == 0
    for given in ({"dropout": 0}, {"max_norm": 4}):
        assert LCCMLPClassifier(**SMALL | given).fit(words, tags).dropout_ == 0


def test_unscaled_features_get_batch_norm():
    rows, wines = load_wine(return_X_y=True)
    model = LCCMLPClassifier(random_state=0).fit(rows[::2], wines[::2])
    assert model.batch_norm_
    assert model.score(rows[1::2], wines[1::2]) > 0.9


@pytest.mark.parametrize("kind", [LCCMLPClassifier, MaxGainMLPRegressor])
def test_a_gpu_makes_the_same_search(kind, cuda):
    here, there = (kind(device=d, **SMALL).fit(X, y) for d in ("cpu", "cuda"))
    first_losses = [m.limit_search_["held_out_loss"][:3] for m in (here, there)]
    assert_allclose(*first_losses, rtol=0.05)


def test_the_limit_follows_the_scale_of_the_rows():
    rows, values, _ = noisy_rows(400, seed=0)
    usual, small = (
        LCCMLPRegressor(**WIDE).fit(factor * rows, values).max_norm_
        for factor in (1, 0.05)
    )
    assert small > 1.5 * usual


def test_the_search_weighs_rows_and_reports_the_squared_error():
    noise = np.random.default_rng(0).normal(size=len(X))
    is_noise = np.arange(len(X)) % 2 == 0
    target = np.where(is_noise, noise, X[:, 0])
    model, least = LCCMLPRegressor(**WIDE), {}
    for weight in (1e-4, 1e4):
        model.fit(X, target, np.where(is_noise, weight, 1))
        least[weight] = model.limit_search_["held_out_loss"].min()
    assert least[1e-4] < 0.1
    assert 0.6 < least[1e4] < 1.6


@each_kind
def test_a_new_stream_and_very_few_rows_take_the_loose_limit(kind):
    name, loose = LIMITS[kind]
    classes = {"classes": [0, 1, 2]} if "Classifier" in kind.__name__ else {}
    for teach in (
        lambda model: model.partial_fit(X, y, **classes),
        lambda model: model.fit(X[:29], y[:29]),
    ):
        model, given = teach(kind(**SMALL)), teach(kind(**{name: loose}, **SMALL))
        assert_array_equal(response(model, X), response(given, X))
        assert getattr(model, f"{name}_") == loose
        assert not hasattr(model, "limit_search_")


def test_chunks_keep_the_choice_through_saving_until_a_limit_is_given():
    rows, _, signs = noisy_rows(200, seed=0)
    model = pickle.loads(pickle.dumps(LCCMLPClassifier(**WIDE).fit(rows, signs)))
    chosen = model.max_norm_
    model.partial_fit(rows, signs)
    assert 0.99 * chosen < max(norms(model.module_, 2)) <= chosen == model.max_norm_
    model.set_params(max_norm=0.5).partial_fit(rows, signs)
    assert (model.max_norm_, model.batch_norm_) == (0.5, False)
    model.set_params(max_norm="auto").partial_fit(rows, signs)
    assert max(norms(model.module_, 2)) <= 0.5
    assert model.set_params(max_norm=2).fit(rows, signs).batch_norm_


def test_callbacks_see_only_the_final_fit():
    epochs = []

    class Count(Callback):
        def on_epoch_end(self, net, **kwargs):
            epochs.append(len(net.history))

    assert LCCMLPClassifier(callbacks=[Count()], **SMALL).fit(X, y).n_iter_ == 4
    assert epochs == [1, 2, 3, 4]


@pytest.mark.parametrize(
    "model",
    [
        LCCMLPClassifier(max_norm="Auto"),
        LCCMLPClassifier(batch_norm="yes"),
        MaxGainMLPRegressor(max_gain="best"),
        LCCMLPClassifierCV(max_norms="all"),
    ],
)
def test_other_words_are_refused(model):
    with pytest.raises(ValueError, match="must be 'auto'"):
        model.fit(X, y)


def test_a_search_that_diverges_leaves_the_loose_limit():
    rows, values, _ = noisy_rows(200, seed=0)
    model = LCCMLPRegressor((16, 16), solver="sgd", max_epochs=10, random_state=0)
    given = clone(model).set_params(max_norm=4).fit(1000 * rows, values)
    with pytest.warns(UserWarning, match="search for max_norm diverged"):
        model.fit(1000 * rows, values)
    assert model.max_norm_ == 4
    assert not hasattr(model, "limit_search_")
    assert_array_equal(model.predict(rows), given.predict(rows))
