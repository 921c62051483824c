"""The regularisers, against plain loops and in a user's own skorch net."""

import copy
import pickle

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from skorch import NeuralNetClassifier
from skorch.callbacks import EarlyStopping
from torch import nn

from sklip import (
    LCCNetClassifier,
    MaxGainNetClassifier,
)
from sklip.nets import MLP, LipschitzConstraint, MaxGain
from tests.nets._constrained.reference import X, matrix, norms, y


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
