"""The bins of every feature: made from a sample, and refreshed when they go stale."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated

import numpy as np

from sklip._base.jit import jit, kernel_array
from sklip._base.plain import damaged
from sklip._input.tables import Table
from sklip._sgt.forest import category_bins, quantiles
from sklip._sgt.forest.quantiles import Sample, merge, run_starts
from sklip._sgt.forest.records import MAX_BINS, table_parts

_STALE_SHARE = 0.1
# Cutting takes a dozen copies of its values, so many columns are cut in slabs.
_SLAB_VALUES, _MAX_SLABS = 2**17, 16
_NO_POSITIONS = np.zeros(0, dtype=np.int32), np.zeros(0, dtype=np.int64)


@dataclass(frozen=True)
class Bins:
    """Bins of the *listed* features: those that have been anything but zero.

    Listed feature j has the bins `start[j]` to `start[j + 1]` and, after them, one for
    missing values. Histograms skip the bin of its most `common` value, as LightGBM's
    do, and recover it by subtraction; for sparse rows that is zero. A categorical
    feature has a bin for each code in `categories`, and other codes count as missing.
    """

    n_features: int
    max_bins: int
    uniform: bool
    sparse: bool
    categories: dict[int, np.ndarray]
    features: Annotated[np.ndarray, "listed"]
    start: np.ndarray
    upper: Annotated[np.ndarray, "bins"]
    centre: Annotated[np.ndarray, "bins"]
    low: Annotated[np.ndarray, "listed"]
    high: Annotated[np.ndarray, "listed"]
    common: Annotated[np.ndarray, "listed"]

    @classmethod
    def fit(
        cls, X: Table, categorical: list[int], max_bins: int, *, uniform: bool = False
    ) -> "Bins":
        """Return bins for encoded rows: quantiles, or equal widths if `uniform`."""
        none, is_sparse = np.zeros(0), not isinstance(X, np.ndarray)
        categories = {j: np.zeros(0, dtype=np.int64) for j in categorical}
        features, start = np.zeros(0, dtype=np.int64), np.zeros(1, dtype=np.int64)
        settings = X.shape[1], max_bins, uniform, is_sparse
        empty = cls(*settings, categories, features, start, *[none] * 5)
        return empty.refreshed(X, first=True)

    def retyped(self, categorical: list[int]) -> "Bins":
        """Return these bins after columns without any value have changed their kind."""
        none = np.zeros(0, dtype=np.int64)
        categories = {j: self.categories.get(j, none) for j in categorical}
        return replace(self, categories=categories)

    def widened(self, width: int) -> "Bins":
        """Return these bins with further features that have had no value."""
        blank, new = np.full((1, width), np.nan), np.arange(self.n_features, width)
        return replace(self, n_features=width)._recut(blank, new, first=True)

    def check_loaded(self) -> None:
        if (len(self.n_bins), self.n_bins.sum()) != (len(self.low), len(self.upper)):
            raise damaged("Bins", "its edges are incomplete")

    @cached_property
    def n_bins(self) -> np.ndarray:
        """The bins of each listed feature, not counting the one for missing values."""
        return np.diff(self.start)

    @cached_property
    def position(self) -> np.ndarray:
        """For every feature, its place among the listed ones, or -1."""
        position = np.full(self.n_features, -1, dtype=np.int32)
        position[self.features] = np.arange(len(self.features))
        return position

    @cached_property
    def is_categorical(self) -> np.ndarray:
        return self._has_categories[self.features]

    @property
    def _has_categories(self) -> np.ndarray:
        """For every feature, whether it is categorical."""
        marks = np.zeros(self.n_features, dtype=bool)
        marks[list(self.categories)] = True
        return marks

    @cached_property
    def skipped(self) -> np.ndarray:
        """The bin of each listed feature's common value."""
        return self.locate(self.features, self.common)

    @cached_property
    def arrays(self) -> tuple[np.ndarray, ...]:
        """What the kernels that fill and test histograms read."""
        return self.features, self.start, self.upper, self.skipped, self.is_categorical

    @cached_property
    def nbytes(self) -> int:
        listed = 7 * self.features.nbytes + 2 * self.upper.nbytes
        return listed + self.position.nbytes

    @cached_property
    def _index(self) -> tuple[np.ndarray, ...]:
        return category_bins.index(self.categories)

    def rank_categories(self, X: Table) -> Table:
        """Return `X` with each category's code replaced by its bin."""
        if not self.categories:
            return X
        return category_bins.rank_rows(kernel_array(X, np.float64), self._index)

    def lack_categories(self, X: Table) -> bool:
        """Tell whether `refreshed` should not wait, for categories that have no bin."""
        if not self.categories:
            return False
        return category_bins.are_many_waiting(kernel_array(X, np.float64), self._index)

    def lack_values(self, X: Table) -> bool:
        """Tell whether a number that was constant varies in dense rows."""
        if not isinstance(X, np.ndarray) or not len(j := self._constant):
            return False
        return bool((np.abs(X[:, self.features[j]] - self.low[j]) > 0).any())

    @cached_property
    def _constant(self) -> np.ndarray:
        return np.flatnonzero((self.low == self.high) & ~self.is_categorical)

    @cached_property
    def has_flags(self) -> bool:
        """Whether any feature is categorical or has just two values."""
        return bool((self.is_categorical | (self.n_bins == 2)).any())

    def given_away(self, new: "Bins") -> dict[int, np.ndarray]:
        """Return the bins that `new` has given to other categories, by feature."""
        changed = {
            j: np.flatnonzero(codes != new.categories[j][: len(codes)])
            for j, codes in self.categories.items()
        }
        return {j: bins for j, bins in changed.items() if len(bins)}

    def with_edges(self, j: int, upper: np.ndarray, centre: np.ndarray) -> "Bins":
        """Return these bins with others for the listed feature `j`."""
        first, stop = self.start[j : j + 2]
        growth = (len(upper) - stop + first) * (np.arange(len(self.start)) > j)
        upper = np.r_[self.upper[:first], upper, self.upper[stop:]]
        centre = np.r_[self.centre[:first], centre, self.centre[stop:]]
        return replace(self, start=self.start + growth, upper=upper, centre=centre)

    def codes(self, X: Table) -> np.ndarray:
        """Return the bin of each stored value of ranked rows, as flat uint8."""
        if isinstance(X, np.ndarray):
            return _bin_rows(X, self.features, self.start, self.upper)
        return self.locate(X.indices, X.data)

    def binned(self, X: Table) -> tuple[np.ndarray, ...]:
        """Return `codes`, and for sparse rows the listed features and row starts."""
        if isinstance(X, np.ndarray):
            return self.codes(X), *_NO_POSITIONS
        return self.codes(X), self.position[X.indices], X.indptr.astype(np.int64)

    def locate(self, features: np.ndarray, values: np.ndarray) -> np.ndarray:
        """Return the bin of each pair of a feature and a value."""
        return _bin_pairs(self.position[features], values, self.start, self.upper)

    def _for_all(self, values: np.ndarray) -> np.ndarray:
        """Spread values of the listed features over all features, with zeros."""
        spread = np.zeros(self.n_features)
        spread[self.features] = values
        return spread

    def refreshed(self, X: Table, *, first: bool = False) -> "Bins":
        """Return bins that also suit the recent rows `X`: these, if they still do."""
        stale, categories, is_same = self._outgrown(X), {}, True
        for j, old in self.categories.items():
            # The skipped bin is not stored, so its rows could not be taken out of it.
            kept = self.skipped[self.position[j]] if len(old) else -1
            categories[j] = codes = category_bins.renewed(old, X[:, j], kept)
            stale[j], is_same = first or len(codes) > len(old), is_same and codes is old
        bins = self if is_same else replace(self, categories=categories)
        if not len(columns := np.flatnonzero(stale)):
            return bins
        X, n_values = bins.rank_categories(X), X.size * len(columns) // X.shape[1]
        n_slabs = min(n_values // _SLAB_VALUES + 1, _MAX_SLABS, len(columns))
        for slab in np.array_split(columns, n_slabs):
            bins = bins._recut(X, slab, first)
        return bins

    def _recut(self, X: Table, columns: np.ndarray, first: bool) -> "Bins":
        """Return these bins with new ones for `columns`, from ranked rows."""
        recent = quantiles.sample_columns(X, columns)
        if (is_outlier := quantiles.find_outliers(recent)).any():
            recent = recent.where(self._has_categories[recent.column] | ~is_outlier)
        anchors = self._anchors(columns, recent, X.shape[0], first)
        sample = merge(recent, anchors) if len(anchors.column) else recent
        common, stale = np.zeros(self.n_features), np.zeros(self.n_features, dtype=bool)
        if first and not self.sparse:
            common[columns] = quantiles.modes(sample)
        common[self.features], stale[columns] = self.common, True
        return self._with_columns(sample, stale, common)

    def _outgrown(self, X: Table) -> np.ndarray:
        """Mark features that leave their range: the fewer their bins, the sooner."""
        low, high = self._for_all(self.low), self._for_all(self.high)
        values, columns, _ = table_parts(X)
        n_out = _count_outside(values, columns, (low, high, self.position))
        if not isinstance(X, np.ndarray):
            n_zeros = X.shape[0] - np.bincount(columns, minlength=self.n_features)
            n_out += n_zeros * ((low > 0) | (high < 0))
        is_full = 2 * self.n_bins > self.max_bins
        shares = np.where(is_full, _STALE_SHARE, _STALE_SHARE / 5 * (self.n_bins > 4))
        return n_out > self._for_all(shares * X.shape[0])

    def _anchors(
        self, columns: np.ndarray, recent: Sample, n_rows: int, first: bool
    ) -> Sample:
        """Return values that the new bins of `columns` must cover besides `recent`."""
        # The past weighs half as much as the recent rows.
        weight = np.repeat(np.ceil(n_rows / (2 * self.n_bins)), self.n_bins)
        past = Sample(np.repeat(self.features, self.n_bins), self.centre, weight)
        past = past.where(np.isin(past.column, columns))
        unlisted = columns[self.position[columns] < 0]
        filled = recent.column[run_starts(recent.column)]
        zero = np.setdiff1d(unlisted, filled, assume_unique=True) if first else unlisted
        parts = [past, Sample(zero, np.zeros(len(zero)), np.ones(len(zero)))]
        if not first:
            j = np.flatnonzero(np.isin(self.features, columns))
            ends = self.low[j], self.high[j]
            parts += [Sample(self.features[j], end, np.ones(len(j))) for end in ends]
            for column in np.intersect1d(columns, list(self.categories)).tolist():
                ranks = np.arange(len(self.categories[column]), dtype=np.float64)
                parts.append(Sample(np.full(len(ranks), int(column)), ranks, ranks + 1))
        return merge(*parts)

    def _with_columns(
        self, sample: Sample, stale: np.ndarray, common: np.ndarray
    ) -> "Bins":
        """Return these bins with those of the `stale` features made from `sample`."""
        old = Sample(np.repeat(self.features, self.n_bins), self.centre, self.centre)
        kept = ~stale[old.column]
        parts = [(old.where(kept), self.upper[kept])]
        is_category = self._has_categories[sample.column]
        if is_category.any():
            parts.append(quantiles.quantile_bins(sample.where(is_category), MAX_BINS))
        if not is_category.all():
            cut = quantiles.uniform_bins if self.uniform else quantiles.quantile_bins
            parts.append(cut(sample.where(~is_category), self.max_bins))
        column = np.concatenate([bins.column for bins, _ in parts])
        order = np.argsort(column, kind="stable")
        start = run_starts(column[order])
        features = column[order][start]
        low, high = self._for_all(self.low), self._for_all(self.high)
        firsts = run_starts(sample.column)
        low[stale] = sample.value[firsts]
        high[stale] = np.maximum.reduceat(sample.value, firsts)
        return replace(
            self,
            features=features,
            start=np.append(start, len(column)),
            upper=np.concatenate([upper for _, upper in parts])[order],
            centre=np.concatenate([bins.value for bins, _ in parts])[order],
            low=low[features],
            high=high[features],
            common=common[features],
        )


@jit(inline="always")
def _is_outside(x: float, low: float, high: float, listed: int) -> bool:
    return (x < low) | (x > high) | (np.isnan(x) & (listed < 0))


@jit
def _count_outside(
    values: np.ndarray, columns: np.ndarray, ranges: tuple[np.ndarray, ...]
) -> np.ndarray:
    """Count each feature's values out of range; NaN is one if it is not listed."""
    low, high, listed = ranges
    counts, width = np.zeros(len(low), dtype=np.int64), len(low)
    for k, j in enumerate(columns):
        counts[j] += _is_outside(values[k], low[j], high[j], listed[j])
    for first in range(0, 0 if len(columns) else len(values), width):
        row = values[first : first + width]
        for j in range(width):
            counts[j] += _is_outside(row[j], low[j], high[j], listed[j])
    return counts


@jit
def _bin_rows(
    X: np.ndarray, features: np.ndarray, start: np.ndarray, upper: np.ndarray
) -> np.ndarray:
    """Bisect a tile of rows in step, so that no comparison waits for another."""
    n_rows, width = X.shape
    codes = np.zeros(n_rows * width, dtype=np.uint8)
    values, found = np.empty(64), np.empty(64, dtype=np.uint64)
    for first in range(0, n_rows, 64):
        n = min(64, n_rows - first)
        for j in range(len(features)):
            f, edges = np.uint64(features[j]), upper[start[j] : start[j + 1]]
            if len(edges) <= 2:  # One-hot columns need no search.
                edge, missing = edges[0], np.uint8(len(edges))
                for row in range(np.uint64(first), np.uint64(first + n)):
                    x = X[row, f]
                    codes[row * np.uint64(width) + f] = missing if x != x else x > edge
                continue
            for i in range(n):
                values[i], found[i] = X[np.uint64(first + i), f], 0
            size = len(edges)
            while size > 1:
                half = np.uint64(size // 2)
                for i in range(n):
                    beyond = values[i] > edges[found[i] + half - np.uint64(1)]
                    found[i] += half * np.uint64(beyond)
                size -= size // 2
            for i in range(n):
                code = np.uint64(len(edges)) if np.isnan(values[i]) else found[i]
                codes[np.uint64((first + i) * width) + f] = code
    return codes


@jit
def _bin_pairs(
    listed: np.ndarray, values: np.ndarray, start: np.ndarray, upper: np.ndarray
) -> np.ndarray:
    codes = np.zeros(len(values), dtype=np.uint8)
    for i in range(len(values)):
        j = listed[i]
        if j >= 0:
            found, size = start[j], start[j + 1] - start[j]
            if np.isnan(values[i]):
                found, size = start[j + 1], 0
            while size > 1:
                found += size // 2 * (values[i] > upper[found + size // 2 - 1])
                size -= size // 2
            codes[i] = found - start[j]
    return codes
