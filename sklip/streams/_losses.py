"""The losses that the experts and the combiners share, a row at a time."""

from typing import NamedTuple

import numpy as np

from sklip._base.jit import jit

# Those from SQUARED on are for regression. LOGISTIC has an output for each label.
SOFTMAX, LOGISTIC, SQUARED, POISSON, HUBER, PINBALL = range(6)
_HUBER_WIDTH = 2.0  # typical residuals, as for the trees
_LARGEST_LOG = 200.0


class Loss(NamedTuple):
    """A kind of loss, and the quantile that PINBALL aims at."""

    kind: int
    quantile: float

    @property
    def is_regression(self) -> bool:
        return self.kind >= SQUARED


class Targets(NamedTuple):
    """What there is to learn from some rows.

    `is_learned` marks the rows that have weight. `y` and `weight` hold those alone, in
    order: `y` has a column for each output, and `weight` one column or as many.
    """

    is_learned: np.ndarray
    y: np.ndarray
    weight: np.ndarray

    @classmethod
    def none(cls, n_rows: int) -> "Targets":
        """Return the targets of rows that are only to be predicted."""
        return cls(np.zeros(n_rows, bool), np.empty((0, 0)), np.empty((0, 0)))

    @classmethod
    def all(cls, y: np.ndarray, weight: np.ndarray) -> "Targets":
        return cls(np.ones(len(y), bool), y, weight)


@jit(forceinline=True)
def weight_of(weight: np.ndarray, row: int, output: int) -> float:
    return weight[row, min(output, weight.shape[1] - 1)]


@jit(forceinline=True)
def link(kind: int, mean: float, floor: float) -> float:
    """Return the raw output for a mean of targets; `floor` keeps a logarithm finite."""
    if kind == LOGISTIC:
        return np.log((mean + floor) / (1 - mean + floor))
    return np.log(mean + floor) if kind in (SOFTMAX, POISSON) else mean


@jit
def derivatives(
    kind: int,
    quantile: float,
    scale: np.ndarray,
    raw: np.ndarray,
    y: np.ndarray,
    g: np.ndarray,
    h: np.ndarray,
) -> None:
    """Write each output's first and second derivative to `g` and `h`.

    `scale` is each target's typical residual, or its mean under POISSON. As for the
    trees, it makes h free of units, and h is that of a parabola above a robust loss.
    """
    if kind == SOFTMAX:
        top, total = raw.max(), 0.0
        for k in range(len(raw)):
            g[k] = np.exp(raw[k] - top)
            total += g[k]
        for k in range(len(raw)):
            p = g[k] / total
            g[k], h[k] = p - y[k], p * (1 - p)
        return
    for k in range(len(raw)):
        residual, s = raw[k] - y[k], scale[k] + 1e-300
        if kind == LOGISTIC:
            p = 1 / (1 + np.exp(-raw[k]))
            g[k], h[k] = p - y[k], p * (1 - p)
        elif kind == SQUARED:
            g[k], h[k] = residual, 1.0
        elif kind == POISSON:
            mean = np.exp(min(raw[k], _LARGEST_LOG))
            g[k], h[k] = (mean - y[k]) / s, (mean + y[k]) / (2 * s)
        elif kind == HUBER:
            h[k] = _HUBER_WIDTH * s / max(abs(residual), _HUBER_WIDTH * s)
            g[k] = h[k] * residual
        else:
            slope = (residual > 0) * (1 - quantile) - (residual < 0) * quantile
            g[k] = s * slope / np.sqrt(quantile * (1 - quantile))
            h[k] = s / max(abs(residual), s / 2)


def target_scale(loss: Loss, y: np.ndarray) -> np.ndarray:
    """Return the `scale` of `derivatives` for a model no better than a constant."""
    if not loss.is_regression:
        return np.ones(y.shape[1])
    size = y if loss.kind == POISSON else np.abs(y - np.median(y, axis=0))
    mean = size.mean(axis=0)
    return np.where(mean > 0, mean, 1.0)


def split_outputs(
    values: np.ndarray, moved: np.ndarray, n_classes: int, new: float, axis: int
) -> np.ndarray:
    """Return `values` with an `axis` of `n_classes`, the old ones `moved` along it.

    Two classes had a single logit, which is split between them.
    """
    values = np.moveaxis(values, axis, -1)
    grown = np.full((*values.shape[:-1], n_classes), new)
    grown[..., moved] = values * [-0.5, 0.5] if values.shape[-1] == 1 else values
    return np.ascontiguousarray(np.moveaxis(grown, -1, axis))


def split_shares(y: np.ndarray, moved: np.ndarray, n_classes: int) -> np.ndarray:
    """Return rows of class indicators, or their means, with room for new classes."""
    grown = np.zeros((len(y), n_classes))
    grown[:, moved] = np.hstack([1 - y, y]) if y.shape[1] == 1 else y
    return grown
