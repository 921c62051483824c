import numpy as np
import pytest
from scipy.integrate import quad
from scipy.stats import norm

from sklip.pacbayes._margins import margins_of, one_vs_rest


def joint(scores, y):
    return margins_of(scores.T, one_vs_rest(y, np.arange(scores.shape[1])))


def exact_error(scores, label):
    leads = np.delete(scores[label] - scores, label)
    right = quad(
        lambda t: norm.pdf(t) * norm.cdf(t + leads).prod(), -12, 12, epsabs=1e-13
    )
    return 1 - right[0]


@pytest.mark.parametrize("n_classes", [3, 7, 60])
@pytest.mark.parametrize("mu", [0, 0.3, 2, 30])
def test_the_error_is_the_integral_rounded_upwards(n_classes, mu):
    rng = np.random.default_rng(n_classes)
    for lead in (-1, 1, 3):
        scores, label = rng.normal(size=n_classes), rng.integers(n_classes)
        scores[label] += lead
        margins, exact = (
            joint(scores[None], np.array([label])),
            exact_error(mu * scores, label),
        )
        assert exact <= margins.risk(mu) <= exact + 1e-8
        assert margins.risk(mu) <= margins.risks(np.array([mu]))[0]


def test_it_is_the_error_of_an_argmax_with_noise_and_half_that_without():
    rng = np.random.default_rng(0)
    y = rng.integers(4, size=50)
    scores = rng.normal(size=(50, 4)) + np.eye(4)[y]
    noisy = 1.5 * scores + rng.normal(size=(10_000, 50, 4))
    simulated = (noisy.argmax(axis=2) != y).mean()
    assert joint(scores, y).risk(1.5) == pytest.approx(simulated, abs=0.003)
    wrong = np.flatnonzero(scores.argmax(axis=1) != y)
    assert min(joint(scores[[i]], y[[i]]).risk(1.5) for i in wrong) >= 0.5
