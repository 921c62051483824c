"""Losses: the public protocol, and the objectives that boosting works with."""

import abc
from typing import Any, Protocol, runtime_checkable

import numpy as np
from numpy.typing import ArrayLike

from sklip._base.jit import jit, kernel_array
from sklip._base.saving import public

# Half of a row's worth of each class keeps the starting probabilities inside (0, 1).
_PRIOR_ROWS = 0.5
# 1.345 standard deviations, Huber's usual threshold, in median absolute residuals.
_HUBER_WIDTH = 2.0
_WIDEST = 100.0  # the most that one residual adds to a mean, in spreads of the target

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
        """Return the first derivative of each row's loss with respect to `raw`.

        Parameters
        ----------
        y : ndarray of shape (n_rows,) or (n_rows, n_outputs)
            The targets.
        raw : ndarray of the same shape
            The trees' outputs.

        Returns
        -------
        gradient : ndarray of the same shape
            Finite values.
        """
        ...

    def hessian(self, y: np.ndarray, raw: np.ndarray) -> ArrayLike:
        """Return the second derivative of each row's loss with respect to `raw`.

        Parameters
        ----------
        y : ndarray of shape (n_rows,) or (n_rows, n_outputs)
            The targets.
        raw : ndarray of the same shape
            The trees' outputs.

        Returns
        -------
        hessian : ndarray of the same shape
            Finite values, none of them negative.
        """
        ...


class Objective(abc.ABC):
    """A loss over arrays of shape (n_outputs, n_rows)."""

    #: Whether h may be far below the curvature that a step meets.
    may_flatten = False
    #: Whether the outputs are logits, of classes or labels.
    has_logits = False

    def __init__(self, n_outputs: int) -> None:
        self.n_outputs = n_outputs

    def targets(self, y: np.ndarray) -> np.ndarray:
        """Turn class codes, or a column for each output, into rows of floats."""
        if y.ndim == 2:
            return np.ascontiguousarray(y.T, dtype=np.float64)
        return _one_hot(kernel_array(y, np.int32), self.n_outputs)

    @abc.abstractmethod
    def start(self, y: np.ndarray, weight: np.ndarray) -> np.ndarray:
        """Return the best constant for each output."""

    @abc.abstractmethod
    def derivatives(self, y: np.ndarray, raw: np.ndarray) -> Derivatives:
        """Return g and h; one row of h may stand for all."""

    def error(
        self, y: np.ndarray, raw: np.ndarray, g: np.ndarray | None = None
    ) -> np.ndarray:
        """Return how badly each value is predicted, on a scale fixed over time."""
        return np.square(self.derivatives(y, raw)[0] if g is None else g)

    def constant_error(self, constants: np.ndarray, y: np.ndarray) -> np.ndarray:
        """Return the error of predicting one constant for each output."""
        raw = np.repeat(constants[:, None], y.shape[1], axis=1)
        return self.error(y, raw)


def _mean(y: np.ndarray, weight: np.ndarray) -> np.ndarray:
    return (y * weight).sum(axis=1) / np.maximum(weight.sum(axis=1), 1e-300)


def _class_counts(y: np.ndarray, weight: np.ndarray) -> np.ndarray:
    return y.shape[1] * _mean(y, weight) + _PRIOR_ROWS


@jit
def softmax(raw: np.ndarray, reference: bool) -> np.ndarray:
    """Return the softmax down the columns; a `reference` is one more logit, of zero."""
    p = np.empty(raw.shape)
    for i in range(raw.shape[1]):
        top = 0.0 if reference else -np.inf
        for k in range(len(raw)):
            top = max(top, raw[k, i])
        total = np.exp(-top) if reference else 0.0
        for k in range(len(raw)):
            p[k, i] = np.exp(raw[k, i] - top)
            total += p[k, i]
        for k in range(len(raw)):
            p[k, i] /= total
    return p


@jit
def _softmax_derivatives(
    y: np.ndarray, raw: np.ndarray, reference: bool
) -> Derivatives:
    g, h = softmax(raw, reference), np.empty(raw.shape)
    for k in range(len(raw)):
        for i in range(raw.shape[1]):
            g[k, i], h[k, i] = g[k, i] - y[k, i], g[k, i] * (1 - g[k, i])
    return g, h


@jit
def _logistic_derivatives(y: np.ndarray, raw: np.ndarray) -> Derivatives:
    g, h = np.empty(raw.shape), np.empty(raw.shape)
    for k in range(len(raw)):
        for i in range(raw.shape[1]):
            p = 1 / (1 + np.exp(-raw[k, i]))
            g[k, i], h[k, i] = p - y[k, i], p * (1 - p)
    return g, h


@jit
def _one_hot(codes: np.ndarray, n_outputs: int) -> np.ndarray:
    y = np.zeros((n_outputs, len(codes)))
    for i, code in enumerate(codes):
        if code < n_outputs:
            y[code, i] = 1.0
    return y


class Logistic(Objective):
    has_logits = True

    def start(self, y: np.ndarray, weight: np.ndarray) -> np.ndarray:
        return np.log(_class_counts(y, weight) / _class_counts(1 - y, weight))

    def derivatives(self, y: np.ndarray, raw: np.ndarray) -> Derivatives:
        return _logistic_derivatives(y, kernel_array(raw, np.float64))


