"""scikit-learn's metrics, on dense or sparse rows alike."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.metrics import pairwise_distances

from sklip._base.arrays import Matrix, row_blocks, to_dense
from sklip._base.jit import kernel_array
from sklip._base.memory import check_memory
from sklip._base.params import CALLABLE, InstanceOf, invalid_parameter
from sklip.multilabel._search.kernels import nan_euclidean
from sklip.multilabel._search.spread import describe_columns

Metric = str | Callable[..., float]
METRIC = [InstanceOf(str, "a metric's name"), CALLABLE]

_SPARSE_METRICS = {"cityblock", "cosine", "euclidean", "l1", "l2", "manhattan"}
_BOOLEAN_METRICS = {
    "dice",
    "jaccard",
    "rogerstanimoto",
    "russellrao",
    "sokalmichener",
    "sokalsneath",
    "yule",
}


def resolve_metric(
    metric: Metric, metric_params: Mapping[str, Any] | None, points: Matrix
) -> tuple[Metric, dict[str, Any]]:
    """Return the metric under its fastest name, with all the parameters it needs."""
    params = dict(metric_params or {})
    if metric == "l2" or (metric == "minkowski" and params in ({}, {"p": 2})):
        return "euclidean", {}
    if metric in ("euclidean", "precomputed"):
        if params:
            raise invalid_parameter("metric_params", f"None for {metric!r}", params)
        return metric, params
    # SciPy would estimate these from the rows of each call, queries included.
    if metric == "seuclidean" and "V" not in params:
        variances = sum((block**2).sum(axis=0) for block in _centred(points))
        variances = np.asarray(variances) / max(points.shape[0] - 1, 1)
        params["V"] = np.where(variances > 0, variances, np.inf)
    if metric == "mahalanobis" and "VI" not in params:
        params["VI"] = _precision(points)
    distance_block(points[:1], points[:1], metric, params)  # A wrong name fails here.
    return metric, params


def _centred(points: Matrix) -> Iterator[np.ndarray]:
    """Yield dense blocks of centred rows, in which a constant column is exactly 0.

    Outliers are clipped, or one of them would take all weight from its column.
    """
    median, below, above, *_ = describe_columns(points)

    def blocks() -> Iterator[np.ndarray]:
        for rows in row_blocks(*points.shape):
            yield (to_dense(points[rows]) - median).clip(below, above)

    mean = sum(block.sum(axis=0) for block in blocks()) / points.shape[0]
    return (block - mean for block in blocks())


def _precision(points: Matrix) -> np.ndarray:
    n_rows, n_features = points.shape
    check_memory(
        8 * n_features**2,
        f"The covariance of {n_features:,} features",
        "Give the metric's VI in metric_params, or use another metric.",
    )
    total = np.zeros((n_features, n_features))
    for block in _centred(points):
        total += block.T @ block
    # Inverting the correlations keeps features in small units above pinv's cut-off.
    spreads = np.sqrt(np.where(np.diag(total) > 0, np.diag(total), np.inf))
    units = np.outer(spreads, spreads)
    return np.linalg.pinv(total / units, hermitian=True) / units * (n_rows - 1)


def distance_block(
    queries: Matrix, points: Matrix, metric: Metric, params: Mapping[str, Any]
) -> np.ndarray:
    """Return scikit-learn's distances; one that is not defined is infinite."""
    if isinstance(metric, str) and metric in _SPARSE_METRICS:
        pair = narrow_indices(queries), narrow_indices(points)
        block = pairwise_distances(*pair, metric=metric, **params)
    else:
        is_boolean = isinstance(metric, str) and metric in _BOOLEAN_METRICS
        dtype = bool if is_boolean else float
        block = np.empty((queries.shape[0], points.shape[0]))
        for rows in row_blocks(*queries.shape):
            left = to_dense(queries[rows]).astype(dtype, copy=False)
            for columns in row_blocks(*points.shape):
                right = to_dense(points[columns]).astype(dtype, copy=False)
                block[rows, columns] = _dense_block(left, right, metric, params)
    if metric in ("cosine", "correlation"):
        block = block.round(12)  # Rounding errors must not decide a tie.
    block[np.isnan(block)] = np.inf
    return block


def _dense_block(
    left: np.ndarray, right: np.ndarray, metric: Metric, params: Mapping[str, Any]
) -> np.ndarray:
    if metric != "nan_euclidean" or params:
        return pairwise_distances(left, right, metric=metric, **params)
    # scikit-learn expands the square, which loses the differences at large offsets.
    block = np.empty((len(left), len(right)))
    nan_euclidean(
        kernel_array(left, np.float64), kernel_array(right, np.float64), block
    )
    return block


def narrow_indices(X: Matrix) -> Matrix:
    """Return `X` with int32 indices, the only ones that scikit-learn's loops take."""
    if isinstance(X, np.ndarray) or X.indices.dtype == X.indptr.dtype == np.int32:
        return X
    if max(*X.shape, X.nnz) > np.iinfo(np.int32).max:
        raise ValueError(
            f"A sparse X is limited to 2**31 - 1 rows, columns and values, but has "
            f"shape {X.shape} and {X.nnz:,} values."
        )
    indices, indptr = X.indices.astype(np.int32), X.indptr.astype(np.int32)
    return sparse.csr_array((X.data, indices, indptr), shape=X.shape)


def single(X: Matrix) -> Matrix:
    """Return `X` in float32 with int32 indices, as trees take it and as it is saved."""
    return narrow_indices(X.astype(np.float32, copy=False))
