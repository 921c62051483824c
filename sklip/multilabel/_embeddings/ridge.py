"""Ridge regression under the kernel exp(-squared distance), with held-out residuals.

Each solver returns the centres' coefficients, and for each row the residual of a fit
on all the other rows or, given `groups`, on the other groups. The targets must be
centred, since there is no intercept.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Annotated, Any, TypeAlias

import numpy as np
from scipy import linalg, sparse

from sklip._base.arrays import Matrix, row_blocks, to_csr
from sklip._base.jit import jit
from sklip.multilabel._embeddings.scaling import squared_lengths
from sklip.multilabel._search.kernels import CSRArrays, add_sparse_product, csr_arrays
from sklip.multilabel._search.metrics import single

#: Starts a pass over these training rows, which yields blocks with their positions.
Passes: TypeAlias = Callable[[np.ndarray], Iterable[tuple[np.ndarray, Matrix]]]

_BATCH_ROWS = 512
_JITTER = 1e-4  # of the diagonal, which keeps a float32 factor from failing


@dataclass
class Centres:
    """The points with which the kernel compares rows, dense or sparse as those are."""

    points: Annotated[Matrix, "centres"]

    def __post_init__(self) -> None:
        self.shape, self.size = self.points.shape, self.points.shape[0]
        self._double = self.points.astype(np.float64, copy=False)
        self._squares = squared_lengths(self._double)
        if sparse.issparse(self.points):
            self._by_column = csr_arrays(to_csr(self.points.T), np.float64)

    def closeness(self, X: Matrix) -> np.ndarray:
        """Return minus the squared distance of each row to each centre."""
        if isinstance(X, np.ndarray):
            result = (2 * X) @ self._double.T
        else:
            result = np.zeros((X.shape[0], self.size))
            add_sparse_product(csr_arrays(2 * X, np.float64), self._by_column, result)
        result -= self._squares
        result -= squared_lengths(X)[:, None]
        return result

    def kernel(self, X: Matrix | None = None) -> np.ndarray:
        """Return the kernel of each row, or else of each centre, with each centre."""
        closeness = self.closeness(self._double if X is None else X)
        return np.exp(closeness, out=closeness)


def _inverse_factor(matrix: np.ndarray, diagonal: float | np.ndarray) -> np.ndarray:
    """Return lower triangular R with R'R = inv(matrix + diagonal I), in place."""
    matrix.flat[:: len(matrix) + 1] += diagonal
    # The transpose of a symmetric matrix is the same one, in LAPACK's order.
    matrix = matrix if matrix.flags.f_contiguous else matrix.T
    factor = linalg.cholesky(matrix, lower=True, overwrite_a=True, check_finite=False)
    invert = linalg.get_lapack_funcs("trtri", [factor])
    return invert(factor, lower=True, overwrite_c=True)[0]


def _solve(inverse_factor: np.ndarray, right: np.ndarray) -> np.ndarray:
    multiply = linalg.get_blas_funcs("trmm", [inverse_factor])
    half = multiply(1.0, inverse_factor, right, lower=True)
    return multiply(1.0, inverse_factor, half, lower=True, trans_a=True)


def _members(groups: np.ndarray) -> list[np.ndarray]:
    """Return the rows of each group."""
    order = groups.argsort(kind="stable")
    return np.split(order, np.flatnonzero(np.diff(groups[order])) + 1)


