"""Losses: the public protocol, and the built-in losses of the trees and the stack.

A built-in loss is an entry of `KINDS`, a link in `apply_link` and a branch of
`derivatives`. Those two kernels serve single rows and blocks alike. A target of NaN is
unknown: its loss and its derivatives are zero.
"""

from typing import Any, NamedTuple, Protocol, runtime_checkable

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import boxcox, logsumexp

from sklip._base.arrays import known_mean
from sklip._base.jit import ZERO, jit
from sklip._base.saving import public

# REFERENCE is a softmax with one more logit, of zero. LOGISTIC has an output for each
# label. Kinds from SQUARED on are for regression, and TWEEDIE has a log link.
SOFTMAX, REFERENCE, LOGISTIC, SQUARED, HUBER, PINBALL, TWEEDIE = range(7)
#: The kind of each regression loss.
KINDS = {
    "squared_error": SQUARED,
    "absolute_error": PINBALL,
    "huber": HUBER,
    "quantile": PINBALL,
    "poisson": TWEEDIE,
    "gamma": TWEEDIE,
    "tweedie": TWEEDIE,
}
LOG_LINK = [name for name, kind in KINDS.items() if kind == TWEEDIE]
#: The power of the mean that the variance grows with.
POWERS = {"poisson": 1.0, "gamma": 2.0}

# Half of a row's worth of each class keeps the starting probabilities inside (0, 1).
_PRIOR_ROWS = 0.5
# 1.345 standard deviations, Huber's usual threshold, in median absolute residuals.
_HUBER_WIDTH = 2.0
_WIDEST = 100.0  # the most that one residual adds to a mean, in spreads of the target
_LARGEST_LOG, _LARGEST_FALL = 200.0, 1e-3
# A row that is predicted as nearly zero would outweigh all others if its target is not.
_LEAST_MEAN = 0.01
_STEEPEST = 30.0  # the largest mean gradient of a block under a log link
_NO_SCALE = np.zeros(0)  # for the kinds up to SQUARED

Derivatives = tuple[np.ndarray, np.ndarray]


@public("sklip.trees")
@runtime_checkable
class Loss(Protocol):
    """A loss of your own, given by its first two derivatives.

    Pass any object with these two methods as the `loss` of :class:`~sklip.SGTRegressor`
    or :class:`~sklip.SGTClassifier`. Both are called on blocks of rows with float
    arrays `y` and `raw` of one shape: (n_rows,) for one target or two classes, and
    otherwise (n_rows, n_outputs). `raw` is the trees' output. A classifier's `y` holds
    0 and 1, one column for each class or label.

    A regressor predicts `raw` itself. A classifier takes it as logits. Steps are
    ``-sum(gradient) / (sum(hessian) + l2_regularization * n_rows)``, so scale the loss
    to a second derivative of about 1.

    Examples
    --------
    A squared error that counts forecasts that are too low four times:

    >>> import numpy as np
    >>> from sklip import SGTRegressor
    >>> class Asymmetric:
    ...     def gradient(self, y, raw):
    ...         return self.hessian(y, raw) * (raw - y)
    ...     def hessian(self, y, raw):
    ...         return np.where(raw < y, 4.0, 1.0)
    >>> X, y = np.zeros((100, 1)), np.arange(100) % 2
    >>> model = SGTRegressor(loss=Asymmetric(), random_state=0).fit(X, y)
    >>> model.predict([[0]]).round(2)
    array([0.8])
    """

    def gradient(self, y: np.ndarray, raw: np.ndarray) -> ArrayLike:
        """Return the finite first derivative of each row's loss, shaped as `raw`."""

    def hessian(self, y: np.ndarray, raw: np.ndarray) -> ArrayLike:
        """Return the second derivative in the same way. It must not be negative."""


@jit(forceinline=True)
def link(kind: int, mean: float, floor: float) -> float:
    """Return the raw output for a mean of targets; `floor` keeps a logarithm finite."""
    if kind == LOGISTIC:
        return np.log((mean + floor) / (1 - mean + floor))
    return mean if SQUARED <= kind < TWEEDIE else np.log(mean + floor)


