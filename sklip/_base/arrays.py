"""Dense and sparse matrices, handled alike and in blocks of bounded size."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeAlias, TypeVar

import numpy as np
from joblib import Parallel, delayed
from scipy import sparse

Matrix: TypeAlias = np.ndarray | sparse.csr_array
Item = TypeVar("Item")
Result = TypeVar("Result")

BLOCK_ENTRIES = 2**22
_SPARSE_SHARE = 0.1  # below this share of nonzeros, sparse products are faster


def row_blocks(
    n_rows: int, width: int, entries: int = BLOCK_ENTRIES
) -> Iterator[slice]:
    """Yield slices of rows that hold about `entries` values each."""
    size = max(1, entries // max(1, width))
    return (slice(start, start + size) for start in range(0, n_rows, size))


def in_threads(
    work: Callable[[Item], Result], items: Iterable[Item], n_jobs: int | None
) -> list[Result]:
    """Map `work` over `items` in this process, whatever joblib's backend is."""
    if n_jobs in (None, 1):
        return [work(item) for item in items]
    return Parallel(n_jobs, require="sharedmem")(delayed(work)(item) for item in items)


def to_dense(X: Any) -> np.ndarray:
    """Return a sparse matrix or an array-like as an array, with no needless copy."""
    is_sparse = type(X) is not np.ndarray and sparse.issparse(X)  # which is slower
    return X.toarray() if is_sparse else np.asarray(X)


def to_csr(X: Matrix) -> sparse.csr_array:
    """Return a CSR array with sorted, unique indices; `X` itself is not changed."""
    X = X if isinstance(X, sparse.csr_array) else sparse.csr_array(X)
    if not X.has_canonical_format:
        X = X.copy()
        X.sum_duplicates()
    return X


def stack_rows(parts: Sequence[Matrix]) -> Matrix:
    """Return the rows of all `parts`, as CSR if any is sparse."""
    if len(parts) == 1:
        return parts[0]
    if all(isinstance(part, np.ndarray) for part in parts):
        return np.concatenate(parts)
    return sparse.vstack([to_csr(part) for part in parts], format="csr")


def fastest_layout(X: Matrix) -> Matrix:
    """Return `X` as CSR if it is sparse or mostly zero, and as it is otherwise."""
    if sparse.issparse(X) or np.count_nonzero(X) < _SPARSE_SHARE * X.size:
        return to_csr(X)
    return X


def entries(X: Matrix) -> tuple[np.ndarray, np.ndarray | slice]:
    """Return the stored values, and what picks theirs from an array over columns."""
    return (X, slice(None)) if isinstance(X, np.ndarray) else (X.data, X.indices)


def shift(X: Matrix, offset: np.ndarray) -> Matrix:
    """Return X - offset, as a new matrix of the same kind."""
    if isinstance(X, np.ndarray):
        return X - offset
    if not offset.any():
        return X.copy()
    ones = sparse.csr_array(np.ones((X.shape[0], 1)))
    return X - ones @ sparse.csr_array(offset[None])


def known_mean(values: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Return each row's weighted mean, or 0 without weight. NaN must have no weight."""
    return np.nansum(values * weight, axis=1) / np.maximum(weight.sum(axis=1), 1e-300)


def label_matrix(y: Matrix, n_classes: int | None = None) -> sparse.csr_array:
    """Return checked labels as a 0/1 CSR matrix; a class is a set of one label.

    With `n_classes`, a vector holds positions among that many, some perhaps absent.
    """
    if y.ndim == 2:
        return sparse.csr_array(y, dtype=np.uint8)
    if n_classes is None:
        classes, y = np.unique(y, return_inverse=True)
        n_classes = len(classes)
    ones = np.ones(len(y), dtype=np.uint8)
    return sparse.csr_array((ones, y, np.arange(len(y) + 1)), (len(y), n_classes))
