"""SVMUpdateMLPClassifier: doubling, saving and learning."""

import copy
import pickle

import numpy as np
import pytest
import torch
from sklearn.datasets import load_digits, make_blobs
from skorch.callbacks import Callback

from sklip import SVMUpdateMLPClassifier
from tests.nets._svm_update.weights import flat


@pytest.fixture(scope="module")
def digits():
    X, y = load_digits(return_X_y=True)
    return X[::2] / 16, y[::2], X[1::2] / 16, y[1::2]


def test_small_c_is_weighted_gradient_descent_on_the_hinge(digits):
    X, y = digits[0][:20].astype(np.float32), digits[1][:20]
    weights = np.linspace(0.5, 1.5, 20)
    model = SVMUpdateMLPClassifier((8,), C=1e-4, decay_per_step=0.01, random_state=0)
    model.set_params(encode=False).partial_fit(X, y, classes=np.arange(10))
    module = copy.deepcopy(model.module_)
    signs = 2 * torch.eye(10)[y] - 1
    hinge = (1 - signs * module(torch.from_numpy(X))).clamp(min=0).sum(dim=1)
    (hinge * torch.from_numpy(weights)).sum().backward()
    model.partial_fit(X, y, sample_weight=weights)
    for old, new in zip(module.parameters(), model.module_.parameters(), strict=True):
        decay = 0.99 if old.ndim == 2 else 1
        expected = decay * (old - 0.5 * 1e-4 * old.grad)
        torch.testing.assert_close(new, expected, atol=2e-7, rtol=0)


class Steps(Callback):
    def __init__(self, log):
        self.log = log

    def on_batch_begin(self, net, **kwargs):
        self.before_ = flat(net.module_)

    def on_batch_end(self, net, **kwargs):
        moved = not np.array_equal(self.before_, flat(net.module_))
        self.log.append({**net.history[-1]["batches"][-1], "moved": moved})


def test_a_high_bound_discards_the_step_and_doubles_the_batch(digits):
    log = []
    model = SVMUpdateMLPClassifier(
        (20,),
        batch_size=8,
        max_batch_size=50,
        doubling_threshold=1e-6,
        shrink=0.5,
        max_epochs=1,
        callbacks=[Steps(log)],
        random_state=0,
    ).fit(digits[0][:800], digits[1][:800])
    assert [step["train_batch_size"] for step in log] == [8, 16, 32] + [50] * 16
    assert [step["C"] for step in log] == [1, 0.5, 0.25] + [0.125] * 16
    assert [step["moved"] for step in log] == [False] * 3 + [True] * 16
    history = model.history_
    assert (history["batch_size"].tolist(), history["C"].tolist()) == ([50], [0.125])
    terms = [step["bound_term"] for step in log[3:]]
    assert history["bound_term"] == pytest.approx([np.mean(terms)])


def test_doublings_survive_saving_in_mid_stream(digits):
    X, y = digits[:2]
    model = SVMUpdateMLPClassifier((20,), random_state=0)
    model.partial_fit(X[:400], y[:400], classes=np.arange(10))
    assert model.history_["C"][-1] < 1
    loaded = pickle.loads(pickle.dumps(model))
    for one in (model, loaded):
        one.partial_fit(X[400:], y[400:]).partial_fit(X[:1], y[:1])
    assert np.array_equal(loaded.decision_function(X), model.decision_function(X))
    np.testing.assert_equal(loaded.history_, model.history_)


@pytest.mark.parametrize(
    "options",
    [{}, {"multi_class": "crammer_singer"}, {"early_stopping": True}],
    ids=str,
)
def test_learns_digits(digits, options):
    model = SVMUpdateMLPClassifier(max_epochs=8, random_state=0, **options)
    assert model.fit(*digits[:2]).score(*digits[2:]) > 0.92
    assert ("valid_loss" in model.history_) == ("early_stopping" in options)


def test_doubling_resists_wrong_labels(digits):
    X, y, X_test, y_test = digits
    rng = np.random.default_rng(0)
    wrong = np.where(
        rng.random(len(y)) < 0.2, (y + rng.integers(1, 10, len(y))) % 10, y
    )
    doubling, fixed = (
        SVMUpdateMLPClassifier(
            doubling_threshold=threshold, max_epochs=15, encode=False, random_state=0
        )
        .fit(X, wrong)
        .score(X_test, y_test)
        for threshold in (1, None)
    )
    assert doubling > max(0.92, fixed + 0.04)


def test_uniform_targets_keep_pushing_where_residual_ones_stop():
    X, y = make_blobs(60, centers=[[-3, 0], [3, 0]], cluster_std=0.3, random_state=0)
    options = {"learning_rate": 1.0, "max_epochs": 40, "tol": 0, "random_state": 0}
    residual = SVMUpdateMLPClassifier(**options).fit(X, y)
    uniform = SVMUpdateMLPClassifier(targets="uniform", **options).fit(X, y)
    assert residual.n_iter_ < 40
    margins = [(2 * y - 1) * one.decision_function(X) for one in (residual, uniform)]
    assert 0.98 < margins[0].min() < 2 < margins[1].min()


def test_batches_are_capped_by_their_margins():
    X = np.random.default_rng(0).normal(size=(2, 3))
    model = SVMUpdateMLPClassifier((4,), random_state=0)
    model.partial_fit(X, np.arange(2), classes=np.arange(1600))
    assert model.history_["batch_size"].tolist() == [1]
