"""Votes of the nearest among the latest rows, under a metric that is learned.

One scan from the newest row to the oldest serves every span. A column gains weight in
the metric where, among a row's neighbours, those that differ more in that column also
differ more in their target, as in ReliefF (Kononenko, 1994).
"""

from dataclasses import dataclass, replace
from typing import Annotated

import numpy as np

from sklip._base.jit import jit
from sklip._sgt.losses import BuiltinLoss, link
from sklip.streams._scaling import Scaling, carry_over
from sklip.streams._targets import (
    NEW_ROWS,
    Targets,
    row_weight,
    split_outputs,
    split_shares,
    weight_of,
)

SPANS = np.array([NEW_ROWS, 400, 2**62])  # The last is cut to the window.
_N_NEIGHBORS = 8
_FLOOR = 0.05  # added to a share of the votes before its logarithm is taken
_METRIC_RATE, _METRIC_DECAY = 0.2, 0.98
_IMPORTANCE_POWER, _IMPORTANCE_FLOOR = 0.5, 0.1
_MISMATCH = 2.0  # the mean squared difference of two standardised numbers
_NEGLIGIBLE = 1e-3  # of the largest weight; such columns are not scanned
_TILE, _FAR = 64, np.int32(2**31 - 1)


@dataclass
class Neighbors:
    """The first `size` rows, oldest first, and room for those until the next refresh.

    `evidence` holds the sum of each column's signal, and of its square, since then.
    """

    size: int
    points: Annotated[np.ndarray, "tracked", "rows"]
    y: Annotated[np.ndarray, "rows"]
    weight: Annotated[np.ndarray, "rows"]
    log_weights: Annotated[np.ndarray, "tracked"]
    metric: Annotated[np.ndarray, "tracked"]
    evidence: np.ndarray

    @classmethod
    def start(
        cls,
        scaling: Scaling,
        points: np.ndarray,
        targets: Targets,
        room: int,
        log_weights: np.ndarray,
        importances: np.ndarray,
    ) -> "Neighbors":
        """Hold the scaled `points`. The metric leans on the trees' `importances`."""
        n_rows, width = len(points) + room, points.shape[1]
        prior = importances[scaling.columns] + _IMPORTANCE_FLOOR / len(importances)
        metric = np.exp(log_weights) * prior**_IMPORTANCE_POWER * (scaling.factor > 0)
        metric[scaling.is_categorical] *= _MISMATCH
        metric /= metric.max(initial=1e-300)
        metric[metric < _NEGLIGIBLE] = 0
        self = cls(
            0,
            np.zeros((width, n_rows), np.float32),
            np.zeros((n_rows, targets.y.shape[1])),
            np.zeros((n_rows, targets.weight.shape[1])),
            log_weights,
            metric.astype(np.float32),
            np.zeros((2, width)),
        )
        self._append(points, targets)
        return self

    def learned_log_weights(self, old: np.ndarray, new: np.ndarray) -> np.ndarray:
        """Step along each column's t-statistic, and return it for the `new` columns."""
        score = self.evidence[0] / np.sqrt(self.evidence[1] + 1e-12)
        score -= score @ self.metric / (self.metric.sum() or 1.0)  # Only ratios count.
        moved = _METRIC_DECAY * self.log_weights + _METRIC_RATE * score
        return carry_over(moved, old, new, 0.0)

    def with_classes(self, moved: np.ndarray, n_classes: int) -> "Neighbors":
        weight = self.weight
        if weight.shape[1] > 1:  # New labels are unknown for these rows.
            weight = split_outputs(weight, moved, n_classes)
        return replace(self, y=split_shares(self.y, moved, n_classes), weight=weight)

    def respond(
        self,
        queries: np.ndarray,
        scaling: Scaling,
        window: int,
        targets: Targets,
        loss: BuiltinLoss,
        scale: np.ndarray,
        out: np.ndarray,
    ) -> None:
        """Write each span's vote on a row to `out`, and then add the row.

        Where no neighbour knows an output, `out` stays as it is.
        """
        size, is_learned = self.size, targets.is_learned
        if len(targets.y):
            self._append(targets.learned(queries), targets)
        own = self.points, self.y, self.weight, self.metric, self.evidence
        rows = queries, scaling.is_categorical, is_learned
        _respond(*own, size, window, loss.kind, scale, *rows, out)

    def _append(self, points: np.ndarray, targets: Targets) -> None:
        rows = slice(self.size, self.size + len(points))
        if self.weight.shape[1] < targets.weight.shape[1]:
            self.weight = self.weight.repeat(targets.weight.shape[1], axis=1)
        self.points[:, rows], self.y[rows] = points.T, targets.y
        self.weight[rows], self.size = targets.weight, rows.stop


