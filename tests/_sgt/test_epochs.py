import numpy as np
import pytest

from sklip import SGTClassifier


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
@pytest.mark.parametrize("n_estimators", [1, 10])
def test_noise_gives_the_base_rate_and_tiny_trees(method, n_estimators):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(5000, 8)), rng.random(5000) < 0.2
    X[:, 0] = rng.integers(100, size=len(X))
    model = SGTClassifier(
        n_estimators=n_estimators, categorical_features=[0], random_state=0
    )
    getattr(model, method)(
        X, y, **({} if method == "fit" else {"classes": [False, True]})
    )
    assert np.abs(model.predict_proba(X)[:, 1] - 0.2).mean() < 0.03
    assert model.n_nodes_ <= 9 * n_estimators


def test_fit_finds_an_interaction_without_main_effects():
    X = np.random.default_rng(0).normal(size=(2000, 3))
    y = X[:, 0] * X[:, 1] > 0
    assert (
        SGTClassifier(n_estimators=1, random_state=0)
        .fit(X[:1000], y[:1000])
        .score(X[1000:], y[1000:])
        > 0.9
    )


@pytest.mark.parametrize("n_groups", [1, 300])
def test_near_copies_in_one_group_are_no_evidence_of_an_interaction(n_groups):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(300, 5)).repeat(2, 0), rng.random(300).repeat(2) < 0.5
    X += 1e-3 * rng.normal(size=X.shape)
    model = SGTClassifier(n_estimators=1, random_state=0)
    assert model.fit(X, y).score(X, y) > 0.8
    assert model.fit(X, y, groups=np.arange(600) // 2 % n_groups).score(X, y) < 0.75
