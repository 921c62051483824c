"""Kernel functions, evaluated in blocks over dense or sparse rows."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.utils.extmath import row_norms, safe_sparse_dot

from sklip._base.arrays import row_blocks, shift
from sklip._base.params import Int, check_param
from sklip._input.row_hashes import spread_rows

BLOCK_BYTES = 2**23  # Larger blocks leave the processor's cache and gain nothing.
HIGHEST_DEGREE = 1000
# A column whose mean is this many times its scale has hardly any zeros, and would lose
# its digits if the mean were taken off only after multiplying rows.
FAR_OFF = 100


def blocks(n_rows: int, width: int, n_bytes: float = BLOCK_BYTES) -> Iterator[slice]:
    """Cut rows of `width` doubles into slices of at most `n_bytes`, or one row."""
    return row_blocks(n_rows, width, int(min(n_bytes, BLOCK_BYTES)) // 8)


@dataclass(frozen=True)
class Features:
    """The feature vectors ``matrix - offset``; only a sparse matrix has an offset."""

    matrix: Any
    offset: np.ndarray | None
    squares: np.ndarray  # The squared length of each feature vector.

    @classmethod
    def from_scaled(cls, X: Any, mean: np.ndarray, scale: np.ndarray) -> Self:
        """Return the rows of ``(X - mean) / scale``, keeping a sparse `X` sparse."""
        offset = None
        with np.errstate(over="ignore", invalid="ignore"):
            if sparse.issparse(X):
                matrix = sparse.csr_array(X, dtype=np.float64, copy=True)
                matrix.sum_duplicates()
                if (is_far := np.abs(mean) > FAR_OFF * scale).any():
                    matrix = shift(matrix, mean * is_far)
                    mean = mean * ~is_far
                matrix.data /= scale[matrix.indices]
                offset = mean / scale if mean.any() else None
            else:
                matrix = np.subtract(X, mean, dtype=np.float64, order="C")
                matrix /= scale
            squares = row_norms(matrix, squared=True)
            if offset is not None:
                squares = np.maximum(squares - 2 * matrix @ offset + offset @ offset, 0)
        if not np.isfinite(squares).all():
            raise ValueError("X holds values so large that their squares overflow.")
        return cls(matrix, offset, squares)

    def __len__(self) -> int:
        return len(self.squares)

    def __getitem__(self, index: slice | np.ndarray) -> "Features":
        return Features(self.matrix[index], self.offset, self.squares[index])

    def times(self, weights: np.ndarray) -> np.ndarray:
        """Return ``features @ weights``."""
        product = self.matrix @ weights
        return product if self.offset is None else product - self.offset @ weights

    def combine(self, coef: np.ndarray) -> np.ndarray:
        """Return ``features.T @ coef``."""
        total = self.matrix.T @ coef
        if self.offset is None:
            return total
        return total - np.multiply.outer(self.offset, coef.sum(axis=0))

    def inner(self, other: "Features") -> np.ndarray:
        """Return the inner product of each row with each row of `other`."""
        # The longer operand goes first, so that a sparse one is not transposed.
        if len(self) < len(other) and sparse.issparse(other.matrix):
            return np.ascontiguousarray(other.inner(self).T)
        block = safe_sparse_dot(self.matrix, other.matrix.T, dense_output=True)
        if self.offset is not None:
            block -= other.matrix @ self.offset
        if other.offset is not None:
            block -= self.times(other.offset)[:, None]
        return block


def gaussian_origin(X: Any, row: int) -> np.ndarray:
    """Return a point near the rows: a shift leaves the RBF kernel as it is."""
    if not sparse.issparse(X):
        return X[row].astype(np.float64)
    is_full = np.bincount(X.indices, minlength=X.shape[1]) > X.shape[0] / 2
    return X[[row]].toarray()[0].astype(np.float64) * is_full


class Kernel:
    """A positive semidefinite kernel."""

    def diagonal(self, rows: Features) -> np.ndarray:
        """Return k(x, x) for each row; by default its squared length."""
        return rows.squares

    def block(self, a: Features, b: Features) -> np.ndarray:
        """Return the kernel matrix between two sets of rows."""
        raise NotImplementedError

    def lengths(self, rows: Features, bias: float = 0.0) -> np.ndarray:
        """Return sqrt(k(x, x) + bias) for each row, with 1 in place of 0."""
        diagonal = self.diagonal(rows) + bias
        return np.sqrt(np.where(diagonal > 0, diagonal, 1.0))

    def cosines(self, a: Features, b: Features) -> np.ndarray:
        """Return the block over the `lengths`, to single precision or better."""
        block = self.block(a, b)
        block /= self.lengths(a)[:, None]
        block /= self.lengths(b)
        return block

    def dot(
        self, a: Features, b: Features, coef: np.ndarray, n_bytes: float = BLOCK_BYTES
    ) -> np.ndarray:
        """Return ``block(a, b) @ coef`` for a matrix `coef`, within `n_bytes`."""
        support = np.flatnonzero(coef.any(axis=1))
        result = np.zeros((len(a), coef.shape[1]))
        if len(support):
            if len(support) < len(b):
                b, coef = b[support], coef[support]
            for part in blocks(len(a), len(b), n_bytes / 4):
                result[part] = self.block(a[part], b) @ coef
        return result


class Linear(Kernel):
    """<x, z>, which works with weight vectors and forms no kernel matrix."""

    def block(self, a: Features, b: Features) -> np.ndarray:
        return a.inner(b)

    def dot(
        self, a: Features, b: Features, coef: np.ndarray, n_bytes: float = BLOCK_BYTES
    ) -> np.ndarray:
        parts = blocks(coef.shape[1], b.matrix.shape[1], n_bytes)
        return np.hstack([a.times(b.combine(coef[:, part])) for part in parts])


@dataclass(frozen=True)
class Gaussian(Kernel):
    """exp(-gamma |x - z|^2)."""

    gamma: float

    def diagonal(self, rows: Features) -> np.ndarray:
        return np.ones(len(rows))

    def _exponent(self, a: Features, b: Features, lowest: float) -> np.ndarray:
        block = a.inner(b)
        block -= a.squares[:, None] / 2
        block -= b.squares / 2
        block *= 2 * self.gamma
        # Above `lowest` no value is subnormal, which would slow all arithmetic.
        return np.clip(block, lowest, 0, out=block)

    def block(self, a: Features, b: Features) -> np.ndarray:
        exponent = self._exponent(a, b, -500)
        return np.exp(exponent, out=exponent)

    def cosines(self, a: Features, b: Features) -> np.ndarray:
        return np.exp(self._exponent(a, b, -80), dtype=np.float32)


@dataclass(frozen=True)
class Polynomial(Kernel):
    """(gamma <x, z> + coef0)^degree, with coef0 >= 0."""

    gamma: float
    degree: int
    coef0: float

    def _raise(self, inner: np.ndarray) -> np.ndarray:
        base = self.gamma * inner + self.coef0
        power = np.ones_like(base)
        with np.errstate(over="ignore"):
            for _ in range(self.degree):  # Many times faster than np.power.
                power *= base
        if not np.isfinite(power).all():
            raise ValueError(
                "The polynomial kernel overflows. Scale X, or lower gamma, coef0 or "
                "degree."
            )
        return power

    def diagonal(self, rows: Features) -> np.ndarray:
        return self._raise(rows.squares)

    def block(self, a: Features, b: Features) -> np.ndarray:
        return self._raise(a.inner(b))


@dataclass(frozen=True)
class Precomputed(Kernel):
    """A given kernel matrix, whose rows are named by their positions in it."""

    table: np.ndarray

    def rows(self, positions: np.ndarray) -> Features:
        """Return the rows at `positions`."""
        squares = self.table.diagonal()[positions].astype(np.float64)
        return Features(positions, None, squares)

    def block(self, a: Features, b: Features) -> np.ndarray:
        return self.table[np.ix_(a.matrix, b.matrix)].astype(np.float64, copy=False)


def make_kernel(setting: dict[str, Any]) -> Kernel:
    """Return the linear, RBF or polynomial kernel, from scikit-learn's parameters."""
    if setting["kernel"] == "rbf":
        return Gaussian(setting["gamma"])
    if setting["kernel"] == "poly":
        degree = check_param("degree", setting["degree"], Int(0, HIGHEST_DEGREE))
        return Polynomial(setting["gamma"], degree, setting["coef0"])
    return Linear()


