"""PAC-Bayes bounds on a linear or kernel classifier, from its normalised margins."""

import math

import numpy as np
from numpy.typing import ArrayLike

from sklip._base.params import Real, check_param
from sklip._base.saving import public
from sklip.pacbayes._certificate import (
    NOT_NEGATIVE,
    ROUNDING,
    Certificate,
    check_cosine,
    check_grid,
    check_margins,
    search_scale,
    share_delta,
    tightest,
)
from sklip.pacbayes._kl import expectation_prior_kl, learned_prior_kl
from sklip.pacbayes._margins import Margins

_TAU = Real(1, closed="left")


@public("sklip.pacbayes")
def origin_bound(
    margins: ArrayLike, *, delta: float = 0.01, n_candidates: int = 1
) -> Certificate:
    """Bound the error of any weight vector, with a prior at the origin.

    This is the margin bound of Langford (2005). The weights may have been trained in
    any way on the same rows; the feature space must have been fixed beforehand.

    Parameters
    ----------
    margins : array-like of shape (n_samples,)
        ``y f(x) / (|w| sqrt(k(x, x)))`` for each row, with `y` in {-1, 1}.
    delta : float, default=0.01
        The probability, over the draw of the rows, that the bound is wrong.
    n_candidates : int, default=1
        The number of feature spaces, listed in advance, that were tried.

    Returns
    -------
    Certificate
        The bounds at the best scale of the posterior.

    Examples
    --------
    >>> from sklip.pacbayes import origin_bound
    >>> round(origin_bound([0.3] * 950 + [-0.1] * 50).gibbs_bound, 2)
    0.13
    """
    values = check_margins(margins, normalised=True)
    return search_scale(values, lambda mu: mu**2 / 2, share_delta(delta, n_candidates))


@public("sklip.pacbayes")
def prior_bound(
    margins: ArrayLike,
    cosine: float,
    *,
    eta: ArrayLike | None = None,
    delta: float = 0.01,
    n_candidates: int = 1,
) -> Certificate:
    """Bound the error with a prior whose direction was learned on other rows (PrPAC).

    The priors are unit Gaussians at `eta` times that direction (Parrado-Hernandez et
    al., 2012). The certified weights may have been trained on all the rows.

    Parameters
    ----------
    margins : array-like of shape (n_samples,)
        ``y f(x) / (|w| sqrt(k(x, x)))``, only for the rows that the prior has not seen.
    cosine : float
        The cosine between the weight vector and the prior's direction.
    eta : float or array-like, default=None
        The distances of the priors from the origin; each is paid for. None is ten
        evenly spaced values from 1 to 100.
    delta : float, default=0.01
        The probability, over the draw of the rows, that the bound is wrong.
    n_candidates : int, default=1
        The number of pairs of feature space and direction that were tried.

    Returns
    -------
    Certificate
        The bounds at the best prior and scale of the posterior.

    Examples
    --------
    >>> from sklip.pacbayes import prior_bound
    >>> round(prior_bound([0.3] * 950 + [-0.1] * 50, cosine=0.99).gibbs_bound, 2)
    0.08
    """
    eta = np.linspace(1, 100, 10) if eta is None else eta
    return tau_prior_bound(
        margins, cosine, tau=1.0, eta=eta, delta=delta, n_candidates=n_candidates
    )


def joint_prior_bound(margins: Margins, cosine: float, delta: float) -> Certificate:
    """Apply PrPAC to the weights of all classes, end to end.

    The priors lie from 5 to 320 from the origin for each class. A posterior is good
    only within a few units of its nearest point to one, so only those are tried.
    """
    etas = math.sqrt(margins.n_problems) * 5 * 2.0 ** np.arange(7)[:, None]
    mu = etas * max(cosine, 0) + [0, 1, 2, 4]
    kl = learned_prior_kl(mu, cosine, etas, tau=1.0)
    return tightest(margins, mu.ravel(), kl.ravel(), delta / len(etas))


