"""What each of an estimator's bounds covers."""

import threading

import numpy as np
import pytest
from sklearn.datasets import load_iris

from sklip import LCCMLPClassifier, LCCMLPRegressor
from sklip.nets import certified_accuracy, minimum_adversarial_noise
from sklip.nets._analysis import view

X, y = load_iris(return_X_y=True)
QUICK = {"max_norm": 3, "max_epochs": 3, "random_state": 0}


def jacobian(function):
    return np.atleast_2d((function(np.eye(4)) - function(np.zeros((1, 4)))).T)


@pytest.mark.parametrize("norm", [1, 2, np.inf])
@pytest.mark.parametrize("target", [y, y == 1, np.c_[y == 0, y == 1]], ids=[3, 2, "l"])
def test_the_bound_for_the_decision_function_of_a_linear_net(target, norm):
    model = LCCMLPClassifier((), **QUICK).fit(X, target)
    exact = np.linalg.norm(jacobian(model.decision_function), norm)
    bound = model.lipschitz_bound(norm, output="decision_function")
    assert exact <= bound == pytest.approx(exact)


def test_only_that_bound_turns_a_margin_into_a_radius():
    model = LCCMLPClassifier((8,), **QUICK).fit(X, y == 2)
    head = model.module_[-1].weight.detach()
    head[0] = -head[1]
    bound = model.lipschitz_bound(output="decision_function")
    assert bound > 1.1 * model.lipschitz_bound()
    radius = abs(model.decision_function(X)) / bound
    np.testing.assert_allclose(radius, model.certified_radius(X), rtol=0.02, atol=1e-4)
    with pytest.raises(ValueError, match="'output'"):
        model.lipschitz_bound(output="predict_proba")


class Squared(LCCMLPRegressor):
    def predict(self, X):
        return super().predict(X) ** 2


def test_a_regressors_bound_is_that_of_predict():
    targets = np.c_[1000 * y, X[:, 0]]
    model = LCCMLPRegressor((), **QUICK).fit(X, targets)
    exact = np.linalg.norm(jacobian(model.predict), 2)
    assert model.lipschitz_bound() == pytest.approx(exact)
    with pytest.raises(TypeError, match="overrides 'predict'"):
        Squared((), **QUICK).fit(X, y).lipschitz_bound()


def test_no_rows_have_no_radii_no_noise_and_no_score():
    model = LCCMLPClassifier((4,), **QUICK).fit(X, y)
    size, noise = minimum_adversarial_noise(model, X[:0], return_noise=True)
    assert model.certified_radius(X[:0], features=1).shape == size.shape == (0,)
    assert noise.shape == (0, 4)
    with pytest.raises(ValueError, match="no rows"):
        certified_accuracy(model, X[:0], y[:0], radius=1)


def test_a_chunk_waits_until_a_certificate_has_its_weights(monkeypatch):
    model = LCCMLPClassifier((4,), **QUICK).fit(X, y)
    expected, frozen = model.certified_radius(X), view._frozen
    learner = threading.Thread(target=model.partial_fit, args=(X, y))

    def interrupted(net):
        learner.start()
        learner.join(timeout=0.3)
        return frozen(net)

    monkeypatch.setattr(view, "_frozen", interrupted)
    found = model.certified_radius(X)
    learner.join()
    np.testing.assert_array_equal(found, expected)
    assert model.n_iter_ == 4
