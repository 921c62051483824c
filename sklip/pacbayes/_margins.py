"""How often a classifier errs on the certified rows once its weights get unit noise.

With many classes, each class's weights get their own noise, and the class with the
highest score wins. Laid end to end, the weights are one vector with one unit Gaussian
around it, so every theorem for two classes applies, with this error rate in its place.
"""

import math
from dataclasses import dataclass

import numpy as np

from sklip._base.jit import jit, kernel_array
from sklip._input.labels import Labels, encode_labels
from sklip.pacbayes._kernels import Features, Kernel

# A rival that is this far behind wins with a probability below _NEGLIGIBLE.
_FAR, _NEGLIGIBLE = 9.0, 1e-10
_REACH = 7.0  # The quadrature's nodes, in standard deviations.


@dataclass(frozen=True)
class Margins:
    """For each row, the lead of its class's score over each other class's.

    The length is the number of independent draws: rows, or groups of rows.
    """

    leads: np.ndarray
    mean: float  # The weights' inner product with the mean of the signed features.
    n_problems: int
    shares: np.ndarray  # The part of one draw that each row is.

    def __len__(self) -> int:
        return max(round(self.shares.sum()), 1)

    def risks(self, mu: np.ndarray) -> np.ndarray:
        """Return a quick upper bound on the error rate of the weights times each mu."""
        return np.array([_mean_error(self.leads, self.shares, m, False) for m in mu])

    def risk(self, mu: float) -> float:
        """Return the error rate at one scale. Any rounding is upwards."""
        return _mean_error(self.leads, self.shares, mu, True)


def group_shares(groups: np.ndarray | None, n_rows: int) -> np.ndarray:
    """Return one over the size of each row's group.

    A group's loss is then the mean of its rows', and so lies between 0 and 1, which is
    all that the theorem asks of a draw.
    """
    return np.ones(n_rows) if groups is None else 1 / np.bincount(groups)[groups]


def majority_error(labels: np.ndarray, shares: np.ndarray) -> float:
    """Return the error rate of always predicting the most frequent of `labels`."""
    totals = np.bincount(np.unique(labels, return_inverse=True)[1], shares)
    return float(1 - totals.max() / totals.sum())


def one_vs_rest(labels: Labels, classes: np.ndarray) -> np.ndarray:
    """Return a row of signs for each class against the rest; one row for two."""
    positive = np.arange(len(classes)) if len(classes) > 2 else np.array([1])
    is_positive = encode_labels(labels, classes) == positive[:, None]
    return np.where(is_positive, np.int8(1), np.int8(-1))


def margins_of(
    scores: np.ndarray, signs: np.ndarray, shares: np.ndarray | None = None
) -> Margins:
    """Return the margins of `scores`, given the signs of one class against the rest.

    Both have a row for each class, or one row for two classes.
    """
    signed, is_true = signs * scores, signs.T > 0
    if len(scores) == 1:
        # A lead meets the noise of two classes, and a margin that of only one vector.
        leads = math.sqrt(2) * signed.T
    else:
        rivals = scores.T[~is_true].reshape(len(is_true), -1)
        leads = scores.T[is_true][:, None] - rivals
    # The signed features of all classes, end to end, have length sqrt(n_classes).
    shares = np.ones(len(leads)) if shares is None else kernel_array(shares, float)
    mean = np.average(signed.sum(axis=0), weights=shares) / math.sqrt(len(scores))
    return Margins(kernel_array(leads, float), float(mean), len(scores), shares)


def squared_mean_norms(
    kernel: Kernel,
    rows: Features,
    signs: np.ndarray,
    shares: np.ndarray,
    biases: list[float],
) -> np.ndarray:
    """Return the squared length of the mean y phi(x), for each bias and problem."""
    coef = np.vstack([signs / kernel.lengths(rows, b) for b in biases]).T
    coef *= shares[:, None] / shares.sum()
    squares = (coef * kernel.dot(rows, rows, coef)).sum(axis=0)
    squares += np.repeat(biases, len(signs)) * coef.sum(axis=0) ** 2
    # A square that was lost to rounding is below this floor; a larger one is safe.
    return np.maximum(squares, 1e-12).reshape(len(biases), -1)


@jit(inline="always")
def _cdf(x: float) -> float:
    return math.erfc(-x / math.sqrt(2)) / 2


@jit
def _mean_error(
    leads: np.ndarray, shares: np.ndarray, mu: float, integrate: bool
) -> float:
    """Bound from above the mean of 1 - E prod Phi(t + mu lead), for a normal t.

    Every factor rises with t, so the expectation is at least the product of the
    factors' own, Phi(mu lead / sqrt(2)). That is exact for one close rival, and quick.
    """
    total, close = 0.0, np.empty(leads.shape[1])
    far, slack = _FAR, _NEGLIGIBLE * (len(close) + 1)
    if len(close) == 1:  # With no integral to shorten, only rounding error is left out.
        far, slack = 12.0, 1e-15
    for i, row in enumerate(leads):
        n_close, right = 0, 1.0
        for lead in row:
            if mu * lead < far:
                close[n_close] = mu * lead
                n_close += 1
                right *= _cdf(mu * lead / math.sqrt(2))
        if integrate and n_close > 1 and close[:n_close].min() > -_FAR:
            right = max(right, _integral(close[:n_close]))
        total += shares[i] * min(1 - right + slack, 1.0)
    return min(total / shares.sum(), 1.0)


@jit
def _integral(leads: np.ndarray) -> float:
    """Return E prod Phi(t + lead), too high by no more than _NEGLIGIBLE.

    At a distance a from the real line, each of the integrand's k factors grows by at
    most exp(a^2 / 2). So the trapezoid rule with step h is off by at most about
    2 exp(-2 pi^2 / (k h^2)), which is 6e-11 here. Leaving out the tails only lowers it.
    """
    step = 0.9 / math.sqrt(len(leads) + 1)
    total = 0.0
    for t in np.arange(-_REACH, _REACH, step):
        term = math.exp(-t * t / 2)
        for lead in leads:
            term *= _cdf(t + lead)
            if term < 1e-14:
                term = 0.0
                break
        total += term
    return total * step / math.sqrt(2 * math.pi)