@public("sklip.pacbayes")
def tau_prior_bound(
    margins: ArrayLike,
    cosine: float,
    *,
    tau: float = 50.0,
    eta: ArrayLike = 0.0,
    delta: float = 0.01,
    n_candidates: int = 1,
) -> Certificate:
    """Bound the error with a prior stretched along a learned direction (tau-PrPAC).

    The stretch lets the posterior sit anywhere along that direction at little cost
    (Parrado-Hernandez et al., 2012).

    Parameters
    ----------
    margins, cosine, delta
        As for :func:`prior_bound`.
    tau : float, default=50
        The prior's standard deviation along its direction; at least 1.
    eta : float or array-like, default=0
        The distances of the priors' centres from the origin; each is paid for.
    n_candidates : int, default=1
        The number of triples of feature space, direction and `tau` that were tried.

    Returns
    -------
    Certificate
        The bounds at the best prior and scale of the posterior.

    Examples
    --------
    >>> from sklip.pacbayes import tau_prior_bound
    >>> round(tau_prior_bound([0.3] * 950 + [-0.1] * 50, cosine=0.99).gibbs_bound, 2)
    0.08
    """
    values = check_margins(margins, normalised=True)
    cosine = check_cosine("cosine", cosine)
    tau = check_param("tau", tau, _TAU)
    etas = check_grid("eta", eta, NOT_NEGATIVE)
    delta = share_delta(delta, n_candidates) / len(etas)
    return search_scale(
        values, lambda mu: learned_prior_kl(mu, cosine, etas, tau), delta
    )


@public("sklip.pacbayes")
def expectation_bound(
    margins: ArrayLike,
    mean_norm: float,
    *,
    eta: ArrayLike | None = None,
    delta: float = 0.01,
    n_candidates: int = 1,
) -> Certificate:
    """Bound the error with a prior along the expectation of ``y phi(x)`` (E-PrPAC).

    That direction depends on the distribution and not on the sample, so no rows are set
    aside (Parrado-Hernandez et al., 2012). Half of `delta` pays for estimating it.

    Parameters
    ----------
    margins, delta, n_candidates
        As for :func:`origin_bound`.
    mean_norm : float
        ``sqrt(y' K y) / n_samples``, for the kernel matrix `K` of the same rows,
        normalised to a unit diagonal.
    eta : float or array-like, default=None
        The multiples of the expectation at which the priors sit; each is paid for. None
        is ten log-spaced values from 1 to 1000.

    Returns
    -------
    Certificate
        The bounds at the best prior and scale of the posterior.

    Examples
    --------
    >>> from sklip.pacbayes import expectation_bound
    >>> margins = [0.3] * 9500 + [-0.1] * 500
    >>> round(expectation_bound(margins, mean_norm=0.29).gibbs_bound, 2)
    0.06
    """
    return tau_expectation_bound(
        margins, mean_norm, tau=1.0, eta=eta, delta=delta, n_candidates=n_candidates
    )


@public("sklip.pacbayes")
def tau_expectation_bound(
    margins: ArrayLike,
    mean_norm: float,
    *,
    tau: ArrayLike = (1.0, 2.0, 50.0),
    eta: ArrayLike | None = None,
    delta: float = 0.01,
    n_candidates: int = 1,
) -> Certificate:
    """Bound the error with a prior stretched along the expectation of ``y phi(x)``.

    This is tau-E-PrPAC (Parrado-Hernandez et al., 2012). The stretch seldom gains
    anything over :func:`expectation_bound`.

    Parameters
    ----------
    margins, mean_norm, eta, delta, n_candidates
        As for :func:`expectation_bound`.
    tau : float or array-like, default=(1, 2, 50)
        The priors' standard deviations along the expectation; at least 1. Every pair
        of `eta` and `tau` is paid for.

    Returns
    -------
    Certificate
        The bounds at the best prior and scale of the posterior.

    Examples
    --------
    >>> from sklip.pacbayes import tau_expectation_bound
    >>> margins = [0.3] * 9500 + [-0.1] * 500
    >>> round(tau_expectation_bound(margins, mean_norm=0.29).gibbs_bound, 2)
    0.06
    """
    values = check_margins(margins, normalised=True)
    mean_norm = check_cosine("mean_norm", mean_norm, low=0.0)
    mean_margin = values.mean
    if abs(mean_margin) > mean_norm + ROUNDING:
        raise ValueError(
            f"mean_norm={mean_norm:g} is below the mean margin, {mean_margin:g}, so "
            "they cannot come from the same rows and normalised kernel."
        )
    eta = np.geomspace(1, 1000, 10) if eta is None else eta
    grids = check_grid("eta", eta, NOT_NEGATIVE), check_grid("tau", tau, _TAU)
    etas, taus = map(np.ravel, np.meshgrid(*grids))
    half = share_delta(delta, n_candidates) / 2
    # McDiarmid's inequality for the distance of the sample mean from its expectation.
    slack = (2 + math.sqrt(-2 * math.log(half))) / math.sqrt(len(values))
    return search_scale(
        values,
        lambda mu: expectation_prior_kl(mu, mean_margin, mean_norm, slack, etas, taus),
        half / len(etas),
    )


EXPECTATION_BOUNDS = {
    "expectation": expectation_bound,
    "tau_expectation": tau_expectation_bound,
}
