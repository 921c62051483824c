"""From what users pass as `X` to a table of floats, with categories coded by value."""

import math
from dataclasses import dataclass, replace
from itertools import repeat
from numbers import Integral
from typing import Any, TypeAlias

import numpy as np
from scipy import sparse
from sklearn.utils import check_array

from sklip._common import frames
from sklip._common.columns import check_feature_names, check_width, has_no_rows
from sklip._common.formats import State
from sklip._common.inputs import take_rows
from sklip._common.jit import kernel_array
from sklip._common.params import invalid_parameter

#: Encoded rows: C-ordered float64, or CSR with sorted indices. NaN is missing.
Table: TypeAlias = "np.ndarray | sparse.csr_array"

# Later values count as missing, so that an identifier column cannot fill the memory.
MAX_CATEGORIES = 2**14
#: The most values that `read_large_table` encodes at one time.
BLOCK_VALUES = 2**19


@dataclass(frozen=True)
class Schema:
    """What the rows so far have shown of their columns.

    It is replaced and never changed, so a rejected chunk leaves no trace in it.
    """

    n_features: int
    names: list[str] | None
    #: For each categorical column, the code of each value, in order of appearance.
    categories: dict[int, dict[Any, int]]
    #: The columns that have had no value yet, and so may still change their kind.
    blank: list[int]

    @property
    def categorical(self) -> list[int]:
        return sorted(self.categories)

    def state(self) -> State:
        """Return plain data for `from_state`."""
        return {
            "n_features": self.n_features,
            "names": self.names,
            "categories": {j: list(codes) for j, codes in self.categories.items()},
            "blank": self.blank,
        }

    @classmethod
    def from_state(cls, state: State) -> "Schema":
        listed = state["categories"].items()
        codes = {j: {v: code for code, v in enumerate(values)} for j, values in listed}
        return cls(state["n_features"], state["names"], codes, state["blank"])

    @classmethod
    def of(cls, fitted: State, categories: dict, blank: list[int]) -> "Schema":
        """Take the width and names from an estimator's attributes.

        Format 1 saved them only there, beside a vocabulary and a blank list.
        """
        names = fitted.get("feature_names_in_")
        names = None if names is None else list(names)
        return cls(fitted["n_features_in_"], names, categories, blank)


def read_table(
    estimator: Any, X: Any, schema: Schema | None, *, learn: bool
) -> tuple[Table, Schema]:
    """Return `X` encoded, and the schema that includes it if `learn`.

    Otherwise a new category is missing. With no `schema` these are the first rows: the
    estimator's `categorical_features` is read, and its width and names are recorded.
    """
    if schema is not None and has_no_rows(estimator, X):
        return np.empty((0, schema.n_features)), schema
    rows = _as_container(estimator, X)
    names = frames.column_names(rows)
    if schema is None or (rows.shape[1], names) != (schema.n_features, schema.names):
        check_feature_names(estimator, rows, reset=schema is None)
        check_width(estimator, rows.shape[1], reset=schema is None)
    if schema is None:
        schema = _first_schema(estimator, rows.shape[1], names)
    table, categories = _encode(rows, schema, learn)
    if not learn or (categories is schema.categories and not schema.blank):
        return table, schema
    blank = _still_blank(table, schema.blank) if schema.blank else []
    return table, replace(schema, categories=categories, blank=blank)


