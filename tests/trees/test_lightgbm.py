"""LightGBM's answers against the trees' own, and SHAP values against brute force."""

import copy
import itertools
import math
import pickle
import sys

import lightgbm
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import is_classifier
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from sklip import SGTClassifier, SGTRegressor
from sklip._sgt.losses import LOG_LINK
from sklip.trees import to_lightgbm
from tests.saved.cases import as_input
from tests.saved.files import FOLDER, load

NAMES = ['prix "é" \\ net\n', "a b", "a%20b", "", "Tree=0,[x]:{y}"]
TOWNS = np.array(['"a"', "b\nend of trees\n", "ç\\", "pandas_categorical:", "7", None])


def table(n, seed=0):
    """Return numbers with gaps, text, two kinds of id and a time, and a signal."""
    rng = np.random.default_rng(seed)
    x, town, gate, kind = rng.normal(size=n), *rng.integers(6, size=(3, n))
    at = rng.integers(10**4, size=n)
    columns = [
        np.where(rng.random(n) < 0.1, np.nan, x),
        TOWNS[town],
        gate * 40,
        kind * 10**9 - 5,
        pd.Timestamp("2024-01-01") + pd.to_timedelta(at, "s"),
    ]
    signal = x + town % 2 - (gate % 3 == 0) + (kind > 3) - (at > 6000)
    return pd.DataFrame(dict(zip(NAMES, columns, strict=True))), signal


X, SIGNAL = table(1500)
NEW = table(300, 1)[0]
NEW.iloc[::7, 1], NEW.iloc[::9, 2], NEW.iloc[::11, 3] = "unseen", 41, 3
IDS = {"categorical_features": [2, 3], "random_state": 0, "max_epochs": 2}
CLASSES = np.digitize(SIGNAL, [-0.5, 0.5])


def answer(model, X):
    if not is_classifier(model):
        return model.predict(X)
    proba = model.predict_proba(X)
    return proba[:, 1] if model.classes_.shape == (2,) else proba


def assert_same(model, X):
    booster = to_lightgbm(model)
    assert_allclose(booster.predict(X), answer(model, X), rtol=1e-9, atol=1e-12)
    return booster


LOSSES = ["squared_error", "absolute_error", "huber", "quantile", *LOG_LINK]


@pytest.mark.parametrize(
    ("model", "y"),
    [
        *(
            (SGTRegressor(n_estimators=1, loss=loss), np.exp(SIGNAL / 2))
            for loss in LOSSES
        ),
        (SGTRegressor(n_estimators=1, categorical_split="multiway"), SIGNAL),
        (SGTRegressor(n_estimators=2), np.c_[SIGNAL, 1e6 * CLASSES]),
        (SGTRegressor(n_estimators=3, n_bags=2), SIGNAL),
        (SGTClassifier(n_estimators=2, n_bags=3, multi_class="reference"), CLASSES),
        (SGTRegressor(n_estimators=1), np.ones(len(X))),
        (SGTClassifier(n_estimators=3), np.where(SIGNAL > 0, "yes", "no")),
        (SGTClassifier(n_estimators=2, categorical_split="multiway"), CLASSES),
        (SGTClassifier(n_estimators=2, multi_class="reference"), CLASSES),
        (SGTClassifier(n_estimators=1), np.c_[SIGNAL > 0, CLASSES == 1]),
    ],
)
def test_the_same_frames_give_the_same_answers(model, y, tmp_path):
    booster = assert_same(model.set_params(**IDS).fit(X, y), NEW)
    expected = answer(model, NEW)
    assert_allclose(booster.predict(pa.table(NEW)), expected, atol=1e-9)
    assert_allclose(booster.predict(booster.encode(NEW)), expected, atol=1e-9)
    booster.save_model(tmp_path / "model.txt")
    plain = lightgbm.Booster(model_file=tmp_path / "model.txt")
    typed = NEW.astype(dict.fromkeys(NAMES[1:4], "category"))
    typed[NAMES[4]] = (NEW[NAMES[4]] - pd.Timestamp(0)).dt.total_seconds()
    assert_allclose(plain.predict(typed), expected, atol=1e-9)
    raw = plain.predict(typed, raw_score=True).reshape(len(NEW), -1)
    parts = booster.predict(NEW, pred_contrib=True).reshape(*raw.shape, -1)
    assert_allclose(parts.sum(axis=2), raw, rtol=1e-9, atol=1e-7)


