"""Data frames of any library, seen through narwhals.

pandas is read directly where it is read for every chunk: wrapping its columns takes
longer than learning a thousand rows.
"""

from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from narwhals.dependencies import get_pyarrow, is_pandas_dataframe
from scipy import sparse

_WIDE_NUMBERS = (nw.Decimal, nw.Int128, nw.UInt128)  # NumPy has no dtype for these.
_FEW_ROWS = 200  # Up to here, looking up every row beats finding the distinct values.


def whole_table(X: Any) -> Any:
    """Return an Arrow record batch as a table, which narwhals knows; else `X`."""
    arrow = get_pyarrow()
    return arrow.table(X) if arrow and isinstance(X, arrow.RecordBatch) else X


def for_numpy(data: Any) -> Any:
    """Return a table or a column in dtypes that `np.asarray` converts faithfully."""
    if type(data) is np.ndarray:
        return data
    data, arrow = whole_table(data), get_pyarrow()
    if arrow and isinstance(data, arrow.ChunkedArray | arrow.Array):
        # Arrow would fill the gaps of a dictionary column with one of its values.
        is_coded = arrow.types.is_dictionary(data.type)
        return data.cast(data.type.value_type) if is_coded else data
    if arrow and isinstance(data, arrow.Table):
        return arrow.table(list(map(for_numpy, data.columns)), data.column_names)
    if isinstance(frame := as_frame(data), nw.DataFrame):
        wide = [name for name, d in frame.schema.items() if d in _WIDE_NUMBERS]
        if wide:
            return frame.with_columns(nw.col(*wide).cast(nw.Float64)).to_native()
    return data


def as_frame(X: Any) -> Any:
    """Return a pandas frame as it is, any other as narwhals', and None for no frame."""
    if isinstance(X, np.ndarray | list) or sparse.issparse(X) or is_dask(X):
        return None
    if isinstance(X, nw.DataFrame) or is_pandas_dataframe(X):
        return X
    frame = nw.from_native(whole_table(X), eager_only=True, pass_through=True)
    return frame if isinstance(frame, nw.DataFrame) else None


def is_dask(X: Any) -> bool:
    return hasattr(type(X), "__dask_graph__")  # narwhals is dropping Dask.


def collected(X: Any) -> Any:
    """Compute a lazy table, with its names and dtypes, and return all else as it is."""
    if isinstance(X, np.ndarray | list | nw.DataFrame) or is_pandas_dataframe(X):
        return X
    if is_dask(X):
        return X.compute()
    frame = nw.from_native(X, pass_through=True)
    return frame.collect().to_native() if isinstance(frame, nw.LazyFrame) else X


def column_names(X: Any) -> list[Any] | None:
    """Return the names of a frame's columns, or None if `X` is no frame."""
    if (frame := as_frame(X)) is None:
        return list(X.columns) if is_dask(X) and hasattr(X, "columns") else None
    return frame.columns if isinstance(frame, nw.DataFrame) else frame.columns.tolist()


def time_columns(X: Any) -> list[tuple[Any, Any]]:
    """Return the name and dtype of each column whose dtype is one of time."""
    if isinstance(X, np.ndarray):
        return [(0, X.dtype)] if X.dtype.kind in "mM" else []
    if isinstance(frame := as_frame(X), nw.DataFrame):
        return [(name, d) for name, d in frame.schema.items() if d.is_temporal()]
    if frame is None:
        return []
    held = (
        (name, getattr(d, "categories", None), d) for name, d in frame.dtypes.items()
    )
    dtypes = ((name, d if values is None else values.dtype) for name, values, d in held)
    return [(name, d) for name, d in dtypes if d.kind in "mM"]


def series_objects(series: Any) -> np.ndarray:
    """Return the values of a series as Python's own, in an array of objects."""
    return np.fromiter(nw.from_native(series, series_only=True).to_list(), object)


def split_columns(X: Any) -> list[Any]:
    """Return the columns of an array, or of what `as_frame` returned."""
    if isinstance(X, np.ndarray):
        return list(X.T)
    if isinstance(X, nw.DataFrame):
        return list(X.iter_columns())
    return [column for _, column in X.items()]


