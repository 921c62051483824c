"""Offsets on top of the trees, which follow a stream from row to row.

Each output and each leaf has one offset for each of three learning rates. A prediction
adds them up, each rate times its `trust`, which is fitted by least squares to the
recent rows. On a steady stream the offsets are only noise, and get none.

Where similar targets come in runs, the offsets that suit the next row mislead a
thousand rows later. So a copy of them is *held* every `horizon` rows, and a second
trust is fitted to that. `predict` turns to it once the first has done worse there.
"""

from dataclasses import dataclass
from typing import Annotated

import numpy as np

from sklip._base.jit import ZERO, jit
from sklip._sgt.forest.forest import Forest
from sklip._sgt.forest.records import HELD, N_OFFSETS, N_RATES, PERIOD
from sklip._sgt.losses import LOGISTIC, SQUARED, apply_link, derivatives
from sklip._sgt.settings import Settings

# For each learning rate: the step and the decay of the output's offset, then of the
# leaves' sum. Steps are for a second derivative of 1.
_RATES = np.array(
    [[0.001, 1, 0.01, 1], [0.02, 0.995, 0.1, 0.995], [0.6, 0.85, 0.3, 0.95]]
)
NEXT_ROW, AHEAD = ZERO, ZERO + 1
_OF_OUTPUT, _OF_LEAVES = ZERO, ZERO + 2  # columns of `_RATES`
# The trust for the next row remembers this many rows. That for rows ahead sees only
# one independent case in each horizon, and remembers this many horizons.
_MEMORY, _HORIZONS = 1000, 30
_RIDGE = (5.0, 20.0)  # in rows
_MOST_TRUST, _LEAST_CURVATURE = 1.5, 0.02
# Held offsets mislead if they add this share to the error, and that of so many rows.
_HARM_SHARE, _HARM_ROWS = 0.005, 10.0

#: What is known of a group of outputs under one link. A first axis of length 2 is for
#: NEXT_ROW and AHEAD. The sums fade, and weights count as shares of `largest_weight`.
GROUP = np.dtype(
    [
        ("trust", "f8", (2, N_RATES)),
        ("gram", "f8", (2, N_RATES, N_RATES)),  # the normal equations for the trust,
        ("moment", "f8", (2, N_RATES)),  # and their right side
        ("weight", "f8", (2,)),
        ("error", "f8", (2,)),
        ("harm", "f8"),  # what the first trust adds to the error of the held offsets
        ("largest_weight", "f8"),
        ("period", "f8"),  # counts the horizons
        ("age", "i8"),  # the rows since this one began
    ],
    align=True,
)


@dataclass(eq=False)
class Offsets:
    """The offsets of the outputs, and their trust. The forest has those of leaves."""

    shared: Annotated[np.ndarray, "outputs"]
    groups: Annotated[np.ndarray, GROUP]

    @classmethod
    def start(cls, settings: Settings) -> "Offsets":
        shared = np.zeros((settings.n_outputs, N_OFFSETS))
        return cls(shared, np.zeros(settings.n_groups, GROUP))

    def trust(self, horizon: int) -> np.ndarray:
        """Return, for each output, the factor of each rate `horizon` rows ahead."""
        by_group = np.array([g["trust"][_trusted(g, horizon)] for g in self.groups])
        return by_group.repeat(len(self.shared) // len(by_group), axis=0)

    def add(
        self, forest: Forest, leaves: np.ndarray, raw: np.ndarray, horizon: int
    ) -> None:
        """Add to `raw` the offsets for rows up to `horizon` ahead."""
        _add(forest.offsets, self.shared, self.groups, horizon, leaves, raw)

    def follow(
        self,
        forest: Forest,
        kind: int,
        horizon: int,
        block: tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray],
    ) -> np.ndarray:
        """Learn a block of leaves, raw outputs, targets and weights, row by row.

        Return the outputs from before each row: for `predict`, and for the next row.
        """
        before, own = np.empty((2, *block[1].shape)), (self.shared, self.groups)
        _follow(forest.offsets, *own, kind, horizon, *block, before)
        return before


@jit(forceinline=True)
def _trusted(group: np.void, horizon: int) -> int:
    """Return which trust serves rows up to `horizon` ahead."""
    error = group["error"][AHEAD]
    tolerated = error * (_HARM_SHARE + _HARM_ROWS / (group["weight"][AHEAD] + 1e-300))
    return AHEAD if horizon > 1 and group["harm"] > tolerated else NEXT_ROW


