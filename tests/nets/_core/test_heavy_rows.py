"""A row of huge weight is fitted closely, and leaves the other rows their say."""

import numpy as np
import pytest

from sklip import (
    LCCMLPClassifier,
    LCCMLPClassifierCV,
    LCCMLPRegressor,
    SGTNetworkRegressor,
)


@pytest.mark.parametrize("kind", [LCCMLPRegressor, SGTNetworkRegressor])
@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_one_huge_weight_does_not_ruin_a_regressor(kind, method):
    X = np.random.default_rng(0).normal(size=(3000, 3))
    y, weights = X[:, 0] + X[:, 1], np.ones(3000)
    weights[7] = 1e9
    model = kind(hidden_layer_sizes=(32,), random_state=0)
    getattr(model, method)(X[:400], y[:400], sample_weight=weights[:400])
    if method == "partial_fit":
        for rows in np.split(np.arange(400, 3000), 26):
            model.partial_fit(X[rows], y[rows])
    assert model.score(X, y) > 0.8
    assert model.predict(X[[7]]) == pytest.approx(y[7], abs=0.3)


def test_a_search_for_the_limit_cuts_a_huge_weight_as_the_plain_net_does():
    X = np.random.default_rng(0).normal(size=(400, 3))
    y, weights = X[:, 0] + X[:, 1] > 0, np.ones(400)
    weights[7] = 1e9
    params = {"hidden_layer_sizes": (16,), "max_epochs": 5, "random_state": 0}
    plain = LCCMLPClassifier(max_norm=4, **params).fit(X, y, weights)
    search = LCCMLPClassifierCV(max_norms=[4], **params).fit(X, y, weights)
    assert search.decision_function(X) == pytest.approx(plain.decision_function(X))
