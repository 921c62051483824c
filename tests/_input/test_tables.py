import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

from sklip._base.plain import from_plain, to_plain
from sklip._input import categories, tables
from sklip._input.schema import Schema
from sklip._input.tables import read_table
from tests._input.reader import Reader


def read_large_table(estimator, X, schema, **options):
    return read_table(
        estimator, X, schema, is_whole=not schema, compact=True, **options
    )


CONTAINERS = {
    "pandas": lambda X: X,
    "category": lambda X: X.astype({"town": pd.CategoricalDtype([*"zdcba"])}),
    "objects": lambda X: X.astype(object),
    "nullable": lambda X: X.convert_dtypes(),
    "pandas on Arrow": lambda X: X.convert_dtypes(dtype_backend="pyarrow"),
    "polars": pl.from_pandas,
    "polars category": lambda X: pl.from_pandas(X).cast({"town": pl.Categorical}),
    "Arrow": lambda X: pa.Table.from_pandas(X, preserve_index=False),
    "Arrow dictionary": lambda X: pa.Table.from_pandas(
        X.astype({"town": "category"}), preserve_index=False
    ),
    "record batch": lambda X: pa.RecordBatch.from_pandas(X, preserve_index=False),
    "array": lambda X: X.to_numpy(),
    "lists": lambda X: X.to_numpy().tolist(),
}


def mixed(n):
    """Return a frame with gaps, and its encoding by a plain loop."""
    rng = np.random.default_rng(0)
    towns, seen = rng.choice(np.array([*"abcd", None]), n).tolist(), []
    for town in towns:
        seen += [town] * (town is not None and town not in seen)
    sizes = np.where(rng.random(n) < 0.2, np.nan, rng.integers(9, size=n) / 2)
    X = pd.DataFrame({"size": sizes, "town": towns, "open": rng.random(n) < 0.5})
    codes = [np.nan if town is None else seen.index(town) for town in towns]
    return X, np.column_stack([sizes, codes, X["open"]])


@pytest.mark.parametrize("container", CONTAINERS)
@pytest.mark.parametrize("cuts", [[], [1, 3, 20]])
def test_any_container_and_chunking_give_the_same_table(container, cuts):
    X, expected = mixed(300)
    reader, schema, parts = Reader(), None, []
    for rows in np.split(np.arange(len(X)), cuts):
        chunk = CONTAINERS[container](X.iloc[rows])
        table, schema = read_table(reader, chunk, schema, learn=True)
        schema = from_plain(Schema, pickle.loads(pickle.dumps(to_plain(schema))))
        parts.append(table)
    assert_array_equal(np.vstack(parts), expected)
    assert (schema.categorical, schema.blank) == ([1], [])


@pytest.mark.parametrize("container", ["pandas", "Arrow"])
def test_swapped_columns_are_refused(container):
    X, reader, form = mixed(30)[0], Reader(), CONTAINERS[container]
    schema = read_table(reader, form(X), None, learn=True)[1]
    assert schema.names == reader.feature_names_in_.tolist() == list(X)
    with pytest.raises(ValueError, match="same order"):
        read_table(reader, form(X[["open", "town", "size"]]), schema, learn=False)


@pytest.mark.parametrize("learn", [False, True])
def test_a_schema_is_replaced_and_never_changed(learn):
    reader = Reader()
    schema = read_table(reader, [["a", np.nan]], None, learn=True)[1]
    table, later = read_table(reader, [["b", "c"], ["a", "d"]], schema, learn=learn)
    assert (schema.categories[0].codes, schema.blank) == ({"a": 0}, [1])
    if learn:
        assert table.tolist() == [[1, 0], [0, 1]]
        assert (later.categorical, later.blank) == ([0, 1], [])
    else:
        assert_array_equal(table, [[np.nan, np.nan], [0, np.nan]])
        assert later is schema


@pytest.mark.parametrize("listed", [["size", "town"], [1, 0], [True, True, False]])
@pytest.mark.parametrize("container", ["pandas", "polars", "Arrow"])
def test_categorical_columns_may_be_listed(container, listed):
    X = CONTAINERS[container](mixed(30)[0])
    assert read_table(Reader(listed), X, None, learn=True)[1].categorical == [0, 1]


@pytest.mark.parametrize("container", CONTAINERS)
def test_a_column_that_cannot_be_a_number_needs_no_listing(container):
    X = mixed(30)[0].assign(text="1.5")
    table, schema = read_table(Reader([0]), CONTAINERS[container](X), None, learn=True)
    assert schema.categorical == [0, 1]
    assert (table[:, 3] == 1.5).all()


