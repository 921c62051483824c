"""The limits, bounds and temperature of the LCC and MaxGain estimators."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import log_loss
from torch import nn

from sklip import (
    LCCMLPClassifier,
    LCCMLPRegressor,
    MaxGainMLPClassifier,
    MaxGainMLPRegressor,
)
from tests.nets._constrained.reference import SMALL, X, norms, y


@pytest.mark.parametrize("norm", [1, 2, np.inf])
@pytest.mark.parametrize("kind", [LCCMLPClassifier, LCCMLPRegressor])
def test_the_limit_binds_and_holds_after_fit_and_partial_fit(kind, norm):
    model = kind(norm=norm, max_norm=1.2, early_stopping=True, **SMALL)
    model.set_params(batch_norm=True).fit(X, y)
    assert 1.19 < max(norms(model.module_, norm)) <= 1.2
    model.set_params(max_norm=0.7).partial_fit(X, y)
    assert 0.69 < max(norms(model.module_, norm)) <= 0.7


def test_each_kind_of_layer_has_its_own_limit():
    module = LCCMLPClassifier(max_norm={"batch_norm": 0.5}, **SMALL).fit(X, y).module_
    assert (
        max(norms(module, 2, nn.BatchNorm1d))
        <= 0.5
        < 1
        < min(norms(module, 2, nn.Linear))
    )


def test_gains_stay_near_the_limit():
    def largest_gain(max_gain):
        model = MaxGainMLPClassifier(max_gain=max_gain, **SMALL).fit(X, y)
        return max(gains.max() for gains in model.gains(X).values())

    assert largest_gain(0.8) < 0.85 < 1.2 < largest_gain(None)


@pytest.mark.parametrize("kind", [LCCMLPRegressor, MaxGainMLPRegressor])
@pytest.mark.parametrize("norm", [1, 2, np.inf])
def test_a_regressors_bound_is_in_the_units_of_its_targets(kind, norm):
    model = kind(**SMALL | {"hidden_layer_sizes": (), "encode": False})
    model.fit(X, X[:, :2] * [1e3, 1e-2])
    slopes = (model.predict(np.eye(6)) - model.predict(np.zeros((1, 6)))).T
    assert_allclose(
        model.lipschitz_bound(norm), np.linalg.norm(slopes, norm), rtol=1e-5
    )


def test_bounds_default_to_the_norm_of_training():
    model = LCCMLPClassifier(norm=1, max_norm=4, **SMALL).fit(X, y)
    assert (
        model.lipschitz_bound() == model.lipschitz_bound(1) != model.lipschitz_bound(2)
    )
    assert_array_equal(model.certified_radius(X), model.certified_radius(X, 1))
    with pytest.raises(ValueError, match="norm"):
        MaxGainMLPClassifier(norm=3, max_gain=3, **SMALL).fit(X, y).lipschitz_bound()


def test_calibration_sharpens_probabilities_and_nothing_else():
    model = LCCMLPClassifier(max_norm=0.9, calibrate=True, validation_fraction=0.3)
    signs = X[:, 0] > 0
    model.set_params(**SMALL).fit(X, signs)
    calibrated, radii = model.predict_proba(X), model.certified_radius(X)
    model.temperature_ = 1.0
    assert log_loss(signs, calibrated) < 0.8 * log_loss(signs, model.predict_proba(X))
    assert_array_equal(radii, model.certified_radius(X))
