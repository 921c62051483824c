"""Linear models that follow a stream at three speeds, as extended Kalman filters.

With terms z, u = P z and c = 1 / (1 + h z.u), a row moves the coefficients of output k
by -c g_k u, and their covariance P by -c h u u'. The outputs share P, under the mean
h of those that are known. The process noise that is then added to P sets the speed.
"""

from dataclasses import dataclass, replace
from typing import Annotated

import numpy as np

from sklip._base.jit import REORDER_SUMS, ZERO, jit
from sklip._sgt.losses import SOFTMAX, BuiltinLoss, row_derivatives
from sklip.streams._scaling import MAX_TRACKED, Scaling, carry_over, sample_rows
from sklip.streams._targets import (
    Targets,
    known_medians,
    row_weight,
    split_outputs,
    weight_of,
)

PROCESS_NOISE = np.array([1e-6, 1e-4, 1e-2])
# A confident mistake has almost no curvature, and would get an unbounded step.
_MIN_CURVATURE = 0.02
_MIN_SHARE = 0.005  # of the rows, for a category or a gap to get an indicator
_MIN_INDICATORS = 16
_NEW_CLASS_LOGIT = -3.0
# What a term takes from its column. Values from 0 on stand for that category.
_ONE, _NUMBER, _IS_MISSING = -3, -2, -1
_VALUES = 2**32


@dataclass(frozen=True)
class Filters:
    """Term t takes `values[t]` from the tracked column `slots[t]`; term 0 is constant.

    `keys` names each term by its column in the table, which outlasts a new choice.
    """

    slots: Annotated[np.ndarray, "terms"]
    values: Annotated[np.ndarray, "terms"]
    keys: Annotated[np.ndarray, "terms"]
    coef: Annotated[np.ndarray, "filters", "outputs", "terms"]
    covariance: Annotated[np.ndarray, "filters", "terms", "terms"]

    @classmethod
    def start(cls, scaling: Scaling, Z: np.ndarray, n_outputs: int) -> "Filters":
        """Return filters that know nothing yet, with terms for the scaled rows `Z`."""
        slots, values = _choose_terms(scaling, sample_rows(Z))
        keys = np.append(0, _name(scaling.columns[slots[1:]], values[1:]))
        coef = np.zeros((len(PROCESS_NOISE), n_outputs, len(slots)))
        covariance = np.tile(np.eye(len(slots)), (len(PROCESS_NOISE), 1, 1))
        return cls(slots, values, keys, coef, covariance)

    def learn_afresh(
        self, Z: np.ndarray, targets: Targets, loss: BuiltinLoss, scale: np.ndarray
    ) -> None:
        """Learn the first rows of a stream, from an intercept that suits them."""
        if loss.has_log_link:
            self.coef[:, :, 0] = np.log(scale)
        elif not loss.has_logits:
            self.coef[:, :, 0] = known_medians(targets.y)
        unused = np.empty((len(self.coef), *targets.y.shape))
        self.respond(Z, targets, loss, scale, unused)

    def resumed(self, old: "Filters") -> "Filters":
        """Return these filters with what `old` knows of the terms that both have."""
        _, before, after = np.intersect1d(old.keys, self.keys, return_indices=True)
        covariance = self.covariance.copy()
        shared = old.covariance[:, before[:, None], before]
        covariance[:, after[:, None], after] = shared
        coef = carry_over(old.coef, old.keys, self.keys, 0.0)
        return replace(self, coef=coef, covariance=covariance)

    def with_classes(self, moved: np.ndarray, n_classes: int) -> "Filters":
        coef = split_outputs(self.coef, moved, n_classes)
        coef[:, np.setdiff1d(np.arange(n_classes), moved), 0] = _NEW_CLASS_LOGIT
        return replace(self, coef=coef)

    def respond(
        self,
        Z: np.ndarray,
        targets: Targets,
        loss: BuiltinLoss,
        scale: np.ndarray,
        out: np.ndarray,
        drifts: bool = True,
    ) -> None:
        """Write each filter's outputs for a row to `out`, and then learn the row."""
        own = self.slots, self.values, self.coef, self.covariance
        noise = PROCESS_NOISE if drifts else np.zeros(len(PROCESS_NOISE))
        _filter(*own, noise, *loss, scale, Z, *targets, out)


