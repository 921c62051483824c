import itertools

import numpy as np
import pytest
from scipy.stats import binom

from sklip import pacbayes
from sklip.pacbayes import kl_inverse
from sklip.pacbayes._kl import expectation_prior_kl, learned_prior_kl
from tests.pacbayes import reference
from tests.pacbayes.reference import gaussian_kl, gibbs_risk, theorem, unit

MARGINS = np.random.default_rng(0).normal(0.12, 0.08, 800)
SCALES = np.geomspace(1, 300, 250)
DELTA, N = 0.05, 7
OPTIONS = {"delta": DELTA, "n_candidates": N}


def test_kl_inverse_known_values():
    assert kl_inverse(0.1, 0.05) == pytest.approx(0.220079, abs=1e-6)
    assert kl_inverse(0, 0.3) == pytest.approx(1 - np.exp(-0.3))
    assert kl_inverse(0.3, 0) == 0.3
    assert kl_inverse(1, 0.1) == kl_inverse(0.2, np.inf) == 1
    # For a tiny budget, kl(q, p) is (p - q)^2 / (2 q (1 - q)).
    assert kl_inverse(0.5, 1e-20) - 0.5 == pytest.approx(np.sqrt(5e-21), rel=1e-4)


def test_kl_inverse_matches_root_finding_and_broadcasts():
    q, budget = np.array([0, 1e-30, 1e-9, 0.01, 0.5, 0.99]), np.geomspace(1e-6, 30, 7)
    expected = [[reference.kl_inverse(a, b) for b in budget] for a in q]
    np.testing.assert_allclose(kl_inverse(q[:, None], budget), expected, atol=1e-11)


@pytest.mark.parametrize("seed", range(10))
def test_learned_prior_kl_is_the_dense_formula(seed):
    rng = np.random.default_rng(seed)
    u, v = unit(rng.normal(size=(2, 6)))
    mu, eta, tau = rng.uniform([0, 0, 1], 30)
    expected = gaussian_kl(mu * v, eta * u, u, tau)
    assert learned_prior_kl(mu, u @ v, eta, tau) == pytest.approx(expected)


@pytest.mark.parametrize("seed", range(10))
def test_expectation_kl_covers_every_expectation_within_the_slack(seed):
    rng = np.random.default_rng(seed)
    v, mean = unit(rng.normal(size=4)), 0.3 * unit(rng.normal(size=4))
    mu, eta, tau = rng.uniform([0, 0, 1], [20, 50, 5])
    bound = expectation_prior_kl(mu, v @ mean, 0.3, 0.1, eta, tau)
    for truth in mean + 0.1 * unit(rng.normal(size=(30, 4))):
        assert gaussian_kl(mu * v, eta * truth, unit(truth), tau) <= bound
    # Without the stretch, the farthest expectation attains it.
    worst = mean + 0.1 * unit(eta * mean - mu * v)
    bound = expectation_prior_kl(mu, v @ mean, 0.3, 0.1, eta, 1.0)
    assert gaussian_kl(mu * v, eta * worst, unit(worst), 1) == pytest.approx(bound)


def learned_kl(etas, tau, cosine=0.95):
    u, v = np.array([1.0, 0]), np.array([cosine, np.sqrt(1 - cosine**2)])
    return lambda mu: min(gaussian_kl(mu * v, eta * u, u, tau) for eta in etas)


def expectation_kl(etas, taus, mean_norm=0.13):
    slack = (2 + np.sqrt(2 * np.log(2 * N / DELTA))) / np.sqrt(len(MARGINS))

    def kl(mu, eta, tau):
        D = np.sqrt(mu**2 - 2 * mu * eta * MARGINS.mean() + (eta * mean_norm) ** 2)
        D += eta * slack
        return (np.log(tau**2) + (D**2 - mu**2 + 1) / tau**2 + mu**2 - 1) / 2

    return lambda mu: min(kl(mu, *pair) for pair in itertools.product(etas, taus))


@pytest.mark.parametrize(
    ("name", "arguments", "kl", "n_shares"),
    [
        ("origin", {}, lambda mu: mu**2 / 2, 1),
        ("prior", {"cosine": 0.95}, learned_kl(np.linspace(1, 100, 10), 1), 10),
        ("tau_prior", {"cosine": 0.95}, learned_kl([0], 50), 1),
        (
            "tau_prior",
            {"cosine": 0.95, "tau": 3, "eta": [5, 9]},
            learned_kl([5, 9], 3),
            2,
        ),
        (
            "expectation",
            {"mean_norm": 0.13},
            expectation_kl(np.geomspace(1, 1000, 10), [1]),
            20,
        ),
        (
            "tau_expectation",
            {"mean_norm": 0.13, "eta": [3, 30], "tau": [2, 4, 8]},
            expectation_kl([3, 30], [2, 4, 8]),
            12,
        ),
    ],
)
def test_margin_bounds_are_the_theorem_at_the_best_scale(name, arguments, kl, n_shares):
    def bound(mu):
        return theorem(gibbs_risk(MARGINS, mu), kl(mu), 800, DELTA / N / n_shares)

    found = getattr(pacbayes, f"{name}_bound")(MARGINS, **arguments, **OPTIONS)
    assert found.gibbs_bound == pytest.approx(bound(found.mu), abs=1e-10)
    assert found.gibbs_bound == pytest.approx(min(map(bound, SCALES)), abs=5e-5)
    assert found.risk_bound == 2 * found.gibbs_bound
    assert found.kl == pytest.approx(kl(found.mu))
    assert found.empirical_risk == pytest.approx(gibbs_risk(MARGINS, found.mu))


