"""Kernels that add rows to the histograms of their leaves."""

import numpy as np

from sklip._common.jit import jit
from sklip._forest.intrinsics import add_at, prefetch

_GOLDEN_RATIO = 0.6180339887498949
# Rows by which six-sum histograms are fetched early: they outgrow the cache.
_LOOK_AHEAD = 3


@jit
def _dense_cells(
    codes: np.ndarray,
    features: np.ndarray,
    skipped: np.ndarray,
    offsets: np.ndarray,
    cells: np.ndarray,
    cell_start: np.ndarray,
) -> None:
    """List, row by row, the histogram cells of one group of trees to add to."""
    used = np.empty((len(offsets), 3), dtype=np.uint32)
    n_used = 0
    for j in range(len(offsets)):
        if offsets[j] >= 0:
            used[n_used, 0], used[n_used, 1] = features[j], offsets[j]
            used[n_used, 2] = skipped[j]
            n_used += 1
    n_rows = len(cell_start) - 1
    width, n = len(codes) // n_rows, np.uint64(0)
    for i in range(n_rows):
        row = np.uint64(i * width)
        for k in range(n_used):
            code = codes[row + used[k, 0]]
            cells[n] = used[k, 1] + code
            n += np.uint64(code != used[k, 2])
        cell_start[i + 1] = n


@jit
def _sparse_cells(
    codes: np.ndarray,
    listed: np.ndarray,
    row_start: np.ndarray,
    skipped: np.ndarray,
    offsets: np.ndarray,
    cells: np.ndarray,
    cell_start: np.ndarray,
) -> None:
    n = 0
    for i in range(len(row_start) - 1):
        for k in range(row_start[i], row_start[i + 1]):
            j = listed[k]
            if j >= 0 and offsets[j] >= 0 and codes[k] != skipped[j]:
                cells[n] = offsets[j] + codes[k]
                n += 1
        cell_start[i + 1] = n


@jit
def _choose_rows(
    g: np.ndarray, weight: np.ndarray, least: float, clock: int, rows: np.ndarray
) -> int:
    """List the rows to learn: one with |g| < `least` has the chance |g| / `least`."""
    n, draw = np.uint64(0), (clock * _GOLDEN_RATIO) % 1.0
    for i in range(len(g)):
        rows[n] = i
        n += np.uint64((abs(g[i]) >= least * draw) & (weight[i] > 0))
        draw += _GOLDEN_RATIO
        draw -= np.float64(draw >= 1.0)
    return int(np.int64(n))


@jit
def accumulate(
    stats: np.ndarray,
    histograms: np.ndarray,
    codes: np.ndarray,
    listed: np.ndarray,
    row_start: np.ndarray,
    features: np.ndarray,
    skipped: np.ndarray,
    offsets: np.ndarray,
    leaves: np.ndarray,
    g: np.ndarray,
    h: np.ndarray,
    weight: np.ndarray,
    min_gradient: float,
    clock: int,
    first_tree: int,
    stop_tree: int,
) -> np.ndarray:
    """Add a block of rows to a range of trees; return the leaves now due for a test.

    Tree t reads row t modulo the height of `g`, `h` and `weight`. Each row of `offsets`
    serves an equal run of trees, and gives each listed feature's first cell, or -1.
    """
    n_trees, n_rows = leaves.shape
    group_size, n_sums = n_trees // len(offsets), histograms.shape[2]
    pool, slot_size = histograms.reshape(-1), histograms.shape[1] * n_sums
    cells = np.empty(len(codes) + 1, dtype=np.uint32)
    cell_start = np.zeros(n_rows + 1, dtype=np.uint64)
    rows = np.empty(n_rows, dtype=np.uint32)
    due = np.empty(min(len(stats), (stop_tree - first_tree) * n_rows), dtype=np.int32)
    n_due = 0
    for t in range(first_tree, stop_tree):
        if t == first_tree or t % group_size == 0:
            own = offsets[t // group_size]
            if len(row_start):
                _sparse_cells(codes, listed, row_start, skipped, own, cells, cell_start)
            else:
                _dense_cells(codes, features, skipped, own, cells, cell_start)
        gs, hs, ws, at = (
            g[t % len(g)],
            h[t % len(h)],
            weight[t % len(weight)],
            leaves[t],
        )
        n_chosen = _choose_rows(gs, ws, min_gradient, clock + t, rows)
        for k in range(n_chosen):
            i = rows[min(k + _LOOK_AHEAD, n_chosen - 1)]
            base = stats[at[i]]["slot"] * slot_size
            for c in range(cell_start[i], cell_start[i + (base >= 0 and n_sums == 6)]):
                prefetch(pool, base + 6 * cells[c])
                prefetch(pool, base + 6 * cells[c] + 5)
            i = rows[k]
            leaf, w = stats[at[i]], ws[i]
            # A row kept by chance stands for those left out, so the sums are unbiased.
            scale = (
                w * min_gradient / abs(gs[i]) if 0 < abs(gs[i]) < min_gradient else w
            )
            gi, hi = scale * gs[i], scale * hs[i]
            terms = (w, gi, gi * gi, hi, gi * hi, hi * hi)
            for s in range(6):
                leaf["sums"][s] += terms[s]
            leaf["count"] += 1
            if leaf["count"] == leaf["due"]:
                due[n_due] = at[i]
                n_due += 1
            if leaf["slot"] < 0:
                continue
            base = leaf["slot"] * slot_size
            if leaf["count"] == 1:
                for c in range(slot_size):
                    pool[np.uint64(base + c)] = 0.0
            if n_sums == 6:
                for c in range(cell_start[i], cell_start[i + 1]):
                    add_at(pool, base + 6 * cells[c], terms)
            else:
                for c in range(cell_start[i], cell_start[i + 1]):
                    add_at(pool, base + 3 * cells[c], (w, gi, gi * gi))
    return due[:n_due]