def test_the_listed_columns_cannot_change():
    reader, X = Reader(["size"]), mixed(30)[0]
    schema = read_table(reader, X, None, learn=True)[1]
    read_table(reader.set_params(categorical_features=[0]), X, schema, learn=True)
    with pytest.raises(ValueError, match="categorical_features cannot change"):
        read_table(reader.set_params(categorical_features=[2]), X, schema, learn=True)


@pytest.mark.parametrize("read", [read_table, read_large_table])
def test_rows_of_no_weight_leave_no_trace(read, monkeypatch):
    monkeypatch.setattr(tables, "BLOCK_VALUES", 60)
    X, weights = mixed(100)[0], np.arange(100) % 3
    X = X.assign(town=X["town"].where(weights > 0, "z"), late=None)
    X.loc[weights == 0, "late"] = "text"
    table, schema = read(Reader(), X, None, learn=True, weights=weights)
    kept, expected = read_table(Reader(), X[weights > 0], None, learn=True)
    assert_array_equal(table[weights > 0], kept)
    assert to_plain(schema) == to_plain(expected)


@pytest.mark.parametrize("block_values", [7, 1000])
def test_a_whole_training_set_keeps_its_most_frequent_values(block_values, monkeypatch):
    monkeypatch.setattr(tables, "BLOCK_VALUES", block_values)
    for module in categories, tables:
        monkeypatch.setattr(module, "MAX_CATEGORIES", 2)
    X, weights = pd.DataFrame({"c": [*"abcdcdddaaa"]}), [1] * 8 + [0] * 3
    table, _ = read_large_table(Reader(), X, None, learn=True, weights=weights)
    assert_array_equal(table[:, 0], X["c"].map({"c": 0, "d": 1}))


@pytest.mark.parametrize("container", ["pandas", "polars", "Arrow"])
@pytest.mark.parametrize(
    ("listed", "change", "message"),
    [
        (None, {}, "Column 'town' of X is taken as numeric"),
        (["hue"], {}, "categorical_features"),
        ([3], {}, "categorical_features"),
        ([True], {}, "categorical_features"),
        ([1], {"size": [[1, 2]] * 20}, "Column 'size' of X cannot be read"),
        ([0], {"size": [{"a": 1}] * 20}, "Column 'size' of X cannot be read"),
        ([1], {"size": np.inf}, "infinity in column 'size'"),
        ([0, 1], {"size": np.inf}, "infinity in column 'size'"),
    ],
)
def test_unusable_columns_are_named(container, listed, change, message):
    X = CONTAINERS[container](mixed(20)[0].assign(**change))
    with pytest.raises(ValueError, match=message):
        read_table(Reader(listed), X, None, learn=True)


def test_sparse_rows_stay_sparse_and_have_no_categories():
    X = sparse.coo_matrix(([1, 2], ([0, 0], [1, 1])), (1, 3))
    table, schema = read_table(Reader(), X, None, learn=True)
    assert (table.format, table.data.tolist(), schema.blank) == ("csr", [3], [])
    with pytest.raises(ValueError, match="need dense X"):
        read_table(Reader([0]), X, None, learn=True)


@pytest.mark.parametrize("container", ["pandas", "polars", "Arrow", "array"])
@pytest.mark.parametrize(("last", "dtype"), [(0.5, np.float32), (0.1, np.float64)])
def test_a_large_table_is_narrow_unless_a_value_would_be_rounded(
    monkeypatch, container, last, dtype
):
    monkeypatch.setattr(tables, "BLOCK_VALUES", 60)
    X, expected = mixed(110)
    X.loc[109, "size"] = expected[109, 0] = last
    table, _ = read_large_table(Reader(), CONTAINERS[container](X), None, learn=True)
    assert table.dtype == dtype
    assert_array_equal(table, expected)


def test_the_kinds_of_a_large_table_are_found_from_all_of_it(monkeypatch):
    monkeypatch.setattr(tables, "BLOCK_VALUES", 60)
    X = pd.DataFrame({"code": [101] * 100 + ["X9", "101"]})
    table, _ = read_large_table(Reader(), X, None, learn=True)
    assert table[-3:, 0].tolist() == [0, 1, 0]


def test_a_large_array_of_floats_is_checked_and_not_copied(monkeypatch):
    monkeypatch.setattr(tables, "BLOCK_VALUES", 60)
    X = np.ones((100, 2), dtype=np.float32)
    assert read_large_table(Reader(), X, None, learn=True)[0] is X
    X[-1] = np.inf
    with pytest.raises(ValueError, match="infinity"):
        read_large_table(Reader(), X, None, learn=True)
