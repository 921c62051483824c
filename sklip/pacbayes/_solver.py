"""The box-constrained quadratic programme that every SVM here comes down to.

Maximise ``targets'alpha - alpha'H alpha / 2`` over ``0 <= alpha <= C``, where
``H[i, k] = signs[i] signs[k] (B[i, k] + extra[i] . extra[k])``.

B is a kernel matrix, or X X' for dense or CSR rows X, which is never formed. The
low-rank term carries the bias, implicit centring and the stretch along a prior.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.random import Generator
from scipy import sparse

from sklip._base.jit import REORDER_SUMS, jit, kernel_array

MATRIX, DENSE_ROWS, SPARSE_ROWS = range(3)
_NO_CSR = (np.empty(0), np.empty(0, dtype=np.int64), np.empty(0, dtype=np.int64))
_SWEEPS = 20  # The most updates a row in one round, which keeps a round short.
WORKING_SET = 512  # Rows whose block of B stays in the processor's cache.


class Gram(Protocol):
    """A matrix B that is read one working set of rows at a time."""

    diagonal: np.ndarray
    working_set: int  # The most rows that `restrict` takes.
    primal: bool  # Whether `restrict` gives feature rows, rather than a block of B.
    # B is what `restrict` describes, plus left @ right.T for this pair.
    low_rank: tuple[np.ndarray, np.ndarray]

    def restrict(self, active: np.ndarray) -> Any:
        """Return what describes ``B[active][:, active]``."""

    def dot(self, active: np.ndarray, coef: np.ndarray) -> np.ndarray:
        """Return ``B[:, active] @ coef``."""


def _layout(block: Any, primal: bool) -> tuple[int, np.ndarray, Any]:
    """Return a block as the first three arguments of `_descend`."""
    if not sparse.issparse(block):
        return DENSE_ROWS if primal else MATRIX, kernel_array(block, float), _NO_CSR
    csr = (block.data, block.indices.astype(np.int64), block.indptr.astype(np.int64))
    return SPARSE_ROWS, np.empty((0, block.shape[1])), csr


def solve_matrix(
    H: np.ndarray,
    targets: np.ndarray,
    upper: np.ndarray,
    tol: float,
    max_iter: int,
    seed: int,
) -> np.ndarray:
    """Solve a small dual whose matrix is at hand, in `max_iter` updates a row."""
    n = len(targets)
    alpha, no_extra = np.zeros(n), np.empty((n, 0))
    _descend(
        *_layout(H, primal=False),
        no_extra,
        no_extra,
        np.ones(n),
        kernel_array(H.diagonal(), float),
        kernel_array(targets, float),
        alpha,
        kernel_array(upper, float),
        tol,
        max_iter * n,
        seed,
    )
    return alpha


@dataclass
class Solver:
    """Coordinate descent on working sets of the worst violators.

    It stops when no slope that points into the box reaches `tol`, or after `max_iter`
    updates a row. `poll` is called between working sets, and may raise to stop it.
    """

    tol: float
    max_iter: int
    seed: int
    poll: Callable[[], None] = lambda: None
    n_iter: int = 0  # The most updates a row that a solve has taken so far.

    def path(
        self,
        gram: Gram,
        signs: np.ndarray,
        extra: np.ndarray,
        targets: np.ndarray,
        costs: np.ndarray,
        shares: np.ndarray | float = 1.0,
    ) -> list[np.ndarray]:
        """Return the solution for each of the rising `costs`, warm-starting each.

        A row's cost is multiplied by its entry in `shares`.
        """
        alpha, gradient = np.zeros(len(signs)), targets.astype(np.float64)
        solutions = []
        for C in costs:
            upper = np.full(len(signs), C * shares)
            self._improve(gram, signs, extra, alpha, gradient, upper)
            solutions.append(alpha.copy())
        return solutions

    def _improve(
        self,
        gram: Gram,
        signs: np.ndarray,
        extra: np.ndarray,
        alpha: np.ndarray,
        gradient: np.ndarray,
        C: np.ndarray,
    ) -> None:
        """Move `alpha` to the optimum in place, keeping `gradient` in step."""
        rng = np.random.default_rng(self.seed)
        left, right = (np.hstack([part, extra]) for part in gram.low_rank)
        curvature = signs**2 * (gram.diagonal + (extra**2).sum(axis=1))
        budget = self.max_iter * len(alpha)
        while budget > 0:
            self.poll()
            active, worst = _working_set(alpha, gradient, C, gram.working_set, rng)
            if worst < self.tol:
                break
            new = alpha[active]
            updates = _descend(
                *_layout(gram.restrict(active), gram.primal),
                left[active],
                right[active],
                signs[active],
                curvature[active],
                gradient[active],
                new,
                C[active],
                max(self.tol, worst / 10),
                min(budget, _SWEEPS * len(active)),
                int(rng.integers(2**31)),
            )
            budget -= updates
            moved = new != alpha[active]
            if not moved.any():
                break
            active, new = active[moved], new[moved]
            step = signs[active] * (new - alpha[active])
            alpha[active] = new
            change = gram.dot(active, step) + extra @ (step @ extra[active])
            gradient -= signs * change
        self.n_iter = max(self.n_iter, self.max_iter - max(budget, 0) // len(alpha))


def _working_set(
    alpha: np.ndarray, gradient: np.ndarray, C: np.ndarray, size: int, rng: Generator
) -> tuple[np.ndarray, float]:
    """Return the rows to work on next, and the steepest slope into the box."""
    rise = np.where(alpha < C, gradient, -np.inf)
    fall = np.where(alpha > 0, -gradient, -np.inf)
    violation = np.maximum(rise, fall)
    worst = violation.max()
    if len(alpha) <= min(size, WORKING_SET):
        return np.arange(len(alpha)), worst
    # Rows that are held firmly at a bound are unlikely to move in this round.
    active = np.flatnonzero(violation > -worst / 2)
    if len(active) > size:
        # The worst violators are alike, and on their own they zigzag. Rows inside
        # the box can move either way to make room for them.
        inside = np.flatnonzero((alpha > 0) & (alpha < C) & (violation > 0))
        violation[rng.permutation(inside)[: size * 3 // 4]] = np.inf
        active = active[np.argpartition(-violation[active], size - 1)[:size]]
    return active, worst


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


@jit(fastmath=REORDER_SUMS)
def _descend(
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

    The low-rank term of H is ``left[i] . right[k]``; `curvature` is its diagonal.
    `gradient` is ``targets - H alpha`` on entry. Sparse rows come in `csr`, as (data,
    indices, indptr), and `dense` then gives their width.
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
