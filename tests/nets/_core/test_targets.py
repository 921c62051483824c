"""Class weights, and the scale of real targets."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from sklip import (
    LCCMLPRegressor,
)
from tests.nets._core.models import X, small


@pytest.mark.parametrize("as_matrix", [False, True])
def test_class_weights_give_the_weighted_base_rate(as_matrix):
    rare = (np.arange(100) < 20).astype(int)
    target = np.c_[rare, rare] if as_matrix else rare
    model = small(class_weight={0: 1, 1: 8}, max_epochs=40, learning_rate=0.1)
    blank = np.zeros((100, 1))
    found = model.set_params(batch_norm=False, batch_size=100).fit(blank, target)
    assert_allclose(found.predict_proba(blank)[:, 1], 160 / 240, atol=0.03)


def test_moving_target_moments_leave_the_predictions_in_place():
    targets = X[:, :2] * [1, 100]
    model = small(LCCMLPRegressor, max_norm=None).fit(X, targets)
    before = model.set_params(learning_rate=1e-12).predict(X)
    model.partial_fit(X[:1], [[200, -1e4]])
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
