"""Ridge regression under the kernel exp(-squared distance), with held-out residuals.

Each solver returns the centres' coefficients, and for each row the residual of a fit
on all the other rows. The targets must be centred, since there is no intercept.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Annotated, TypeAlias

import numpy as np
from scipy import linalg, sparse

from sklip._base.arrays import Matrix, row_blocks, to_csr
from sklip.multilabel._embeddings.scaling import squared_lengths
from sklip.multilabel._search.kernels import add_sparse_product, csr_arrays

#: Starts a pass over the training rows, which yields each slice with its rows.
Passes: TypeAlias = Callable[[], Iterable[tuple[slice, Matrix]]]


@dataclass
class Centres:
    """The points with which the kernel compares rows, dense or sparse as those are."""

    points: Annotated[Matrix, "centres"]

    def __post_init__(self) -> None:
        self.shape, self.size = self.points.shape, self.points.shape[0]
        self._squares = squared_lengths(self.points)
        if sparse.issparse(self.points):
            self._by_column = csr_arrays(to_csr(self.points.T), np.float64)

    def closeness(self, X: Matrix) -> np.ndarray:
        """Return minus the squared distance of each row to each centre."""
        if isinstance(X, np.ndarray):
            result = (2 * X) @ self.points.T
        else:
            result = np.zeros((X.shape[0], self.size))
            add_sparse_product(csr_arrays(2 * X, np.float64), self._by_column, result)
        result -= self._squares
        result -= squared_lengths(X)[:, None]
        return result

    def kernel(self, X: Matrix) -> np.ndarray:
        """Return the kernel of each row with each centre."""
        closeness = self.closeness(X)
        return np.exp(closeness, out=closeness)


def _inverse_factor(matrix: np.ndarray, diagonal: float) -> np.ndarray:
    """Return lower triangular R with R'R = inv(matrix + diagonal I), in place."""
    matrix.flat[:: len(matrix) + 1] += diagonal
    # The transpose of a symmetric matrix is the same one, in LAPACK's order.
    matrix = matrix if matrix.flags.f_contiguous else matrix.T
    factor = linalg.cholesky(matrix, lower=True, overwrite_a=True, check_finite=False)
    return linalg.lapack.dtrtri(factor, lower=True, overwrite_c=True)[0]


def _solve(inverse_factor: np.ndarray, right: np.ndarray) -> np.ndarray:
    half = linalg.blas.dtrmm(1.0, inverse_factor, right, lower=True)
    return linalg.blas.dtrmm(1.0, inverse_factor, half, lower=True, trans_a=True)


def solve_exactly(
    kernel: np.ndarray, targets: np.ndarray, penalty: float
) -> tuple[np.ndarray, np.ndarray]:
    """Solve with every row as a centre. `kernel` is overwritten."""
    factor = _inverse_factor(kernel, penalty)
    coefficients = _solve(factor, targets)
    return coefficients, coefficients / squared_lengths(factor.T)[:, None]


def solve_on_centres(
    passes: Passes, centres: Centres, targets: np.ndarray, penalty: float
) -> tuple[np.ndarray, np.ndarray]:
    """Solve with fewer centres than rows (Nyström's method), in two passes."""
    gram = centres.kernel(centres.points).T
    gram *= penalty
    moments = np.zeros((centres.size, targets.shape[1]))
    for rows, X in passes():
        kernel = centres.kernel(X).T
        gram = linalg.blas.dsyrk(1.0, kernel, 1.0, gram, lower=True, overwrite_c=True)
        moments += kernel @ targets[rows]
    # Centres that nearly coincide would leave the matrix singular within rounding.
    factor = _inverse_factor(gram, 1e-13 * np.trace(gram))
    coefficients = _solve(factor, moments)
    residuals = np.empty_like(targets)
    for rows, X in passes():
        kernel = centres.kernel(X).T
        in_sample = targets[rows] - kernel.T @ coefficients
        whitened = linalg.blas.dtrmm(1.0, factor, kernel, lower=True, overwrite_b=True)
        leverage = squared_lengths(whitened.T)[:, None]
        residuals[rows] = in_sample / (1 - leverage)
    return coefficients, residuals


def cluster_means(passes: Passes, seeds: Centres) -> Centres:
    """Return the mean of the rows nearest to each seed: one step of k-means.

    Rows as centres would leave out every word that none of them has.
    """
    nearest = np.concatenate([seeds.closeness(X).argmax(axis=1) for _, X in passes()])
    _, cluster, sizes = np.unique(nearest, return_inverse=True, return_counts=True)
    shares = 1 / sizes[cluster], (cluster, np.arange(len(cluster)))
    members = sparse.csc_array(shares)
    return Centres(sum(members[:, rows].tocsr() @ X for rows, X in passes()))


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
