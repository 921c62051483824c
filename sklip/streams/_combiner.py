"""A weighted sum of the experts' raw outputs, learned by Newton steps.

With the loss's gradient g and Hessian H in the weights a, each row does
A = (1 - 1 / memory) A + H, and a -= inv(A + damping I) g. In regression the experts
enter as differences from the first, so that the weights sum to 1, and the damping is in
units of the residuals' variance. No residual is capped or weighted by its size, which
would pull a skewed target's mean towards its median.

The first weight of a regression is thus free to be an intercept. It is learned under a
log link, where a mix of unbiased experts is biased. Otherwise it fades.
"""

import copy
from dataclasses import dataclass, replace
from typing import Annotated

import numpy as np

from sklip._base.jit import ZERO, jit
from sklip._sgt.losses import (
    LOGISTIC,
    SOFTMAX,
    SQUARED,
    TWEEDIE,
    BuiltinLoss,
    row_derivatives,
)
from sklip.streams._targets import Targets, weight_of

_DAMPING = 20.0
_VARIANCE_ROWS = 20_000.0  # Rare large residuals must not be forgotten between two.
# The entries of a row of `Combiner.moments`.
_N_ROWS, _SPREAD, _VARIANCE = range(3)


@dataclass(frozen=True)
class Combiner:
    """Each real target is a group with weights of its own. Classes or labels are one.

    `shrinkage` penalises each weight by that share of its own curvature. That keeps
    similar experts from taking large weights of opposite signs.
    """

    memory: float
    shrinkage: float
    coef: Annotated[np.ndarray, "groups", "experts"]
    hessian: Annotated[np.ndarray, "groups", "experts", "experts"]
    moments: Annotated[np.ndarray, "groups"]

    @classmethod
    def start(
        cls,
        loss: BuiltinLoss,
        n_outputs: int,
        n_experts: int,
        memory: float,
        shrinkage: float,
    ) -> "Combiner":
        """Return a combiner that trusts the first expert alone."""
        n_groups = 1 if loss.has_logits else n_outputs
        coef = np.zeros((n_groups, n_experts))
        coef[:, 0] = loss.has_logits
        hessian = np.zeros((n_groups, n_experts, n_experts))
        return cls(memory, shrinkage, coef, hessian, np.zeros((n_groups, 3)))

    @property
    def n_rows(self) -> int:
        """The rows that a regression has learned since it was last restarted."""
        return int(self.moments[:, _N_ROWS].min())

    def restart(self, group: int, expert: int, intercept: float) -> None:
        """Forget what one target has taught, and trust one `expert` for it."""
        self.coef[group], self.hessian[group], self.moments[group] = 0, 0, 0
        self.coef[group, [0, expert]] = intercept, 1

    def copy_with(self, memory: float, shrinkage: float) -> "Combiner":
        return replace(copy.deepcopy(self), memory=memory, shrinkage=shrinkage)

    def weights(self, loss: BuiltinLoss) -> np.ndarray:
        """Return each expert's weight, averaged over the groups."""
        weights = self.coef.mean(axis=0)
        if not loss.has_logits:
            weights[0] = 1 - weights[1:].sum()
        return weights

    def respond(
        self,
        outputs: np.ndarray,
        examples: np.ndarray,
        targets: Targets,
        loss: BuiltinLoss,
    ) -> np.ndarray:
        """Combine a row's `outputs`, and then learn from its `examples`, if it has any.

        Both have shape (n_experts, n_rows, n_outputs), the latter for learned rows.
        """
        own = self.memory, self.shrinkage, self.coef, self.hessian, self.moments
        return _respond(*own, *loss, outputs, examples, *targets)


