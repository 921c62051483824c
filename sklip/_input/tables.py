"""From what users pass as `X` to a table of numbers, seconds and category codes."""

from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any, TypeAlias

import numpy as np
from scipy import sparse
from sklearn.utils import check_array

from sklip._base.jit import kernel_array
from sklip._base.params import invalid_parameter
from sklip._base.saving import State, load_fields
from sklip._input import column_kinds as kinds
from sklip._input import frames
from sklip._input.categories import MAX_CATEGORIES, Categories, infinity_error
from sklip._input.columns import (
    InvalidColumnError,
    check_feature_names,
    check_width,
    has_no_rows,
)
from sklip._input.inputs import check_sample_weight, take_rows

#: Encoded rows: C-ordered float64, or CSR with sorted indices. NaN is missing.
Table: TypeAlias = "np.ndarray | sparse.csr_array"

#: The most values that `read_large_table` encodes at one time.
BLOCK_VALUES = 2**19
# Format 1 did not count its rows. With this many, a column of few values is settled.
_FORMAT_1_ROWS = 1000


@dataclass(frozen=True)
class Schema:
    """What the rows so far have shown of their columns.

    It is replaced and never changed, so a rejected chunk leaves no trace in it.
    """

    n_features: int
    names: list[str] | None
    #: `categorical_features`: "from_dtype", None, or the positions that it lists.
    listed: str | list[int] | None
    categories: dict[int, Categories]
    #: The kind of time in each column that holds times.
    times: dict[int, str]
    #: The columns that have had no value yet, and so have no kind.
    blank: list[int]
    #: The rows learned from while a column was categorical.
    n_rows: int

    @property
    def categorical(self) -> list[int]:
        return sorted(self.categories)

    def state(self) -> State:
        """Return plain data for `from_state`."""
        columns = self.categories.items()
        return vars(self) | {
            "categories": {j: list(one.codes) for j, one in columns},
            "history": {j: one.state() for j, one in columns},
        }

    @classmethod
    def from_state(cls, state: State) -> "Schema":
        columns, history = state["categories"].items(), state["history"]
        categories = {j: Categories.from_state(seen, history[j]) for j, seen in columns}
        return load_fields(cls, state | {"categories": categories})

    @classmethod
    def of(cls, fitted: State, vocabulary: dict, blank: list[int]) -> "Schema":
        """Return the schema of a format 1 estimator, whose attributes are `fitted`."""
        width, wanted = fitted["n_features_in_"], fitted["categorical_features"]
        is_list = not (wanted is None or isinstance(wanted, str))
        listed = sorted(vocabulary) if is_list else wanted
        categories = {j: Categories(values) for j, values in vocabulary.items()}
        return cls(width, _names(fitted), listed, categories, {}, blank, _FORMAT_1_ROWS)


def read_table(
    estimator: Any,
    X: Any,
    schema: Schema | None,
    *,
    learn: bool,
    weights: Any = None,
    is_whole: bool = False,
) -> tuple[Table, Schema]:
    """Return `X` encoded, and the schema that includes it if `learn`.

    Otherwise a new category is missing. With no `schema` these are the first rows: the
    estimator's `categorical_features` is read, and its width and names are recorded.
    `weights` is the user's `sample_weight`: the schema learns nothing at weight 0.
    If the first rows are a whole training set, a column keeps its most frequent values.
    """
    is_filled = type(X) is np.ndarray and X.size  # The test would show in one row.
    if schema is not None and not is_filled and has_no_rows(estimator, X):
        return np.empty((0, schema.n_features)), schema
    rows, schema = _check_columns(estimator, X, schema, learn)
    if not (schema.categories or schema.times):
        numbers = frames.as_numbers(rows)
        rows = rows if numbers is None else numbers
    taught = None
    if learn and (schema.blank or schema.categories):
        taught = _taught_rows(weights, rows.shape[0])
        schema = _with_kinds(schema, rows, taught) if schema.blank else schema
        if is_whole and rows.shape[0] > MAX_CATEGORIES:
            return _encode(rows, _with_frequent(schema, rows, taught), None, schema)
    return _encode(rows, schema, taught, schema)