@jit
def _respond(
    points: np.ndarray,
    y: np.ndarray,
    weight: np.ndarray,
    metric: np.ndarray,
    evidence: np.ndarray,
    size: int,
    window: int,
    kind: int,
    scale: np.ndarray,
    queries: np.ndarray,
    is_categorical: np.ndarray,
    is_learned: np.ndarray,
    out: np.ndarray,
) -> None:
    distances = np.empty(points.shape[1], np.float32)
    nearest, best = np.empty(_N_NEIGHBORS, np.int64), np.empty(_N_NEIGHBORS, np.float32)
    work, scanned = np.empty(_N_NEIGHBORS), _group_columns(metric, is_categorical)
    bits, best_bits = distances.view(np.int32), best.view(np.int32)
    tiles = np.empty(len(distances) // _TILE + 1, np.int32)
    for i in range(len(queries)):
        oldest, stop = max(size - window, 0), size
        _measure(points, queries[i], metric, scanned, oldest, size, distances)
        best_bits[:] = _FAR
        for span in range(len(SPANS)):
            first = max(size - SPANS[span], oldest)
            _select(bits, first, stop, tiles, nearest, best_bits)
            n_found, stop = min(size - first, _N_NEIGHBORS), first
            _vote(y, weight, nearest, best, n_found, kind, scale, work, out[span, i])
        if is_learned[i]:
            if size - oldest >= _N_NEIGHBORS:
                rows = points, y, weight, size, nearest
                _weigh(*rows, is_categorical, scale, work, evidence)
            size += 1


@jit(fastmath={"contract"})
def _measure(
    points: np.ndarray,
    x: np.ndarray,
    metric: np.ndarray,
    scanned: np.ndarray,
    first: int,
    stop: int,
    distances: np.ndarray,
) -> None:
    """Write the squared distances from `x` of rows `first` to `stop`.

    Memory sets the pace, so each pass takes four columns. Unsigned positions spare
    Numba its test for negative ones, which would keep it from vectorising.
    """
    for p in range(np.uint64(first), np.uint64(stop)):
        distances[p] = 0
    for group in range(len(scanned)):
        a, b = scanned[group, 1], scanned[group, 2]
        c, d = scanned[group, 3], scanned[group, 4]
        xa, xb, xc, xd = x[a], x[b], x[c], x[d]
        # A group is filled up by repeating its first column.
        wa, wb = metric[a], metric[b] * (b != a)
        wc, wd = metric[c] * (c != a), metric[d] * (d != a)
        if scanned[group, 0]:
            for p in range(np.uint64(first), np.uint64(stop)):
                distances[p] += (
                    wa * (points[a, p] != xa)
                    + wb * (points[b, p] != xb)
                    + wc * (points[c, p] != xc)
                    + wd * (points[d, p] != xd)
                )
        else:
            for p in range(np.uint64(first), np.uint64(stop)):
                da, db = points[a, p] - xa, points[b, p] - xb
                dc, dd = points[c, p] - xc, points[d, p] - xd
                distances[p] += (
                    wa * da * da + wb * db * db + wc * dc * dc + wd * dd * dd
                )


@jit
def _select(
    distances: np.ndarray,
    first: int,
    stop: int,
    tiles: np.ndarray,
    nearest: np.ndarray,
    best: np.ndarray,
) -> None:
    """Merge rows `first` to `stop` into the sorted `nearest`. Ties go to the newest.

    Each tile of rows offers its least distance, and the least offer is taken until it
    is too far. That needs few branches, whose mispredictions would set the pace.
    `distances` and `best` are the bits of floats that are not negative. Those sort as
    integers do, and the least of some integers is found by vector instructions.
    """
    n_tiles = (stop - first + _TILE - 1) // _TILE
    for tile in range(n_tiles):
        end = stop - tile * _TILE
        tiles[tile] = _least(distances, max(end - _TILE, first), end)
    for _ in range(_N_NEIGHBORS):
        least = _least(tiles, np.int64(0), n_tiles)
        if least >= best[-1]:
            break
        tile, rank = 0, _N_NEIGHBORS - 1
        while tiles[tile] != least:
            tile += 1
        end = row = stop - tile * _TILE
        while distances[row - 1] != least:
            row -= 1
        while rank > 0 and best[rank - 1] > least:
            best[rank], nearest[rank] = best[rank - 1], nearest[rank - 1]
            rank -= 1
        best[rank], nearest[rank], distances[row - 1] = least, row - 1, _FAR
        tiles[tile] = _least(distances, max(end - _TILE, first), end)


@jit
def _least(values: np.ndarray, first: int | np.int64, stop: int) -> np.int32:
    least = _FAR
    for at in range(np.uint64(first), np.uint64(stop)):
        least = min(least, values[at])
    return least


@jit
def _group_columns(metric: np.ndarray, is_categorical: np.ndarray) -> np.ndarray:
    """Return the columns that have weight in fours of one kind, led by that kind."""
    groups, n_groups = np.empty((len(metric), 5), np.int64), 0
    for kind in range(2):
        n = 0
        for j in range(len(metric)):
            if metric[j] > 0 and is_categorical[j] == kind:
                n_groups += n % 4 == 0
                groups[n_groups - 1, 0] = kind
                for place in range(1 + n % 4, 5 if n % 4 == 0 else 2 + n % 4):
                    groups[n_groups - 1, place] = j
                n += 1
    return groups[:n_groups]


@jit
def _vote(
    y: np.ndarray,
    weight: np.ndarray,
    nearest: np.ndarray,
    best: np.ndarray,
    n_found: int,
    kind: int,
    scale: np.ndarray,
    closeness: np.ndarray,
    out: np.ndarray,
) -> None:
    """Write the raw output of a vote in which a row counts by distance ** -4."""
    for r in range(n_found):
        closeness[r] = ((best[0] + 1e-4) / (best[r] + 1e-4)) ** 2
    for k in range(len(out)):
        total, votes = 0.0, 1e-300
        for r in range(n_found):
            w = closeness[r] * weight_of(weight, nearest[r], k)
            if w > 0:
                total, votes = total + w * y[nearest[r], k], votes + w
        if votes > 1e-300 or not n_found:
            out[k] = link(kind, total / votes, _FLOOR * scale[k])


@jit
def _weigh(
    points: np.ndarray,
    y: np.ndarray,
    weight: np.ndarray,
    row: int,
    nearest: np.ndarray,
    is_categorical: np.ndarray,
    scale: np.ndarray,
    errors: np.ndarray,
    evidence: np.ndarray,
) -> None:
    """Add each column's covariance of difference and error over the neighbours."""
    mean = 0.0
    for r in range(_N_NEIGHBORS):
        error = 0.0
        for k in range(y.shape[1]):
            if weight_of(weight, row, k) and weight_of(weight, nearest[r], k):
                error += ((y[nearest[r], k] - y[row, k]) / scale[k]) ** 2
        errors[r] = np.sqrt(error)
        mean += errors[r]
    mean, w = mean / _N_NEIGHBORS, row_weight(weight, row)
    for j in range(len(points)):
        signal, x = 0.0, points[j, row]
        for r in range(_N_NEIGHBORS):
            other = points[j, nearest[r]]
            difference = 1.0 * (other != x) if is_categorical[j] else abs(other - x)
            signal += (errors[r] - mean) * difference
        evidence[0, j] += w * signal
        evidence[1, j] += (w * signal) ** 2
