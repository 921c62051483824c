"""The LCC and MaxGain estimators and callbacks, against plain loops and matrices."""

import copy
import pickle

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import make_classification
from sklearn.metrics import log_loss
from sklearn.preprocessing import scale
from skorch import NeuralNetClassifier
from skorch.callbacks import Callback, EarlyStopping
from torch import nn

from sklip import (
    LCCMLPClassifier,
    LCCMLPRegressor,
    LCCNetClassifier,
    MaxGainMLPClassifier,
    MaxGainMLPRegressor,
    MaxGainNetClassifier,
)
from sklip.nets import MLP, LipschitzConstraint, MaxGain

X, y = make_classification(200, 6, n_informative=4, n_classes=3, random_state=0)
X = scale(X).astype(np.float32)
SMALL = {"hidden_layer_sizes": (16, 16), "max_epochs": 4, "random_state": 0}
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def matrix(layer):
    if isinstance(layer, nn.Linear):
        return layer.weight.detach().cpu().double().numpy()
    gains = (
        layer.weight.detach().double() / (layer.running_var.double() + layer.eps).sqrt()
    )
    return np.diag(gains.cpu().numpy())


def norms(module, norm, kind=(nn.Linear, nn.BatchNorm1d)):
    return [np.linalg.norm(matrix(m), norm) for m in module if isinstance(m, kind)]


def plain_loop(module, excess=None, penalty=None):
    """Take 5 full-batch steps, dividing weights by `excess(old, new, inputs)`."""
    optimizer = torch.optim.Adam(module.parameters(), lr=0.01)
    for _ in range(5):
        outputs, seen = torch.tensor(X), []
        for layer in module:
            inputs, outputs = outputs.detach().numpy(), layer(outputs)
            if hasattr(layer, "weight"):
                seen.append((layer, matrix(layer), inputs))
        loss = nn.functional.cross_entropy(outputs, torch.tensor(y))
        optimizer.zero_grad()
        (loss + penalty(module) if penalty else loss).backward()
        optimizer.step()
        for layer, before, inputs in seen if excess else ():
            layer.weight.data /= max(1, excess(before, matrix(layer), inputs))
    return module.eval()(torch.tensor(X)).detach().numpy()


def start_and_fit(kind, **params):
    torch.manual_seed(0)
    module = MLP(6, 3, (8,))
    recipe = {"learning_rate": 0.01, "schedule": "constant", "batch_size": 200}
    model = kind(module, max_epochs=5, **recipe, **params).fit(X, y)
    return module, model.decision_function(X)


@pytest.mark.parametrize("norm", [1, np.inf])
def test_lcc_equals_a_plain_loop(norm):
    module, logits = start_and_fit(LCCNetClassifier, max_norm=1.02, norm=norm)
    expected = plain_loop(module, lambda _, W, x: np.linalg.norm(W, norm) / 1.02)
    assert_allclose(logits, expected, atol=1e-4)


@pytest.mark.parametrize("norm", [1.5, 2, np.inf])
def test_maxgain_equals_a_plain_loop(norm):
    def excess(W, _, x):
        x = x[np.abs(x).sum(axis=1) > 0]
        lengths = [np.linalg.norm(rows, norm, axis=1) for rows in (x @ W.T, x)]
        return np.max(lengths[0] / lengths[1]) / 0.9

    module, logits = start_and_fit(MaxGainNetClassifier, max_gain=0.9, norm=norm)
    assert_allclose(logits, plain_loop(module, excess), atol=1e-4)


def test_spectral_decay_equals_autograd_on_the_penalty():
    def penalty(module):
        dense = [m.weight for m in module if isinstance(m, nn.Linear)]
        return sum(0.05 / 2 * torch.linalg.matrix_norm(W, 2) ** 2 for W in dense)

    module, logits = start_and_fit(LCCNetClassifier, max_norm=None, spectral_decay=0.05)
    free = plain_loop(copy.deepcopy(module))
    expected = plain_loop(module, penalty=penalty)
    assert np.abs(logits - expected).max() < 0.1 * np.abs(free - expected).max()


@pytest.mark.parametrize("norm", [1, 2, np.inf])
@pytest.mark.parametrize("kind", [LCCMLPClassifier, LCCMLPRegressor])
def test_the_limit_binds_and_holds_after_fit_and_partial_fit(kind, norm):
    model = kind(norm=norm, max_norm=1.2, early_stopping=True, **SMALL)
    model.set_params(batch_norm=True).fit(X, y)
    assert 1.19 < max(norms(model.module_, norm)) <= 1.2
    model.set_params(max_norm=0.7).partial_fit(X, y)
    assert 0.69 < max(norms(model.module_, norm)) <= 0.7


def test_the_limit_holds_after_a_callback_has_changed_the_final_weights():
    class Inflate(Callback):
        def on_train_end(self, net, **kwargs):
            net.module_[0].weight.detach().mul_(3)

    model = LCCMLPClassifier(max_norm=1.2, callbacks=[Inflate()], **SMALL)
    assert max(norms(model.fit(X, y).module_, 2)) <= 1.2
    assert max(norms(model.partial_fit(X, y).module_, 2)) <= 1.2