@jit
def _respond(
    memory: float,
    shrinkage: float,
    coef: np.ndarray,
    hessian: np.ndarray,
    moments: np.ndarray,
    kind: int,
    shape: float,
    outputs: np.ndarray,
    examples: np.ndarray,
    is_learned: np.ndarray,
    y: np.ndarray,
    weight: np.ndarray,
) -> np.ndarray:
    n_experts, n_rows, n_outputs = outputs.shape
    size, decay, row = n_outputs // len(coef), 1 - 1 / memory, ZERO
    combined, f = np.empty((n_rows, n_outputs)), np.empty((n_outputs, n_experts))
    raw, scale = np.empty(n_outputs), np.empty(n_outputs)
    g, h, step = np.empty(n_outputs), np.empty(n_outputs), np.empty(n_experts)
    factor, damping = np.empty((n_experts, n_experts)), np.empty(len(coef))
    scale.fill(1.0)
    damping.fill(_DAMPING)
    for i in range(n_rows):
        _combine(coef, kind, outputs, i, f, combined[i])
        if not is_learned[i]:
            continue
        _combine(coef, kind, examples, row, f, raw)
        if kind > SQUARED:
            _track_scale(moments, kind, memory, raw, y[row], scale)
        row_derivatives(kind, shape, scale, raw, y[row], g, h)
        if kind >= SQUARED:
            _track_variance(moments, kind, y[row], g, h, damping)
            if kind < TWEEDIE:
                for k in range(n_outputs):  # Slices would take seconds to compile.
                    f[k, 0], coef[k, 0] = 0, decay * coef[k, 0]
        elif kind == SOFTMAX:
            _center(f, y[row], g, h)
        for k in range(n_outputs):
            g[k] *= weight_of(weight, row, k)
            h[k] *= weight_of(weight, row, k)
        for group in range(len(coef)):
            ks = group * size, (group + 1) * size
            _add_row(coef[group], hessian[group], decay, shrinkage, f, g, h, *ks, step)
            length = 1.0
            if kind >= TWEEDIE:
                # Logarithms can lie far apart, and a long step among them would swing
                # the total. This ratio is the mean squared length of a row's inputs.
                for e in range(1, n_experts):
                    length += hessian[group, e, e] / (hessian[group, 0, 0] + 1e-300)
            dampings = damping[group], damping[group] * max(length, 1.0)
            _solve(hessian[group], *dampings, factor, step)
            for e in range(n_experts):
                coef[group, e] -= step[e]
        row += 1
    return combined


@jit(forceinline=True)
def _combine(
    coef: np.ndarray,
    kind: int,
    outputs: np.ndarray,
    row: int,
    f: np.ndarray,
    raw: np.ndarray,
) -> None:
    """Write a row's inputs to `f`, and their weighted sums to `raw`."""
    for k in range(len(raw)):
        group = min(k, len(coef) - 1)
        base, total = outputs[0, row, k] if kind >= SQUARED else 0.0, 0.0
        for e in range(len(outputs)):
            f[k, e] = outputs[e, row, k] - base if e or kind < SQUARED else 1.0
            total += coef[group, e] * f[k, e]
        raw[k] = base + total