@pytest.mark.filterwarnings("ignore:Most values")
@pytest.mark.parametrize("horizon", [1, 1000])
def test_a_stream_is_exported_at_any_moment_and_left_as_it_is(horizon):
    model = SGTClassifier(n_estimators=2, drift=True, horizon=horizon, **IDS)
    twin, y = copy.deepcopy(model), np.r_[CLASSES[:900], 2 - CLASSES[900:]]
    for rows in np.split(np.arange(1500), [1, 40, 700, 1013, 1100]):
        for each in model, twin:
            each.partial_fit(X.iloc[rows], y[rows], classes=[0, 1, 2])
        assert_same(model, NEW)
    assert_array_equal(model.predict_proba(NEW), twin.predict_proba(NEW))


@pytest.mark.filterwarnings("ignore:Most values")
@pytest.mark.parametrize("split", ["subset", "multiway"])
def test_categories_that_come_and_go(split):
    rng, model = (
        np.random.default_rng(0),
        SGTRegressor(n_estimators=1, categorical_split=split),
    )
    ids = rng.integers(100, size=12_000) + np.arange(12_000) // 2000 * 100
    frame = pd.DataFrame({"id": np.char.add("u", ids.astype(str))})
    assert_same(model.partial_fit(frame, ids % 2), frame)


@pytest.mark.parametrize("ids", [[0, 3, 70], [-1, 2.5, 1e9]])
def test_arrays_hold_the_categories_themselves(ids):
    rows = np.c_[SIGNAL, np.take(ids, CLASSES[::-1])]
    model = SGTRegressor(n_estimators=1, categorical_features=[1]).fit(
        rows, SIGNAL + CLASSES[::-1]
    )
    assert_same(model, np.r_[rows, [[0, 1], [0, 3.5], [0, np.nan], [np.nan, -7]]])


def test_sparse_rows_and_large_integers():
    rows = np.c_[CLASSES[::-1], 2**40 + CLASSES]
    model = SGTRegressor(n_estimators=1).fit(
        sparse.csr_array(rows), CLASSES - CLASSES[::-1]
    )
    assert_same(model, sparse.csr_array(rows))
    assert_same(model, rows)


def test_names_stay_text_and_copies_stay_whole():
    model = SGTRegressor(n_estimators=1, **IDS).fit(X, SIGNAL)
    booster = to_lightgbm(model)
    assert len(set(booster.dump_model()["feature_names"])) == len(NAMES)
    shares = booster.feature_importance("gain")
    assert_allclose(shares / shares.sum(), model.feature_importances_, atol=1e-5)
    for twin in pickle.loads(pickle.dumps(booster)), copy.copy(booster):
        assert twin.feature_name() == NAMES
        assert_allclose(twin.predict(NEW), model.predict(NEW))
    with pytest.raises(ValueError, match="same order"):
        booster.predict(NEW[NAMES[::-1]])


