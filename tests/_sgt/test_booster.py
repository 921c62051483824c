import numpy as np
import pytest

from sklip import SGTClassifier, SGTRegressor
from tests.trees import streams


@pytest.mark.parametrize("loss", streams.LOSSES)
@pytest.mark.parametrize(
    ("n_estimators", "rate"), [(2, "auto"), (100, "auto"), (20, 1)]
)
def test_ensembles_are_stable_even_on_copies_of_one_feature(loss, n_estimators, rate):
    rng = np.random.default_rng(0)
    X = np.repeat(rng.random((4000, 1)), 3, axis=1)
    y = 2 + 5 * X[:, 0] + 0.3 * rng.normal(size=len(X))
    model = SGTRegressor(loss=loss, n_estimators=n_estimators, learning_rate=rate)
    assert model.set_params(random_state=0).partial_fit(X, y).score(X, y) > 0.88


@pytest.mark.parametrize("n_estimators", [1, 10])
@pytest.mark.parametrize("scale", [1, 5])
def test_a_users_loss_with_flat_tails_does_not_overshoot(scale, n_estimators):
    class LogCosh:
        def gradient(self, y, raw):
            return np.tanh(raw - y)

        def hessian(self, y, raw):
            return 1 - np.tanh(raw - y) ** 2

    X, y = streams.values(10_000)
    model = SGTRegressor(loss=LogCosh(), n_estimators=n_estimators, random_state=0)
    assert model.partial_fit(X, scale * y).score(X, scale * y) > 0.9


def test_one_tree_is_stable_at_a_rate_above_one():
    X, y = streams.values(5000)
    assert (
        SGTRegressor(n_estimators=1, learning_rate=5).partial_fit(X, y).score(X, y)
        > 0.8
    )


@pytest.mark.parametrize("n_classes", [2, 3])
def test_confident_members_do_not_swing_when_the_classes_turn_to_noise(n_classes):
    rng = np.random.default_rng(0)
    X = rng.integers(n_classes, size=(26_000, 1))
    y = np.append(X[:20_000], rng.integers(n_classes, size=6000))
    model = SGTClassifier(n_estimators=30, random_state=0)
    p = model.test_then_train(X, y, range(n_classes), None, "predict_proba")
    assert np.abs(p[-2000:] - 1 / n_classes).max() < 0.25
