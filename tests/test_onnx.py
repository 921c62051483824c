"""Exported graphs against the models, on rows that their own check has not seen."""

import sys
from datetime import date

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import is_classifier
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.exceptions import NotFittedError
from sklearn.impute import SimpleImputer
from sklearn.model_selection import FixedThresholdClassifier, GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import QuantileTransformer, StandardScaler

from sklip import MLkNN, SGTClassifier, SGTRegressor, to_onnx
from tests.discovery import quick
from tests.saved.cases import as_input
from tests.saved.files import FOLDER, load

NAMES = ['prix "é" \\ net\n', "_0", "__1", "X", "when", "day", "empty"]
TOWNS = np.array(['"a"', "b\n", "ç\\", "nan", "7", " ", None])
IDS = {"categorical_features": [1, 2, 3], "random_state": 0}


def table(n, seed):
    """Return numbers with gaps, text, ids, times and large integers, and a signal."""
    rng = np.random.default_rng(seed)
    x, (town, gate, kind, day) = rng.normal(size=n), rng.integers(7, size=(4, n))
    at = rng.integers(100, size=n)
    columns = [
        np.where(rng.random(n) < 0.1, np.nan, x),
        TOWNS[town],
        gate * 40,
        2**60 + kind,
        pd.Timestamp("2024-01-01") + pd.to_timedelta(at, "s"),
        20240101 + day,
        np.full(n, np.nan),
    ]
    signal = x + town % 2 - (gate % 3 == 0) + kind % 2 - (at > 60) + day % 2
    return pd.DataFrame(dict(zip(NAMES, columns, strict=True))), signal


X, SIGNAL = table(1200, 0)
NEW = table(300, 1)[0]
NEW.iloc[::7, 1], NEW.iloc[::9, 2], NEW.iloc[::11, 6] = "unseen", 41, 5.0
CLASSES = np.digitize(SIGNAL, [0, 1.2])
LABELS = np.c_[SIGNAL > 0, CLASSES == 1, SIGNAL > 2]
TARGETS = np.c_[10 + SIGNAL, 1e12 + 100 * CLASSES]
NUMBERS = X[[NAMES[0], "day"]].to_numpy()


def by_hand(frame):
    """Convert columns as the guide tells a server to."""
    feeds = {}
    for name, column in frame.items():
        if column.dtype.kind == "M":
            feeds[name] = (column - pd.Timestamp(0)).dt.total_seconds().to_numpy()
        elif column.dtype.kind in "if" and name != "X":
            feeds[name] = column.to_numpy(float)
        else:
            feeds[name] = column.fillna("").astype(str).to_numpy(object)
    return feeds


def assert_same(model, checked, new):
    graph = to_onnx(model, checked)
    onnx.checker.check_model(graph, full_check=True)
    session = onnxruntime.InferenceSession(graph.SerializeToString())
    for rows in new, new[:1]:
        feeds = {"X": rows} if isinstance(rows, np.ndarray) else by_hand(rows)
        expected = model.predict(rows)
        if is_classifier(model):
            label, proba = session.run(["label", "probabilities"], feeds)
            assert_allclose(proba, model.predict_proba(rows), atol=2e-5)
            assert_array_equal(label, expected)
        else:
            [found] = session.run(["prediction"], feeds)
            assert found.shape == expected.shape
            assert (abs(found - expected) <= 1e-4 * model.predict(new).std(0)).all()
    return graph


@pytest.mark.parametrize(
    ("model", "y"),
    [
        (SGTRegressor(n_estimators=3, n_bags=2), TARGETS),
        (SGTRegressor(n_estimators=1, categorical_split="multiway"), 1e60 * SIGNAL),
        (SGTRegressor(n_estimators=2, loss="poisson"), np.exp(np.c_[SIGNAL, CLASSES])),
        (SGTRegressor(n_estimators=1), np.ones(len(X))),
        (SGTClassifier(n_estimators=3), np.where(SIGNAL > 0, "yes", 'n"ö')),
        (SGTClassifier(n_estimators=1), -9 + 10 * (CLASSES == 0) < SIGNAL),
        (SGTClassifier(n_estimators=2, n_bags=2), 2**40 * CLASSES),
        (SGTClassifier(n_estimators=2, multi_class="reference"), CLASSES),
        (SGTClassifier(n_estimators=2), LABELS),
    ],
)
def test_trees(model, y):
    assert_same(model.set_params(max_epochs=3, **IDS).fit(X, y), X[:5], NEW)


@pytest.mark.filterwarnings("ignore:Most values")
@pytest.mark.parametrize("split", ["subset", "multiway"])
def test_a_stream_whose_categories_come_and_go(split):
    model = SGTRegressor(n_estimators=1, categorical_split=split, drift=True)
    ids = np.random.default_rng(0).integers(100, size=12_000)
    ids += np.arange(12_000) // 2000 * 100
    frame = pd.DataFrame({"id": np.char.add("u", ids.astype(str))})
    assert_same(model.partial_fit(frame[:40], ids[:40] % 2), frame[:1], frame)
    assert_same(model.partial_fit(frame, ids % 2), frame[:1], frame)


