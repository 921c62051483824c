"""What a bound returns, and the checks and the search that the bounds share."""

import math
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from sklip._base.params import Int, ListOf, Real, Rule, check_param
from sklip._base.saving import public
from sklip.pacbayes._kl import gibbs_risk_bound
from sklip.pacbayes._margins import Margins, margins_of

ROUNDING = 1e-6  # How far rounding may take a cosine beyond 1.
_LONGEST_LIST = 100_000
NOT_NEGATIVE = Real(0, closed="left")


@public("sklip.pacbayes")
class Certificate(NamedTuple):
    """Upper bounds on error rates, which hold with probability ``1 - delta``.

    Attributes
    ----------
    gibbs_bound : float
        Bounds the error rate of the randomised classifier, which draws new weights from
        the posterior for each prediction. Equal to `risk_bound` where the theorem
        randomises nothing.
    risk_bound : float
        Bounds the error rate of the deterministic classifier: the one that ``predict``
        uses, or the posterior's majority vote between two classes.
    empirical_risk : float
        The loss on the certified rows that the bound starts from.
    kl : float
        The divergence from the posterior to the prior, in nats, or an upper bound on
        it. Zero for bounds without a prior.
    mu : float
        The posterior is a unit Gaussian around `mu` times the vector whose margins were
        given. Infinite where no Gaussian noise is added.
    n_samples : int
        The number of certified rows; with `groups`, the number of certified groups.
    majority_error : float or None
        The error rate, on the certified rows, of always predicting their most frequent
        class. A `risk_bound` above it does not show that the model beats that guess.
        None from the functions that are not given the classes.

    Examples
    --------
    >>> from sklip.pacbayes import origin_bound
    >>> certificate = origin_bound([0.3] * 1000)
    >>> certificate.risk_bound == 2 * certificate.gibbs_bound
    True
    """

    # It pickles by position, so a new field must come last and have a default.
    gibbs_bound: float
    risk_bound: float
    empirical_risk: float
    kl: float
    mu: float
    n_samples: int
    majority_error: float | None = None


def randomised(risk: float, kl: float, mu: float, n: int, delta: float) -> Certificate:
    """Apply the PAC-Bayes-kl theorem to a posterior's empirical risk and divergence."""
    bound = float(gibbs_risk_bound(np.array([risk]), np.array([kl]), n, delta)[0])
    # Where the vote errs, half of the posterior or more errs.
    return Certificate(bound, min(1.0, 2 * bound), float(risk), float(kl), float(mu), n)


def deterministic(bound: float, risk: float, n: int) -> Certificate:
    """Return the certificate of a theorem that needs no posterior."""
    bound = min(1.0, float(bound))
    return Certificate(bound, bound, float(risk), 0.0, np.inf, n)


def share_delta(delta: float, n_candidates: int) -> float:
    """Return the failure probability left to each of `n_candidates` bounds."""
    delta = check_param("delta", delta, Real(0, 1))
    n_candidates = check_param("n_candidates", n_candidates, Int(1))
    if math.log(delta) - math.log(n_candidates) < math.log(1e-280):
        raise ValueError("delta, shared among the candidates, must be 1e-280 or more.")
    return delta / n_candidates


def OneOrMore(*alternatives: Any) -> Rule:
    """A value, or a list of values to search. Either becomes a tuple."""
    items = ListOf(*alternatives)

    def listed(value: Any) -> Any:
        return value if np.iterable(value) and not isinstance(value, str) else [value]

    return Rule(
        f"one value, or at most {_LONGEST_LIST:,} values in {items.text}",
        lambda v: operator.length_hint(v) <= _LONGEST_LIST and items.accepts(listed(v)),
        lambda v: items.convert(listed(v)),
    )


def check_grid(name: str, values: object, rule: Rule) -> np.ndarray:
    """Return one or more numbers, sorted and without repeats."""
    return np.unique(check_param(name, values, OneOrMore(rule)))


def check_margins(margins: Any, *, normalised: bool) -> Margins:
    """Return one finite margin a row; normalised ones are cosines."""
    if isinstance(margins, Margins):  # from an estimator, which has checked them
        return margins
    values = np.asarray(margins, dtype=np.float64)
    if values.ndim != 1 or not values.size:
        raise ValueError(
            f"margins must hold one number for each row; got shape {values.shape}."
        )
    if not np.isfinite(values).all():
        raise ValueError("margins contains NaN or infinity.")
    if normalised and np.abs(values).max() > 1 + ROUNDING:
        raise ValueError(
            "margins must be normalised, y f(x) / (|w| sqrt(k(x, x))), and so lie "
            f"between -1 and 1; got {values[np.abs(values).argmax()]:g}."
        )
    return margins_of(values[None], np.ones(1))


def check_cosine(name: str, value: float, low: float = -1.0) -> float:
    """Return `value` clipped to [low, 1], if no more than rounding took it outside."""
    value = check_param(name, value, Real(low - ROUNDING, 1 + ROUNDING, "both"))
    return min(max(value, low), 1.0)


def tightest(
    margins: Margins, mu: np.ndarray, kl: np.ndarray, delta: float
) -> Certificate:
    """Return the best certificate among Gaussian posteriors at the scales `mu`."""
    best = gibbs_risk_bound(margins.risks(mu), kl, len(margins), delta).argmin()
    return randomised(margins.risk(mu[best]), kl[best], mu[best], len(margins), delta)


def search_scale(
    margins: Margins, kl: Callable[[np.ndarray], np.ndarray], delta: float
) -> Certificate:
    """Minimise a bound over mu, which is free since it moves only the posterior.

    `kl` maps a column of scales to their divergences, one column for each prior.
    """
    if not margins.leads.any():
        return Certificate(1.0, 1.0, margins.risk(0.0), 0.0, 0.0, len(margins))

    # A grid over [0.1, 1000] for each class's weights, then finer ones between the
    # neighbours of the best point.
    mu, step = 10 * math.sqrt(margins.n_problems), 10 ** (1 / 8)
    for reach in (16, 3, 3):
        scales = mu * step ** np.arange(-reach, reach + 1)
        risks, kls = margins.risks(scales), kl(scales[:, None]).min(axis=1)
        best = gibbs_risk_bound(risks, kls, len(margins), delta).argmin()
        mu, step = scales[best], step ** (1 / 4)
    return randomised(margins.risk(mu), kls[best], mu, len(margins), delta)
