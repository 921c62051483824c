"""The benchmarks' two sources of data give the same form, with OpenML stood in for."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from examples.benchmarks import _data


def category(values):
    return pd.Series(values, dtype="category")


def test_label_sets_from_openml_and_from_a_folder(monkeypatch, tmp_path):
    def fetch(data_id, as_frame, return_X_y, parser):
        assert (data_id, parser) == (_data.GROUPS["multilabel"]["enron"], "liac-arff")
        X = pd.DataFrame({"f": category(["YES", "NO"])})
        y = {"a": category(["TRUE", "FALSE"]), "b": category(["FALSE", "FALSE"])}
        return X, pd.DataFrame(y)

    monkeypatch.setattr(_data, "fetch_openml", fetch)
    columns = {"f": [1, 0], "label:a": [1, 0], "label:b": [0, 0]}
    pd.DataFrame(columns, dtype=np.uint8).to_parquet(tmp_path / "enron.parquet")
    for folder in (None, tmp_path):
        X, y = _data.load("enron", folder)
        pd.testing.assert_frame_equal(X, pd.DataFrame({"f": np.uint8([1, 0])}))
        assert_array_equal(y, [[1, 0], [0, 0]])
    with pytest.raises(FileNotFoundError, match="yeast.parquet"):
        _data.load("yeast", tmp_path)
    with pytest.raises(FileNotFoundError, match="--data .* bibtex.parquet"):
        _data.load("bibtex", None)


def test_classes_from_openml_keep_nominal_features(monkeypatch):
    X = pd.DataFrame({"loan": category(["yes", "no", "no"])})
    monkeypatch.setattr(_data, "fetch_openml", lambda **_: (X, category(list("bab"))))
    features, y = _data.load("adult", None)
    assert features["loan"].dtype == "category"
    assert_array_equal(y, [1, 0, 1])
