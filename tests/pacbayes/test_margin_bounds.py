import itertools

import numpy as np
import pytest

from sklip import pacbayes
from tests.pacbayes.reference import (
    DELTA,
    MARGINS,
    OPTIONS,
    N,
    gaussian_kl,
    gibbs_risk,
    theorem,
)

SCALES = np.geomspace(1, 300, 250)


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
