"""Bounds that rest on how little one row can move an SVM.

They hold for the minimiser of ``|w|^2 / 2 + C sum(hinge)`` over features of length at
most 1. The objective is 1-strongly convex, so a solution with duality gap g lies within
sqrt(2 g) of that minimiser.
"""

import math

import numpy as np
from numpy.typing import ArrayLike

from sklip._base.params import Real, check_param
from sklip._base.saving import public
from sklip.pacbayes._certificate import (
    NOT_NEGATIVE,
    Certificate,
    check_grid,
    check_margins,
    deterministic,
    share_delta,
    tightest,
)


def _solver_error(duality_gap: float) -> float:
    return math.sqrt(2 * check_param("duality_gap", duality_gap, NOT_NEGATIVE))


@public("sklip.pacbayes")
def stability_bound(
    margins: ArrayLike,
    C: float,
    *,
    duality_gap: float = 0.0,
    noise: ArrayLike | None = None,
    delta: float = 0.01,
    n_candidates: int = 1,
) -> Certificate:
    """Bound the error of an SVM, with the expected SVM as the prior.

    The bound of Rivasplata et al. (2018) holds for the unweighted hinge-loss SVM
    without an unpenalised intercept, with ``k(x, x) <= 1`` everywhere, trained on
    exactly the certified rows. It is useful for `C` of about 0.01 or less.

    Parameters
    ----------
    margins : array-like of shape (n_samples,)
        ``y f(x) / sqrt(k(x, x))`` for each training row, not divided by ``|w|``.
    C : float
        The weight of the summed hinge loss against ``|w|^2 / 2``, fixed in advance.
    duality_gap : float, default=0
        The duality gap of the solution. Zero claims that it is exact.
    noise : float or array-like, default=None
        The standard deviations shared by prior and posterior; each is paid for. None is
        21 log-spaced values from 0.001 to 100.
    delta : float, default=0.01
        The probability, over the draw of the rows, that the bound is wrong. It covers
        both the concentration of the weights and the PAC-Bayes theorem.
    n_candidates : int, default=1
        The number of pairs of feature space and `C` that were tried.

    Returns
    -------
    Certificate
        The bounds at the best noise, which is ``1 / mu``.

    Examples
    --------
    >>> from sklip.pacbayes import stability_bound
    >>> round(stability_bound([0.9] * 9500 + [-0.2] * 500, C=0.001).gibbs_bound, 2)
    0.05
    """
    values = check_margins(margins, normalised=False)
    C = check_param("C", C, Real(0))
    noise = np.geomspace(1e-3, 100, 21) if noise is None else noise
    mu = 1 / check_grid("noise", noise, Real(0))
    half = share_delta(delta, n_candidates) / 2
    # Replacing a row moves each minimiser by at most 2C; McDiarmid does the rest.
    change = 2 * C * math.sqrt(values.n_problems)
    radius = change * math.sqrt(len(values)) * (1 + math.sqrt(-math.log(half) / 2))
    radius += _solver_error(duality_gap)
    return tightest(values, mu, (radius * mu) ** 2 / 2, half / len(mu))


@public("sklip.pacbayes")
def bousquet_elisseeff_bound(
    margins: ArrayLike,
    C: float,
    *,
    duality_gap: float = 0.0,
    delta: float = 0.01,
    n_candidates: int = 1,
) -> Certificate:
    """Bound the error of an SVM itself by its uniform stability.

    The bound of Bousquet and Elisseeff (2002) has the conditions of
    :func:`stability_bound`. It is not doubled, but is usually 1 all the same.

    Parameters
    ----------
    margins : array-like of shape (n_samples,)
        ``y f(x)`` for each training row, not normalised.
    C, duality_gap, delta, n_candidates
        As for :func:`stability_bound`.

    Returns
    -------
    Certificate
        Its `empirical_risk` is the mean hinge loss, clipped to [0, 1].

    Examples
    --------
    >>> from sklip.pacbayes import bousquet_elisseeff_bound
    >>> margins = [1.0] * 9500 + [-0.2] * 500
    >>> round(bousquet_elisseeff_bound(margins, C=0.0005).risk_bound, 2)
    0.37
    """
    n = len(check_margins(margins, normalised=False))
    C = check_param("C", C, Real(0))
    deviation = math.sqrt(-math.log(share_delta(delta, n_candidates)) / (2 * n))
    risk = np.clip(1 - np.asarray(margins, np.float64), 0, 1).mean()
    # The loss is 1-Lipschitz in w: an inexact w costs once in each of the two risks.
    inexact = 2 * _solver_error(duality_gap)
    return deterministic(risk + 2 * C + (1 + 4 * C * n) * deviation + inexact, risk, n)
