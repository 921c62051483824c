"""The one reader: from what users pass as `X` to a matrix.

`read_table` codes categories and times under a `Schema`. `read_numbers` serves the
estimators that take only numbers. Both open `X` and check its columns in one way.
"""

import contextlib
from itertools import compress
from typing import Any, TypeAlias

import narwhals.stable.v2 as nw
import numpy as np
from scipy import sparse
from sklearn.utils import check_array

from sklip._base.arrays import Matrix, row_blocks
from sklip._base.jit import kernel_array
from sklip._input import column_kinds as kinds
from sklip._input import columns, events, frames
from sklip._input.categories import MAX_CATEGORIES, infinity_error
from sklip._input.inputs import take_rows, weighted_mask
from sklip._input.schema import Schema, listed_columns

#: Encoded rows: C-ordered float64, or CSR with sorted indices. NaN is missing.
Table: TypeAlias = np.ndarray | sparse.csr_array

#: The most values that a compact table is encoded in at one time.
BLOCK_VALUES = 2**19
_FEW_ROWS = 32  # Up to here, objects are read faster cell by cell than by column.
_PLAIN_NUMBERS = {float, int, bool}
_PLAIN = {str, *_PLAIN_NUMBERS}


def read_table(
    estimator: Any,
    X: Any,
    schema: Schema | None,
    *,
    learn: bool,
    weights: Any = None,
    is_whole: bool = False,
    compact: bool = False,
    categorical_features: Any = ...,
    may_widen: bool = False,
) -> tuple[Table, Schema]:
    """Return `X` encoded, and the schema that includes it if `learn`.

    Otherwise a new category is missing. With no `schema` these are the first rows: the
    estimator's width and names are recorded. `categorical_features` is its by default.
    `weights` is the user's `sample_weight`: the schema learns nothing at weight 0.
    If `X` `is_whole` training set, a column keeps its most frequent categories.
    If `compact`, a large dense table is float32 where that is exact, or `X` itself.
    A late field of dicts is refused in learning, unless it `may_widen` the schema.
    """
    if categorical_features is ...:
        categorical_features = estimator.categorical_features
    if schema and schema.names and events.is_events(X):
        learned = X if weights is None else compress(X, weighted_mask(weights, len(X)))
        if learn and (late := events.new_fields(learned, schema.names)):
            schema = _widened(estimator, late, schema, may_widen)
        X = events.as_cells(X, schema.names or [])
    elif schema and not _is_plain(X) and columns.has_no_rows(estimator, X):
        return np.empty((0, schema.n_features)), schema
    else:
        X = open_table(estimator, X, reset=schema is None, known=schema)
    n_rows, width = X.shape
    if schema is None:
        names = getattr(estimator, "feature_names_in_", None)
        names = None if names is None else list(names)
        schema = Schema.start(width, names, categorical_features)
    elif learn:
        wanted = listed_columns(categorical_features, width, schema.names)
        if wanted != schema.listed:
            raise ValueError(
                "categorical_features cannot change between chunks. Set it back, or "
                "start afresh with fit."
            )
    in_blocks = compact and n_rows * width > BLOCK_VALUES and not sparse.issparse(X)
    X = X if in_blocks else _as_one_array(X, schema)
    has_weight, before = None, schema
    if learn and (schema.blank or schema.categories):
        has_weight = weighted_mask(weights, n_rows)
        before = schema = schema.with_kinds(X, has_weight) if schema.blank else schema
        # A row of no weight may come in an earlier block than its category is learned.
        needs_two_passes = in_blocks and not has_weight.all()
        if is_whole and (n_rows > MAX_CATEGORIES or needs_two_passes):
            schema, has_weight = schema.with_most_frequent(X, has_weight), None
            before = before if in_blocks else schema
    return (_encode_in_blocks if in_blocks else _encode)(X, schema, has_weight, before)


def read_numbers(
    estimator: Any,
    X: Any,
    *,
    reset: bool,
    dtype: Any,
    copy: bool = False,
    allow_nan: bool = False,
) -> Matrix:
    """Return `X` as a C-ordered or CSR matrix, and record or check its columns.

    `dtype` may be a list, of which the first is the fallback. An error names the column
    at fault. A fitted estimator may be asked about no rows.
    """
    dtypes = dtype if isinstance(dtype, list) else [dtype]
    if not (reset or _is_plain(X)) and columns.has_no_rows(estimator, X):
        return np.empty((0, estimator.n_features_in_), dtypes[0])
    rows = open_table(estimator, X, reset=reset)
    if _is_plain(rows):  # check_array is slow for small chunks.
        dtype = rows.dtype if rows.dtype in dtypes else dtypes[0]
        with np.errstate(over="ignore", invalid="ignore"):
            matrix = np.array(rows, dtype, order="C", copy=copy or None)
            if np.isfinite(matrix.sum()):
                return matrix
    advice = getattr(estimator, "_advice_for_raw_tables", "")
    for name, kind in frames.time_columns(rows):  # NumPy would cast some silently.
        raise columns.InvalidColumnError(
            f"Column {name!r} of X has dtype {kind}, and {type(estimator).__name__} "
            f"takes only numbers here. {advice}"
        )
    options = {
        "dtype": dtypes,
        "accept_sparse": "csr",
        "ensure_all_finite": "allow-nan" if allow_nan else True,
        "input_name": "X",
    }
    native = frames.for_numpy(nw.to_native(rows, pass_through=True))
    with np.errstate(over="ignore"):  # The infinity that results gets an error.
        try:
            return check_array(
                native, order="C", copy=copy, estimator=estimator, **options
            )
        except (TypeError, ValueError):
            _name_the_refused_column(native, options, advice)
            raise


