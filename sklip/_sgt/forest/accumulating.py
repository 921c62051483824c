"""Kernels that add rows to the histograms of their leaves."""

import numpy as np

from sklip._base.jit import GOLDEN_RATIO, jit
from sklip._sgt.forest.intrinsics import add_at, prefetch
from sklip._sgt.forest.records import Layout

# Rows by which six-sum histograms are fetched early: they outgrow the cache.
_LOOK_AHEAD = 3


@jit
def _dense_cells(
    codes: np.ndarray,
    features: np.ndarray,
    skipped: np.ndarray,
    first_cells: np.ndarray,
    cells: np.ndarray,
    cell_start: np.ndarray,
) -> None:
    """List, row by row, the histogram cells of one group of trees to add to."""
    used = np.empty((len(first_cells), 3), dtype=np.uint32)
    n_used = 0
    for j in range(len(first_cells)):
        if first_cells[j] >= 0:
            used[n_used, 0], used[n_used, 1] = features[j], first_cells[j]
            used[n_used, 2] = skipped[j]
            n_used += 1
    n_rows = len(cell_start) - 1
    width, n = len(codes) // n_rows, np.uint64(0)
    for i in range(n_rows):
        row = np.uint64(i * width)
        for k in range(n_used):
            code = codes[row + used[k, 0]]
            cells[n] = used[k, 1] + code
            n += np.uint64(code != used[k, 2])  # A branch here is often mispredicted.
        cell_start[i + 1] = n


@jit
def _sparse_cells(
    binned: tuple[np.ndarray, ...],
    skipped: np.ndarray,
    first_cells: np.ndarray,
    cells: np.ndarray,
    cell_start: np.ndarray,
) -> None:
    (codes, listed, row_start), n = binned, 0
    for i in range(len(row_start) - 1):
        for k in range(row_start[i], row_start[i + 1]):
            j = listed[k]
            if j >= 0 and first_cells[j] >= 0 and codes[k] != skipped[j]:
                cells[n] = first_cells[j] + codes[k]
                n += 1
        cell_start[i + 1] = n


@jit
def _choose_rows(
    stats: np.ndarray, block: tuple, least: float, clock: int, rows: np.ndarray
) -> int:
    """List the rows to learn: one with |g| < `least` has the chance |g| / `least`.

    Chosen or not, each adds its weight to its leaf; a pass of its own would cost more.
    """
    leaves, g, weight = block
    n, draw = np.uint64(0), (clock * GOLDEN_RATIO) % 1.0
    for i in range(len(g)):
        stats[leaves[i]]["weight"] += weight[i]
        rows[n] = i
        n += np.uint64((abs(g[i]) >= least * draw) & (weight[i] > 0))
        draw += GOLDEN_RATIO
        draw -= np.float64(draw >= 1.0)
    return int(np.int64(n))


@jit
def accumulate(
    stats: np.ndarray,
    histograms: np.ndarray,
    layout: Layout,
    binned: tuple[np.ndarray, ...],
    leaves: np.ndarray,
    derivatives: tuple[np.ndarray, ...],
    min_gradient: float,
    clock: int,
    first_tree: int,
    stop_tree: int,
) -> np.ndarray:
    """Add a block of rows to a range of trees; return the leaves now due for a test.

    `binned` holds the bin of each value, then for sparse rows its listed feature and
    the row starts. `derivatives` holds g, h and the weights, as `Forest.update` says.
    """
    (codes, _, row_start), (g, h, weight) = binned, derivatives
    features, _, _, skipped, _, first_cells = layout
    n_trees, n_rows = leaves.shape
    group_size, n_sums = n_trees // len(first_cells), histograms.shape[2]
    pool, slot_size = histograms.reshape(-1), histograms.shape[1] * n_sums
    cells = np.empty(len(codes) + 1, dtype=np.uint32)
    cell_start = np.zeros(n_rows + 1, dtype=np.uint64)
    rows = np.empty(n_rows, dtype=np.uint32)
    due = np.empty(min(len(stats), (stop_tree - first_tree) * n_rows), dtype=np.int32)
    n_due = 0
    for t in range(first_tree, stop_tree):
        if t == first_tree or t % group_size == 0:
            own = first_cells[t // group_size]
            if len(row_start):
                _sparse_cells(binned, skipped, own, cells, cell_start)
            else:
                _dense_cells(codes, features, skipped, own, cells, cell_start)
        gs, hs, ws = g[t % len(g)], h[t % len(h)], weight[t % len(weight)]
        at = leaves[t]
        n_chosen = _choose_rows(stats, (at, gs, ws), min_gradient, clock + t, rows)
        for k in range(n_chosen):
            i = rows[min(k + _LOOK_AHEAD, n_chosen - 1)]
            base = stats[at[i]]["slot"] * slot_size
            if base >= 0 and n_sums == 6:
                for c in range(cell_start[i], cell_start[i + 1]):
                    prefetch(pool, base + 6 * cells[c])  # A cell may straddle two
                    prefetch(pool, base + 6 * cells[c] + 5)  # lines of the cache.
            i = rows[k]
            leaf, w = stats[at[i]], ws[i]
            # A row kept by chance stands for those left out, so the sums are unbiased.
            size = abs(gs[i])
            scale = w * min_gradient / size if 0 < size < min_gradient else w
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
            if leaf["count"] == 1:  # A slot is zeroed only when it is first used.
                pool[base : base + slot_size].fill(0.0)
            if n_sums == 6:
                for c in range(cell_start[i], cell_start[i + 1]):
                    add_at(pool, base + 6 * cells[c], terms)
            else:
                for c in range(cell_start[i], cell_start[i + 1]):
                    add_at(pool, base + 3 * cells[c], (w, gi, gi * gi))
    return due[:n_due]