@jit(forceinline=True)
def apply_link(kind: int, values: np.ndarray, row: int) -> None:
    """Turn the raw outputs in one row of `values` into predictions, in place."""
    size = values.shape[1]
    if kind == LOGISTIC:
        for k in range(size):
            values[row, k] = 1 / (1 + np.exp(-values[row, k]))
    elif kind >= TWEEDIE:
        for k in range(size):
            values[row, k] = np.exp(min(values[row, k], _LARGEST_LOG))
    elif kind < LOGISTIC:
        top = 0.0 if kind == REFERENCE else values[row, 0]
        for k in range(size):
            top = max(top, values[row, k])
        total = np.exp(-top) if kind == REFERENCE else 0.0
        for k in range(size):
            values[row, k] = np.exp(values[row, k] - top)
            total += values[row, k]
        for k in range(size):
            values[row, k] /= total


@jit(forceinline=True)
def tweedie_weight(mean: float, power: float) -> float:
    """Return what a residual counts for at `mean`, in units of the typical target."""
    return 1.0 if power == 1 else max(mean, _LEAST_MEAN) ** (1 - power)


@jit(forceinline=True)
def derivatives(
    kind: int, shape: float, scale: float, predicted: float, y: float
) -> tuple[float, float]:
    """Return g and h, the derivatives in the raw output that gives `predicted`.

    `scale` is the typical residual, or the typical target under a log link. It frees h
    of the target's units. `shape` is as in `BuiltinLoss`.
    """
    residual, s = predicted - y, scale + 1e-300
    if np.isnan(y):
        return 0.0, 0.0
    if kind < SQUARED:
        return residual, predicted * (1 - predicted)
    if kind == SQUARED:
        return residual, 1.0
    if kind == TWEEDIE:
        # This h is the true one on average at the optimum, and keeps a step below 2.
        unit = tweedie_weight(predicted / s, shape) / s
        return residual * unit, (predicted + y) / 2 * unit
    # A robust loss gets the h of the parabola that touches it from above.
    if kind == HUBER:
        h = _HUBER_WIDTH * s / max(abs(residual), _HUBER_WIDTH * s)
        return h * residual, h
    slope = (residual > 0) * (1 - shape) - (residual < 0) * shape
    return s * slope / np.sqrt(shape * (1 - shape)), s / max(abs(residual), s / 2)


@jit
def row_derivatives(
    kind: int,
    shape: float,
    scale: np.ndarray,
    raw: np.ndarray,
    y: np.ndarray,
    g: np.ndarray,
    h: np.ndarray,
) -> None:
    """Write the `derivatives` of each output of one row to `g` and `h`."""
    for k in range(len(raw)):
        g[k] = raw[k]
    apply_link(kind, g[None, :], ZERO)
    for k in range(len(raw)):
        g[k], h[k] = derivatives(kind, shape, scale[k], g[k], y[k])


@jit
def _block_derivatives(
    kind: int, shape: float, scale: np.ndarray, raw: np.ndarray, y: np.ndarray
) -> Derivatives:
    g, h = raw.copy(), np.empty(y.shape)
    if not SQUARED <= kind < TWEEDIE:
        _apply_link_to_columns(kind, g)
    for k in range(len(y)):
        s = scale[k] if kind > SQUARED else 1.0
        for i in range(y.shape[1]):
            g[k, i], h[k, i] = derivatives(kind, shape, s, g[k, i], y[k, i])
    return g, h


@jit
def _apply_link_to_columns(kind: int, values: np.ndarray) -> None:
    rows = values.T
    for i in range(len(rows)):
        apply_link(kind, rows, i)


def predictions(kind: int, raw: np.ndarray) -> np.ndarray:
    """Return the probabilities or means for raw outputs with a column for each row."""
    if SQUARED <= kind < TWEEDIE:
        return raw
    _apply_link_to_columns(kind, values := np.array(raw, order="C"))
    return values


