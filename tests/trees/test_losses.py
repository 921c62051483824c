import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit

from sklip import SGTClassifier, SGTRegressor
from tests.trees import streams

LOSSES = ["squared_error", "absolute_error", "huber", "quantile", "poisson"]


class Squared:
    def gradient(self, y, raw):
        return raw - y

    def hessian(self, y, raw):
        return np.ones_like(raw)


class Logistic:
    def gradient(self, y, raw):
        return expit(raw) - y

    def hessian(self, y, raw):
        return expit(raw) * (1 - expit(raw))


class Faulty(Squared):
    """Its second derivative goes wrong after `n_good` more calls."""

    n_good, fault = np.inf, None

    def hessian(self, y, raw):
        self.n_good -= 1
        return np.ones_like(raw) if self.n_good >= 0 else self.fault(raw)


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize(("scale", "shift"), [(1e-6, 0), (1e6, 1e9)])
def test_the_scale_of_the_target_does_not_matter(loss, scale, shift):
    X, y = streams.values(4000)
    y, shift = np.abs(y), shift * (loss != "poisson")
    model = SGTRegressor(loss=loss, quantile=0.8)
    expected = model.partial_fit(X, y).predict(X)
    scaled = SGTRegressor(**model.get_params()).partial_fit(1e6 + X, scale * y + shift)
    assert scaled.n_nodes_ == model.n_nodes_ > 10
    assert_allclose((scaled.predict(1e6 + X) - shift) / scale, expected, atol=1e-6)


@pytest.mark.parametrize("loss", LOSSES)
def test_a_constant_target_is_predicted(loss):
    X = streams.values(1500)[0]
    for learn in SGTRegressor(loss=loss).fit, SGTRegressor(loss=loss).partial_fit:
        assert_allclose(learn(X, np.full(len(X), 5)).predict(X), 5, rtol=1e-12)


@pytest.mark.parametrize("quantile", [0.1, 0.5, 0.95])
def test_quantiles_cover_their_share_where_noise_is_small_and_large(quantile):
    rng = np.random.default_rng(0)
    X = rng.random((60_000, 2))
    noisy = X[:, 0] > 0.5
    y = 3 * X[:, 1] + np.where(noisy, 3, 0.5) * rng.normal(size=len(X))
    model = SGTRegressor(loss="quantile", quantile=quantile).partial_fit(X, y)
    below = y < model.predict(X)
    assert_allclose([below[noisy].mean(), below[~noisy].mean()], quantile, atol=0.03)


@pytest.mark.parametrize("loss", ["absolute_error", "huber"])
def test_robust_losses_ignore_outliers(loss):
    X, y = streams.values(20_000)
    dirty = np.where(np.arange(len(y)) % 20 == 3, 1e4, y)
    assert SGTRegressor(loss=loss).partial_fit(X, dirty).score(X, y) > 0.9


@pytest.mark.parametrize("loss", ["absolute_error", "huber"])
def test_robust_losses_learn_a_target_that_is_mostly_zero(loss):
    X, y = streams.values(20_000)
    y = np.where(X[:, 2] > 0.8, 100 + 10 * y, 0)
    assert SGTRegressor(loss=loss).partial_fit(X, y).score(X, y) > 0.9


def test_poisson_finds_rates_far_apart_and_refuses_negative_counts():
    rng = np.random.default_rng(0)
    X = rng.integers(3, size=(30_000, 1))
    model = SGTRegressor(loss="poisson").fit(
        X, rng.poisson(np.array([0.5, 5, 500])[X[:, 0]])
    )
    assert_allclose(model.predict([[0], [1], [2]]), [0.5, 5, 500], rtol=0.15)
    with pytest.raises(ValueError, match="holds -1"):
        model.partial_fit([[0]], [-1])


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize(
    ("n_estimators", "rate"), [(2, "auto"), (100, "auto"), (20, 1)]
)
def test_ensembles_are_stable_even_on_copies_of_one_feature(loss, n_estimators, rate):
    rng = np.random.default_rng(0)
    X = np.repeat(rng.random((4000, 1)), 3, axis=1)
    y = 2 + 5 * X[:, 0] + 0.3 * rng.normal(size=len(X))
    model = SGTRegressor(loss=loss, n_estimators=n_estimators, learning_rate=rate)
    assert model.set_params(random_state=0).partial_fit(X, y).score(X, y) > 0.88


@pytest.mark.parametrize("n_targets", [1, 2])
def test_a_users_squared_error_gives_the_built_in_model(n_targets):
    X, y = streams.values(4000)
    y = 1e3 + (y if n_targets == 1 else np.column_stack([y, -50 * X[:, 3]]))
    own = pickle.loads(
        pickle.dumps(streams.feed(SGTRegressor(loss=Squared()), X, y, 700))
    )
    assert_allclose(own.predict(X), SGTRegressor().partial_fit(X, y).predict(X))
    assert own.score(X, y) > 0.9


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


@pytest.mark.parametrize("n_classes", [2, 3])
def test_a_users_loss_trains_a_classifier(n_classes):
    X, y = streams.classes(3000, n_classes)
    assert SGTClassifier(loss=Logistic(), random_state=0).fit(X, y).score(X, y) > 0.88


@pytest.mark.parametrize("n_good", [0, 3])
@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (lambda raw: np.ones((len(raw), 2)), r"Faulty.hessian\) returned shape"),
        (lambda raw: raw * np.nan, "NaN or infinity"),
        (lambda raw: -np.ones_like(raw), "negative second derivative"),
    ],
)
def test_a_faulty_loss_is_named_and_the_chunk_is_undone(fault, message, n_good):
    X, y = streams.values(6000)
    model = SGTRegressor(loss=(loss := Faulty())).partial_fit(X[:2000], y[:2000])
    loss.n_good, loss.fault = n_good, fault
    with pytest.raises(ValueError, match=message):
        model.partial_fit(X[2000:], -y[2000:])
    loss.n_good = np.inf
    expected = SGTRegressor(loss=Squared()).partial_fit(X, y).predict(X)
    assert_array_equal(model.partial_fit(X[2000:], y[2000:]).predict(X), expected)


def test_a_row_that_breaks_the_loss_is_refused_on_arrival():
    class PositiveOnly(Squared):
        def gradient(self, y, raw):
            return np.where(y < -100, np.nan, raw - y)

    X, y = streams.values(4000)
    model = SGTRegressor(loss=PositiveOnly()).partial_fit(X[:2000], y[:2000])
    with pytest.raises(ValueError, match="y=-999"):
        model.partial_fit(X[:1], [-999])
    assert model.partial_fit(X[2000:], y[2000:]).score(X, y) > 0.9


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_each_target_may_have_its_own_scale(method):
    X, y = streams.values(8000 if method == "partial_fit" else 1000)
    Y = np.column_stack([y, np.random.default_rng(1).normal(size=len(y))])
    Y[5000:, 0] *= -1
    plain, scaled = (
        getattr(SGTRegressor(drift=True, random_state=0), method)(X, Y * scale).predict(
            X
        )
        / scale
        for scale in ([1, 1], [2.0**-20, 2.0**20])
    )
    assert_allclose(scaled, plain, atol=1e-9)


def test_one_tree_is_stable_at_a_rate_above_one():
    X, y = streams.values(5000)
    assert SGTRegressor(learning_rate=5).partial_fit(X, y).score(X, y) > 0.8
