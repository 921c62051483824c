"""A stream as chunks of rows, targets and weights, whatever it was passed as."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from narwhals.dependencies import is_pandas_dataframe
from scipy import sparse

from sklip._base.arrays import to_dense
from sklip._input import frames
from sklip._input.columns import are_names
from sklip._input.inputs import check_n_rows, check_sample_weight, count_rows, take_rows


@dataclass(frozen=True)
class Chunk:
    """Rows in the user's own container. The target of a row of weight 0 is not read."""

    X: Any
    y: np.ndarray
    weight: np.ndarray
    #: The data frame that `y` came from, if it had several named columns.
    y_frame: Any = None

    def __len__(self) -> int:
        return len(self.y)

    def __getitem__(self, rows: slice | np.ndarray) -> Chunk:
        X = take_rows(self.X, rows)
        return Chunk(X, self.y[rows], self.weight[rows], self.y_frame)


def is_matrix(y: np.ndarray) -> bool:
    return y.ndim == 2 and y.shape[1] > 1


def join_targets(parts: Sequence[np.ndarray]) -> np.ndarray:
    """Join targets. A part of only missing ones must not turn 1 into 1.0, or "1"."""
    kinds = {y.dtype.kind for y in parts}
    return np.concatenate(parts, dtype=object if len(kinds) > 1 else None)


def weight_params(weight: np.ndarray) -> dict[str, np.ndarray]:
    """Return the argument for `weight`; none for ones, so that it need not be taken."""
    return {} if (weight == 1).all() else {"sample_weight": weight}


def read_chunk(X: Any, y: Any, sample_weight: Any = None) -> Chunk:
    """Check that the parts of a chunk belong together."""
    names = frames.column_names(y) or []
    is_named = len(names) > 1 and are_names("label", names)
    try:
        targets = to_dense(y)
    except ValueError as error:
        raise ValueError(
            "y has rows of different lengths. Turn lists of labels into a 0/1 matrix "
            "with sklearn.preprocessing.MultiLabelBinarizer."
        ) from error
    if targets.ndim == 0:
        raise ValueError(f"y must hold a target for each row, but it is {y!r}.")
    check_n_rows(n := len(targets), count_rows(X) or 0)
    weight = check_sample_weight(sample_weight if n else None, n, allow_all_zero=True)
    rows = X.tocsr() if sparse.issparse(X) else frames.whole_table(X)
    return Chunk(rows, targets, weight, y if is_named else None)


def read_source(source: Any) -> Iterator[Chunk]:
    """Yield the chunks of an iterable of (X, y) or (X, y, sample_weight)."""
    if hasattr(source, "shape") or not isinstance(source, Iterable):
        raise ValueError("Pass both X and y, or an iterable of (X, y) chunks as X.")
    first_names = None
    for parts in source:
        if not isinstance(parts, tuple | list) or len(parts) not in (2, 3):
            raise ValueError(
                "Without y, X must yield (X, y) pairs or (X, y, sample_weight) "
                f"triples, not {type(parts).__name__}."
            )
        chunk = read_chunk(*parts)
        if chunk.y_frame is not None:
            names = frames.column_names(chunk.y_frame)
            if (first_names := first_names or names) != names:
                raise ValueError(
                    f"The columns of y must stay the same, but {first_names} became "
                    f"{names}."
                )
        # A chunk may wait for its turn while the source refills the same buffer.
        is_buffer = type(chunk.X) is np.ndarray
        yield replace(
            chunk, X=chunk.X.copy() if is_buffer else chunk.X, y=chunk.y.copy()
        )


def cut(chunks: Iterable[Chunk], size: int) -> Iterator[Chunk]:
    """Yield from 1 to `size` rows at a time."""
    for chunk in chunks:
        for start in range(0, len(chunk), size):
            yield chunk if len(chunk) <= size else chunk[start : start + size]


def join_tables(tables: Sequence[Any]) -> Any:
    """Return tables as one, or None if that could change how a column is read."""
    first = tables[0]
    if any(type(X) is not type(first) for X in tables):
        return None
    if isinstance(first, list | tuple):
        return list(itertools.chain(*tables))
    if len({X.shape[1:] for X in tables}) > 1:
        return None
    if sparse.issparse(first):
        return sparse.vstack(tables, format="csr")
    if isinstance(first, np.ndarray):
        is_alike = _are_alike([X.dtype for X in tables])
        return np.concatenate(tables) if is_alike else None
    if is_pandas_dataframe(first):
        return _stack_pandas(tables)
    parts = [frames.as_frame(X) for X in tables]
    if parts[0] is None or any(part.schema != parts[0].schema for part in parts):
        return None
    return nw.concat(parts).to_native()


def _are_alike(dtypes: Sequence[Any]) -> bool:
    """Tell whether dtypes are the same, but for widths and for ints beside floats."""
    kinds = {d.kind if isinstance(d, np.dtype) else d.name for d in dtypes}
    return len(kinds) == 1 or kinds <= set("iuf")


def _stack_pandas(tables: Sequence[Any]) -> Any:
    import pandas as pd

    if not all(X.columns.equals(tables[0].columns) for X in tables):
        return None
    dtypes = list(zip(*(X.dtypes for X in tables), strict=True))
    if not all(map(_are_alike, dtypes)):
        return None
    table = pd.concat(tables, ignore_index=True)
    # pandas drops the categorical dtype where chunks list different categories.
    for j, (dtype, *others) in enumerate(dtypes):
        if dtype.name == "category" and any(other != dtype for other in others):
            table.isetitem(j, table.iloc[:, j].astype("category"))
    return table