def numeric_cells(X: Any, others: float = np.nan) -> Matrix | None:
    """Return a float64 copy of any table, with `others` in its columns of text.

    It refuses nothing, so it suits the input of a user's pipeline. None is no table.
    """
    try:
        rows = _as_container(None, X)
    except (TypeError, ValueError):
        return None
    if sparse.issparse(rows):
        return sparse.csr_array(rows, dtype=np.float64, copy=True)
    if (numbers := frames.as_numbers(rows)) is not None:
        return np.array(numbers, np.float64)
    table = np.full(rows.shape, others, np.float64)
    for j, column in enumerate(frames.split_columns(rows)):
        with contextlib.suppress(TypeError, ValueError):
            table[:, j] = kinds.read_numbers(column, j)
    return table


def _is_plain(X: Any) -> bool:
    """Tell whether `X` is a matrix of numbers, which takes the fast path."""
    is_matrix = type(X) is np.ndarray and X.ndim == 2 and X.size > 0
    return is_matrix and X.dtype.kind in "biuf"


def open_table(
    estimator: Any, X: Any, *, reset: bool, known: Schema | None = None
) -> Any:
    """Return `X` in a container that `frames` reads; record or check its columns."""
    if events.is_events(X):
        return _open_events(estimator, X, reset)
    rows = _as_container(estimator, X)
    width, names = rows.shape[1], frames.column_names(rows)
    if known is None or (width, names) != (known.n_features, known.names):
        columns.check_feature_names(estimator, rows, reset=reset)
        columns.check_width(estimator, width, reset=reset)
    return rows


def _open_events(estimator: Any, X: events.Events, reset: bool) -> np.ndarray:
    if reset:
        listed: Any = getattr(estimator, "categorical_features", None)
        # A field that is listed by name may be absent from the first rows.
        named = [k for k in listed if isinstance(k, str)] if np.ndim(listed) else []
        if not (names := events.new_fields([*X, dict.fromkeys(named)], ())):
            raise ValueError("The first dicts of X must have at least one field.")
        _record_fields(estimator, names)
    elif not hasattr(estimator, "feature_names_in_"):
        raise ValueError(
            f"X is a list of dicts, but {type(estimator).__name__} was fitted without "
            "feature names, so it cannot place their fields."
        )
    return events.as_cells(X, estimator.feature_names_in_)


def _widened(
    estimator: Any, late: list[str], schema: Schema, is_allowed: bool
) -> Schema:
    """Return `schema` with a column for each of the `late` fields, and record them."""
    if not is_allowed:
        raise ValueError(
            f"X has the new field {late[0]!r}, but {type(estimator).__name__} takes no "
            "more columns. Leave it out, or give it to the first rows, if only as None."
        )
    schema = schema.widened(late)
    _record_fields(estimator, schema.names)
    return schema


def _record_fields(estimator: Any, names: Any) -> None:
    columns.check_names(estimator, "feature", names, reset=True)
    columns.check_width(estimator, len(names), reset=True)


def _as_container(estimator: Any, X: Any) -> Any:
    """Return a non-empty frame, two-dimensional array or sparse matrix."""
    if _is_plain(X):
        return X
    if isinstance(X, dict) and not sparse.issparse(X):  # A DOK matrix is a dict.
        raise TypeError("X is a dict. Pass a list of dicts, with one for each row.")
    if (frame := frames.as_frame(X := frames.collected(X))) is not None:
        if min(frame.shape) > 0:
            return frame
        X = np.empty(frame.shape)  # for scikit-learn's error
    # NumPy would pad each document to the longest, and turn numbers into text.
    is_list = isinstance(X, list | tuple) and len(X) > 0
    if is_list and (isinstance(X[0], str) or np.asarray(X).dtype.kind in "USm"):
        X = np.array(X, dtype=object)
    options = {"dtype": None, "ensure_all_finite": False, "input_name": "X"}
    return check_array(X, accept_sparse="csr", estimator=estimator, **options)


def _as_one_array(X: Any, schema: Schema) -> Any:
    """Convert a frame of numbers at once, which is faster than by column."""
    numbers = frames.as_numbers(X) if schema.is_numeric else None
    return X if numbers is None else numbers


