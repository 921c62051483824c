"""Encoding a whole data set for the trees, without a float64 copy of it."""

from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.utils import _safe_indexing

from sklip.trees._encoding import Vocabulary, encode_first, encode_more

#: The most values that are encoded, or sorted into bins, at one time.
BLOCK_VALUES = 2**19


def encode(
    estimator: BaseEstimator, X: Any, vocabulary: Vocabulary | None, *, learn: bool
) -> tuple[Any, Vocabulary]:
    """Encode `X`; without a `vocabulary`, as the first rows that `estimator` sees.

    A large table is encoded in blocks, and kept as float32 if that loses nothing.
    """

    def encode_block(block: Any) -> tuple[Any, Vocabulary]:
        if vocabulary is None:
            return encode_first(estimator, block, estimator.categorical_features)
        return encode_more(estimator, block, vocabulary, learn=learn)

    shape: tuple[int, ...] = getattr(X, "shape", ())
    if len(shape) != 2 or shape[0] * shape[1] <= BLOCK_VALUES or sparse.issparse(X):
        return encode_block(X)
    step = max(BLOCK_VALUES // shape[1], 1)
    is_floats = isinstance(X, np.ndarray) and X.dtype in (np.float32, np.float64)
    # No memory is used until it is written.
    table: np.ndarray = np.empty(shape, dtype=np.float32)
    for first in range(0, shape[0], step):
        rows = slice(first, first + step)
        block, vocabulary = encode_block(_safe_indexing(X, rows))
        if is_floats and not vocabulary:
            table = X  # Checked, and already what the trees read.
            continue
        with np.errstate(over="ignore"):
            table[rows] = block
        if not np.array_equal(table[rows], block, equal_nan=True):
            narrow, table = table, np.empty(shape)
            table[:first], table[rows] = narrow[:first], block
            del narrow
    assert vocabulary is not None
    return table, vocabulary
