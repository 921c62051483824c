"""From what users pass as `X` to a table of floats, with categories coded by value."""

import math
from collections.abc import Sequence
from numbers import Integral
from typing import Any, TypeAlias

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.utils import check_array
from sklearn.utils.validation import validate_data

from sklip._common.jit import kernel_array
from sklip._common.params import invalid_parameter

#: Encoded rows: C-ordered float64, or CSR with sorted indices. NaN is missing.
Table: TypeAlias = "np.ndarray | sparse.csr_array"

#: For each categorical column, the code of each value, in order of first appearance.
#: Plain data, and never changed in place.
Vocabulary = dict[int, dict[Any, int]]

# Later values count as missing, so that an identifier column cannot fill the memory.
MAX_CATEGORIES = 2**14


def encode_first(
    estimator: BaseEstimator, X: Any, categorical_features: Any
) -> tuple[Table, Vocabulary]:
    """Encode the first rows, and record their width and names on `estimator`."""
    X = _as_container(estimator, X)
    validate_data(estimator, X, reset=True, skip_check_array=True)
    columns = _categorical_columns(X, categorical_features)
    return _encode(X, {j: {} for j in columns}, learn=True)


def encode_more(
    estimator: BaseEstimator,
    X: Any,
    vocabulary: Vocabulary,
    *,
    learn: bool,
    blank: Sequence[int] = (),
) -> tuple[Table, Vocabulary]:
    """Encode later rows. New categories are added if `learn`, or else are missing.

    The `blank` columns have had no value yet, so their dtype is still open.
    """
    X = _as_container(estimator, X)
    if not _has_fitted_columns(estimator, X):
        validate_data(estimator, X, reset=False, skip_check_array=True)
    if blank:
        kept = {j: v for j, v in vocabulary.items() if not (learn and j in blank)}
        vocabulary = {j: {} for j in _inferred_columns(X, blank)} | kept
    return _encode(X, vocabulary, learn=learn)


def blank_columns(X: Table, candidates: Sequence[int]) -> list[int]:
    """Return those of `candidates` in which encoded rows hold no value."""
    if not isinstance(X, np.ndarray):
        return []
    columns = np.asarray(candidates, dtype=np.intp)
    columns = columns[np.isnan(X[0, columns])]
    return columns[np.isnan(X[:, columns]).all(axis=0)].tolist()


def _has_fitted_columns(estimator: Any, X: Any) -> bool:
    """Recognise the usual case quickly: `validate_data` would dominate a small call."""
    names = getattr(estimator, "feature_names_in_", None)
    if _is_frame(X):
        return names is not None and np.asarray(X.columns).tolist() == names.tolist()
    return names is None and X.shape[1] == estimator.n_features_in_


def _is_frame(X: Any) -> bool:
    return hasattr(type(X), "columns") and hasattr(type(X), "dtypes")


def _as_container(estimator: BaseEstimator, X: Any) -> Any:
    """Return a non-empty frame, two-dimensional array or sparse matrix."""
    if type(X) is np.ndarray and X.ndim == 2 and X.size and X.dtype.kind in "biuf":
        return X
    if _is_frame(X) and min(X.shape) > 0:
        return X
    if isinstance(X, list | tuple) and np.asarray(X).dtype.kind in "US":
        X = np.array(X, dtype=object)  # or numbers beside strings become strings
    return check_array(
        X,
        accept_sparse="csr",
        dtype=None,
        ensure_all_finite=False,
        estimator=estimator,
        input_name="X",
    )


def _columns(X: Any) -> list[Any]:
    if hasattr(X, "iloc"):
        return [column for _, column in X.items()]
    return X.get_columns() if _is_frame(X) else list(X.T)


def _column_name(X: Any, j: int) -> str:
    return repr(X.columns[j] if _is_frame(X) else j)


def _is_missing(value: Any) -> bool:
    return value is None or type(value).__name__ == "NAType" or value != value


def _categorical_columns(X: Any, wanted: Any) -> list[int]:
    width = X.shape[1]
    if wanted is None:
        return []
    if isinstance(wanted, str) and wanted == "from_dtype":
        return _inferred_columns(X, range(width))
    is_list = np.iterable(wanted) and not isinstance(wanted, str)
    listed: list[Any] = list(wanted) if is_list else [None]
    if listed and all(isinstance(one, bool | np.bool_) for one in listed):
        if len(listed) == width:
            return np.flatnonzero(listed).tolist()
    elif all(isinstance(one, Integral) and 0 <= int(one) < width for one in listed):
        return sorted({int(one) for one in listed})
    elif _is_frame(X) and all(
        isinstance(one, str) and one in X.columns for one in listed
    ):
        return [j for j, name in enumerate(X.columns) if name in listed]
    expected = (
        f"'from_dtype', None, a mask of {width} booleans, or a list of column "
        f"positions below {width} or of column names of a data frame"
    )
    raise invalid_parameter("categorical_features", expected, wanted)