def test_each_kind_of_layer_has_its_own_limit():
    module = LCCMLPClassifier(max_norm={"batch_norm": 0.5}, **SMALL).fit(X, y).module_
    assert (
        max(norms(module, 2, nn.BatchNorm1d))
        <= 0.5
        < 1
        < min(norms(module, 2, nn.Linear))
    )


def test_gains_stay_near_the_limit():
    def largest_gain(max_gain):
        model = MaxGainMLPClassifier(max_gain=max_gain, **SMALL).fit(X, y)
        return max(gains.max() for gains in model.gains(X).values())

    assert largest_gain(0.8) < 0.85 < 1.2 < largest_gain(None)


@pytest.mark.parametrize("kind", [LCCMLPRegressor, MaxGainMLPRegressor])
@pytest.mark.parametrize("norm", [1, 2, np.inf])
def test_a_regressors_bound_is_in_the_units_of_its_targets(kind, norm):
    model = kind(**SMALL | {"hidden_layer_sizes": ()}).fit(X, X[:, :2] * [1e3, 1e-2])
    slopes = (model.predict(np.eye(6)) - model.predict(np.zeros((1, 6)))).T
    assert_allclose(
        model.lipschitz_bound(norm), np.linalg.norm(slopes, norm), rtol=1e-5
    )


def test_bounds_default_to_the_norm_of_training():
    model = LCCMLPClassifier(norm=1, **SMALL).fit(X, y)
    assert (
        model.lipschitz_bound() == model.lipschitz_bound(1) != model.lipschitz_bound(2)
    )
    assert_array_equal(model.certified_radius(X), model.certified_radius(X, 1))
    with pytest.raises(ValueError, match="norm"):
        MaxGainMLPClassifier(norm=3, **SMALL).fit(X, y).lipschitz_bound()


def test_calibration_sharpens_probabilities_and_nothing_else():
    model = LCCMLPClassifier(max_norm=0.9, calibrate=True, validation_fraction=0.3)
    signs = X[:, 0] > 0
    model.set_params(**SMALL).fit(X, signs)
    calibrated, radii = model.predict_proba(X), model.certified_radius(X)
    model.temperature_ = 1.0
    assert log_loss(signs, calibrated) < 0.8 * log_loss(signs, model.predict_proba(X))
    assert_array_equal(radii, model.certified_radius(X))


@pytest.mark.parametrize(
    ("schedule", "factors"),
    [
        ("constant", [1, 1, 1, 1]),
        ("cosine", [1, (2 + 2**0.5) / 4, 0.5, (2 - 2**0.5) / 4]),
        ({1: 0.1, 3: 0.5}, [1, 0.1, 0.1, 0.05]),
    ],
)
def test_schedules(schedule, factors):
    model = LCCMLPClassifier(schedule=schedule, learning_rate=0.02, **SMALL).fit(X, y)
    assert_allclose(model.net_.history[:, "lr"], np.multiply(factors, 0.02))


def users_net(*callbacks, **params):
    torch.manual_seed(0)
    return NeuralNetClassifier(
        MLP,
        module__input_shape=6,
        module__n_outputs=3,
        module__hidden_layer_sizes=(16,),
        criterion=nn.CrossEntropyLoss,
        callbacks=list(callbacks),
        **{"lr": 0.5, "max_epochs": 4, "verbose": 0} | params,
    )


def test_the_callback_has_the_last_word_after_early_stopping():
    stopper = EarlyStopping(patience=1, threshold=0.9, load_best=True)
    net = users_net(LipschitzConstraint(0.8), stopper, lr=3).fit(X, y)
    assert len(net.history) == 2
    assert 0.79 < max(norms(net.module_, 2)) <= 0.8


@pytest.mark.parametrize("callback", [LipschitzConstraint(0.8), MaxGain(0.8)])
def test_a_users_net_pickles_and_changes_size(callback):
    net = users_net(copy.deepcopy(callback)).fit(X, y)
    assert not any(layer._forward_hooks for layer in net.module_)
    loaded = pickle.loads(pickle.dumps(net))
    assert_array_equal(
        *(one.partial_fit(X, y).predict_proba(X) for one in (net, loaded))
    )
    net.set_params(module__hidden_layer_sizes=(5,)).partial_fit(X, y)
    # The new layer's gain on the data is limited under either callback.
    gains = np.linalg.norm(X @ matrix(net.module_[0]).T, axis=1) / np.linalg.norm(
        X, axis=1
    )
    assert gains.max() < 1


@needs_gpu
@pytest.mark.parametrize("kind", [LCCMLPClassifier, MaxGainMLPClassifier])
def test_no_step_waits_for_a_gpu_and_the_model_loads_on_a_cpu(kind):
    class ForbidSynchronising(Callback):
        def on_batch_begin(self, net, **kwargs):
            torch.cuda.set_sync_debug_mode(
                "error" if len(net.history) > 1 else "default"
            )

        def on_batch_end(self, net, **kwargs):
            torch.cuda.set_sync_debug_mode("default")

    model = kind(dropout=0.1, callbacks=[ForbidSynchronising()], **SMALL).fit(X, y)
    assert next(model.module_.parameters()).is_cuda
    loaded = pickle.loads(pickle.dumps(model.set_params(callbacks=None, device="cpu")))
    assert_allclose(loaded.predict_proba(X), model.predict_proba(X), atol=1e-6)
