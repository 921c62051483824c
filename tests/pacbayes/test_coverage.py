"""Over many draws from distributions of known risk, the bounds must hold."""

import numpy as np
import pytest
from scipy.special import softmax
from scipy.stats import binom, norm
from sklearn.svm import SVC

from sklip import PACBayesSVC, pacbayes
from tests.pacbayes.reference import (
    joint_gibbs_risk,
    linear_risk,
    many_gaussians,
    two_gaussians,
    unit,
)

METHODS = [
    {"prior": "eta"},
    {"prior": "fixed"},
    {"prior": "origin"},
    {"prior": "origin", "bound": "prior"},
    {"prior": "origin", "bound": "tau_prior"},
    {"prior": "origin", "bound": "expectation"},
    {"prior": "origin", "bound": "tau_expectation"},
    {"prior": "origin", "bound": "stability", "C": [0.003, 0.03]},
]
each_method = pytest.mark.parametrize(
    "method", METHODS, ids=lambda method: "-".join(map(str, method.values()))
)


@each_method
def test_bounds_cover_the_true_risks(method):
    delta, n_draws = 0.1, 30
    fresh, labels = two_gaussians(20_000, 12345)
    failures, bounds = np.zeros(2), []
    for seed in range(n_draws):
        options = {"kernel": "linear", "C": [0.1, 1], "bias": 1, "posterior_C": 0.1}
        model = PACBayesSVC(delta=delta, random_state=seed, **options | method)
        model.fit(*two_gaussians(300, seed))
        features = np.c_[(fresh - model.mean_) / model.scale_, np.ones(len(fresh))]
        coef, intercept = model.coef_[0], model.intercept_[0]
        w = np.r_[coef * model.scale_, intercept + coef @ model.mean_]
        if method.get("bound") == "stability":
            w *= np.linalg.norm(features, axis=1).mean()  # Undoes the display scale.
        else:
            w = unit(w)
        margins = labels * (unit(features) @ w)
        gibbs = norm.cdf(-model.certificates_[0].mu * margins).mean()
        risk = linear_risk(coef, intercept)
        failures += [gibbs > model.gibbs_bound_, risk > model.risk_bound_]
        bounds.append(model.gibbs_bound_)
    assert failures.max() <= delta * n_draws
    assert np.mean(bounds) < 0.35  # Far from vacuous, so that it could have failed.


@each_method
def test_joint_bounds_cover_the_true_risks(method):
    delta, n_draws = 0.1, 20
    fresh, labels = many_gaussians(2000, 12345, n_classes=4)
    failures, bounds = np.zeros(2), []
    for seed in range(n_draws):
        options = {"kernel": "linear", "C": [0.1, 1], "bias": 1, "posterior_C": 0.1}
        model = PACBayesSVC(delta=delta, random_state=seed, **options | method)
        model.fit(*many_gaussians(400, seed, n_classes=4))
        features = np.c_[(fresh - model.mean_) / model.scale_, np.ones(len(fresh))]
        coef = model.coef_
        w = np.c_[coef * model.scale_, model.intercept_ + coef @ model.mean_]
        if method.get("bound") == "stability":
            w *= np.linalg.norm(features, axis=1).mean()  # Undoes the display scale.
        else:
            w /= np.linalg.norm(w)
        gibbs = joint_gibbs_risk(model.certificate_.mu * unit(features) @ w.T, labels)
        risk = 1 - model.score(fresh, labels)
        failures += [gibbs > model.gibbs_bound_, risk > model.risk_bound_]
        bounds.append(model.gibbs_bound_)
    assert failures.max() <= delta * n_draws
    assert np.mean(bounds) < 0.4  # Far from vacuous, so that it could have failed.


@each_method
@pytest.mark.parametrize("n_classes", [2, 3])
def test_random_labels_are_never_certified(method, n_classes):
    rng = np.random.default_rng(seed := n_classes)
    X, y = rng.normal(size=(200, 30)), rng.integers(n_classes, size=200)
    options = {"gamma": [0.03, 3], "C": [1, 1000], "posterior_C": [0.1, 1000]}
    model = PACBayesSVC(random_state=seed, **options | method).fit(X, y)
    assert model.results_["gibbs_bound"].min() >= 1 - 1 / n_classes
    assert model.risk_bound_ == 1


@pytest.mark.parametrize("prior", ["eta", "origin"])
def test_rounding_in_a_low_rank_kernel_matrix_proves_nothing(prior):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(200, 3)).astype(np.float32), rng.integers(2, size=200)
    costs = {"C": [1, 1e4, 1e8], "posterior_C": [1, 1e4, 1e8]}
    model = PACBayesSVC(kernel="precomputed", prior=prior, random_state=0, **costs)
    assert model.fit(X @ X.T, y).gibbs_bound_ >= 0.5


@pytest.mark.parametrize("bound", ["origin", "expectation", "tau_expectation"])
def test_a_memorising_svc_is_not_certified(bound):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(300, 10)), rng.integers(2, size=300)
    svc = SVC(C=1000, gamma=1).fit(X, y)
    assert svc.score(X, y) == 1
    assert pacbayes.certify(svc, X, y, bound=bound).gibbs_bound >= 0.5


def test_holdout_failure_probability_is_delta_at_most():
    n, delta = 60, 0.1
    bounds = [
        pacbayes.holdout_bound(e, n, delta=delta).risk_bound for e in range(n + 1)
    ]
    failures = [
        binom.pmf(np.arange(n + 1), n, risk) @ (np.array(bounds) < risk)
        for risk in np.linspace(0.01, 0.99, 99)
    ]
    assert 0.9 * delta < max(failures) <= delta


@pytest.mark.parametrize(
    "function", [pacbayes.gibbs_prior_bound, pacbayes.finite_set_bound]
)
@pytest.mark.parametrize("gamma", [20, 300])
def test_finite_set_bounds_cover_a_lucky_member(function, gamma):
    rng = np.random.default_rng(0)
    risks, n, delta = rng.uniform(0.3, 0.35, 5000), 200, 0.1
    failures = 0
    for _ in range(50):
        errors = rng.binomial(n, risks) / n
        truth = softmax(-gamma * errors) @ risks
        failures += truth > function(errors, n, gamma, delta=delta).gibbs_bound
    assert failures <= delta * 50
