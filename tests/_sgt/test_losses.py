import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import huber, logsumexp
from sklearn.metrics import mean_tweedie_deviance

from sklip import SGTClassifier, SGTRegressor
from sklip._sgt import losses
from tests.trees import streams
from tests.trees.streams import Logistic, Squared

FORMULAS = {
    losses.SOFTMAX: lambda raw, y: logsumexp(raw) - raw @ y,
    losses.REFERENCE: lambda raw, y: logsumexp([*raw, 0]) - raw @ y,
    losses.LOGISTIC: lambda raw, y: np.sum(np.logaddexp(0, raw) - raw * y),
    losses.SQUARED: lambda raw, y: np.sum((raw - y) ** 2) / 2,
    losses.TWEEDIE: lambda raw, y: np.sum(
        np.exp(1.2 * raw) / 1.2 - y * np.exp(0.2 * raw) / 0.2
    ),
    losses.HUBER: lambda raw, y: np.sum(huber(2, raw - y)),
    losses.PINBALL: lambda raw, y: np.sum(np.maximum(2 * (y - raw), (raw - y) / 2)),
}


@pytest.mark.parametrize("kind", FORMULAS)
def test_gradients_are_those_of_the_losses(kind):
    raw, y, (g, h) = np.array([3.0, 0.4, -0.7]), np.eye(3)[1], np.empty((2, 3))
    losses.row_derivatives(kind, 0.8, np.ones(3), raw, y, g, h)
    loss = FORMULAS[kind]
    slopes = [(loss(raw + e, y) - loss(raw - e, y)) / 2e-6 for e in 1e-6 * np.eye(3)]
    assert_allclose(g, slopes, atol=1e-6)
    assert (h > 0).all()


@pytest.mark.parametrize("power", [1, 1.2, 1.99, 2])
def test_a_log_link_has_the_deviance_of_scikit_learn(power):
    def half_deviance(y, raw):
        return mean_tweedie_deviance([y], [np.exp(raw)], power=power) / 2

    y, raw = np.array([0.3 * (power == 2), 1, 7, 900]), np.array([0.5, 0, 3, 4])
    loss = losses.BuiltinLoss(losses.TWEEDIE, float(power))
    each = np.vectorize(half_deviance)
    assert_allclose(loss.value(y[None], raw[None])[0], each(y, raw), atol=1e-9)
    # The derivatives are in units of the mean prediction, and h is exact where y is.
    unit = np.exp(raw).mean() ** (2 - power)
    slopes = (each(y, raw + 1e-4) - each(y, raw - 1e-4)) / 2e-4
    assert_allclose(
        loss.derivatives(y[None], raw[None])[0][0] * unit, slopes, atol=1e-4
    )
    y = np.exp(raw)
    curvature = (each(y, raw + 1e-3) + each(y, raw - 1e-3)) / 1e-6
    assert_allclose(loss.derivatives(y[None], raw[None])[1][0] * unit, curvature, 1e-3)


class Faulty(Squared):
    """Its second derivative goes wrong after `n_good` more calls."""

    n_good, fault = np.inf, None

    def hessian(self, y, raw):
        self.n_good -= 1
        return np.ones_like(raw) if self.n_good >= 0 else self.fault(raw)


@pytest.mark.parametrize("loss", streams.LOSSES)
@pytest.mark.parametrize(("scale", "shift"), [(1e-6, 0), (1e6, 1e9)])
def test_the_scale_of_the_target_does_not_matter(loss, scale, shift):
    X, y = streams.values(4000)
    y, shift = np.abs(y), shift * (loss not in losses.LOG_LINK)
    model = SGTRegressor(n_estimators=1, loss=loss, quantile=0.8)
    expected = model.partial_fit(X, y).predict(X)
    scaled = SGTRegressor(**model.get_params()).partial_fit(1e6 + X, scale * y + shift)
    assert scaled.n_nodes_ == model.n_nodes_ > 10
    assert_allclose((scaled.predict(1e6 + X) - shift) / scale, expected, atol=1e-6)