def read_large_table(
    estimator: Any, X: Any, schema: Schema | None, *, learn: bool
) -> tuple[Table, Schema]:
    """As `read_table`, but a large dense `X` gets no float64 copy if that is avoidable.

    It is encoded in blocks, and comes back as float32 if that loses nothing, or as `X`
    itself if there was nothing to encode.
    """
    shape: tuple[int, ...] = getattr(X, "shape", ())
    if len(shape) != 2 or shape[0] * shape[1] <= BLOCK_VALUES or sparse.issparse(X):
        return read_table(estimator, X, schema, learn=learn)
    step = max(BLOCK_VALUES // shape[1], 1)
    is_floats = isinstance(X, np.ndarray) and X.dtype in (np.float32, np.float64)
    table: np.ndarray = np.empty(shape, np.float32)  # It takes no memory until written.
    for first in range(0, shape[0], step):
        rows = slice(first, first + step)
        block, schema = read_table(estimator, take_rows(X, rows), schema, learn=learn)
        if is_floats and not schema.categories:
            table = X
            continue
        with np.errstate(over="ignore"):
            table[rows] = block
        if not np.array_equal(table[rows], block, equal_nan=True):
            narrow, table = table, np.empty(shape)
            table[:first], table[rows] = narrow[:first], block
            del narrow
    assert schema is not None
    return table, schema


def _as_container(estimator: Any, X: Any) -> Any:
    """Return a non-empty frame, two-dimensional array or sparse matrix."""
    if type(X) is np.ndarray and X.ndim == 2 and X.size and X.dtype.kind in "biuf":
        return X
    if (frame := frames.as_frame(X)) is not None and min(frame.shape) > 0:
        return frame
    if isinstance(X, list | tuple) and np.asarray(X).dtype.kind in "US":
        X = np.array(X, dtype=object)  # or numbers beside strings become strings
    options = {"dtype": None, "ensure_all_finite": False, "input_name": "X"}
    return check_array(X, accept_sparse="csr", estimator=estimator, **options)


def _first_schema(estimator: Any, width: int, names: list[Any] | None) -> Schema:
    wanted = estimator.categorical_features
    if isinstance(wanted, str) and wanted == "from_dtype":
        return Schema.of(vars(estimator), {}, list(range(width)))
    columns = [] if wanted is None else _listed_columns(wanted, width, names or [])
    return Schema.of(vars(estimator), {j: {} for j in columns}, [])


def _listed_columns(wanted: Any, width: int, names: list[Any]) -> list[int]:
    is_list = np.iterable(wanted) and not isinstance(wanted, str)
    listed: list[Any] = list(wanted) if is_list else [None]
    if listed and all(isinstance(one, bool | np.bool_) for one in listed):
        if len(listed) == width:
            return np.flatnonzero(listed).tolist()
    elif all(isinstance(one, Integral) and 0 <= int(one) < width for one in listed):
        return sorted({int(one) for one in listed})
    elif all(isinstance(one, str) and one in names for one in listed):
        return [j for j, name in enumerate(names) if name in listed]
    expected = (
        f"'from_dtype', None, a mask of {width} booleans, or a list of column "
        f"positions below {width} or of column names of a data frame"
    )
    raise invalid_parameter("categorical_features", expected, wanted)


def _still_blank(X: Table, blank: list[int]) -> list[int]:
    if not isinstance(X, np.ndarray):
        return []
    columns = np.asarray(blank)[np.isnan(X[0, blank])]  # Most fail on the first row.
    return columns[np.isnan(X[:, columns]).all(axis=0)].tolist()


def _encode(X: Any, schema: Schema, learn: bool) -> tuple[Table, dict]:
    """Return the table and its categories. Blank columns take their kind from `X`."""
    categories = schema.categories
    if learn and schema.blank:
        categories = {j: codes for j, codes in categories.items() if codes}
    if not categories and (numbers := frames.as_numbers(X)) is not None:
        _check_no_infinity(numbers)
        return kernel_array(numbers, np.float64), categories
    if sparse.issparse(X):
        if categories:
            raise ValueError("Categorical features need dense X, but X is sparse.")
        table = sparse.csr_array(X, dtype=np.float64, copy=True)
        table.sum_duplicates()
        _check_no_infinity(table.data)
        return table, categories
    table, categories, blank = np.empty(X.shape), dict(categories), set(schema.blank)
    for j, column in enumerate(frames.split_columns(X)):
        if j in categories or (j in blank and frames.holds_categories(column)):
            table[:, j], categories[j] = _codes(column, categories.get(j, {}), learn)
        else:
            table[:, j] = _numbers(column, j)
    _check_no_infinity(table)
    return table, categories


def _check_no_infinity(values: np.ndarray) -> None:
    if values.dtype.kind == "f" and np.isinf(values).any():
        raise ValueError("Input X contains infinity. Use NaN for a missing value.")


def _numbers(column: Any, j: int) -> np.ndarray:
    values = frames.column_values(column)
    if values.dtype.kind in "biuf":
        return values
    name = getattr(column, "name", j)
    if values.dtype.kind in "cmM":
        raise ValueError(
            f"Column {name!r} of X has dtype {column.dtype}, which is not supported. "
            "Convert it to real numbers or to categories."
        )
    try:
        listed = values.tolist()
        return np.array(
            [math.nan if frames.is_missing(v) else float(v) for v in listed]
        )
    except ValueError as error:
        raise ValueError(
            f"Column {name!r} of X is taken as numeric, but {error}. If it holds "
            "categories, list it in categorical_features."
        ) from error


def _codes(column: Any, known: dict[Any, int], learn: bool) -> tuple[np.ndarray, dict]:
    """Return the codes of a column, and `known` or an extended copy of it."""
    values, positions = frames.factorize(column)

    def look_up(known: dict[Any, int]) -> np.ndarray:
        codes = map(known.get, [*values, None], repeat(math.nan))  # None serves -1.
        return np.fromiter(codes, np.float64, len(values) + 1)[positions]

    codes = look_up(known)
    unknown = positions[np.isnan(codes) & (positions >= 0)].tolist()
    unseen = dict.fromkeys(map(values.__getitem__, unknown))
    if new := [value for value in unseen if not frames.is_missing(value)]:
        _check_no_infinity(np.array([v for v in new if isinstance(v, float)]))
    if not (learn and new and len(known) < MAX_CATEGORIES):
        return codes, known
    known = known | dict(zip(new, range(len(known), MAX_CATEGORIES), strict=False))
    return look_up(known), known
