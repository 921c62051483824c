"""The PAC-Bayes-kl theorem, and the KL divergences of the Gaussian priors.

Every posterior is N(mu v, I) for a unit vector v, and u is a prior's unit direction.
"""

import math

import numpy as np
from numpy.typing import ArrayLike

from sklip._base.jit import jit, kernel_array
from sklip._base.saving import public


@jit
def _bisect(q: np.ndarray, budget: np.ndarray) -> np.ndarray:
    result = np.empty(len(q))
    for i in range(len(q)):
        low, high = q[i], 1.0
        if budget[i] == 0:
            high = low
        for _ in range(52):
            p = (low + high) / 2
            if not low < p < high:
                break
            # log1p keeps the digits that cancel between the terms when p is near q.
            kl = (1 - q[i]) * math.log1p((p - q[i]) / (1 - p))
            if q[i] > 0:
                ratio = q[i] / p
                log = math.log1p((q[i] - p) / p) if ratio > 0.5 else math.log(ratio)
                kl += q[i] * log
            if kl > budget[i]:
                high = p
            else:
                low = p
        result[i] = high
    return result


@public("sklip.pacbayes")
def kl_inverse(q: ArrayLike, budget: ArrayLike) -> float | np.ndarray:
    """Return the largest error rate `p` with ``kl(q, p) <= budget``.

    ``kl(q, p) = q ln(q / p) + (1 - q) ln((1 - q) / (1 - p))`` is the divergence between
    two coins. The bisection returns its upper end, so that a bound errs upwards.

    Parameters
    ----------
    q : float or array-like
        The observed error rate, in [0, 1].
    budget : float or array-like
        The divergence allowed, in nats; not negative. It is broadcast against `q`.

    Returns
    -------
    float or ndarray
        A rate in [q, 1].

    Examples
    --------
    >>> from sklip.pacbayes import kl_inverse
    >>> round(kl_inverse(0.1, 0.05), 6)
    0.220079
    """
    rates, budgets = np.broadcast_arrays(
        np.asarray(q, float), np.asarray(budget, float)
    )
    if not np.all((rates >= 0) & (rates <= 1)):
        raise ValueError(f"q must be an error rate between 0 and 1; got {q!r}.")
    if not np.all(budgets >= 0):
        raise ValueError(f"budget must not be negative or NaN; got {budget!r}.")
    result = _bisect(*(kernel_array(a.flatten(), float) for a in (rates, budgets)))
    return result.reshape(rates.shape) if rates.ndim else float(result[0])


def confidence_term(n_samples: int, delta: float) -> float:
    """Return Maurer's ln(2 sqrt(n) / delta)."""
    return math.log(2 * math.sqrt(n_samples)) - math.log(delta)


def gibbs_risk_bound(
    risk: np.ndarray, kl: np.ndarray, n_samples: int, delta: float
) -> np.ndarray:
    """Apply the PAC-Bayes-kl theorem to vectors of empirical risks and divergences."""
    budget = (np.maximum(kl, 0) + confidence_term(n_samples, delta)) / n_samples
    return _bisect(np.clip(risk, 0, 1), budget)


def learned_prior_kl(
    mu: np.ndarray, cosine: float, eta: np.ndarray, tau: float
) -> np.ndarray:
    """Return the KL to N(eta u, I + (tau^2 - 1) u u'), given the cosine <u, v>."""
    along = ((mu * cosine - eta) ** 2 + 1) / tau**2
    across = mu**2 * (1 - cosine**2)
    return (2 * math.log(tau) - 1 + along + across) / 2


def expectation_prior_kl(
    mu: np.ndarray,
    mean_margin: float,
    mean_norm: float,
    slack: float,
    eta: np.ndarray,
    tau: np.ndarray,
) -> np.ndarray:
    """Bound the KL to a prior at eta E[y phi(x)], with deviation `tau` along it.

    The sample's mean of y phi(x) has length `mean_norm`, has the inner product
    `mean_margin` with v, and lies within `slack` of its expectation.
    """
    squared = mu**2 - 2 * mu * eta * mean_margin + (eta * mean_norm) ** 2
    distance = np.sqrt(np.maximum(squared, 0)) + eta * slack
    return (2 * np.log(tau) + (distance**2 - mu**2 + 1) / tau**2 + mu**2 - 1) / 2
