import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn.base import BaseEstimator

from sklip._base.arrays import to_dense
from sklip._input.inputs import check_real_targets
from sklip._input.labels import check_labels
from sklip._input.targets import SklipClassifierMixin, read_y


class First(SklipClassifierMixin, BaseEstimator):
    def predict(self, X):
        return np.asarray(X)[:, 0]


@pytest.mark.parametrize(
    ("y", "expected"),
    [
        (["a", np.nan, "b"], "abb"),
        (pd.Series(["a", None, "b"], dtype="category"), "abb"),
        (pd.Series([2**60 + 1, pd.NA, 3], dtype="Int64"), [2**60 + 1, 3, 3]),
        (pl.Series([True, None, False]), [True, False, False]),
        (pa.chunked_array([[1, None, 2]]), [1, 2, 2]),
        (pa.chunked_array([["a", None, "b"]]).dictionary_encode(), "abb"),
        (
            pa.table({"y": pa.array([*"a", None, *"b"]).dictionary_encode()}).to_pandas(
                types_mapper=pd.ArrowDtype
            )["y"],
            "abb",
        ),
        (np.array([1, np.nan, 2]), [1.0, 2.0, 2.0]),
        (sparse.coo_array(np.array([1, np.nan, 0])), [1.0, 0.0, 0.0]),
    ],
)
def test_only_a_row_of_no_weight_may_lack_its_class(y, expected):
    filled = to_dense(check_labels(read_y(First(), y, [1, 0, 2], reset=True)[0], 3))
    assert_array_equal(filled, list(expected))
    assert type(filled.ravel().tolist()[0]) is type(np.ravel(list(expected)).item(0))
    with pytest.raises(ValueError, match="give them weight 0"):
        check_labels(read_y(First(), y, [0, 1, 2], reset=True)[0], 3)


@pytest.mark.parametrize("gap", [None, np.nan, pd.NA])
def test_a_row_of_no_weight_may_lack_its_value(gap):
    for y, weights, expected in [([gap, 1.5], [0, 1], 1.5), ([gap, gap], 0, 0)]:
        filled = read_y(First(), y, weights, reset=True)[0]
        assert check_real_targets(filled, 2).tolist() == [expected] * 2
    with pytest.raises(ValueError, match="y contains NaN"):
        check_real_targets([gap, 1.5], 2)


def test_a_chunk_with_no_class_at_all_takes_one_of_the_stream():
    y = np.full(2, np.nan)
    assert read_y(First(), y, 0, reset=True, classes=["a", "b"])[0].tolist() == [*"aa"]


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame, pa.table])
def test_label_names_are_kept_and_checked(frame):
    model = First()
    read_y(model, frame({"a": [0], "b": [1]}), reset=True)
    assert model.label_names_in_.tolist() == ["a", "b"]
    with pytest.raises(ValueError, match="Label names must be in the same order"):
        model.score([[0]], frame({"b": [1], "a": [0]}))
    with pytest.warns(UserWarning, match="y does not have valid label names"):
        read_y(model, [[0, 1]], reset=False)
    read_y(model, [[0, 1]], reset=True)
    assert not hasattr(model, "label_names_in_")


def test_a_score_passes_over_rows_of_no_weight():
    y = pd.Series([1, None, 2], dtype="Int64")
    assert First().score([[1], [1], [1]], y, sample_weight=[3, 0, 1]) == 0.75
