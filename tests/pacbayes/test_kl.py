"""The divergences and their inverse, against dense formulas."""

import numpy as np
import pytest

from sklip.pacbayes import kl_inverse
from sklip.pacbayes._kl import expectation_prior_kl, learned_prior_kl
from tests.pacbayes import reference
from tests.pacbayes.reference import gaussian_kl, unit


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
