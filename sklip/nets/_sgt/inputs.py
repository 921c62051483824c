"""Preparing a whole data set for the trees, without a float64 copy of it."""

from typing import Any

import numpy as np
from scipy import sparse

from sklip._common.inputs import take_rows
from sklip._common.tables import Vocabulary, blank_columns, encode_first, encode_more

#: The most values that are encoded at one time.
BLOCK_VALUES = 2**19
# Bins come from a sample of this many values, or of this many rows if that is more.
_SAMPLE_VALUES, _SAMPLE_ROWS = 2**19, 256

#: The categories so far, and the columns whose kind is open since they had no value.
Columns = tuple[Vocabulary, list[int]]


def encode(
    estimator: Any, X: Any, known: Columns | None, *, learn: bool
) -> tuple[Any, Columns]:
    """Encode `X`; with nothing `known`, as the first rows that `estimator` sees.

    A large table is encoded in blocks, and kept as float32 if that loses nothing.
    """
    shape: tuple[int, ...] = getattr(X, "shape", ())
    if len(shape) != 2 or shape[0] * shape[1] <= BLOCK_VALUES or sparse.issparse(X):
        return _encode_block(estimator, X, known, learn)
    step = max(BLOCK_VALUES // shape[1], 1)
    is_floats = isinstance(X, np.ndarray) and X.dtype in (np.float32, np.float64)
    # No memory is used until it is written.
    table: np.ndarray = np.empty(shape, dtype=np.float32)
    for first in range(0, shape[0], step):
        rows = slice(first, first + step)
        block, known = _encode_block(estimator, take_rows(X, rows), known, learn)
        if is_floats and not known[0]:
            table = X  # Checked, and already what the trees read.
            continue
        with np.errstate(over="ignore"):
            table[rows] = block
        if not np.array_equal(table[rows], block, equal_nan=True):
            narrow, table = table, np.empty(shape)
            table[:first], table[rows] = narrow[:first], block
            del narrow
    assert known is not None
    return table, known


def _encode_block(
    estimator: Any, X: Any, known: Columns | None, learn: bool
) -> tuple[Any, Columns]:
    if known is None:
        table, vocabulary = encode_first(estimator, X, estimator.categorical_features)
        is_inferred = isinstance(estimator.categorical_features, str)
        blank = list(range(table.shape[1])) if is_inferred else []
    else:
        vocabulary, blank = known
        table, vocabulary = encode_more(
            estimator, X, vocabulary, learn=learn, blank=blank
        )
    return table, (vocabulary, blank and blank_columns(table, blank))


def rows_for_bins(X: Any, rng: np.random.Generator) -> np.ndarray:
    """Return a dense sample of encoded rows, in which all columns of `X` that vary do.

    A wide table gets few rows. They miss its rare features, which would get no bins.
    """
    size = max(_SAMPLE_VALUES // X.shape[1], _SAMPLE_ROWS)
    sample = X[rng.permutation(X.shape[0])[:size]]
    sample = sample.toarray() if sparse.issparse(sample) else sample
    if len(sample) == X.shape[0]:
        return sample
    flat = ~(np.fmin.reduce(sample) < np.fmax.reduce(sample))
    if flat.any():
        sample[:2, flat] = _ranges(X)[:, flat]
    return sample


def _ranges(X: Any) -> np.ndarray:
    """Return the least and the greatest value of each column, ignoring NaN."""
    if not sparse.issparse(X):
        return np.array([np.fmin.reduce(X), np.fmax.reduce(X)])
    has_zero = np.bincount(X.indices, minlength=X.shape[1]) < X.shape[0]
    ranges = np.tile(np.where(has_zero, 0.0, np.nan), (2, 1))
    np.fmin.at(ranges[0], X.indices, X.data)
    np.fmax.at(ranges[1], X.indices, X.data)
    return ranges