def _inferred_columns(X: Any, candidates: Sequence[int]) -> list[int]:
    if not _is_frame(X) and X.dtype.kind not in "OUS":
        return []
    columns = _columns(X)
    return [j for j in candidates if _holds_categories(columns[j])]


def _holds_categories(column: Any) -> bool:
    dtype = column.dtype
    if isinstance(dtype, np.dtype) and dtype.kind == "O":
        known = [value for value in column.tolist() if not _is_missing(value)]
        return not known or any(isinstance(value, str | bytes) for value in known)
    names = ("categor", "dictionary", "enum", "str", "large_string", "null")
    return getattr(dtype, "kind", "") in ("U", "S") or str(dtype).lower().startswith(
        names
    )


def _encode(X: Any, vocabulary: Vocabulary, *, learn: bool) -> tuple[Table, Vocabulary]:
    if sparse.issparse(X):
        if vocabulary:
            raise ValueError("Categorical features need dense X, but X is sparse.")
        table = sparse.csr_array(X, dtype=np.float64, copy=True)
        table.sum_duplicates()
        _check_no_infinity(table.data)
        return table, vocabulary
    if not vocabulary and _is_plain_numbers(X):
        numbers = np.asarray(X.to_numpy() if _is_frame(X) else X)
        _check_no_infinity(numbers)
        return kernel_array(numbers, np.float64), vocabulary
    table, vocabulary = np.empty(X.shape), dict(vocabulary)
    for j, column in enumerate(_columns(X)):
        if j in vocabulary:
            table[:, j], vocabulary[j] = _code(column, vocabulary[j], learn)
        else:
            table[:, j] = _numbers(X, j, column)
    _check_no_infinity(table)
    return table, vocabulary


def _is_plain_numbers(X: Any) -> bool:
    if not _is_frame(X):
        return X.dtype.kind in "biuf"
    return all(
        dtype.kind in "iuf"
        if isinstance(dtype, np.dtype)
        else str(dtype) in ("Float32", "Float64") and not hasattr(X, "iloc")
        for dtype in set(X.dtypes)
    )


def _check_no_infinity(values: np.ndarray) -> None:
    if values.dtype.kind == "f" and np.isinf(values).any():
        raise ValueError("Input X contains infinity. Use NaN for a missing value.")


def _numbers(X: Any, j: int, column: Any) -> np.ndarray:
    values = np.asarray(column.values if hasattr(column, "iloc") else column)
    if values.dtype.kind in "biuf":
        return values
    if values.dtype.kind in "cmM":
        raise ValueError(
            f"Column {_column_name(X, j)} of X has dtype {column.dtype}, which is not "
            "supported. Convert it to real numbers or to categories."
        )
    try:
        return np.array(
            [math.nan if _is_missing(v) else float(v) for v in values.tolist()]
        )
    except ValueError as error:
        raise ValueError(
            f"Column {_column_name(X, j)} of X is taken as numeric, but {error}. If it "
            "holds categories, list it in categorical_features."
        ) from error


def _code(
    column: Any, known: dict[Any, int], learn: bool
) -> tuple[np.ndarray, dict[Any, int]]:
    """Return the codes of a column, and `known` or an extended copy of it."""
    positions = None
    if hasattr(column, "iloc") and hasattr(array := column.array, "codes"):
        listed = array.categories
        if len(listed) <= len(column):
            codes = np.array(
                [*map(known.get, listed.to_numpy(object)), math.nan], dtype=float
            )
            found = codes[array.codes]
            if not learn or not (np.isnan(found) & (array.codes >= 0)).any():
                return found, known
    if hasattr(column, "factorize") and len(column) > 200:
        positions, column = column.factorize()
    values = column.tolist() if hasattr(column, "tolist") else column.to_list()
    new = [v for v in dict.fromkeys(values) if v not in known and not _is_missing(v)]
    _check_no_infinity(np.array([v for v in new if isinstance(v, float)]))
    if learn and new and len(known) < MAX_CATEGORIES:
        known = known | dict(zip(new, range(len(known), MAX_CATEGORIES), strict=False))
    codes = np.array([*(known.get(value, math.nan) for value in values), math.nan])
    return codes[:-1] if positions is None else codes[positions], known
