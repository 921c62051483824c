"""The scale of real targets."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from sklip import (
    LCCMLPRegressor,
)
from tests.nets._core.models import X, small


def test_moving_target_moments_leave_the_predictions_in_place():
    targets = X[:, :2] * [1, 100]
    model = small(LCCMLPRegressor, max_norm=None, encode=False).fit(X, targets)
    before = model.set_params(learning_rate=1e-12).predict(X)
    model.partial_fit(X[:20], [[200, -1e4]] * 20)
    assert (model.target_scale_ > 3 * targets.std(axis=0)).all()
    assert_allclose(model.predict(X), before, rtol=1e-3, atol=1e-3)
    before = model.predict(X)
    with pytest.raises(ValueError, match="NaN or infinite"):
        model.partial_fit(X * 1e30, targets * 50)
    assert_array_equal(model.predict(X), before)


def test_a_stream_pools_the_moments_of_its_targets():
    rng = np.random.default_rng(0)
    targets, weights = 1e9 + rng.normal(size=(200, 2)) * [1, 50], rng.random(200)
    model = small(LCCMLPRegressor)
    for rows in np.split(np.arange(200), [1, 3, 90]):
        model.partial_fit(X[rows], targets[rows], weights[rows])
    variance = np.cov(targets.T, aweights=weights, bias=True).diagonal()
    assert_allclose(model.target_mean_, np.average(targets, 0, weights), rtol=1e-14)
    assert_allclose(model.target_scale_, np.sqrt(variance), rtol=1e-6)
    with pytest.raises(ValueError, match="1 targets.*2"):
        model.partial_fit(X, targets[:, 0])
