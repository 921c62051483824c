"""The compiled coordinate descent behind every SVM dual.

It maximises ``b'alpha - alpha'H alpha / 2`` over the box ``0 <= alpha <= upper``, with

    H[i, k] = signs[i] signs[k] (B[i, k] + left[i] . right[k]).

B is a kernel matrix, or X X' for dense or CSR rows X, which is never formed. The
low-rank term carries the bias, implicit centring and the stretch along a prior.
"""

import numpy as np

from sklip._common.jit import jit

MATRIX, DENSE_ROWS, SPARSE_ROWS = 0, 1, 2


@jit(inline="always")
def _dot(matrix: np.ndarray, i: int, vector: np.ndarray) -> float:
    total = 0.0
    for j in range(len(vector)):
        total += matrix[i, j] * vector[j]
    return total


@jit(inline="always")
def _add(total: np.ndarray, factor: float, matrix: np.ndarray, i: int) -> None:
    for j in range(len(total)):
        total[j] += factor * matrix[i, j]


@jit(fastmath={"reassoc", "contract"})
def descend(
    layout: int,
    dense: np.ndarray,
    csr: tuple[np.ndarray, np.ndarray, np.ndarray],
    left: np.ndarray,
    right: np.ndarray,
    signs: np.ndarray,
    curvature: np.ndarray,
    gradient: np.ndarray,
    alpha: np.ndarray,
    upper: np.ndarray,
    tol: float,
    max_updates: int,
    seed: int,
) -> int:
    """Improve `alpha` in place, in random sweeps; return the number of updates.

    `gradient` is ``b - H alpha`` on entry and `curvature` is the diagonal of H. Sparse
    rows come in `csr`, as (data, indices, indptr), and `dense` then gives their width.
    """
    data, indices, indptr = csr
    n = len(alpha)
    # The change of B (signs alpha) or, for rows, of the weight vector.
    moved = np.zeros(dense.shape[1])
    moved_low_rank = np.zeros(left.shape[1])
    order = np.arange(n)
    updates, before = 0, -1
    while before < updates < max_updates:  # It also ends after an idle sweep.
        before = updates
        for position in range(n):
            # A Fisher-Yates shuffle in step with the sweep. Its 31-bit congruential
            # generator is local, so that threads share no random state.
            seed = (seed * 1103515245 + 12345) & 0x7FFFFFFF
            other = position + ((seed * (n - position)) >> 31)
            i = order[other]
            order[other], order[position] = order[position], i

            value = _dot(left, i, moved_low_rank)
            if layout == MATRIX:
                value += moved[i]
            elif layout == DENSE_ROWS:
                value += _dot(dense, i, moved)
            else:
                for p in range(indptr[i], indptr[i + 1]):
                    value += data[p] * moved[indices[p]]
            slope = gradient[i] - signs[i] * value
            bound = upper[i] if slope > 0 else 0.0
            if abs(slope) < tol or alpha[i] == bound:
                continue

            new = bound
            if curvature[i] > 0:
                new = min(max(alpha[i] + slope / curvature[i], 0.0), upper[i])
            step = (new - alpha[i]) * signs[i]
            alpha[i] = new
            updates += 1
            _add(moved_low_rank, step, right, i)
            if layout == SPARSE_ROWS:
                for p in range(indptr[i], indptr[i + 1]):
                    moved[indices[p]] += step * data[p]
            else:
                _add(moved, step, dense, i)
    return updates