@jit
def _add(
    offsets: np.ndarray,
    shared: np.ndarray,
    groups: np.ndarray,
    horizon: int,
    leaves: np.ndarray,
    raw: np.ndarray,
) -> None:
    for tree in range(len(leaves)):
        k = tree % len(raw)
        group = groups[k * len(groups) // len(raw)]
        constant, trust, view = 0.0, group["trust"], _trusted(group, horizon)
        for p in range(N_RATES if tree == k else 0):
            constant += trust[view, p] * shared[k, p]
        for i in range(raw.shape[1]):
            total = constant
            for p in range(N_RATES):
                total += trust[view, p] * offsets[leaves[tree, i], p]
            raw[k, i] += total


@jit(forceinline=True)
def _collect(
    offsets: np.ndarray, at: int, period: float, sums: np.ndarray, k: int
) -> None:
    """Add the present and the held offsets in row `at` to `sums[k]`.

    They are copied at the first visit of a period, since only visits change them.
    """
    is_held = offsets[at, PERIOD] == period
    offsets[at, PERIOD] = period
    for p in range(N_RATES):
        held = offsets[at, HELD + p] if is_held else offsets[at, p]
        offsets[at, HELD + p] = held
        sums[k, NEXT_ROW, p] += offsets[at, p]
        sums[k, AHEAD, p] += held


@jit(forceinline=True)
def _weighted(sums: np.ndarray, k: int, view: int, group: np.void, trust: int) -> float:
    total = 0.0
    for p in range(N_RATES):
        total += group["trust"][trust, p] * sums[k, view, p]
    return total


@jit(forceinline=True)
def _fit_trust(
    group: np.void,
    view: int,
    sums: np.ndarray,
    predicted: np.ndarray,
    residuals: np.ndarray,
    w: float,
    kept: float,
    kind: int,
) -> float:
    """Add a row to the normal equations, and sweep them once; return its error."""
    gram, moment, trust, error = group["gram"], group["moment"], group["trust"], 0.0
    for p in range(N_RATES):
        moment[view, p] *= kept
        for q in range(N_RATES):
            gram[view, p, q] *= kept
    for k in range(len(sums)):
        mean, g = predicted[N_RATES + view, k], residuals[N_RATES + view, k]
        h = max(derivatives(kind, 0.5, 1.0, mean, 0.0)[1], _LEAST_CURVATURE)
        target = h * _weighted(sums, k, view, group, view) - g  # as in Newton's method
        error += g * g
        for p in range(N_RATES):
            moment[view, p] += w * sums[k, view, p] * target
            for q in range(N_RATES):
                gram[view, p, q] += w * h * sums[k, view, p] * sums[k, view, q]
    group["weight"][view] = kept * group["weight"][view] + w
    group["error"][view] = kept * group["error"][view] + w * error
    ridge = _RIDGE[view]
    if kind == SQUARED:  # free of the target's units
        ridge *= group["error"][view] / group["weight"][view]
    for p in range(N_RATES):
        rest = moment[view, p]
        for q in range(N_RATES):
            rest -= gram[view, p, q] * trust[view, q] if q != p else 0.0
        best = rest / (gram[view, p, p] + ridge + 1e-300)
        trust[view, p] = min(max(best, 0.0), _MOST_TRUST)
    return error


@jit(forceinline=True)
def _step(
    offsets: np.ndarray, at: int, column: int, g: tuple[float, ...], scale: float
) -> None:
    """Move row `at` against each rate's gradient, by `_RATES` from `column` on."""
    for p in range(N_RATES):
        faded = _RATES[p, column + 1] * offsets[at, p]
        offsets[at, p] = faded - scale * _RATES[p, column] * g[p]


@jit
def _follow(
    offsets: np.ndarray,
    shared: np.ndarray,
    groups: np.ndarray,
    kind: int,
    horizon: int,
    leaves: np.ndarray,
    raw: np.ndarray,
    y: np.ndarray,
    weight: np.ndarray,
    before: np.ndarray,
) -> None:
    n_outputs, n_members = len(raw), len(leaves) // len(raw)
    size, stale = n_outputs // len(groups), N_RATES + 2
    # A row for each rate alone, for each trust, and for the first on held offsets.
    predicted, residuals = np.empty((stale + 1, size)), np.empty((stale + 1, size))
    sums, kept = np.empty((size, 2, N_RATES)), 1 - 1 / _MEMORY
    kept_ahead = 1 - 1 / max(_HORIZONS * float(horizon), _MEMORY)
    most_curvature = 1.0 if kind == SQUARED else 0.25 if kind == LOGISTIC else 0.5
    for number in range(len(groups)):
        group, first = groups[number], number * size
        for i in range(raw.shape[1]):
            trusted = _trusted(group, horizon)
            for k in range(size):
                for p in range(N_RATES):
                    sums[k, NEXT_ROW, p] = sums[k, AHEAD, p] = 0.0
                _collect(shared, first + k, group["period"], sums, k)
                for member in range(n_members):
                    leaf = leaves[member * n_outputs + first + k, i]
                    _collect(offsets, leaf, group["period"], sums, k)
                plain = raw[first + k, i]
                now = plain + _weighted(sums, k, NEXT_ROW, group, NEXT_ROW)
                later = plain + _weighted(sums, k, NEXT_ROW, group, trusted)
                before[0, first + k, i], before[1, first + k, i] = later, now
                for p in range(N_RATES):
                    predicted[p, k] = plain + sums[k, NEXT_ROW, p]
                held = plain + _weighted(sums, k, AHEAD, group, AHEAD)
                predicted[N_RATES + NEXT_ROW, k] = now
                predicted[N_RATES + AHEAD, k] = held
                predicted[stale, k] = plain + _weighted(sums, k, AHEAD, group, NEXT_ROW)
            w = weight[number % len(weight), i]
            if w == 0:
                continue
            group["largest_weight"] = max(kept * group["largest_weight"], w)
            w /= group["largest_weight"]
            for row in range(stale + 1):
                apply_link(kind, predicted, row)
                for k in range(size):
                    residuals[row, k] = predicted[row, k] - y[first + k, i]
            _fit_trust(group, NEXT_ROW, sums, predicted, residuals, w, kept, kind)
            harm = -_fit_trust(
                group, AHEAD, sums, predicted, residuals, w, kept_ahead, kind
            )
            for k in range(size):
                harm += residuals[stale, k] ** 2
                g = residuals[0, k], residuals[1, k], residuals[2, k]
                _step(shared, first + k, _OF_OUTPUT, g, w / most_curvature)
                for member in range(n_members):
                    leaf = leaves[member * n_outputs + first + k, i]
                    _step(
                        offsets, leaf, _OF_LEAVES, g, w / (most_curvature * n_members)
                    )
            group["harm"] = kept_ahead * group["harm"] + w * harm
            group["age"] += 1
            if group["age"] >= horizon:
                group["age"], group["period"] = 0, group["period"] + 1
