"""The bounds on fixed classifiers, against their theorems."""

import numpy as np
import pytest
from scipy.stats import binom

from sklip import pacbayes
from tests.pacbayes.reference import (
    DELTA,
    OPTIONS,
    N,
    theorem,
)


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