def _choose_terms(scaling: Scaling, Z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return a constant, the numbers, and the commonest categories and gaps."""
    is_gap, is_categorical = np.isnan(Z), scaling.is_categorical
    numeric = np.flatnonzero(~is_categorical)
    # A cell that could have an indicator is named by its slot and its value at once.
    is_marked = np.where(is_categorical, ~is_gap, is_gap & ~is_gap.all(axis=0))
    codes = np.where(is_gap, _IS_MISSING, Z * is_categorical).astype(np.int64)
    marked = _name(np.arange(Z.shape[1]), codes)[is_marked]
    names, counts = np.unique(marked, return_counts=True)
    best = np.argsort(-counts, kind="stable")
    best = best[: max(MAX_TRACKED - len(numeric), _MIN_INDICATORS)]
    names = names[np.sort(best[counts[best] >= _MIN_SHARE * len(Z)])]
    terms = np.concatenate([[0], _name(numeric, _NUMBER), names])
    slots, values = np.divmod(terms, _VALUES)
    return slots, values + _ONE


def _name(column: np.ndarray, value: np.ndarray | int) -> np.ndarray:
    return column * _VALUES + (value - _ONE)


@jit(forceinline=True)
def _term(row: np.ndarray, slot: int, value: int) -> float:
    if value == _ONE:
        return 1.0
    if np.isnan(row[slot]):  # A missing number stands at its mean.
        return 1.0 * (value == _IS_MISSING)
    if value == _NUMBER:
        return row[slot]
    return 1.0 * (value >= 0 and row[slot] == value)


@jit(fastmath=REORDER_SUMS)
def _filter(
    slots: np.ndarray,
    values: np.ndarray,
    coef: np.ndarray,
    covariance: np.ndarray,
    noise: np.ndarray,
    kind: int,
    shape: float,
    scale: np.ndarray,
    Z: np.ndarray,
    is_learned: np.ndarray,
    y: np.ndarray,
    weight: np.ndarray,
    out: np.ndarray,
) -> None:
    n_filters, n_outputs, n_terms = coef.shape
    z, u, row = np.empty(n_terms), np.empty(n_terms), ZERO
    g, h = np.empty(n_outputs), np.empty(n_outputs)
    for i in range(len(Z)):
        for t in range(n_terms):
            z[t] = _term(Z[i], slots[t], values[t])
        for f in range(n_filters):
            for k in range(n_outputs):
                total = 0.0
                for t in range(n_terms):
                    total += coef[f, k, t] * z[t]
                out[f, i, k] = total
        if not is_learned[i]:
            continue
        for f in range(n_filters):
            row_derivatives(kind, shape, scale, out[f, i], y[row], g, h)
            curvature, n_known = 0.0, 0
            for k in range(n_outputs):
                g[k] *= weight_of(weight, row, k)
                curvature += h[k] * weight_of(weight, row, k)
                n_known += weight_of(weight, row, k) > 0
            # Half the sum over the classes is, for two of them, the logistic value.
            curvature /= 2 if kind == SOFTMAX else max(n_known, 1)
            curvature = max(curvature, _MIN_CURVATURE * row_weight(weight, row))
            _update(coef[f], covariance[f], noise[f], z, g, curvature, u)
        row += 1


@jit(fastmath=REORDER_SUMS)
def _update(
    coef: np.ndarray,
    P: np.ndarray,
    noise: float,
    z: np.ndarray,
    g: np.ndarray,
    h: float,
    u: np.ndarray,
) -> None:
    n_terms, variance = len(z), 0.0
    u[:] = 0.0
    for s in range(n_terms):  # P is symmetric, and most indicators are zero.
        value = z[s]
        if value != 0:
            for t in range(n_terms):
                u[t] += value * P[s, t]
    for t in range(n_terms):
        variance += z[t] * u[t]
    c = 1 / (1 + h * max(variance, 0.0))
    for k in range(len(g)):
        step = c * g[k]
        for t in range(n_terms):
            coef[k, t] -= step * u[t]
    # Both factors of a product are scaled alike, so that rounding keeps P symmetric.
    root = np.sqrt(c * h)
    for t in range(n_terms):
        u[t] *= root
    for s in range(n_terms):
        value = u[s]
        for t in range(n_terms):
            P[s, t] -= value * u[t]
        if P[s, s] < 1:  # A term that stays at zero must not gather noise without end.
            P[s, s] += noise
