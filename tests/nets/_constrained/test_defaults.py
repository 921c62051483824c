"""The default nets are coded bags that stop in time, and a number is the old net."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.datasets import load_wine
from sklearn.metrics import log_loss
from skorch.callbacks import Callback

from sklip import (
    LCCMLPClassifier,
    LCCMLPClassifierCV,
    LCCMLPRegressor,
    MaxGainMLPClassifier,
    MaxGainMLPRegressor,
)
from sklip.nets import MLP
from tests.discovery import feed, response
from tests.nets._constrained.reference import SMALL, X, norms, y
from tests.pretend_gpu import PretendGPU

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
    model = LCCMLPClassifierCV(max_norms=2, cv=2, **WIDE)
    assert loss_on_new_rows(model) < 1.05 * loss_on_new_rows(LCCMLPClassifier(**WIDE))
    assert model.max_norms_[model.scores_.mean(axis=0).argmax()] == model.max_norm_
    assert (model.scores_ < 0).all()
    assert model.net_.n_bags == 6


@pytest.mark.parametrize("params", [{"encode": False}, {"batch_norm": True}])
def test_where_auto_gives_one_bag_it_stops_in_time_too(params):
    model = LCCMLPClassifier(**WIDE | params)
    found = loss_on_new_rows(model)
    assert model.net_.n_bags == 1
    assert found < 0.8 * loss_on_new_rows(model.set_params(early_stopping=False))
    with pytest.raises(ValueError, match="batch_norm=True needs n_bags=1"):
        model.set_params(batch_norm=True, n_bags=2).fit(X, y)


@each_kind
def test_a_number_on_numbers_is_the_published_net(kind):
    name, loose = LIMITS[kind]
    model = kind(4, batch_size=200, **{name: loose}).fit(X, y)
    assert (type(model.module_), model.n_iter_, model.dropout_) == (MLP, 40, 0)
    assert model.batch_norm_ == hasattr(model, "classes_")
    assert "valid_loss" not in model.net_.history[-1]


def test_no_bag_learns_the_rows_that_it_holds_out():
    rows, noise = noisy_rows(120, seed=0)[0], np.arange(120) % 2
    model = LCCMLPClassifier(early_stopping=False, n_bags=3, **WIDE).fit(rows, noise)
    last = model.net_.history[-1]
    assert last["train_loss"] < 0.2 < np.log(2) < last["valid_loss"]
    proba = model.set_params(early_stopping="auto").fit(rows, noise).predict_proba(rows)
    assert np.abs(proba - 0.5).mean() < 0.1


def test_codes_learn_sharp_steps_that_the_published_net_misses():
    rows = np.random.default_rng(0).uniform(-2, 2, (900, 2))
    steps, scores = np.floor(2 * rows[:, 0]) % 2, []
    for encode in True, False:
        model = LCCMLPRegressor(encode=encode, n_bags=2, **SMALL | {"max_epochs": 10})
        scores.append(model.fit(rows[:600], steps[:600]).score(rows[600:], steps[600:]))
    assert scores[0] > 0.7 > 0.3 > scores[1]


@pytest.mark.filterwarnings("ignore:With max_norm")
@pytest.mark.parametrize("norm", [1, 2, np.inf])
@pytest.mark.parametrize("encode", [False, True])
def test_the_limit_binds_and_holds_in_every_bag(norm, encode):
    model = LCCMLPClassifier(max_norm=1.1, norm=norm, encode=encode, n_bags=3, **SMALL)
    for _ in model.set_params(spectral_decay=1e-3).fit(X, y), model.partial_fit(X, y):
        found = norms(model.module_, norm)
        assert len(found) == 9
        assert 0.95 < found.min() <= found.max() <= 1.1


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_each_bags_gains_stay_near_the_limit(device, cuda):
    params = SMALL | {"encode": False, "n_bags": 3, "dropout": 0, "device": device}
    model = MaxGainMLPClassifier(max_gain=0.9, **params).fit(X, y)
    weights = model.module_[0].weight.detach().cpu().numpy()
    gains = np.linalg.norm(weights @ X.T, axis=1) / np.linalg.norm(X, axis=1)
    assert_allclose(gains.max(axis=1), 0.9, rtol=0.15)
    assert_allclose(model.gains(X)["0"], gains.max(axis=0), rtol=1e-4)


def test_text_gets_dropout_and_no_codes_however_it_is_stored():
    words = sparse.csr_array(np.random.default_rng(0).random((60, 500)) < 0.05)
    tags = words[:, :10].toarray() > 0
    model = LCCMLPClassifier(**SMALL)
    dense = model.fit(words.toarray(), tags).predict_proba(words)
    assert_array_equal(model.fit(words, tags).predict_proba(words), dense)
    assert (model.module_.codes, model.module_[0].p) == (None, model.dropout_)
    assert model.fit(words[:, :9], tags).module_.codes is not None


def test_unscaled_features_need_no_scaler():
    rows, wines = load_wine(return_X_y=True)
    model = LCCMLPClassifier(**SMALL).fit(rows[::2], wines[::2])
    assert model.score(rows[1::2], wines[1::2]) > 0.9


@each_kind
def test_a_new_stream_has_one_bag_and_a_fit_keeps_its_own(kind):
    stream, model = feed(kind(**SMALL), X, y), kind(**SMALL).fit(X, y)
    loaded = pickle.loads(pickle.dumps(model))
    assert_array_equal(response(feed(model, X, y), X), response(feed(loaded, X, y), X))
    assert (stream.net_.n_bags, model.net_.n_bags) == (1, 6)
    with pytest.raises(ValueError, match="n_bags cannot change"):
        feed(model.set_params(n_bags=2), X, y)


def test_chunks_go_on_from_bags_without_a_dip_also_with_a_late_class():
    rows, _, signs = noisy_rows(2400, seed=0)
    model = LCCMLPClassifier(n_bags=3, **WIDE).fit(rows[:400], 2 * signs[:400])
    losses = [log_loss(signs[1400:], model.predict_proba(rows[1400:]))]
    for chunk in np.split(np.arange(400, 1400), 10):
        model.partial_fit(rows[chunk], 2 * signs[chunk])
        losses.append(log_loss(signs[1400:], model.predict_proba(rows[1400:])))
    assert losses[-1] < losses[0] > max(losses) / 1.01
    before, late = model.predict(rows), np.where(rows[:, 2] > 0.7, 1, 2 * signs)
    model.partial_fit(rows[:1], late[:1], classes=[0, 1, 2])
    assert np.mean(model.predict(rows) == before) > 0.98
    for _ in range(4):
        model.set_params(batch_size=32).partial_fit(rows[:1400], late[:1400])
    assert np.mean(model.predict(rows[1400:])[late[1400:] == 1] == 1) > 0.7


def test_chunks_keep_the_limit_until_another_is_given():
    model = pickle.loads(pickle.dumps(LCCMLPClassifier(**SMALL).fit(X, y)))
    assert model.partial_fit(X, y).max_norm_ == 8
    model.set_params(max_norm=0.5).partial_fit(X, y)
    assert (model.max_norm_, model.batch_norm_) == (0.5, False)
    model.set_params(max_norm="auto").partial_fit(X, y)
    assert max(norms(model.module_, 2)) <= 0.5
    assert model.set_params(max_norm=2).fit(X, y).batch_norm_


def test_a_default_regressor_has_intervals():
    rows, values, _ = noisy_rows(2400, seed=0)
    model = LCCMLPRegressor(**SMALL).fit(rows[:400], values[:400])
    low, high = model.predict_interval(rows[400:], 0.8).T
    assert 0.74 < np.mean((low < values[400:]) & (values[400:] < high)) < 0.87


@pytest.mark.parametrize("kind", [LCCMLPClassifier, MaxGainMLPRegressor])
def test_no_step_of_the_bags_waits_for_a_gpu(kind):
    waits = []
    for batch_size in 100, 20:
        model = kind(device="cuda", batch_size=batch_size, **SMALL | {"max_epochs": 2})
        with PretendGPU() as gpu:
            model.fit(X, y)
        waits.append(gpu.n_waits)
    assert waits[0] == waits[1]


def test_callbacks_see_each_epoch_once():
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
