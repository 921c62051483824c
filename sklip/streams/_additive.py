"""A linear model of every column and category, which forgets nothing.

It is a Kalman filter with a diagonal covariance, so a row costs as much as it has
values that are not zero. It adds to the mean of the targets, which is an expert too.
"""

from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Annotated

import numpy as np

from sklip._base.jit import GOLDEN_RATIO, ZERO, jit
from sklip._input.tables import Table
from sklip._sgt.forest.records import table_parts
from sklip._sgt.losses import BuiltinLoss, link, row_derivatives
from sklip.streams._scaling import MAX_TRACKED, Scaling
from sklip.streams._targets import (
    Targets,
    row_weight,
    split_outputs,
    split_shares,
    weight_of,
)

_MAX_COEFFICIENTS = 2**20  # Past that, the columns of a wide table share their slots.
_CATEGORY_SLOTS, _PROBES, _MAX_CREDIT = 2**14, 4, 16
_PRIOR_VARIANCE = 0.3  # over the length of a typical row
_MIN_CURVATURE = 0.01
_MEAN_ROWS = 100_000
# In a wide table, a value's term levels off at so many spreads, as a sigmoid does: one
# long term would shrink the steps of all others. A flag has a term of its own.
_MAX_SCORE = 3.0
# The columns of `Additive.moments`, and the entries of `Additive.totals`.
_COUNT, _CENTER, _SPREAD = range(3)
_N_ROWS, _WEIGHT, _SQUARED_LENGTH = range(3)


