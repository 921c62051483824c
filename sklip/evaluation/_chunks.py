"""Cutting arrays, or an iterator of chunks, into chunks of bounded size."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from scipy import sparse

from sklip._common.inputs import check_n_rows, take_rows

Chunk = tuple[Any, np.ndarray]


def n_rows(X: Any) -> int:
    """Return the number of rows of an array, frame, sparse matrix or list."""
    return X.shape[0] if hasattr(X, "shape") else len(X)


def cut(chunk: Chunk, start: int, stop: int | None) -> Chunk:
    """Return some rows of a chunk."""
    X, y = chunk
    return take_rows(X, slice(start, stop)), y[start:stop]


def dense_target(y: Any) -> np.ndarray:
    """Return a target as an array."""
    return y.toarray() if sparse.issparse(y) else np.asarray(y)


def iter_chunks(X: Any, y: Any, size: int) -> Iterator[Chunk]:
    """Yield at most `size` rows at a time; `X` yields (X, y) pairs if `y` is None."""
    if y is None and (hasattr(X, "shape") or not isinstance(X, Iterable)):
        raise ValueError("Pass both X and y, or an iterable of (X, y) chunks as X.")
    for pair in X if y is None else [(X, y)]:
        if not isinstance(pair, tuple | list) or len(pair) != 2:
            raise ValueError(
                f"Without y, X must yield (X, y) pairs, not {type(pair).__name__}."
            )
        rows = pair[0].tocsr() if sparse.issparse(pair[0]) else pair[0]
        target = dense_target(pair[1])
        check_n_rows(len(target), n_rows(rows))
        for start in range(0, len(target), size):
            yield cut((rows, target), start, start + size)