def solve_exactly(
    kernel: np.ndarray,
    targets: np.ndarray,
    penalty: float,
    groups: np.ndarray | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """Solve with every row as a centre. `kernel` is overwritten."""
    factor = _inverse_factor(kernel, penalty)
    coefficients = _solve(factor, targets)
    residuals = coefficients / squared_lengths(factor.T)[:, None]
    for rows in [] if groups is None else _members(groups):
        if len(rows) > 1:  # Its block of the inverse takes the diagonal's place.
            part = factor[:, rows]
            residuals[rows] = np.linalg.solve(part.T @ part, coefficients[rows])
    return coefficients, residuals


def solve_on_centres(
    passes: Passes,
    centres: Centres,
    targets: np.ndarray,
    penalty: float,
    groups: np.ndarray | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """Solve with fewer centres than rows (Nyström's method), in two passes."""
    gram = centres.kernel().T
    gram *= penalty
    moments = np.zeros((centres.size, targets.shape[1]))
    for rows, X in passes(np.arange(len(targets))):
        kernel = centres.kernel(X).T
        gram = linalg.blas.dsyrk(1.0, kernel, 1.0, gram, lower=True, overwrite_c=True)
        moments += kernel @ targets[rows]
    # Centres that nearly coincide would leave the matrix singular within rounding.
    factor = _inverse_factor(gram, 1e-13 * np.trace(gram))
    coefficients = _solve(factor, moments)
    residuals = np.empty_like(targets)

    def whitened(some: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        for rows, X in passes(some):
            kernel = centres.kernel(X).T
            residuals[rows] = targets[rows] - kernel.T @ coefficients
            yield rows, linalg.blas.dtrmm(1.0, factor, kernel, lower=1, overwrite_b=1).T

    _hold_out(whitened, residuals, centres.size, groups)
    return coefficients, residuals


def solve_linearly(
    X: sparse.csr_array,
    targets: np.ndarray,
    penalty: float,
    groups: np.ndarray | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """Solve for a coefficient on each column and, last, on a constant, in float32."""
    X = sparse.hstack([X, np.ones((X.shape[0], 1))], format="csr", dtype=np.float32)
    size, by_row, by_column = X.shape[1], csr_arrays(X, np.float64), X.T.tocsr()
    gram = np.empty((size, size), np.float32)
    for rows in row_blocks(size, size, 2**18):  # Sums over many rows need float64.
        sums = np.zeros(gram[rows].shape)
        add_sparse_product(csr_arrays(by_column[rows], np.float64), by_row, sums)
        gram[rows] = sums
    factor = _inverse_factor(gram, np.maximum(penalty, _JITTER * gram.diagonal()))
    coefficients = np.ascontiguousarray(_solve(factor, X.T @ targets))
    residuals = np.empty_like(targets)

    def whitened(some: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        for rows in (some[block] for block in row_blocks(len(some), size, 2**20)):
            residuals[rows] = targets[rows] - X[rows] @ coefficients
            root = np.zeros((len(rows), size), np.float32)
            _add_upper_product(csr_arrays(X[rows], np.float32), factor.T, root)
            yield rows, root

    _hold_out(whitened, residuals, size, groups)
    return coefficients, residuals


@jit
def _add_upper_product(left: CSRArrays, upper: np.ndarray, total: np.ndarray) -> None:
    """Add `left @ upper` to `total`. Reading only the triangle halves the time."""
    values, columns, starts = left
    for i in range(len(total)):
        for p in range(starts[i], starts[i + 1]):
            value, first = values[p], columns[p]
            out, row = total[i, first:], upper[first, first:]
            for j in range(len(row)):
                out[j] += value * row[j]


def _hold_out(
    whitened: Passes, residuals: np.ndarray, size: int, groups: np.ndarray | None
) -> None:
    """Write the held-out `residuals` of a regression on `size` features.

    `whitened` yields rows W of the hat matrix's root, and writes in-sample residuals.
    """
    if groups is None:
        for rows, root in whitened(np.arange(len(residuals))):
            residuals[rows] /= 1 - squared_lengths(root)[:, None]
        return
    # A group's held-out residuals are inv(I - W W') times its in-sample ones.
    _, codes, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    is_large = sizes > size
    # Small groups share a product with the factor, which is slow for few rows.
    batches = np.where(
        is_large, -1 - np.arange(len(sizes)), sizes.cumsum() // _BATCH_ROWS
    )
    for batch in _members(batches[codes]):
        if is_large[codes[batch[0]]]:  # Woodbury's identity gives a smaller system.
            system, right = np.eye(size), np.zeros((size, residuals.shape[1]))
            for rows, root in whitened(batch):
                system -= root.T @ root
                right += root.T @ residuals[rows]
            change = np.linalg.solve(system, right)
            for rows, root in whitened(batch):
                residuals[rows] += root @ change
            continue
        root = np.vstack([part for _, part in whitened(batch)])
        for own in _members(codes[batch]):
            system = np.eye(len(own)) - root[own] @ root[own].T
            residuals[batch[own]] = np.linalg.solve(system, residuals[batch[own]])


def cluster_means(passes: Passes, n_rows: int, seeds: Centres) -> Centres:
    """Return the mean of the rows nearest to each seed: one step of k-means.

    Rows as centres would leave out every word that none of them has.
    """
    every = np.arange(n_rows)
    nearest = np.concatenate(
        [seeds.closeness(X).argmax(axis=1) for _, X in passes(every)]
    )
    _, cluster, sizes = np.unique(nearest, return_inverse=True, return_counts=True)
    shares = 1 / sizes[cluster], (cluster, np.arange(len(cluster)))
    members = sparse.csc_array(shares)
    means: Any = sum(members[:, rows].tocsr() @ X for rows, X in passes(every))
    return Centres(single(means))


def squared_slopes(
    X: Matrix, kernel: np.ndarray, coefficients: np.ndarray, directions: np.ndarray
) -> np.ndarray:
    """Return each column's mean squared derivative of an exact fit on the rows `X`.

    It is taken at the first rows, each along its own direction among the outputs.
    """
    n_queries = len(directions)
    # The derivative at row i is 2 sum_m w[i, m] (X[m] - X[i]).
    weights = kernel[:n_queries] * (directions @ coefficients.T)
    weights[np.diag_indices(n_queries)] -= weights.sum(axis=1)
    weights = np.ascontiguousarray(2 * weights.T)
    by_column = to_csr(X.T) if sparse.issparse(X) else X.T
    blocks = row_blocks(X.shape[1], n_queries)
    sums = np.concatenate([squared_lengths(by_column[b] @ weights) for b in blocks])
    return sums / n_queries
