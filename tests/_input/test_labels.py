import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.utils.class_weight import compute_sample_weight

from sklip._input import labels


def weights_of(class_weight, y, sample_weight):
    classes = labels.find_classes(y)
    codes = labels.encode_labels(y, classes)
    table = labels.class_weight_table(class_weight, classes, codes, sample_weight)
    return labels.entry_weights(table, codes, sample_weight)


@pytest.mark.parametrize(
    "y",
    [
        ["b", "a", "b"],
        [True, False, True],
        [7.0, -3.0, 7.0],
        pd.Series(["b", "a", "b"], dtype="category"),
        pd.Series([7, -3, 7], dtype="Int64"),
        pd.DataFrame({"a": [True, False, True], "b": [0, 0, 1]}),
    ],
)
def test_round_trip(y):
    checked = labels.check_labels(y, 3)
    classes = labels.find_classes(checked)
    codes = labels.encode_labels(checked, classes)
    assert_array_equal(labels.decode_labels(codes, classes), np.asarray(y))


@pytest.mark.parametrize(
    ("y", "message"),
    [
        ([0.5, 1], "continuous"),
        (["a", None], "holds None"),
        (pd.Series(["a", None]), "none may be missing"),
        ([[1], [0, 1]], "MultiLabelBinarizer"),
        (pd.Series([["a"], ["b"]]), "MultiLabelBinarizer"),
        (pd.Series([{"a"}, set()]), "MultiLabelBinarizer"),
        (pl.Series([["a"], ["a", "b"]]), "MultiLabelBinarizer"),
        (pd.DataFrame({"tags": [("a",), ()]}), "MultiLabelBinarizer"),
        (["a", np.nan], "holds nan.*weight 0"),
        (pd.DataFrame({"a": ["0", "1"], "b": ["0", "2"]}), "'2' in column 'b'.*many"),
        (pl.DataFrame({"a": [0, 1], "b": [0, 2]}), "2 in column 'b'.*many classes"),
        (pd.DataFrame({"a": ["0", "1"], "b": ["0", "1"]}), r"astype\(int\)"),
        ([[-1, 1], [1, 1]], "holds -1.*y == 1"),
        ([[0, np.nan], [0, 1]], "holds nan"),
        ([["a", "b"], ["a", "a"]], "holds 'a'"),
        (sparse.coo_array(([1, 1], ([0, 0], [1, 1])), shape=(2, 2)), "holds 2"),
    ],
)
def test_bad_labels(y, message):
    with pytest.raises(ValueError, match=message):
        labels.check_labels(y, 2)


def test_classes_may_grow_only_where_that_is_asked_for():
    y, fitted = np.array(["b"]), np.array(["b", "d"])
    grown = labels.stream_classes(y, ["d", "cc", "b", "a"], fitted, grow=True)
    assert grown.tolist() == ["a", "b", "cc", "d"]
    assert labels.moved_classes(fitted, grown).tolist() == [1, 3]
    same = labels.stream_classes(y, ["d", "b"], fitted, grow=True)
    assert labels.moved_classes(fitted, same) is None
    with pytest.raises(ValueError, match="not the same"):
        labels.stream_classes(y, [*"abd"], fitted)
    with pytest.raises(ValueError, match="none may be left out"):
        labels.stream_classes(y, [*"abc"], fitted, grow=True)


def test_a_chunk_of_another_kind_is_refused():
    with pytest.raises(ValueError, match=r"holds \['1'\]"):
        labels.encode_labels(np.array(["1"]), np.array([0, 1]))
    with pytest.raises(ValueError, match="3 labels, but .* one column"):
        labels.encode_labels(np.eye(3), np.array([0, 1]))


@pytest.mark.parametrize("class_weight", ["balanced", {0: 3.0}])
def test_class_weights_match_scikit_learn(class_weight):
    rng = np.random.default_rng(0)
    y, ones = rng.integers(3, size=50), np.ones(50)
    expected = compute_sample_weight(class_weight, y)
    assert_allclose(weights_of(class_weight, y, ones), expected)
    matrix = rng.integers(2, size=(50, 2))
    expected = [compute_sample_weight(class_weight, column) for column in matrix.T]
    assert_allclose(weights_of(class_weight, matrix, ones).T, expected)


def test_balanced_classes_weigh_the_same_under_sample_weights():
    y = np.array([0, 0, 0, 1])
    totals = np.bincount(y, weights_of("balanced", y, np.array([1.0, 2, 3, 10])))
    assert_allclose(totals, [8, 8])
    with pytest.raises(ValueError, match=r"names \['1'\]"):
        weights_of({"1": 2}, y, np.ones(4))