@pytest.mark.parametrize(
    ("name", "y", "params"),
    [
        ("LCCMLPClassifier", np.take([*"abc"], CLASSES), {}),
        ("MaxGainMLPRegressor", TARGETS, {}),
        ("CertifiedMLPClassifier", LABELS, {}),
        ("SGTNetwork", LABELS, {}),
        ("SGTNetworkRegressor", SIGNAL, {"n_bags": 1, "passthrough": False}),
    ],
)
def test_nets(name, y, params):
    graph = assert_same(quick(name, **IDS, **params).fit(X, y), X[:5], NEW)
    assert b"site-packages" not in graph.SerializeToString()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_fraction_is_one_category_in_either_precision(dtype):
    doses = CLASSES[:, None] / 10
    model = SGTRegressor(n_estimators=1, categorical_features=[0])
    model.fit(doses.astype(dtype), SIGNAL)
    both = np.vstack([doses, doses.astype(np.float32)])
    assert_same(model, doses[:1].astype(dtype), both)


def test_a_search_around_a_pipeline():
    steps = SimpleImputer(add_indicator=True), StandardScaler(), PCA()
    pipeline = make_pipeline(*steps, quick("SGTClassifier"))
    search = GridSearchCV(pipeline, {"pca__n_components": [1, 2]}, cv=2)
    assert_same(search.fit(NUMBERS, CLASSES), NUMBERS[:5], NUMBERS)


def test_a_pipeline_may_drop_text():
    scale = make_column_transformer((StandardScaler(), ["day"]))
    frame = X[["_0", "day"]]
    model = make_pipeline(scale, quick("LCCMLPRegressor", max_norm=4))
    assert_same(model.fit(frame, SIGNAL), frame[:5], frame)


def test_every_container_gives_the_same_graph():
    model = quick("SGTRegressor", **IDS).fit(frame := X.drop(columns="when"), SIGNAL)
    dicts = [dict(reversed(row.items())) for row in frame[:20].to_dict("records")]
    for other in pl.from_pandas(frame), dicts:
        assert to_onnx(model, other) == to_onnx(model, frame)
    model = quick("SGTRegressor").fit(rows := np.nan_to_num(NUMBERS), SIGNAL)
    assert to_onnx(model, sparse.csr_array(rows)) == to_onnx(model, rows)
    model.set_params(categorical_features=[1])
    assert_same(
        model.fit(rows, SIGNAL), rows[:5], np.r_[NUMBERS, [[0, 1], [0, np.nan]]]
    )


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
@pytest.mark.parametrize("file", sorted(FOLDER.glob("format_*/SGT[CR]*.npz")))
def test_saved_trees_are_exported(file):
    model, saved = load(file.parent, file.stem), np.load(file)
    graph = to_onnx(model, as_input(saved["X"], saved["mixed"]))
    assert len(graph.graph.output) == 1 + is_classifier(model)


class Shifted(SGTRegressor):
    def predict(self, X):
        return super().predict(X) + 1e-3 * (X[:, 1] == X[3, 1])


class Contrary(SGTClassifier):
    def predict(self, X):
        return ~super().predict(X)


@pytest.mark.parametrize(("kind", "y"), [(Shifted, SIGNAL), (Contrary, SIGNAL > 0)])
def test_a_graph_that_differs_is_not_returned(kind, y):
    with pytest.raises(ValueError, match="differs from the model on"):
        to_onnx(kind(n_estimators=1).fit(NUMBERS, y), NUMBERS)


def test_what_cannot_be_exported_is_refused_by_name(monkeypatch):
    def tree(X, y=SIGNAL > 0, *steps, **params):
        model = make_pipeline(*steps, SGTClassifier(n_estimators=1, **params))
        return model.fit(X, y), X

    days = pd.DataFrame({"day": [date(2024, 1, 1 + k) for k in CLASSES]})
    for (model, rows), error, match in [
        ((SGTRegressor(), X), NotFittedError, "not fitted"),
        ((make_pipeline(MLkNN()), X), TypeError, "MLkNN"),
        ((FixedThresholdClassifier(SGTClassifier()), X), TypeError, "FixedThreshold"),
        ((tree(X)[0], X[NAMES[::-1]]), ValueError, "same order"),
        ((tree(X)[0], X[:0]), ValueError, "at least one row"),
        (tree(NUMBERS, CLASSES, QuantileTransformer()), ValueError, "QuantileTransf"),
        (tree(X.rename(columns={"day": "label"})), ValueError, "named 'label'"),
        (tree(X[["_0"]].to_numpy()), ValueError, "Column 0"),
        (tree(days, categorical_features=[0]), ValueError, "Column 'day'"),
    ]:
        with pytest.raises(error, match=match):
            to_onnx(model, rows)
    images = NUMBERS[:40, [1] * 4].reshape(-1, 1, 2, 2) % 7
    with pytest.raises(ValueError, match="For images"):
        to_onnx(quick("LCCNetClassifier").fit(images, CLASSES[:40]), images)
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(ImportError, match="pip install onnx onnxruntime"):
        to_onnx(*tree(X))