class BuiltinLoss(NamedTuple):
    """A kind of loss, and its `shape`: the quantile of PINBALL, or the Tweedie power.

    Methods take blocks: arrays of shape (n_outputs, n_rows).
    """

    kind: int
    shape: float = 0.5

    @property
    def has_logits(self) -> bool:
        return self.kind < SQUARED

    @property
    def has_log_link(self) -> bool:
        return self.kind >= TWEEDIE

    @property
    def predicts_mean(self) -> bool:
        return self.kind == SQUARED or self.has_log_link

    def start(self, y: np.ndarray, weight: np.ndarray) -> np.ndarray:
        """Return the best constant for each output."""
        if self.has_logits:
            logits = np.log(_class_counts(y, weight))
            if self.kind == SOFTMAX:
                return logits - logits.mean()
            on = y if self.kind == LOGISTIC else y.sum(axis=0, keepdims=True)
            return logits - np.log(_class_counts(1 - on, weight))
        if self.has_log_link:
            mean = known_mean(y, weight)
            return np.log(np.where(mean > 0, mean, _PRIOR_ROWS / y.shape[1]))
        if self.kind == SQUARED:
            first = _first_known(y)
            return first[:, 0] + known_mean(y - first, weight)  # exact for a constant
        y = np.nan_to_num(y)
        weight = np.broadcast_to(weight + ~weight.any(axis=1, keepdims=True), y.shape)
        return np.quantile(y, self.shape, 1, method="inverted_cdf", weights=weight)

    def shift(self, predicted: np.ndarray, y: np.ndarray, n_rows: int) -> np.ndarray:
        """Return what to add to raw outputs, to take the mean `predicted` to `y`."""
        if self.kind == SQUARED:
            return y - predicted
        if self.has_log_link:
            return np.log(np.maximum(y / (predicted + 1e-300), _LARGEST_FALL))
        prior = _PRIOR_ROWS / n_rows
        shift = np.log((y + prior) / (predicted + prior))
        if self.kind == LOGISTIC:
            shift -= np.log((1 - y + prior) / (1 - predicted + prior))
        return shift

    def derivatives(self, y: np.ndarray, raw: np.ndarray) -> Derivatives:
        """Return g and h, at the scale that the block shows."""
        kind, shape, scale = self.kind, self.shape, _NO_SCALE
        if kind >= TWEEDIE:
            # With y in it, the blocks that hold large targets would count for less.
            least = 1e-30 * np.fmax(y, 0).mean(axis=1)
            scale = predictions(kind, raw).mean(axis=1) + least
            g, h = _block_derivatives(kind, shape, scale, raw, y)
            # But the first one after a run of zeros would swamp all later evidence.
            share = _STEEPEST / np.maximum(-g.mean(axis=1, keepdims=True), _STEEPEST)
            return g * share, h * share
        if kind > SQUARED:
            scale = _typical(np.abs(raw - y), y)
        return _block_derivatives(kind, shape, scale, raw, y)

    def error(self, y: np.ndarray, raw: np.ndarray, g: Any = None) -> np.ndarray:
        """Return how badly each value is predicted, on a scale fixed over time."""
        if self.has_log_link:
            error = np.square(np.exp(raw / 2) - np.sqrt(y))
        elif self.kind > SQUARED:
            error = (raw - y) * ((raw > y) - self.shape)
        else:
            error = np.square(predictions(self.kind, raw) - y if g is None else g)
        return error if self.has_logits else _where_known(y, error)

    def value(self, y: np.ndarray, raw: np.ndarray) -> np.ndarray:
        """Return the loss itself, whose sum over a row's outputs is 0 at best."""
        if self.kind == LOGISTIC:
            return np.logaddexp(0, raw) - y * raw
        if self.has_logits:
            pad = [(0, int(self.kind == REFERENCE)), (0, 0)]
            return logsumexp(np.pad(raw, pad), axis=0) / len(raw) - y * raw
        if not self.has_log_link:
            return self.error(y, raw)
        # Half the deviance. Box and Cox's transform has the limits at powers 1 and 2.
        mean, p = predictions(self.kind, raw), self.shape
        ratio = y / (mean + 1e-300)
        first = ratio * boxcox(ratio + 1e-300, 1 - p)
        return _where_known(y, mean ** (2 - p) * (first - boxcox(ratio, 2 - p)))


def _where_known(y: np.ndarray, values: np.ndarray) -> np.ndarray:
    return np.where(np.isnan(y), 0.0, values)


def _first_known(y: np.ndarray) -> np.ndarray:
    """Return a column of each output's first known target, or 1 if it has none."""
    first = np.take_along_axis(y, np.isnan(y).argmin(axis=1, keepdims=True), 1)
    return np.nan_to_num(first, nan=1.0)