@jit
def _track_scale(
    moments: np.ndarray,
    kind: int,
    memory: float,
    raw: np.ndarray,
    y: np.ndarray,
    scale: np.ndarray,
) -> None:
    """Follow each target's typical residual, or under a log link its mean."""
    for k in range(len(raw)):
        if np.isnan(y[k]):
            continue
        spread, size = moments[k, _SPREAD], abs(raw[k] - y[k])
        size = min(size, 3 * spread) if spread > 0 else size
        rate = 1 / min(1 + moments[k, _N_ROWS] // 4, memory)
        if kind >= TWEEDIE:
            size = y[k]
            rate = 1 / min(1 + (moments[k, _N_ROWS] + 1) // 4, _VARIANCE_ROWS)
        scale[k] = moments[k, _SPREAD] = spread + rate * (size - spread)


@jit
def _track_variance(
    moments: np.ndarray,
    kind: int,
    y: np.ndarray,
    g: np.ndarray,
    h: np.ndarray,
    damping: np.ndarray,
) -> None:
    """Write each target's `damping`, by the mean of g^2 / h: the variance if h is 1.

    Under a log link, g and h are first put into the target's units, since the mean
    that scaled them changes. Then h grows with y, so mean(g^2) / mean(y) is taken.
    """
    for k in range(len(g)):
        if np.isnan(y[k]):
            continue
        moments[k, _N_ROWS] += 1
        rate = 1 / min(1 + moments[k, _N_ROWS] // 4, _VARIANCE_ROWS)
        unit, squared = 1.0, g[k] * (g[k] / (h[k] + 1e-300))
        if kind >= TWEEDIE:
            unit = moments[k, _SPREAD] + 1e-300
            g[k], h[k] = g[k] * unit, h[k] * unit
            if moments[k, _SPREAD] == 0:  # Zeros alone would send the weights off.
                g[k] = h[k] = 0.0
            squared = g[k] * g[k]
        moments[k, _VARIANCE] += rate * (squared - moments[k, _VARIANCE])
        damping[k] = _DAMPING * moments[k, _VARIANCE] / unit + 1e-200


@jit
def _center(f: np.ndarray, y: np.ndarray, g: np.ndarray, h: np.ndarray) -> None:
    """Centre `f` under the probabilities, which makes the softmax's Hessian f' p f."""
    for k in range(len(h)):
        h[k] = g[k] + y[k]
    for e in range(f.shape[1]):
        mean = 0.0
        for k in range(len(h)):
            mean += h[k] * f[k, e]
        for k in range(len(h)):
            f[k, e] -= mean


@jit
def _add_row(
    coef: np.ndarray,
    hessian: np.ndarray,
    decay: float,
    shrinkage: float,
    f: np.ndarray,
    g: np.ndarray,
    h: np.ndarray,
    first: int,
    stop: int,
    gradient: np.ndarray,
) -> None:
    """Add outputs `first` to `stop` to the lower triangle, and write their gradient."""
    for e in range(len(coef)):
        slope = curvature = 0.0
        for c in range(e + 1):
            hessian[e, c] *= decay
        for k in range(first, stop):
            weighted = h[k] * f[k, e]
            slope, curvature = slope + g[k] * f[k, e], curvature + weighted * f[k, e]
            for c in range(e + 1):
                hessian[e, c] += weighted * f[k, c]
        hessian[e, e] += shrinkage * curvature
        gradient[e] = slope + shrinkage * curvature * coef[e]


@jit
def _solve(
    hessian: np.ndarray, first: float, others: float, factor: np.ndarray, x: np.ndarray
) -> None:
    """Multiply `x` by the inverse of the damped Hessian, through Cholesky's factor.

    `first` and `others` are the dampings of the weights. The factor's diagonal is kept
    inverted. LAPACK's overhead would dwarf ten experts.
    """
    n = len(x)
    for e in range(n):
        damping = others if e else first
        pivot = hessian[e, e] * (1 + 1e-11) + damping  # 1e-11 outweighs rounding.
        for c in range(e):
            entry = hessian[e, c]
            for j in range(c):
                entry -= factor[e, j] * factor[c, j]
            factor[e, c] = entry = entry * factor[c, c]
            pivot -= entry * entry
            x[e] -= entry * x[c]
        factor[e, e] = 1 / np.sqrt(pivot)
        x[e] *= factor[e, e]
    for e in range(n - 1, -1, -1):
        for c in range(e + 1, n):
            x[e] -= factor[c, e] * x[c]
        x[e] *= factor[e, e]


@jit
def mix(kind: int, logits: np.ndarray, first: np.ndarray, second: np.ndarray) -> None:
    """Mix two raw predictions into `first`, whose log-odds are `logits`.

    Classifiers mix probabilities, so that neither side can be sure against the other.
    """
    for i in range(len(first)):
        a, b = _log_sigmoid(logits[i]), _log_sigmoid(-logits[i])
        if kind == SOFTMAX:
            a, b = a - _log_sum_exp(first[i]), b - _log_sum_exp(second[i])
        for k in range(first.shape[1]):
            u, v = first[i, k], second[i, k]
            if kind == SOFTMAX:
                first[i, k] = np.logaddexp(a + u, b + v)
            elif kind == LOGISTIC:
                on_u, on_v = a + _log_sigmoid(u), b + _log_sigmoid(v)
                off = np.logaddexp(on_u - u, on_v - v)
                first[i, k] = np.logaddexp(on_u, on_v) - off
            else:
                first[i, k] = v + np.exp(a) * (u - v)


@jit(forceinline=True)
def _log_sigmoid(x: float) -> float:
    return -np.logaddexp(0.0, -x)


@jit
def _log_sum_exp(x: np.ndarray) -> float:
    top, total = x[0], 0.0
    for value in x:
        top = max(top, value)
    for value in x:
        total += np.exp(value - top)
    return top + np.log(total)