def check_kernel_matrix(table: Any) -> None:
    """Refuse a matrix that is visibly not a positive semidefinite kernel matrix.

    Symmetry and the Cauchy-Schwarz inequality are tested everywhere. Eigenvalues cost
    cubic time, so they are tested on at most 1,000 evenly spaced rows.
    """
    if sparse.issparse(table):
        raise TypeError("Sparse precomputed kernels are not supported.")
    n = len(table)
    if table.shape != (n, n):
        raise ValueError(
            f"A precomputed kernel must be a square matrix; got shape {table.shape}."
        )
    tol = 1e-5  # Allows for a matrix computed in single precision.
    lengths = np.sqrt(np.maximum(table.diagonal(), 0), dtype=np.float64)
    valid = True
    for part in blocks(n, n):
        limit, block = np.outer(lengths[part], lengths), table[part].astype(np.float64)
        valid &= bool(np.all(np.abs(block) <= limit * (1 + tol)))
        valid &= bool(np.all(np.abs(block - table[:, part].T) <= limit * tol))
    if valid:
        kernel = Precomputed(table)
        sample = kernel.rows(np.arange(n)[spread_rows(n, 1000)])
        spectrum = np.linalg.eigvalsh(kernel.cosines(sample, sample))
        valid = spectrum[0] >= -tol * spectrum[-1]
    if not valid:
        raise ValueError(
            "The precomputed kernel matrix is not symmetric and positive semidefinite, "
            "so it has no feature space and the bounds do not hold."
        )