def _encode(
    X: Any, schema: Schema, has_weight: np.ndarray | None, before: Schema
) -> tuple[Table, Schema]:
    """Return the table, and the schema with the categories of the rows with weight.

    `before` is the schema from before the call, of whose rows `X` may be a later block.
    """
    if schema.is_numeric and isinstance(X, np.ndarray) and X.dtype.kind in "biuf":
        _check_no_infinity(X, schema)
        return kernel_array(X, np.float64), schema
    if not isinstance(X, np.ndarray) and sparse.issparse(X):
        if not schema.is_numeric:
            raise ValueError("Categories and times need dense X, but X is sparse.")
        table = sparse.csr_array(X, dtype=np.float64, copy=True)
        table.sum_duplicates()
        if (is_infinite := np.isinf(table.data)).any():
            raise infinity_error(schema.name(int(table.indices[is_infinite][0])))
        return table, schema
    categories, blank = dict(schema.categories), set(schema.blank)
    if isinstance(X, np.ndarray) and X.dtype == object and len(X) <= _FEW_ROWS:
        table, left = _encode_plain_cells(X, schema, learn=has_weight is not None)
    else:
        table, left = np.empty(X.shape), dict(enumerate(frames.split_columns(X)))
    for j, column in left.items():
        name = schema.name(j)
        try:
            if j in blank:
                table[:, j] = np.nan
            elif j in categories:
                warn = before.categories[j].is_settled(before.n_rows)
                seen = name, schema.n_rows, has_weight, warn
                table[:, j], categories[j] = categories[j].encode(column, *seen)
                if schema.listed == "from_dtype":
                    categories[j].warn_of_fractions(schema.categories[j], name)
            elif j in schema.times:
                table[:, j] = kinds.read_seconds(
                    column, name, schema.times[j], schema.notation(j)
                )
            else:
                table[:, j] = kinds.read_numbers(column, name, schema.notation(j))
        except (TypeError, OverflowError) as error:
            raise columns.unreadable(name, error) from error
    if left:
        _check_no_infinity(table, schema)
    if has_weight is None or not categories:
        return table, schema
    return table, schema.after(int(np.count_nonzero(has_weight)), categories)


def _encode_plain_cells(
    X: np.ndarray, schema: Schema, learn: bool
) -> tuple[np.ndarray, dict[int, np.ndarray]]:
    """Encode gaps, plain numbers and known categories; return the columns with more."""
    categories, rows, left = schema.categories, X.tolist(), {}
    not_numeric = {*schema.blank, *schema.times, *categories}
    for row in rows:
        for j, value in enumerate(row):
            if j in categories:
                known = categories[j]
                is_counted = learn and known.repeats is not None
                if type(value) in _PLAIN and value in known.codes and not is_counted:
                    row[j] = known.codes[value]
                    continue
            is_number = type(value) in _PLAIN_NUMBERS and j not in not_numeric
            # NumPy turns None into NaN. Infinity and huge ints get their errors later.
            if value is not None and (not is_number or abs(value) > 1e300):
                row[j], left[j] = None, X[:, j]
    return np.array(rows, np.float64), left


def _encode_in_blocks(
    X: Any, schema: Schema, has_weight: np.ndarray | None, before: Schema
) -> tuple[Table, Schema]:
    """As `_encode`, but with no float64 copy of a dense `X` if that is avoidable."""
    if schema.is_numeric and _is_plain(X) and X.dtype in (np.float32, np.float64):
        for rows in row_blocks(X.shape[0], X.shape[1], BLOCK_VALUES):
            _check_no_infinity(X[rows], schema)
        return X, schema
    table: np.ndarray = np.empty(X.shape, np.float32)
    for rows in row_blocks(X.shape[0], X.shape[1], BLOCK_VALUES):
        part = _as_one_array(take_rows(X, rows), schema)
        marks = None if has_weight is None else has_weight[rows]
        block, schema = _encode(part, schema, marks, before)
        with np.errstate(over="ignore"):
            table[rows] = block
        if not np.array_equal(table[rows], block, equal_nan=True):
            narrow, table = table[: rows.start], np.empty(X.shape)
            table[: rows.start], table[rows] = narrow, block
            del narrow
    return table, schema


def _check_no_infinity(table: np.ndarray, schema: Schema) -> None:
    if table.dtype.kind == "f" and np.isinf(table).any():
        raise infinity_error(schema.name(int(np.isinf(table).any(axis=0).argmax())))


def _name_the_refused_column(X: Any, options: dict[str, Any], advice: str) -> None:
    if sparse.issparse(X):
        return
    table = X if isinstance(X, np.ndarray) else frames.as_frame(X)
    names = frames.column_names(X) or range(table.shape[1])
    for name, column in zip(names, frames.split_columns(table), strict=True):
        values = frames.column_values(column)
        try:
            check_array(values[:, None], **options)
        except (TypeError, ValueError) as error:
            message = f"Column {name!r} of X is refused: {error}"
            cells = values.tolist()
            if any(isinstance(v, str | bytes) or frames.is_missing(v) for v in cells):
                message = f"{message.rstrip('.')}. {advice}"
            raise columns.InvalidColumnError(message) from None
