"""Exact Euclidean neighbours at the speed of a float32 matrix product."""

import numpy as np
from scipy import sparse

from sklip._base.arrays import Matrix, to_csr, to_dense
from sklip.multilabel._search.kernels import CSRArrays, add_sparse_product, csr_arrays

# Sparse columns that are fuller than this are cheaper in the dense product.
_COMMON_SHARE = 0.125
_SAMPLE_ROWS = 16


class EuclideanScreen:
    """Lower bounds from one float32 product, which rule out most points.

    With q and p centred and scaled, [q, |q|^2, 1] . [-2 p, 1, |p|^2] is their squared
    distance. Both norms are shrunk by more than the rounding error of that sum, which
    makes it a lower bound.
    """

    def __init__(self, points: Matrix):
        self.is_dense = isinstance(points, np.ndarray)
        self.points = csr_arrays(points, points.dtype.type)
        # Medians, since one outlier in a mean would leave float32 too few digits for
        # the other rows. Any centre and scale give the right neighbours.
        sample = points[:: max(points.shape[0] // _SAMPLE_ROWS, 1)].astype(np.float64)
        if isinstance(points, np.ndarray):
            self.centre, n_terms = np.median(sample, axis=0), points.shape[1]
            sizes = np.abs(sample - self.centre)
            self.common = np.ones(points.shape[1], dtype=bool)
        else:
            self.centre, n_terms = np.zeros(1), np.diff(points.indptr).max()
            sizes = np.abs(sample.data)
            counts = np.bincount(points.indices, minlength=points.shape[1])
            self.common = counts > _COMMON_SHARE * points.shape[0]
        size = np.median(sizes[sizes > 0]) if sizes.any() else 1.0
        self.scale = 1 / float(np.clip(size, 1e-150, 1e150))
        self.shrink = 1 - 2 * (int(n_terms) + 8) * float(np.finfo(np.float32).eps)
        dense, rare = self._split(points)
        dense[:, :-2] *= -2
        dense[:, -2:] = dense[:, [-1, -2]]
        self.dense = dense.T
        if rare is not None:
            self.rare = csr_arrays((-2 * rare).T.tocsr(), np.float32)

    def bounds(self, queries: Matrix) -> tuple[np.ndarray, CSRArrays, CSRArrays, float]:
        """Return the lower bounds, queries, points and scale that the kernels take."""
        queries = to_dense(queries) if self.is_dense else to_csr(queries)
        dense, rare = self._split(queries)
        bounds = dense @ self.dense
        if rare is not None:
            add_sparse_product(csr_arrays(rare, np.float32), self.rare, bounds)
        return bounds, csr_arrays(queries, np.float64), self.points, self.scale**2

    def _split(self, X: Matrix) -> tuple[np.ndarray, sparse.csr_array | None]:
        """Return a scaled array [common columns, |x|^2, 1], and the rare columns."""
        values = (X if isinstance(X, np.ndarray) else X.data) - self.centre
        with np.errstate(over="ignore"):
            values *= self.scale
        # Clipping keeps float32 finite, and can only bring two rows closer.
        values.clip(-1e9, 1e9, out=values)
        if isinstance(X, np.ndarray):
            common, rare, norms = values, None, np.einsum("ij,ij->i", values, values)
        else:
            rare = sparse.csr_array((values, X.indices, X.indptr), X.shape, copy=True)
            common, norms = rare[:, self.common].toarray(), rare.power(2).sum(axis=1)
            rare.data[self.common[rare.indices]] = 0
            rare.eliminate_zeros()
        dense = np.ones((len(common), common.shape[1] + 2), dtype=np.float32)
        dense[:, :-2] = common
        dense[:, -2] = self.shrink * norms - 1e-30  # The constant covers underflow.
        return dense, rare