@pytest.mark.parametrize("n_estimators", [1, "auto"])
def test_shap_values_are_those_of_the_definition(n_estimators):
    import shap

    # On a full grid the columns are independent, so a tree's own weights give the
    # same expectations as averaging over the rows.
    grid = itertools.product([0.0, 1.0], "abc", [0.0, 1.0, 2.0])
    cells = pd.DataFrame(grid, columns=NAMES[:3])
    rows = pd.concat([cells] * 60).sample(frac=1, random_state=0)
    u, v, w = (rows[name] for name in rows)
    model = SGTRegressor(n_estimators=n_estimators, random_state=0)
    model.fit(rows, u * (v == "b") * 3 + w * (v != "a"))
    row, expected = cells.iloc[[-4]], np.zeros(3)

    def worth(known):
        return model.predict(cells.assign(**row.iloc[0, list(known)])).mean()

    for order in itertools.permutations(range(3)):
        for k, j in enumerate(order):
            expected[j] += (worth(order[: k + 1]) - worth(order[:k])) / math.factorial(
                3
            )
    explanation = shap.TreeExplainer(to_lightgbm(model))(row)
    assert_allclose(explanation.values[0], expected, atol=1e-4)
    assert_allclose(explanation.base_values, worth([]), atol=1e-4)
    assert explanation.feature_names == NAMES[:3]


@pytest.mark.parametrize("ids", [[0, 1, 2], [10001, 60601, 94110], [*"abc"]])
def test_shap_on_encoded_categories(ids):
    import shap

    kinds, x = CLASSES[::-1], SIGNAL.round(1)
    rows = pd.DataFrame({"x": x, "kind": np.take(ids, kinds)})
    rows = rows.to_numpy() if ids[0] != "a" else rows
    model = SGTClassifier(n_estimators=2, categorical_features=[1], random_state=0)
    model.fit(rows, (kinds + (x > 0)) % 3)
    booster, logits = to_lightgbm(model), model.decision_function(rows[:9])
    encoded = booster.encode(rows)
    assert_allclose(booster.predict(encoded[:9], raw_score=True), logits)
    for k in range(3):
        one = pickle.loads(pickle.dumps(to_lightgbm(model, output=k)))
        explainer = shap.TreeExplainer(one)
        pairs = explainer.shap_interaction_values(encoded[:9]).sum(axis=(1, 2))
        assert_allclose(pairs + explainer.expected_value, logits[:, k])
    plain = lightgbm.Booster(model_str=booster.model_to_string())
    parts = shap.Explainer(plain.predict, encoded[:50])(encoded[:9]).values
    mean = model.predict_proba(rows[:50]).mean(axis=0)
    assert_allclose(parts.sum(axis=1), model.predict_proba(rows[:9]) - mean)


def test_a_search_exports_its_best_estimator():
    search = GridSearchCV(SGTRegressor(n_estimators=1), {"max_depth": [1, 3]}, cv=2)
    assert_same(search.fit(X, SIGNAL), NEW)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
@pytest.mark.parametrize("file", sorted(FOLDER.glob("format_1/SGT[CR]*.npz")))
def test_format_1_is_exported_but_not_explained(file):
    model, saved = load(file.parent, file.stem), np.load(file)
    rows = as_input(saved["X"], saved["mixed"])
    booster = assert_same(model, rows)
    if model._stream.champion is not None:  # Otherwise the trees are grown today.
        with pytest.raises(ValueError, match="Fit it again"):
            booster.predict(rows, pred_contrib=True)


def test_what_cannot_be_exported_is_refused(monkeypatch):
    counts, rows = np.c_[CLASSES, CLASSES], SIGNAL[:, None]
    pairs = pd.DataFrame({"pair": [(k, k) for k in CLASSES]})
    for model, error, match in [
        (SGTRegressor(n_estimators=1), NotFittedError, "not fitted"),
        (make_pipeline(StandardScaler(), SGTRegressor()), TypeError, "last step"),
        (
            SGTRegressor(n_estimators=1, loss="poisson").fit(rows, counts),
            ValueError,
            "each target",
        ),
        (SGTRegressor(n_estimators=1).fit(rows * 1e-40, SIGNAL), ValueError, "Rescale"),
        (SGTRegressor(n_estimators=1).fit(pairs, SIGNAL), ValueError, "Column 'pair'"),
    ]:
        with pytest.raises(error, match=match):
            to_lightgbm(model)
    monkeypatch.setitem(sys.modules, "lightgbm", None)
    with pytest.raises(ImportError, match="pip install lightgbm"):
        to_lightgbm(model)
