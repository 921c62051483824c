import numpy as np
import pytest
from numpy.testing import assert_allclose

from sklip import SGTRegressor
from tests.trees import streams


def test_poisson_finds_rates_far_apart_and_refuses_negative_counts():
    rng = np.random.default_rng(0)
    X = rng.integers(3, size=(30_000, 1))
    model = SGTRegressor(loss="poisson").fit(
        X, rng.poisson(np.array([0.5, 5, 500])[X[:, 0]])
    )
    assert_allclose(model.predict([[0], [1], [2]]), [0.5, 5, 500], rtol=0.15)
    with pytest.raises(ValueError, match="holds -1"):
        model.partial_fit([[0]], [-1])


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