def get_column(X: Any, j: int) -> Any:
    """Return one of the columns that `split_columns` would."""
    return getattr(X, "iloc", X)[:, j]


def as_numbers(X: Any) -> np.ndarray | None:
    """Return all of an array or frame at once, if its dtypes make that exact."""
    if isinstance(X, np.ndarray):
        return X if X.dtype.kind in "biuf" else None
    if sparse.issparse(X):
        return None
    if isinstance(X, nw.DataFrame):
        is_plain = all(dtype.is_float() for dtype in X.schema.values())
    else:
        is_plain = all(isinstance(d, np.dtype) and d.kind in "iuf" for d in {*X.dtypes})
    return X.to_numpy() if is_plain else None


def column_values(column: Any) -> np.ndarray:
    """Return a column as an array, of objects unless NumPy has its dtype."""
    if isinstance(column, nw.Series):
        return column.to_numpy()
    if isinstance(column, np.ndarray):
        return column
    is_numpys = isinstance(column.dtype, np.dtype)
    return column.values if is_numpys else np.asarray(column.array)


def typed_values(column: Any) -> np.ndarray | None:
    """Return a column as an array of numbers or of UTC times, if it is of either."""
    if isinstance(column, nw.Series):
        dtype = column.dtype
        is_number = dtype.is_numeric() and dtype not in _WIDE_NUMBERS
        if not (is_number or dtype.is_temporal() or dtype == nw.Boolean):
            return None
    elif column.dtype.kind not in "biufcmM":
        return None
    elif getattr(column.dtype, "tz", None) is not None:
        column = column.dt.tz_convert(None)
    array = column_values(column)
    return array if array.dtype.kind in "biufcmM" else None


def has_zone(column: Any) -> bool:
    """Tell whether a column's dtype has a time zone."""
    dtype = getattr(column.dtype, "pyarrow_dtype", column.dtype)
    return getattr(dtype, "tz", getattr(dtype, "time_zone", None)) is not None


def is_categorical(column: Any) -> bool:
    """Tell whether a column has its library's dtype for categories."""
    if isinstance(column.dtype, np.dtype):
        return False
    return nw.from_native(column, series_only=True).dtype in (nw.Categorical, nw.Enum)


def factorize(column: Any) -> tuple[list[Any], np.ndarray]:
    """Return a list of values, and each row's position in it or -1 for a missing one.

    Where that is quicker, the list repeats values or holds some that no row has.
    """
    if isinstance(column, nw.Series):
        return column.to_list(), np.arange(len(column))
    if not isinstance(column, np.ndarray):
        array = column.array
        if array.dtype.name == "category" and len(array.categories) <= len(array):
            return array.categories.to_numpy(object).tolist(), array.codes
        if len(array) > _FEW_ROWS:
            positions, distinct = array.factorize()
            return distinct.to_numpy(object).tolist(), positions
    elif column.dtype.kind in "mM":  # `tolist` would give nanoseconds as ints.
        return list(column), np.arange(len(column))
    elif column.dtype.kind in "iuf" and len(column) > _FEW_ROWS:
        distinct, positions = np.unique(column, return_inverse=True)
        return distinct.tolist(), positions
    return column.tolist(), np.arange(len(column))


def is_missing(value: Any) -> bool:
    """Recognise None, NaN, NaT and pandas' NA, which cannot be compared."""
    if value is None or type(value).__name__ == "NAType":
        return True
    differs = value != value  # An array of answers, if `value` is an array.
    return differs is True or differs is np.True_


def missing_mask(values: np.ndarray) -> np.ndarray:
    """Mark the entries of an array that are missing."""
    if values.dtype.kind in "OT":
        flat = np.fromiter(map(is_missing, values.flat), bool, values.size)
        return flat.reshape(values.shape)
    return values != values


def unboxed(values: np.ndarray) -> np.ndarray:
    """Give numbers that are held as objects their own dtype, and keep all else."""
    if values.dtype != object:
        return values
    kinds = set(map(type, values.flat))
    if all(issubclass(kind, int | float | np.number | np.bool_) for kind in kinds):
        return np.array(values.tolist()).reshape(values.shape)
    return values