@pytest.mark.parametrize("loss", streams.LOSSES)
def test_a_constant_target_is_predicted(loss):
    X = streams.values(1500)[0]
    for learn in (
        SGTRegressor(random_state=0, loss=loss).fit,
        SGTRegressor(random_state=0, loss=loss).partial_fit,
    ):
        assert_allclose(learn(X, np.full(len(X), 5)).predict(X), 5, rtol=1e-12)


@pytest.mark.parametrize("quantile", [0.1, 0.5, 0.95])
def test_quantiles_cover_their_share_where_noise_is_small_and_large(quantile):
    rng = np.random.default_rng(0)
    X = rng.random((60_000, 2))
    noisy = X[:, 0] > 0.5
    y = 3 * X[:, 1] + np.where(noisy, 3, 0.5) * rng.normal(size=len(X))
    model = SGTRegressor(
        random_state=0, loss="quantile", quantile=quantile
    ).partial_fit(X, y)
    below = y < model.predict(X)
    assert_allclose([below[noisy].mean(), below[~noisy].mean()], quantile, atol=0.03)


@pytest.mark.parametrize("loss", ["absolute_error", "huber"])
def test_robust_losses_ignore_outliers(loss):
    X, y = streams.values(20_000)
    dirty = np.where(np.arange(len(y)) % 20 == 3, 1e4, y)
    assert (
        SGTRegressor(random_state=0, loss=loss).partial_fit(X, dirty).score(X, y) > 0.9
    )


@pytest.mark.parametrize("loss", ["absolute_error", "huber"])
def test_robust_losses_learn_a_target_that_is_mostly_zero(loss):
    X, y = streams.values(20_000)
    y = np.where(X[:, 2] > 0.8, 100 + 10 * y, 0)
    assert SGTRegressor(random_state=0, loss=loss).partial_fit(X, y).score(X, y) > 0.9


@pytest.mark.parametrize("n_targets", [1, 2])
def test_a_users_squared_error_learns_as_the_built_in_one(n_targets):
    X, y = streams.values(4000)
    y = 1e3 + (y if n_targets == 1 else np.column_stack([y, -50 * X[:, 3]]))
    own = pickle.loads(
        pickle.dumps(
            streams.feed(SGTRegressor(n_estimators=1, loss=Squared()), X, y, 700)
        )
    )
    built_in = SGTRegressor(n_estimators=1).partial_fit(
        X, y
    )  # Its leaves keep running means.
    assert own.score(X, y) == pytest.approx(built_in.score(X, y), abs=0.01)
    assert own.score(X, y) > 0.9


@pytest.mark.parametrize("n_classes", [2, 3])
def test_a_users_loss_trains_a_classifier(n_classes):
    X, y = streams.classes(3000, n_classes)
    assert (
        SGTClassifier(n_estimators=1, loss=Logistic(), random_state=0)
        .fit(X, y)
        .score(X, y)
        > 0.88
    )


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
    model = SGTRegressor(n_estimators=1, loss=(loss := Faulty())).partial_fit(
        X[:2000], y[:2000]
    )
    loss.n_good, loss.fault = n_good, fault
    with pytest.raises(ValueError, match=message):
        model.partial_fit(X[2000:], -y[2000:])
    loss.n_good = np.inf
    expected = SGTRegressor(n_estimators=1, loss=Squared()).partial_fit(X, y).predict(X)
    assert_array_equal(model.partial_fit(X[2000:], y[2000:]).predict(X), expected)


def test_a_row_that_breaks_the_loss_is_refused_on_arrival():
    class PositiveOnly(Squared):
        def gradient(self, y, raw):
            return np.where(y < -100, np.nan, raw - y)

    X, y = streams.values(4000)
    model = SGTRegressor(n_estimators=1, loss=PositiveOnly()).partial_fit(
        X[:2000], y[:2000]
    )
    with pytest.raises(ValueError, match="y=-999"):
        model.partial_fit(X[:1], [-999])
    assert model.partial_fit(X[2000:], y[2000:]).score(X, y) > 0.9
