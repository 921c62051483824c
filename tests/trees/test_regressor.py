import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone

from sklip import SGTRegressor
from tests.trees import streams


def test_poisson_finds_rates_far_apart_and_refuses_negative_counts():
    rng = np.random.default_rng(0)
    X = rng.integers(3, size=(30_000, 1))
    model = SGTRegressor(random_state=0, loss="poisson").fit(
        X, rng.poisson(np.array([0.5, 5, 500])[X[:, 0]])
    )
    assert_allclose(model.predict([[0], [1], [2]]), [0.5, 5, 500], rtol=0.15)
    with pytest.raises(ValueError, match="holds -1"):
        model.partial_fit([[0]], [-1])


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
@pytest.mark.parametrize("loss", ["gamma", "tweedie"])
def test_costs_and_claims_keep_their_total_in_any_unit(loss, method):
    X, mean, y = streams.costs(4000, loss)
    model = SGTRegressor(loss=loss, n_estimators=5, n_bags=2, random_state=0)
    plain, scaled = (
        getattr(clone(model), method)(X, np.c_[y, y[::-1]] * unit).predict(X) / unit
        for unit in ([1, 1], [2.0**-40, 2.0**20])
    )
    assert model.fit(X, y).score(X, mean) > 0.85
    assert_allclose(scaled, plain, rtol=1e-6)
    assert_allclose(plain.sum(axis=0), y.sum(), rtol=1e-6 if method == "fit" else 0.04)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("n_zeros", [0, 1200])
@pytest.mark.parametrize("params", [{"loss": "poisson"}, {}, {"power": 1.95}])
def test_zeros_in_a_run_or_in_a_region_do_no_harm(params, n_zeros):
    X, _, y = streams.costs(5000, "tweedie")
    y[:n_zeros] = y[(is_zero := X[:, 2] > 0)] = 0
    model = SGTRegressor(loss="tweedie", random_state=0).set_params(**params)
    found = model.partial_fit(X, y).predict(X)
    assert 0 < found[is_zero].mean() < found[~is_zero].mean() / 10
    assert found.mean() == pytest.approx(y[1200:].mean(), rel=0.15)
    assert model.fit(X[:50], np.zeros(50)).predict(X).max() < 0.05


def test_gamma_refuses_zeros():
    X, _, y = streams.costs(100, "tweedie")
    with pytest.raises(ValueError, match="positive, but y holds 0"):
        SGTRegressor(loss="gamma").fit(X, y)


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