def test_no_weights_give_no_guarantee():
    assert pacbayes.origin_bound(np.zeros(100))[:2] == (1, 1)


def test_stability_bound_spends_delta_once_and_pays_for_the_gap():
    C, gap, m = 0.002, 0.003, 800
    rho = 2 * C * np.sqrt(m) * (1 + np.sqrt(np.log(2 * N / DELTA) / 2)) + np.sqrt(
        2 * gap
    )
    expected = min(
        theorem(gibbs_risk(MARGINS, 1 / s), rho**2 / (2 * s**2), m, DELTA / (42 * N))
        for s in np.geomspace(1e-3, 100, 21)
    )
    found = pacbayes.stability_bound(MARGINS, C, duality_gap=gap, **OPTIONS)
    assert found.gibbs_bound == pytest.approx(expected)
    assert expected < 0.5


def test_bousquet_elisseeff_uses_the_clipped_hinge_and_is_not_doubled():
    margins, m, lam = np.repeat([2, 0.5, -3], [9000, 600, 400]), 10_000, 0.5
    deviation = (1 + 4 / lam) * np.sqrt(np.log(N / DELTA) / (2 * m))
    expected = 0.07 + 2 / (lam * m) + deviation
    found = pacbayes.bousquet_elisseeff_bound(margins, 1 / (lam * m), **OPTIONS)
    assert found.risk_bound == found.gibbs_bound == pytest.approx(expected)
    inexact = pacbayes.bousquet_elisseeff_bound(
        margins, 1 / (lam * m), duality_gap=0.005, **OPTIONS
    )
    assert inexact.risk_bound == pytest.approx(expected + 0.2)


@pytest.mark.parametrize(("errors", "n"), [(0, 10), (3, 40), (500, 10_000)])
def test_holdout_bound_inverts_the_binomial_tail(errors, n):
    found = pacbayes.holdout_bound(errors, n, **OPTIONS)
    assert binom.cdf(errors, n, found.risk_bound) == pytest.approx(DELTA / N)
    assert pacbayes.holdout_bound(n, n).risk_bound == 1


def test_finite_set_bounds():
    errors, weights, gamma, m = (
        np.array([0.1, 0.13, 0.4]),
        np.array([1, 2, 5]),
        60,
        2000,
    )
    posterior = weights * np.exp(-gamma * errors)
    posterior /= posterior.sum()
    L = np.log(2 * np.sqrt(m) * N / DELTA)
    divergences = {
        pacbayes.gibbs_prior_bound: gamma**2 / (2 * m) + gamma * np.sqrt(2 * L / m),
        pacbayes.finite_set_bound: posterior @ np.log(posterior / (weights / 8)),
    }
    for function, kl in divergences.items():
        found = function(errors, m, gamma, weights=weights, **OPTIONS)
        expected = theorem(posterior @ errors, kl, m, DELTA / N)
        assert found.gibbs_bound == pytest.approx(expected)
        assert found.risk_bound == pytest.approx(2 * expected)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: kl_inverse(1.5, 0.1), "q must be"),
        (lambda: kl_inverse(np.nan, 0.1), "q must be"),
        (lambda: kl_inverse(0.5, -1), "budget"),
        (lambda: pacbayes.origin_bound([0.2, 3.0]), "must be normalised"),
        (lambda: pacbayes.origin_bound([0.2, np.nan]), "NaN"),
        (lambda: pacbayes.origin_bound([]), "one number for each row"),
        (lambda: pacbayes.origin_bound([0.2], delta=1), "delta"),
        (lambda: pacbayes.origin_bound([0.2], n_candidates=0), "n_candidates"),
        (lambda: pacbayes.prior_bound([0.2], 1.5), "cosine"),
        (lambda: pacbayes.prior_bound([0.2], 0.5, eta=[]), "eta"),
        (lambda: pacbayes.tau_prior_bound([0.2], 0.5, tau=0.5), "tau"),
        (lambda: pacbayes.expectation_bound([0.2], 0.1), "below the mean margin"),
        (lambda: pacbayes.stability_bound([0.2], 1, duality_gap=-1), "duality_gap"),
        (lambda: pacbayes.holdout_bound(11, 10), "n_errors"),
        (lambda: pacbayes.gibbs_prior_bound([3, 4], 10, 1), "errors"),
        (lambda: pacbayes.finite_set_bound([0.1], 10, 1, weights=[0]), "weights"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
