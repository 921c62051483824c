"""Bounds on classifiers of any kind that were fixed before the certified rows."""

import math

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import betainccinv, rel_entr, softmax

from sklip._base.params import Int, Real, check_param
from sklip._base.saving import public
from sklip.pacbayes._certificate import (
    Certificate,
    deterministic,
    randomised,
    share_delta,
)
from sklip.pacbayes._kl import confidence_term


@public("sklip.pacbayes")
def holdout_bound(
    n_errors: int, n_samples: int, *, delta: float = 0.01, n_candidates: int = 1
) -> Certificate:
    """Bound the error of any classifier by its errors on rows that it has not seen.

    This is the exact binomial tail. It is usually the tightest certificate for a
    deterministic classifier, but the certified rows cannot also train it.

    Parameters
    ----------
    n_errors : int
        The number of held-out rows that are misclassified.
    n_samples : int
        The number of held-out rows.
    delta : float, default=0.01
        The probability, over the draw of the rows, that the bound is wrong.
    n_candidates : int, default=1
        The number of classifiers that were compared on these rows.

    Returns
    -------
    Certificate
        Its `risk_bound` is not doubled.

    Examples
    --------
    >>> from sklip.pacbayes import holdout_bound
    >>> round(holdout_bound(50, 1000).risk_bound, 3)
    0.068
    """
    n = check_param("n_samples", n_samples, Int(1))
    errors = check_param("n_errors", n_errors, Int(0, n))
    delta = share_delta(delta, n_candidates)
    bound = 1.0 if errors == n else betainccinv(errors + 1, n - errors, delta)
    return deterministic(bound, errors / n, n)


def _gibbs_posterior(
    errors: ArrayLike, gamma: float, weights: ArrayLike | None
) -> tuple[float, float]:
    """Return the empirical risk of the Gibbs posterior, and its KL to `weights`."""
    gamma = check_param("gamma", gamma, Real(0))
    risks = np.asarray(errors, dtype=np.float64)
    if risks.ndim != 1 or not risks.size or not np.all((risks >= 0) & (risks <= 1)):
        raise ValueError("errors must hold one rate in [0, 1] for each classifier.")
    base = np.ones_like(risks) if weights is None else np.asarray(weights, np.float64)
    if base.shape != risks.shape or not np.all((base > 0) & np.isfinite(base)):
        raise ValueError("weights must hold one positive number for each classifier.")
    base = base / base.sum()
    posterior = softmax(np.log(base) - gamma * risks)
    return float(posterior @ risks), float(rel_entr(posterior, base).sum())


@public("sklip.pacbayes")
def gibbs_prior_bound(
    errors: ArrayLike,
    n_samples: int,
    gamma: float,
    *,
    weights: ArrayLike | None = None,
    delta: float = 0.01,
    n_candidates: int = 1,
) -> Certificate:
    """Bound a random choice among fixed classifiers, with a prior set by their risks.

    The certified classifier draws member `h` with probability proportional to
    ``weights[h] * exp(-gamma * errors[h])``. The prior is the same with the true risks
    (Catoni, 2007; Lever et al., 2013), so the size of the set does not enter the bound.

    Parameters
    ----------
    errors : array-like of shape (n_classifiers,)
        The mean loss, in [0, 1], of each classifier on rows that none of them has seen.
    n_samples : int
        The number of those rows.
    gamma : float
        The inverse temperature, fixed in advance. The bound is vacuous as it nears
        `n_samples`.
    weights : array-like of shape (n_classifiers,), default=None
        A positive base measure, fixed in advance. None is uniform.
    delta : float, default=0.01
        The probability, over the draw of the rows, that the bound is wrong.
    n_candidates : int, default=1
        The number of values of `gamma` that were tried.

    Returns
    -------
    Certificate
        Its `risk_bound` covers the weighted majority vote under the 0-1 loss, and never
        one member.

    Examples
    --------
    >>> from sklip.pacbayes import gibbs_prior_bound
    >>> round(gibbs_prior_bound([0.1, 0.12, 0.4], 5000, gamma=100).gibbs_bound, 2)
    0.13
    """
    n = check_param("n_samples", n_samples, Int(1))
    risk, _ = _gibbs_posterior(errors, gamma, weights)
    delta = share_delta(delta, n_candidates)
    gamma = float(gamma)
    kl = gamma**2 / (2 * n) + gamma * math.sqrt(2 * confidence_term(n, delta) / n)
    return randomised(risk, kl, np.inf, n, delta)


@public("sklip.pacbayes")
def finite_set_bound(
    errors: ArrayLike,
    n_samples: int,
    gamma: float,
    *,
    weights: ArrayLike | None = None,
    delta: float = 0.01,
    n_candidates: int = 1,
) -> Certificate:
    """Bound a random choice among fixed classifiers, with `weights` as the prior.

    It certifies the same classifier as :func:`gibbs_prior_bound`, through the exact
    divergence. Small sets get a tighter bound.

    Parameters
    ----------
    errors, n_samples, weights, delta
        As for :func:`gibbs_prior_bound`.
    gamma : float
        The inverse temperature, which may be tuned at no cost.
    n_candidates : int, default=1
        The number of sets or priors that were tried.

    Returns
    -------
    Certificate
        Its `risk_bound` covers the weighted majority vote under the 0-1 loss, and never
        one member.

    Examples
    --------
    >>> from sklip.pacbayes import finite_set_bound
    >>> round(finite_set_bound([0.1, 0.12, 0.4], 5000, gamma=1000).gibbs_bound, 2)
    0.12
    """
    n = check_param("n_samples", n_samples, Int(1))
    risk, kl = _gibbs_posterior(errors, gamma, weights)
    return randomised(risk, kl, np.inf, n, share_delta(delta, n_candidates))
