"""Cutting a bin finer where the trees' errors gather in it.

A bin holds a fixed share of the rows, so an event that is rarer than that hides inside
one, however many rows come. Its rows then keep large gradients. These *hard* rows are
collected, and a bin that holds far too many of them is cut at their ends and median.
"""

from dataclasses import dataclass, field
from typing import Annotated

import numpy as np

from sklip._base.arrays import to_dense
from sklip._base.jit import jit
from sklip._input.tables import Table
from sklip._sgt.forest.binning import Bins
from sklip._sgt.forest.quantiles import Sample, rounding_starts
from sklip._sgt.forest.records import table_parts

_HARD = 12.0  # times the block's mean squared gradient
# The rows are examined at each doubling from the first number, and dropped at the last.
_FEWEST, _MOST = 12, 96
_MOST_VALUES = 2**16
# A bin is cut if it holds _CROWD hard rows more than _EXCESS times its share.
_CROWD, _EXCESS = 5, 3.5
_FEWEST_BINS = 8
_NONE = np.zeros(0)


@dataclass(eq=False)
class HardRows:
    """The non-zero `values` of `n_rows` hard rows, and their `features`.

    Attributes are replaced, so a shallow copy is a backup.
    """

    n_rows: int = 0
    features: Annotated[np.ndarray, "cells"] = field(default_factory=_NONE.copy)
    values: Annotated[np.ndarray, "cells"] = field(default_factory=_NONE.copy)

    def sharpened(
        self, bins: Bins, X: Table, g: np.ndarray, weight: np.ndarray
    ) -> Bins:
        """Take in the ranked rows of a block, and return `bins` or finer ones."""
        if bins.uniform or bins.max_bins < _FEWEST_BINS:
            return bins
        errors, hard = _find_hard(g, weight)
        if not len(hard):
            return bins
        n_before, self.n_rows = self.n_rows, self.n_rows + len(hard)
        pairs = _pairs(*table_parts(X), len(errors), hard)
        self.features = np.concatenate([self.features, pairs[:, 0]])
        self.values = np.concatenate([self.values, pairs[:, 1]])
        is_full = self.n_rows >= _MOST or len(self.values) > _MOST_VALUES
        stage = (n_before // _FEWEST).bit_length()
        if not is_full and stage == (self.n_rows // _FEWEST).bit_length():
            return bins
        finer = bins
        for feature, values in self._crowds(bins):
            column = to_dense(X[:, [feature]])[:, 0]
            # A block is a small sample, so the hard rows of earlier ones count too.
            earlier = self.values[self.features == feature]
            sizes = np.append(errors / errors.mean(), np.full(len(earlier), _HARD))
            finer = _cut(finer, feature, values, np.append(column, earlier), sizes)
        if is_full or finer is not bins:
            self.n_rows, self.features, self.values = 0, _NONE, _NONE
        return finer

    def _crowds(self, bins: Bins) -> list[tuple[int, np.ndarray]]:
        """Return each feature with a crowded bin, and the sorted values in that."""
        features, values = self.features.astype(np.intp), self.values
        listed, codes = bins.position[features], bins.locate(features, values)
        # A feature with few bins has one for each of its values.
        n_bins = bins.n_bins * (
            ~bins.is_categorical & (2 * bins.n_bins > bins.max_bins)
        )
        crowds = []
        for i in _find_crowds(listed, codes, bins.start, n_bins, self.n_rows):
            own = values[(listed == listed[i]) & (codes == codes[i])]
            crowds.append((int(features[i]), np.sort(own)))
        return sorted(crowds, key=lambda crowd: (crowd[0], crowd[1][0]))


def _cut(
    bins: Bins, feature: int, hard: np.ndarray, column: np.ndarray, errors: np.ndarray
) -> Bins:
    """Cut the bin of the values `hard`, and join others to make room.

    Those are joined in which the values of `column` have the least of the `errors`.
    """
    j = bins.position[feature]
    own = slice(bins.start[j], bins.start[j + 1])
    upper, centre = bins.upper[own], bins.centre[own]
    distinct = np.unique(hard)
    distinct = distinct[rounding_starts(Sample(0 * distinct, distinct, distinct))]
    at = int(np.searchsorted(upper, hard[0]))
    if len(distinct) < 2 or not np.isfinite(gap := np.diff(distinct / 2).min()):
        return bins
    gap *= 0.999  # Half of a step may be another value on a grid.
    # In an outermost bin, a cut on the outer side might have no row beyond it.
    median = distinct[(len(distinct) - 1) // 2]
    points = np.array([hard[0] - gap, median + gap, hard[-1] + gap])
    points = points[int(at == 0) : 2 + int(at < len(upper) - 1)]
    lower = upper[at - 1] if at else -np.inf
    points = np.unique(points[(lower < points) & (points < upper[at])])
    if not len(points):
        return bins
    # The part with the old typical value keeps that, and with it the bin's statistics.
    parts = np.append(points, min(upper[at], np.nextafter(points[-1], np.inf)))
    parts[np.searchsorted(points, centre[at])] = centre[at]
    upper = np.insert(upper, at, points)
    centre = np.r_[centre[:at], parts, centre[at + 1 :]]
    sums = np.bincount(np.searchsorted(upper, column), errors, len(upper) + 1)[:-1]
    sums += 1  # or a run of bins without any error would all become one
    sums[at : at + len(parts)] = np.inf
    while len(upper) > bins.max_bins:
        k = int((sums[:-1] + sums[1:]).argmin())
        sums[k + 1] += sums[k]
        upper, centre, sums = (np.delete(one, k) for one in (upper, centre, sums))
    return bins.with_edges(j, upper, centre)


@jit
def _find_hard(g: np.ndarray, weight: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's weighted sum of squared gradients, and the hard rows."""
    errors, total = np.zeros(g.shape[1]), 0.0
    for k in range(len(g)):
        own = k % len(weight)
        for i in range(len(errors)):
            errors[i] += weight[own, i] * g[k, i] * g[k, i]
    for error in errors:
        total += error
    hard, n = np.empty(_MOST, dtype=np.int64), 0
    for i in range(len(errors)):
        if errors[i] * len(errors) > _HARD * total and n < _MOST:
            hard[n] = i
            n += 1
    return errors, hard[:n]


@jit
def _pairs(
    values: np.ndarray,
    columns: np.ndarray,
    row_start: np.ndarray,
    n_rows: int,
    rows: np.ndarray,
) -> np.ndarray:
    """List the feature and value of each cell of `rows` that is neither 0 nor NaN."""
    width, is_sparse = len(values) // n_rows, len(row_start) > 0
    pairs, n = np.empty((len(values) if is_sparse else len(rows) * width, 2)), 0
    for i in rows:
        first = row_start[i] if is_sparse else i * width
        for k in range(first, row_start[i + 1] if is_sparse else first + width):
            if abs(values[k]) > 0:
                pairs[n, 0] = columns[k] if is_sparse else k - first
                pairs[n, 1] = values[k]
                n += 1
    return pairs[:n]


@jit
def _find_crowds(
    listed: np.ndarray,
    codes: np.ndarray,
    start: np.ndarray,
    n_bins: np.ndarray,
    n_rows: int,
) -> np.ndarray:
    """Return the position of a value in each crowded bin; `n_bins` of 0 bars one."""
    counts, found, n = np.zeros(start[-1]), np.empty(len(codes), dtype=np.int64), 0
    for i, j in enumerate(listed):
        if j >= 0 and n_bins[j]:
            cell = start[j] + codes[i]
            counts[cell] += 1
            if counts[cell] == np.ceil(_CROWD + _EXCESS * n_rows / n_bins[j]):
                found[n] = i
                n += 1
    return found[:n]