class Softmax(Objective):
    has_logits = True

    def __init__(self, n_classes: int, *, reference: bool) -> None:
        super().__init__(n_classes - reference)
        self.reference = reference

    def start(self, y: np.ndarray, weight: np.ndarray) -> np.ndarray:
        logits = np.log(_class_counts(y, weight))
        rest = np.log(_class_counts(1 - y.sum(axis=0, keepdims=True), weight))
        return logits - (rest if self.reference else logits.mean())

    def derivatives(self, y: np.ndarray, raw: np.ndarray) -> Derivatives:
        return _softmax_derivatives(y, kernel_array(raw, np.float64), self.reference)


class Squared(Objective):
    def start(self, y: np.ndarray, weight: np.ndarray) -> np.ndarray:
        return y[:, 0] + _mean(y - y[:, :1], weight)  # exact for a constant

    def derivatives(self, y: np.ndarray, raw: np.ndarray) -> Derivatives:
        return raw - y, np.ones((1, y.shape[1]))


def _typical(size: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Return each output's median absolute residual; their mean where that is zero.

    Zero is what is tiny beside the spread of the targets that differ. Beside the mean
    residual, a few wild targets would make any median look tiny.
    """
    middle = size.shape[1] // 2
    typical = np.partition(size, middle, axis=1)[:, middle]
    for k in np.flatnonzero(typical <= 1e-7 * size.mean(axis=1)):
        distance = np.abs(y[k] - np.partition(y[k], middle)[middle])
        spread = np.median(distance[distance > 0]) if distance.any() else np.inf
        if typical[k] <= 1e-7 * spread:
            typical[k] = np.minimum(size[k], _WIDEST * spread).mean()
    return typical[:, None] + 1e-300


class Quantile(Objective):
    """The pinball loss, which has no curvature of its own.

    h is that of the parabola which touches |r| from above at the residual r, and is
    capped near zero. Both derivatives are multiplied by the block's typical residual,
    so that h is free of the target's units.
    """

    def __init__(self, n_outputs: int, quantile: float = 0.5) -> None:
        super().__init__(n_outputs)
        self.quantile = quantile

    def start(self, y: np.ndarray, weight: np.ndarray) -> np.ndarray:
        weight = np.broadcast_to(weight, y.shape)
        return np.quantile(y, self.quantile, 1, method="inverted_cdf", weights=weight)

    def derivatives(self, y: np.ndarray, raw: np.ndarray) -> Derivatives:
        residual, q = raw - y, self.quantile
        size = np.abs(residual)
        scale = _typical(size, y)
        slope = (residual > 0) * (1 - q) - (residual < 0) * q
        return scale * slope / np.sqrt(q * (1 - q)), scale / np.maximum(size, scale / 2)

    def error(self, y: np.ndarray, raw: np.ndarray, g: Any = None) -> np.ndarray:
        return (raw - y) * ((raw > y) - self.quantile)


class Huber(Quantile):
    def derivatives(self, y: np.ndarray, raw: np.ndarray) -> Derivatives:
        size = np.abs(raw - y)
        width = _HUBER_WIDTH * _typical(size, y)
        h = width / np.maximum(size, width)
        return h * (raw - y), h


class Poisson(Objective):
    """The Poisson deviance under a log link, divided by the block's mean count.

    h is the mean of the prediction and the count. It equals the true curvature on
    average at the optimum, and keeps a step below 2 however large a count is.
    """

    def start(self, y: np.ndarray, weight: np.ndarray) -> np.ndarray:
        mean = _mean(y, weight)
        return np.log(np.where(mean > 0, mean, _PRIOR_ROWS / y.shape[1]))

    def derivatives(self, y: np.ndarray, raw: np.ndarray) -> Derivatives:
        mu = np.exp(raw)
        h = (mu + y) / 2
        scale = h.mean(axis=1, keepdims=True) + 1e-300
        return (mu - y) / scale, h / scale

    def error(self, y: np.ndarray, raw: np.ndarray, g: Any = None) -> np.ndarray:
        return np.square(np.exp(raw / 2) - np.sqrt(y))


class UserLoss(Objective):
    """A user's `Loss`, with every result checked."""

    may_flatten = True

    def __init__(self, n_outputs: int, loss: Loss, *, find_start: bool) -> None:
        super().__init__(n_outputs)
        self.loss, self.find_start = loss, find_start

    def start(self, y: np.ndarray, weight: np.ndarray) -> np.ndarray:
        """Find where the gradient's sum changes sign, searching outwards from zero."""

        def slope(constant: np.ndarray) -> np.ndarray:
            raw = np.repeat(constant[:, None], y.shape[1], axis=1)
            return (self._call("gradient", y, raw) * weight).sum(axis=1)

        near = np.zeros(self.n_outputs)
        if not self.find_start:
            return near
        far = direction = -np.sign(slope(near))
        reach = 64 * (1 + np.abs(y).max(axis=1))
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

    def _name(self, method: str) -> str:
        return f"The loss's {method} ({type(self.loss).__name__}.{method})"

    def _call(self, method: str, y: np.ndarray, raw: np.ndarray) -> np.ndarray:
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