@dataclass(frozen=True)
class Additive:
    """`coef` has a row for the intercept, two for each column and one for each key.

    A column's first term says that it is not zero, and its second is its value. Only
    wide tables use the first, since centring would fill in a sparse one: `moments`
    describes the values that are not zero. `keys` is a cache of categories. `unknown`
    is the part of the total weight that each output has missed.
    """

    mean: Annotated[np.ndarray, "outputs"]
    unknown: Annotated[np.ndarray, "outputs"]
    totals: np.ndarray
    moments: np.ndarray
    keys: Annotated[np.ndarray, "keys"]
    credits: Annotated[np.ndarray, "keys"]
    coef: Annotated[np.ndarray, "coefficients", "outputs"]
    variance: Annotated[np.ndarray, "coefficients", "outputs"]

    @classmethod
    def start(cls, n_features: int, n_outputs: int) -> "Additive":
        most = max(_MAX_COEFFICIENTS // (2 * n_outputs), MAX_TRACKED)
        n_slots = min(n_features, most)
        shape, none = (1 + 2 * n_slots, n_outputs), np.zeros(0, np.int64)
        mean, unknown = np.zeros((2, n_outputs))
        own = mean, unknown, np.zeros(3), np.zeros((n_slots, 3))
        return cls(*own, none, none, np.zeros(shape), np.ones(shape))

    def with_categories(self) -> "Additive":
        """Return this model with room for categories."""
        if len(self.keys):
            return self
        n_slots = min(_CATEGORY_SLOTS, max(_MAX_COEFFICIENTS // len(self.mean), 256))
        rows = (0, n_slots), (0, 0)
        return replace(
            self,
            keys=np.full(n_slots, -1),
            credits=np.zeros(n_slots, np.int64),
            coef=np.pad(self.coef, rows),
            variance=np.pad(self.variance, rows, constant_values=1),
        )

    def with_classes(
        self, moved: np.ndarray, n_classes: int, are_labels: bool
    ) -> "Additive":
        variance = np.ones((len(self.variance), n_classes))
        unknown = np.full(n_classes, self.totals[_WEIGHT] * are_labels)
        variance[:, moved], unknown[moved] = self.variance, self.unknown
        return replace(
            self,
            unknown=unknown,
            mean=split_shares(self.mean[None], moved, n_classes)[0],
            coef=split_outputs(self.coef, moved, n_classes),
            variance=variance,
        )

    def widened(self, n_before: int, n_features: int) -> "Additive":
        """Return a copy of this model for more columns."""
        n_slots, first_key = len(self.moments), 1 + 2 * len(self.moments)
        n_new = max(len(self.start(n_features, len(self.mean)).moments) - n_slots, 0)
        # A key depends on the width, so each category moves to a new slot.
        keys, sources = np.full(len(self.keys), -1), np.arange(len(self.keys))
        for slot in np.flatnonzero(self.keys >= 0).tolist():
            code, j = divmod(int(self.keys[slot]), n_before)
            home = _hash(key := j + n_features * code, len(keys))
            place = home + int(keys[home : home + _PROBES].argmin())
            keys[place], sources[place] = key, slot
        rows, at = np.r_[:first_key, first_key + sources], [first_key] * (2 * n_new)
        return Additive(
            self.mean.copy(),
            self.unknown.copy(),
            self.totals.copy(),
            np.pad(self.moments, [(0, n_new), (0, 0)]),
            keys,
            self.credits[sources] * (keys >= 0),
            np.insert(self.coef[rows], at, 0.0, axis=0),
            np.insert(self.variance[rows], at, 1.0, axis=0),
        )

    def relevance(self, n_features: int) -> np.ndarray:
        """Return each numeric column's share of the coefficients' squared scores."""
        rows = slice(1, 1 + 2 * len(self.moments))
        scores = (np.square(self.coef[rows]) / self.variance[rows]).sum(axis=1)
        scores = np.resize(scores[::2] + scores[1::2], n_features)
        return scores / (scores.sum() or 1.0)

    def respond(
        self,
        X: Table,
        Z: np.ndarray,
        scaling: Scaling,
        categorical: list[int],
        targets: Targets,
        loss: BuiltinLoss,
        scale: np.ndarray,
        out: np.ndarray,
    ) -> None:
        """Write the mean and the model's outputs for a row to `out`, then learn it."""
        (n_rows, width), is_wide = X.shape, X.shape[1] > MAX_TRACKED
        roles = _roles(width, tuple(categorical), scaling.clocks)
        if not is_wide:  # `Z` has the codes, but not those of the newest columns.
            has_codes = len(categorical) == scaling.n_categorical
            X = Z if has_codes else np.where(roles == _CATEGORY, X, Z)
        data, indices, indptr = table_parts(X)
        rows = data, indices, indptr if len(indptr) else np.arange(n_rows + 1) * width
        own = self.mean, self.unknown, self.totals, self.moments, self.keys
        model = *own, self.credits, self.coef, self.variance
        _respond(*model, *loss, scale, roles, is_wide, *rows, *targets, out)


_NUMBER, _CATEGORY, _SKIP = range(3)


@lru_cache(maxsize=16)
def _roles(width: int, categorical: tuple, clocks: tuple) -> np.ndarray:
    roles = np.zeros(width, np.int8)
    # A trend that held for hours would be carried on for days.
    roles[list(clocks)] = _SKIP
    roles[list(categorical)] = _CATEGORY
    return roles


@jit
def _respond(
    mean: np.ndarray,
    unknown: np.ndarray,
    totals: np.ndarray,
    moments: np.ndarray,
    keys: np.ndarray,
    credits: np.ndarray,
    coef: np.ndarray,
    variance: np.ndarray,
    kind: int,
    shape: float,
    scale: np.ndarray,
    roles: np.ndarray,
    is_wide: bool,
    data: np.ndarray,
    indices: np.ndarray,
    indptr: np.ndarray,
    is_learned: np.ndarray,
    y: np.ndarray,
    weight: np.ndarray,
    out: np.ndarray,
) -> None:
    n_outputs, first_key, row = len(mean), 1 + 2 * len(moments), ZERO
    room = 1 + 2 * min(len(roles), len(data))
    terms, values = np.empty(room, np.int64), np.empty(room)
    terms[0], values[0] = 0, 1.0
    g, h = np.empty(n_outputs), np.empty(n_outputs)
    w, share = np.empty(n_outputs), np.empty(n_outputs)
    for i in range(len(is_learned)):
        n = ZERO + 1  # The intercept is in place.
        for at in range(indptr[i], indptr[i + 1]):
            x, j = data[at], indices[at] if len(indices) else at - indptr[i]
            if np.isnan(x) or roles[j] == _SKIP:
                continue
            if roles[j] == _CATEGORY:
                slot = _find(keys, j + len(roles) * int(x))
                if slot >= 0:
                    terms[n], values[n], n = first_key + slot, 1.0, n + 1
            elif x != 0 and not is_wide:
                terms[n], values[n], n = 2 + 2 * j, x, n + 1
            elif x != 0:
                n = _add_terms(moments, j % len(moments), x, totals, terms, values, n)
        for k in range(n_outputs):
            # Half a row's worth of each class keeps the mean inside (0, 1).
            share[k] = 1 - unknown[k] / totals[_WEIGHT] if totals[_N_ROWS] else 0.0
            floor = 0.5 / (share[k] * totals[_N_ROWS] + 1)
            out[0, i, k] = out[1, i, k] = link(kind, mean[k], floor * scale[k])
        for t in range(n):
            for k in range(n_outputs):
                out[1, i, k] += coef[terms[t], k] * values[t]
        if not is_learned[i]:
            continue
        _count_row(mean, unknown, totals, y, weight, row, values[:n])
        row_derivatives(kind, shape, scale, out[1, i], y[row], g, h)
        for k in range(n_outputs):  # Before its first row a mean knew nothing.
            w[k] = weight_of(weight, row, k) * (share[k] > 0)
        prior = _PRIOR_VARIANCE / np.sqrt(totals[_SQUARED_LENGTH])
        _update(coef, variance, prior, terms[:n], values[:n], g, h, w)
        # Only now, since a category that is new must count as missing in the outputs.
        if is_wide or len(keys):
            own = moments, keys, credits, coef, variance
            _observe(*own, roles, is_wide, data, indices, indptr[i], indptr[i + 1])
        row += 1


@jit(forceinline=True)
def _add_terms(
    moments: np.ndarray,
    slot: int,
    x: float,
    totals: np.ndarray,
    terms: np.ndarray,
    values: np.ndarray,
    n: int,
) -> int:
    """Add the terms of a wide table's value to the first `n`; return their number."""
    share = min(moments[slot, _COUNT] / max(totals[_N_ROWS], 1.0), 1.0)
    if share < 1:  # or it would repeat the intercept
        terms[n], values[n], n = 1 + 2 * slot, 1 - share, n + 1
    if moments[slot, _SPREAD] > 0:
        score = (x - moments[slot, _CENTER]) / moments[slot, _SPREAD]
        score = min(max(score, -_MAX_SCORE), _MAX_SCORE)
        terms[n], values[n], n = 2 + 2 * slot, score * np.sqrt(share), n + 1
    return n


@jit
def _count_row(
    mean: np.ndarray,
    unknown: np.ndarray,
    totals: np.ndarray,
    y: np.ndarray,
    weight: np.ndarray,
    row: int,
    values: np.ndarray,
) -> None:
    w, length = row_weight(weight, row), 0.0
    totals[_N_ROWS] += 1
    totals[_WEIGHT] = totals[_WEIGHT] * (1 - 1 / _MEAN_ROWS) + w
    for k in range(len(mean)):
        own = weight_of(weight, row, k)
        unknown[k] = unknown[k] * (1 - 1 / _MEAN_ROWS) + w * (own == 0)
        if own > 0:
            rate = own / max(totals[_WEIGHT] - unknown[k], own)
            mean[k] += rate * (y[row, k] - mean[k])
    for value in values:
        length += value * value
    rate = 1 / min(totals[_N_ROWS], 1000.0)
    totals[_SQUARED_LENGTH] += rate * (length - totals[_SQUARED_LENGTH])


@jit
def _update(
    coef: np.ndarray,
    variance: np.ndarray,
    prior: float,
    terms: np.ndarray,
    values: np.ndarray,
    g: np.ndarray,
    h: np.ndarray,
    weight: np.ndarray,
) -> None:
    """Take a Kalman step for each output. `variance` is in units of `prior`."""
    for k in range(len(g)):
        spread, w = 0.0, weight[k]
        for t in range(len(terms)):
            spread += variance[terms[t], k] * values[t] ** 2
        curvature = w * max(h[k], _MIN_CURVATURE)
        gain = prior / (1 + curvature * prior * spread)
        for t in range(len(terms)):
            u = variance[terms[t], k] * values[t]
            coef[terms[t], k] -= gain * w * g[k] * u
            variance[terms[t], k] -= gain * curvature * u * u


@jit
def _observe(
    moments: np.ndarray,
    keys: np.ndarray,
    credits: np.ndarray,
    coef: np.ndarray,
    variance: np.ndarray,
    roles: np.ndarray,
    is_wide: bool,
    data: np.ndarray,
    indices: np.ndarray,
    first: int,
    stop: int,
) -> None:
    """Let the cache see a row's categories, and the moments its numbers."""
    for at in range(first, stop):
        x, j = data[at], indices[at] if len(indices) else at - first
        if np.isnan(x):
            continue
        if roles[j] == _CATEGORY:
            slot = _admit(keys, credits, j + len(roles) * int(x))
            if slot >= 0:
                term = 1 + 2 * len(moments) + slot
                coef[term], variance[term] = 0.0, 1.0
        elif is_wide and x != 0:
            _track(moments, j % len(moments), x)


@jit(forceinline=True)
def _track(moments: np.ndarray, slot: int, x: float) -> None:
    """Follow a centre and a spread of the values as the terms saturate them."""
    moments[slot, _COUNT] += 1
    count, spread = moments[slot, _COUNT], moments[slot, _SPREAD]
    error = min(max(x, -1e300), 1e300) - moments[slot, _CENTER]
    if count == 1:
        moments[slot, _CENTER] = error
    elif spread == 0:
        moments[slot, _SPREAD] = abs(error)
    else:
        # The rates add up fast enough to recover from a first value that is far off.
        rate, limit = max(count**-0.5 / 2, 0.001), _MAX_SCORE * spread
        error = min(max(error, -limit), limit)
        moments[slot, _CENTER] += rate * error
        moments[slot, _SPREAD] += rate * (1.25 * abs(error) - spread)


@jit(forceinline=True)
def _hash(key: int, n_slots: int) -> int:
    """Return the first slot to try, by Fibonacci hashing."""
    return int((key * GOLDEN_RATIO) % 1 * (n_slots - _PROBES))


@jit(forceinline=True)
def _find(keys: np.ndarray, key: int) -> int:
    if len(keys):
        home = _hash(key, len(keys))
        for slot in range(home, home + _PROBES):
            if keys[slot] == key:
                return slot
    return -1


@jit
def _admit(keys: np.ndarray, credits: np.ndarray, key: int) -> int:
    """Count a category, and return the slot that it has newly taken, or -1.

    A hit earns a credit and a rival costs one, so ids that never recur evict only
    each other (Misra and Gries, 1982).
    """
    weakest = home = _hash(key, len(keys))
    for slot in range(home, home + _PROBES):
        if keys[slot] == key:
            credits[slot] = min(credits[slot] + 1, _MAX_CREDIT)
            return -1
        if credits[slot] < credits[weakest]:
            weakest = slot
    if credits[weakest] > 1:
        credits[weakest] -= 1
        return -1
    keys[weakest], credits[weakest] = key, 1
    return weakest
