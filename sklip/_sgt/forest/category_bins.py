"""Which categories of a column have a bin. An array lists their codes, bin by bin."""

import numpy as np

from sklip._base.jit import jit
from sklip._sgt.forest.records import MAX_BINS

_MIN_COUNT = 3
# Bins change hands if the categories that wait for one hold this share of the rows, and
# are this many times as frequent as those that would lose theirs.
_WAITING_SHARE, _ADVANTAGE = 0.05, 4.0
_N_COUNTERS = 4096
_LISTED = 2**14  # A larger code is found by bisection, which is slower than a table.


def renewed(codes: np.ndarray, column: np.ndarray, kept: int) -> np.ndarray:
    """Return `codes` with the frequent categories of `column`, or as they are.

    When no bin is left, those of absent categories are given away, except bin `kept`.
    """
    column = column[~np.isnan(column)].astype(np.int64)
    new, counts = np.unique(column[~np.isin(column, codes)], return_counts=True)
    room, least = MAX_BINS - len(codes), 1
    if column.max(initial=0) >= MAX_BINS:  # Leave room for those that turn frequent.
        room, least = (3 * room + 3) // 4, _MIN_COUNT
    new = new[np.argsort(-counts, kind="stable")][: np.count_nonzero(counts >= least)]
    if not len(new):
        return codes
    absent = np.flatnonzero(~np.isin(codes, column))
    if len(new) > room and _have_moved_on(codes, column, new[:room]):
        # Small codes are mostly those that came first.
        given = absent[absent != kept]
        given = given[np.argsort(codes[given], kind="stable")][: len(new) - room]
        codes = codes.copy() if len(given) else codes
        codes[given] = new[room : room + len(given)]
    return np.append(codes, new[:room]) if room else codes


def _have_moved_on(codes: np.ndarray, column: np.ndarray, placed: np.ndarray) -> bool:
    """Tell whether categories without a bin have taken the place of some that have one.

    Among many categories of one frequency, some are always absent by chance. So both
    kinds are picked on the first half of the rows, and counted on the second.
    """
    first, second = np.split(column, [len(column) // 2])
    waiting = np.setdiff1d(first, np.append(codes, placed))
    absent = np.setdiff1d(codes, first)
    won, lost = (np.count_nonzero(np.isin(second, kind)) for kind in (waiting, absent))
    is_many = won >= max(_WAITING_SHARE * len(second), 2 * _MIN_COUNT)
    return bool(is_many and won * len(absent) > _ADVANTAGE * (lost + 1) * len(waiting))


def index(categories: dict[int, np.ndarray]) -> tuple[np.ndarray, ...]:
    """Return the columns, tables of the bins of their small codes, and ordered codes.

    The tables are joined, and each ends in NaN. The ordered codes, and after them their
    bins, have a padded row for each column.
    """
    sizes = np.array([c[c < _LISTED].max(initial=-1) + 2 for c in categories.values()])
    start = np.append(0, np.cumsum(sizes))
    table = np.full(start[-1], np.nan, dtype=np.float32)
    ordered = np.full((len(categories), MAX_BINS + 1), np.inf)
    bins = np.zeros(ordered.shape, dtype=np.uint8)
    for j, codes in enumerate(categories.values()):
        small, order = np.flatnonzero(codes < _LISTED), np.argsort(codes)
        table[start[j] + codes[small]] = small
        ordered[j, : len(codes)], bins[j, : len(codes)] = codes[order], order
    return np.array(list(categories)), start, table, ordered, bins


@jit
def rank_rows(X: np.ndarray, index: tuple[np.ndarray, ...]) -> np.ndarray:
    """Return `X` with each code replaced by its bin, or by NaN if it has none."""
    (columns, start, table, codes, bins), ranked = index, X.copy()
    for j, f in enumerate(columns):
        first, last = start[j], start[j + 1] - 1
        for i in range(len(X)):
            code = X[i, f]
            if not code >= _LISTED:
                at = first + int(code) if 0 <= code < last - first else last
                ranked[i, f] = table[np.uint64(at)]
                continue
            at, half = 0, (MAX_BINS + 1) // 2
            while half:
                at += half * (code >= codes[j, at + half])
                half //= 2
            ranked[i, f] = bins[j, at] if codes[j, at] == code else np.nan
    return ranked


@jit
def are_many_waiting(X: np.ndarray, index: tuple[np.ndarray, ...]) -> bool:
    """Tell, roughly and quickly, whether frequent categories of a column lack a bin."""
    least = _MIN_COUNT + 1 + len(X) // 1000
    counts, ranked = np.empty(_N_COUNTERS, dtype=np.int32), rank_rows(X, index)
    for f in index[0]:
        n_waiting = n_frequent = 0
        for i in range(len(X)):
            if np.isnan(ranked[i, f]) and not np.isnan(X[i, f]):
                if not n_waiting:
                    counts.fill(0)
                at, n_waiting = int(X[i, f]) % _N_COUNTERS, n_waiting + 1
                counts[at] += 1
                n_frequent += counts[at] >= least
        if n_frequent >= _WAITING_SHARE * len(X):
            return True
    return False