def _class_counts(y: np.ndarray, weight: np.ndarray) -> np.ndarray:
    return np.count_nonzero(weight, axis=1) * known_mean(y, weight) + _PRIOR_ROWS


def _typical(size: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Return each output's median absolute residual; their mean where that is zero.

    Zero is what is tiny beside the spread of the targets that differ. Beside the mean
    residual, a few outliers would make any median look tiny.
    """
    if not (known := ~np.isnan(y)).all():
        each = zip(size[:, None], y[:, None], known, strict=True)
        return np.array(
            [_typical(a[:, k], b[:, k])[0] if k.any() else 1.0 for a, b, k in each]
        )
    middle = size.shape[1] // 2
    typical = np.partition(size, middle, axis=1)[:, middle]
    for k in np.flatnonzero(typical <= 1e-7 * size.mean(axis=1)):
        distance = np.abs(y[k] - np.partition(y[k], middle)[middle])
        spread = np.median(distance[distance > 0]) if distance.any() else np.inf
        if typical[k] <= 1e-7 * spread:
            typical[k] = np.minimum(size[k], _WIDEST * spread).mean()
    return typical


class UserLoss(NamedTuple):
    """A user's `Loss` with the methods of `BuiltinLoss`, and every result checked."""

    loss: Loss
    is_regression: bool

    def start(self, y: np.ndarray, weight: np.ndarray) -> np.ndarray:
        """Find where the gradient's sum changes sign, searching outwards from zero."""

        def slope(constant: np.ndarray) -> np.ndarray:
            raw = np.repeat(constant[:, None], y.shape[1], axis=1)
            return (self._call("gradient", y, raw) * weight).sum(axis=1)

        near = np.zeros(len(y))
        if not self.is_regression:
            return near
        far = direction = -np.sign(slope(near))
        reach = 64 * (1 + np.fmax.reduce(np.abs(y), axis=1))
        while (short := (slope(far) * direction < 0) & (np.abs(far) < reach)).any():
            near, far = np.where(short, far, near), np.where(short, 2 * far, far)
        for _ in range(50):  # Bisection, to the precision of a float.
            middle = (near + far) / 2
            short = slope(middle) * direction < 0
            near, far = np.where(short, middle, near), np.where(short, far, middle)
        return far

    def derivatives(self, y: np.ndarray, raw: np.ndarray) -> Derivatives:
        g, h = self._call("gradient", y, raw), self._call("hessian", y, raw)
        if h.min() < 0:
            raise ValueError(
                f"{self._name('hessian')} returned a negative second derivative, "
                f"{h.min():g}. Clip it at zero, or use a convex loss."
            )
        return g, h

    def error(self, y: np.ndarray, raw: np.ndarray, g: Any = None) -> np.ndarray:
        return np.square(self.derivatives(y, raw)[0] if g is None else g)

    def value(self, y: np.ndarray, raw: np.ndarray) -> np.ndarray:
        return self.error(y, raw)  # Only its derivatives are known.

    def _name(self, method: str) -> str:
        return f"The loss's {method} ({type(self.loss).__name__}.{method})"

    def _call(self, method: str, y: np.ndarray, raw: np.ndarray) -> np.ndarray:
        if (unknown := np.isnan(y)).any():  # The loss sees only targets that occur.
            filled = np.where(unknown, _first_known(y), y)
            return self._call(method, filled, raw) * ~unknown
        y, raw = (a[0].copy() if len(a) == 1 else a.T.copy() for a in (y, raw))
        result: Any = np.asarray(getattr(self.loss, method)(y, raw), dtype=np.float64)
        if result.shape != raw.shape:
            raise ValueError(
                f"{self._name(method)} returned shape {result.shape}, but must return "
                f"the shape of its arguments, {raw.shape}."
            )
        if not np.isfinite(result).all():
            at = np.argmin(np.isfinite(result))
            raise ValueError(
                f"{self._name(method)} returned NaN or infinity, for y={y.flat[at]:g} "
                f"and raw={raw.flat[at]:g}. Make it finite, or lower learning_rate."
            )
        return np.array(result.T, order="C", ndmin=2)


Objective = BuiltinLoss | UserLoss
