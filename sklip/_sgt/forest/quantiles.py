"""Cutting many columns into bins at once, from weighted samples of their values."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from sklip._input.outliers import counted_ranges
from sklip._input.tables import Table

# Just past halfway, so that rounding cannot decide the side of a value at the middle.
_EDGE_POSITION = 0.5 + 2e-7
# Rounding spans at most this share of a value, or of its column's range, and this much.
_ROUNDING, _NARROW = 1e-6, 1e-4
_LEAST_RANGE = 1e-8  # as a share of the values, so that a constant may be rounded too


class Sample(NamedTuple):
    """Values of several columns, with the number of rows that each stands for."""

    column: np.ndarray
    value: np.ndarray
    weight: np.ndarray

    def where(self, keep: np.ndarray) -> "Sample":
        if keep.dtype == bool and keep.all():
            return self
        return Sample(self.column[keep], self.value[keep], self.weight[keep])


def run_starts(*keys: np.ndarray) -> np.ndarray:
    """Return the positions at which any of the sorted `keys` takes a new value."""
    new = np.zeros(len(keys[0]), dtype=bool)
    new[:1] = True
    for key in keys:
        new[1:] |= key[1:] != key[:-1]
    return np.flatnonzero(new)


def _distinct(sample: Sample) -> Sample:
    if len(starts := run_starts(sample.column, sample.value)) == len(sample.column):
        return sample
    counts = np.add.reduceat(sample.weight, starts)
    return Sample(sample.column[starts], sample.value[starts], counts)


def merge(*samples: Sample) -> Sample:
    """Join samples into one with distinct values, sorted by column and value."""
    joined = Sample(*map(np.concatenate, zip(*samples, strict=True)))
    return _distinct(joined.where(np.lexsort((joined.value, joined.column))))


def sample_columns(X: Table, columns: np.ndarray) -> Sample:
    """Return the distinct values of `columns`, sorted, without the missing ones."""
    if isinstance(X, np.ndarray):
        values = np.sort(X.T[columns], axis=1).ravel()
        sample = Sample(np.repeat(columns, len(X)), values, np.ones(len(values)))
        return _distinct(sample.where(~np.isnan(values)))
    part = sparse.coo_array(X[:, columns])
    stored = Sample(columns[part.col], part.data, np.ones(part.nnz))
    n_zeros = X.shape[0] - np.bincount(part.col, minlength=len(columns))
    zeros = Sample(columns, np.zeros(len(columns)), n_zeros.astype(np.float64))
    return merge(stored.where(~np.isnan(part.data)), zeros.where(n_zeros > 0))


def modes(sample: Sample) -> np.ndarray:
    """Return the most common value of each column."""
    starts = run_starts(sample.column)
    sizes = np.diff(starts, append=len(sample.column))
    top = np.repeat(np.maximum.reduceat(sample.weight, starts), sizes)
    best = sample.where(sample.weight == top)
    return best.value[run_starts(best.column)]


def find_outliers(sample: Sample) -> np.ndarray:
    """Mark outliers: they would stretch equal bins, and hide a change of range."""
    bounds = np.append(run_starts(sample.column), len(sample.column))
    ranges = counted_ranges(sample.value, sample.weight, bounds)
    low, high = np.repeat(ranges, np.diff(bounds), axis=1)
    return (sample.value < low) | (sample.value > high)


def rounding_starts(sample: Sample) -> np.ndarray:
    """Return where each run of sorted values starts that differ only by rounding.

    An edge inside one would send a value to either side, according to its dtype. A run
    is narrow by float32's precision, beside the column's range, and beside 1. So a long
    chain of close values is none, and times and large integers keep their digits.
    """
    starts, value = run_starts(sample.column), sample.value / 2  # against overflow
    sizes = np.diff(starts, append=len(value))
    low, high = value[starts], value[starts + sizes - 1]
    # In a column of both signs, what should be zero has the error of the larger values.
    size = np.maximum(np.abs(value), np.repeat(np.minimum(-low, high), sizes))
    spread = np.maximum(np.repeat(high - low, sizes), _LEAST_RANGE * size)
    width = np.minimum(_ROUNDING * np.minimum(2 * size, spread), _NARROW)
    is_first = np.append(True, np.diff(value) > width[1:])
    is_first[starts] = True
    if (first := np.flatnonzero(is_first)).size == len(value):
        return first
    lengths = np.diff(first, append=len(value))
    is_chain = value[first + lengths - 1] - value[first] > width[first]
    return np.flatnonzero(is_first | np.repeat(is_chain, lengths))


def quantile_bins(sample: Sample, limit: int) -> tuple[Sample, np.ndarray]:
    """Return a typical value and the upper edge of each bin, at most `limit` a column.

    A value weighs at most two bins, so that a common one gets a bin to itself and
    leaves the rest to the others.
    """
    runs = rounding_starts(sample)
    greatest = np.maximum.reduceat(sample.value, runs)
    sample = sample.where(runs)._replace(weight=np.add.reduceat(sample.weight, runs))
    starts = run_starts(sample.column)
    sizes = np.diff(starts, append=len(sample.column))
    weight = np.where(np.repeat(sizes <= limit, sizes), 1.0, sample.weight)
    for _ in range(6):  # Each cap lowers the total, and so the next cap.
        cap = np.ceil(2 * np.add.reduceat(weight, starts) / limit)
        if (np.maximum.reduceat(weight, starts) <= cap).all():
            break
        weight = np.minimum(weight, np.repeat(cap, sizes))
    middle = np.cumsum(weight) - weight / 2
    middle -= np.repeat(middle[starts] - weight[starts] / 2, sizes)
    share = middle / np.repeat(np.add.reduceat(weight, starts), sizes)
    first = run_starts(sample.column, np.floor(share * limit))
    last = np.append(first[1:], len(share)) - 1
    below, above = greatest[last], sample.value[np.append(first[1:], 0)]
    upper = below * (1 - _EDGE_POSITION) + above * _EDGE_POSITION
    upper = np.where((below <= upper) & (upper < above), upper, below)
    upper[last.searchsorted(starts + sizes - 1)] = np.inf
    return sample.where((first + last) // 2), upper


def uniform_bins(sample: Sample, n_bins: int) -> tuple[Sample, np.ndarray]:
    """Return the centre and the upper edge of `n_bins` equal bins for each column."""
    starts = run_starts(sample.column)
    low = sample.value[starts, None]
    width = (np.maximum.reduceat(sample.value, starts)[:, None] - low) / n_bins
    upper = low + width * np.arange(1, n_bins + 1)
    centres = upper - width / 2
    upper += _NARROW * width  # Round values lie on the edges, and must keep their side.
    upper[:, -1] = np.inf
    keep = ((width > 0) | np.isinf(upper)).ravel()
    column = np.repeat(sample.column[starts], n_bins)
    bins = Sample(column, centres.ravel(), np.ones(len(column)))
    return bins.where(keep), upper.ravel()[keep]
