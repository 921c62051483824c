"""Exact Euclidean neighbours at the speed of a float32 matrix product."""

import numpy as np
from scipy import sparse

from sklip._common.jit import kernel_array
from sklip.multilabel._arrays import Matrix, to_csr, to_dense
from sklip.multilabel._search_kernels import (
    Rows,
    nearest_euclidean,
    sparse_product,
)


class EuclideanScreen:
    """Rules out most points with one float32 product, and measures the rest exactly.

    With q and p centred and scaled, [q, |q|^2, 1] . [-2 p, 1, |p|^2] is their squared
    distance. Both norms are shrunk by more than the rounding error of that sum, which
    makes it a lower bound.
    """

    def __init__(self, points: Matrix):
        self.is_sparse = sparse.issparse(points)
        self.points = _kernel_rows(points, np.float64)
        if self.is_sparse:
            self.centre = 0.0
            extent = np.abs(points.data).max(initial=0)
            n_terms = np.diff(points.indptr).max()
        else:
            self.centre = points.mean(axis=0)
            extent = max(
                (points.max(axis=0) - self.centre).max(),
                (self.centre - points.min(axis=0)).max(),
            )
            n_terms = points.shape[1]
        self.scale = 1 / max(float(extent), 1e-150)
        self.shrink = 1 - 2 * (int(n_terms) + 8) * float(np.finfo(np.float32).eps)
        scaled, norms = self._scaled(points)
        scaled *= -2
        right = self._extended(scaled, np.ones_like(norms), norms).T
        self.right = (
            _kernel_rows(right.tocsr(), np.float32) if self.is_sparse else right
        )

    def nearest(
        self, queries: Matrix, k: int, skip: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        queries = to_csr(queries) if self.is_sparse else to_dense(queries)
        scaled, norms = self._scaled(queries)
        left = self._extended(scaled, norms, np.ones_like(norms))
        if self.is_sparse:
            n_points = len(self.points[2]) - 1
            floors = sparse_product(
                _kernel_rows(left, np.float32), self.right, n_points
            )
        else:
            floors = left @ self.right
        rows = _kernel_rows(queries, np.float64)
        return nearest_euclidean(rows, self.points, floors, self.scale**2, skip, k)

    def _scaled(self, X: Matrix) -> tuple[Matrix, np.ndarray]:
        # Points lie in [-1, 1], so clipping a query only brings it nearer to them all.
        values = (X.data if self.is_sparse else X) - self.centre
        values *= self.scale
        values = values.clip(-1e9, 1e9, out=values)
        if self.is_sparse:
            X = sparse.csr_array((values, X.indices, X.indptr), shape=X.shape)
            norms = X.power(2).sum(axis=1)
        else:
            X, norms = values, np.einsum("ij,ij->i", values, values)
        # The constant covers products that underflow.
        return X.astype(np.float32), (self.shrink * norms - 1e-30).astype(np.float32)

    def _extended(self, X: Matrix, first: np.ndarray, second: np.ndarray) -> Matrix:
        columns = np.column_stack([first, second])
        if self.is_sparse:
            return sparse.hstack([X, sparse.csr_array(columns)], format="csr")
        return np.hstack([X, columns])


def _kernel_rows(X: Matrix, dtype: type) -> Rows:
    if isinstance(X, np.ndarray):
        starts = np.arange(len(X) + 1, dtype=np.int64) * X.shape[1]
        return kernel_array(X, dtype).ravel(), np.empty(0, dtype=np.int32), starts
    return (
        kernel_array(X.data, dtype),
        kernel_array(X.indices, np.int32),
        kernel_array(X.indptr, np.int64),
    )