def read_large_table(
    estimator: Any, X: Any, schema: Schema | None, *, learn: bool, weights: Any = None
) -> tuple[Table, Schema]:
    """As `read_table`, but a large dense `X` gets no float64 copy if that is avoidable.

    It is encoded in blocks, and comes back as float32 if that loses nothing, or as `X`
    itself if there was nothing to encode. The first rows count as a whole training set.
    """
    is_whole = schema is None
    shape: tuple[int, ...] = getattr(X, "shape", ())
    if len(shape) != 2 or shape[0] * shape[1] <= BLOCK_VALUES or sparse.issparse(X):
        return read_table(
            estimator, X, schema, learn=learn, weights=weights, is_whole=is_whole
        )
    X, schema = _check_columns(estimator, X, schema, learn)
    taught = _taught_rows(weights, shape[0]) if learn else None
    before = schema = schema if taught is None else _with_kinds(schema, X, taught)
    if is_whole and taught is not None and shape[0] > MAX_CATEGORIES:
        schema, taught = _with_frequent(schema, X, taught), None
    is_plain = not (schema.categories or schema.times)
    is_floats = isinstance(X, np.ndarray) and X.dtype in (np.float32, np.float64)
    table: np.ndarray = np.empty(shape, np.float32)  # It takes no memory until written.
    for first in range(0, shape[0], step := max(BLOCK_VALUES // shape[1], 1)):
        part = take_rows(X, rows := slice(first, first + step))
        if is_plain and (numbers := frames.as_numbers(part)) is not None:
            part = numbers
        marks = None if taught is None else taught[rows]
        block, schema = _encode(part, schema, marks, before)
        if is_floats and is_plain:
            table = X
            continue
        with np.errstate(over="ignore"):
            table[rows] = block
        if not np.array_equal(table[rows], block, equal_nan=True):
            narrow, table = table, np.empty(shape)
            table[:first], table[rows] = narrow[:first], block
            del narrow
    return table, schema


def _check_columns(
    estimator: Any, X: Any, schema: Schema | None, learn: bool
) -> tuple[Any, Schema]:
    """Return `X` in a container that `frames` can read, and a schema that fits it."""
    rows = _as_container(estimator, X)
    width, names = rows.shape[1], frames.column_names(rows)
    if schema is None or (width, names) != (schema.n_features, schema.names):
        check_feature_names(estimator, rows, reset=schema is None)
        check_width(estimator, width, reset=schema is None)
    if schema is None:
        names = _names(vars(estimator))
        listed = _listed_columns(estimator.categorical_features, width, names)
        categories = {j: Categories() for j in listed} if type(listed) is list else {}
        blank = [j for j in range(width) if j not in categories]
        return rows, Schema(width, names, listed, categories, {}, blank, 0)
    if learn:
        wanted = estimator.categorical_features
        if _listed_columns(wanted, width, schema.names) != schema.listed:
            raise ValueError(
                "categorical_features cannot change between chunks. Set it back, or "
                "start afresh with fit."
            )
    return rows, schema


def _names(fitted: State) -> list[str] | None:
    names = fitted.get("feature_names_in_")
    return None if names is None else list(names)


def _as_container(estimator: Any, X: Any) -> Any:
    """Return a non-empty frame, two-dimensional array or sparse matrix."""
    if type(X) is np.ndarray and X.ndim == 2 and X.size and X.dtype.kind in "biuf":
        return X
    if (frame := frames.as_frame(X)) is not None:
        if min(frame.shape) > 0:
            return frame
        X = np.empty(frame.shape)  # for scikit-learn's error
    if isinstance(X, list | tuple) and np.asarray(X).dtype.kind in "USm":
        X = np.array(X, dtype=object)  # or numbers become strings or spans of time
    options = {"dtype": None, "ensure_all_finite": False, "input_name": "X"}
    return check_array(X, accept_sparse="csr", estimator=estimator, **options)


def _listed_columns(
    wanted: Any, width: int, names: list[str] | None
) -> str | list[int] | None:
    if wanted is None or (isinstance(wanted, str) and wanted == "from_dtype"):
        return wanted
    is_list = np.iterable(wanted) and not isinstance(wanted, str)
    listed: list[Any] = list(wanted) if is_list else [None]
    if listed and all(isinstance(one, bool | np.bool_) for one in listed):
        if len(listed) == width:
            return np.flatnonzero(listed).tolist()
    elif all(isinstance(one, Integral) and 0 <= int(one) < width for one in listed):
        return sorted({int(one) for one in listed})
    elif names and all(isinstance(one, str) and one in names for one in listed):
        return [j for j, name in enumerate(names) if name in listed]
    expected = (
        f"'from_dtype', None, a mask of {width} booleans, or a list of column "
        f"positions below {width} or of column names of a data frame"
    )
    raise invalid_parameter("categorical_features", expected, wanted)


def _taught_rows(weights: Any, n_rows: int) -> np.ndarray:
    if weights is None:
        return np.ones(n_rows, dtype=bool)
    return check_sample_weight(weights, n_rows, allow_all_zero=True) > 0


def _with_kinds(schema: Schema, X: Any, taught: np.ndarray) -> Schema:
    """Give a kind to each blank column that has a value in the `taught` rows."""
    # Format 1 held a blank column as categorical if its dtype was.
    categories = {j: c for j, c in schema.categories.items() if j not in schema.blank}
    times, blank = dict(schema.times), []
    if isinstance(X, np.ndarray) and X.dtype.kind in "biuf":
        row = X[taught.argmax(), schema.blank]  # Most have a value in the first row.
        columns = np.array(schema.blank)[np.isnan(row) | ~taught.any()]
        blank = columns[np.isnan(X[:, columns][taught]).all(axis=0)].tolist()
    elif not sparse.issparse(X):
        from_dtype = schema.listed == "from_dtype"
        for j in schema.blank:
            column, name = frames.get_column(X, j), _name(schema, j)
            try:
                kind = kinds.find_kind(column, name, taught, from_dtype)
            except TypeError as error:
                raise _unreadable(name, error) from error
            if kind is None:
                blank.append(j)
            elif kind == kinds.CATEGORIES and schema.listed is not None:
                categories[j] = Categories()
            elif kind not in (kinds.CATEGORIES, kinds.NUMBERS):
                times[j] = kind
    categories = dict(sorted(categories.items()))
    return replace(schema, categories=categories, times=times, blank=blank)


def _with_frequent(schema: Schema, X: Any, taught: np.ndarray) -> Schema:
    """Give each categorical column its most frequent values in the `taught` rows."""
    if not schema.categories or sparse.issparse(X):
        return schema
    categories = {}
    for j in schema.categories:
        column, name = frames.get_column(X, j), _name(schema, j)
        try:
            categories[j] = Categories.most_frequent(column, name, taught)
        except (TypeError, OverflowError) as error:
            raise _unreadable(name, error) from error
    return replace(schema, categories=categories, n_rows=int(taught.sum()))


def _encode(
    X: Any, schema: Schema, taught: np.ndarray | None, before: Schema
) -> tuple[Table, Schema]:
    """Return the table, and the schema with the categories of the `taught` rows.

    `before` is the schema from before the call, of whose rows `X` may be a later block.
    """
    is_plain = not (schema.categories or schema.times)
    if is_plain and isinstance(X, np.ndarray) and X.dtype.kind in "biuf":
        _check_no_infinity(X, schema)
        return kernel_array(X, np.float64), schema
    if sparse.issparse(X):
        if not is_plain:
            raise ValueError("Categories and times need dense X, but X is sparse.")
        table = sparse.csr_array(X, dtype=np.float64, copy=True)
        table.sum_duplicates()
        if (is_infinite := np.isinf(table.data)).any():
            raise infinity_error(_name(schema, int(table.indices[is_infinite][0])))
        return table, schema
    table, categories = np.empty(X.shape), dict(schema.categories)
    blank = set(schema.blank)
    for j, column in enumerate(frames.split_columns(X)):
        name = _name(schema, j)
        try:
            if j in blank:
                table[:, j] = np.nan
            elif j in categories:
                warn = before.categories[j].is_settled(before.n_rows)
                seen = name, schema.n_rows, taught, warn
                table[:, j], categories[j] = categories[j].encode(column, *seen)
            elif j in schema.times:
                table[:, j] = kinds.read_seconds(column, name, schema.times[j])
            else:
                table[:, j] = kinds.read_numbers(column, name)
        except (TypeError, OverflowError) as error:
            raise _unreadable(name, error) from error
    _check_no_infinity(table, schema)
    if taught is None or not categories:
        return table, schema
    n_rows = schema.n_rows + int(np.count_nonzero(taught))
    return table, replace(schema, categories=categories, n_rows=n_rows)


def _name(schema: Schema, j: int) -> str | int:
    return j if schema.names is None else schema.names[j]


def _unreadable(name: str | int, error: Exception) -> InvalidColumnError:
    return InvalidColumnError(
        f"Column {name!r} of X cannot be read: {error}. Each value in this argument "
        "must be a string, a number or a time."
    )


def _check_no_infinity(table: np.ndarray, schema: Schema) -> None:
    if table.dtype.kind == "f" and np.isinf(table).any():
        raise infinity_error(_name(schema, int(np.isinf(table).any(axis=0).argmax())))
