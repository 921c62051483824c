import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import sparse

from sklip._common.frames import column_names, float64_copy


@pytest.mark.parametrize("kind", [pd.DataFrame, pl.DataFrame, pa.table])
def test_only_the_floats_of_a_frame_are_widened(kind):
    X = kind({"a": np.float32([0.1, 2]), "b": [1, 2], "c": ["x", "y"]})
    wide = float64_copy(X)
    assert type(wide) is type(X)
    assert column_names(wide) == ["a", "b", "c"]
    assert nw.from_native(wide).schema.dtypes() == [nw.Float64, nw.Int64, nw.String]
    assert nw.from_native(wide)["a"][0] == float(np.float32(0.1))
    assert nw.from_native(X)["a"].dtype == nw.Float32


@pytest.mark.parametrize("dtype", [np.float16, np.float64])
def test_a_pandas_frame_is_copied_with_its_labels(dtype):
    X = pd.DataFrame(np.ones((2, 2), dtype), index=[7, 7], columns=[1, 0])
    wide = float64_copy(X)
    pd.testing.assert_frame_equal(wide, X.astype(np.float64))
    assert not np.shares_memory(wide[0], X[0])


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_an_array_has_no_names_and_is_widened(form):
    X = form(np.ones((2, 2), np.float32))
    assert column_names(X) is None
    assert float64_copy(X).dtype == np.float64
