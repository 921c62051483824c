"""The exported module against the estimator's own predictions."""

import pickle

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose
from sklearn.base import is_regressor
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.feature_selection import SelectKBest
from sklearn.impute import KNNImputer, SimpleImputer
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import MinMaxScaler, QuantileTransformer, StandardScaler

import sklip
from sklip.nets import export_module
from tests.discovery import MULTILABEL, MULTIOUTPUT, NETS, quick

RNG = np.random.default_rng(0)
Z = RNG.normal(size=(120, 5))
X = Z * [1, 100, 1e-3, 1, 1] + [0, 50, 0, 1.7e9, 0]
CLASSES = np.digitize(Z[:, 0] + Z[:, 3], [-0.5, 0.5])
GAPS = np.where(RNG.random(X.shape) < [0.2, 0.2, 0, 0, 0.2], np.nan, X)


def assert_same(module, model, X, rows=None):
    expected = getattr(model, "predict_proba", model.predict)(X)
    found = module(torch.tensor(np.asarray(X) if rows is None else rows))
    assert found.shape == expected.shape
    assert_allclose(found, expected, atol=1e-4 * expected.std())


@pytest.mark.parametrize("name", [n for n in NETS if not n.startswith("SGT")])
def test_every_net_behind_a_scaler(name):
    model = make_pipeline(StandardScaler(), quick(name))
    targets = [1e6 + Z[:, 0] if is_regressor(model) else CLASSES]
    targets += [Z[:, :2] > 0] * (name in MULTILABEL) + [Z[:, :2]] * (
        name in MULTIOUTPUT
    )
    for y in targets:
        module = export_module(model.fit(X, y))
        assert_same(module, model, X)
        assert_same(module, model, X[:1])
    if not model[-1]._fitted().is_foreign:
        assert b"sklip" not in pickle.dumps(module)
        assert_same(pickle.loads(pickle.dumps(module)), model, X)


def mixed_model():
    steps = make_column_transformer(
        (
            make_pipeline(
                SimpleImputer(missing_values=-999.9, add_indicator=True), MinMaxScaler()
            ),
            ["b", "a"],
        ),
        (make_pipeline(StandardScaler(), make_union(PCA(1), SelectKBest(k=1))), [2, 3]),
    )
    net = quick("LCCMLPClassifier", max_norm=4.0, calibrate=True)
    frame = pd.DataFrame(GAPS, columns=[*"abcde"]).fillna(-999.9)
    return make_pipeline(steps, net).fit(frame, CLASSES), frame


def in_onnx(module, rows):
    """Return the module as a torch program, and as ONNX Runtime runs it."""
    import onnxruntime

    example, batch = (torch.tensor(rows[:3]),), ({0: torch.export.Dim("rows")},)
    program = torch.export.export(module, example, dynamic_shapes=batch)
    proto = torch.onnx.export(program).model_proto
    session = onnxruntime.InferenceSession(proto.SerializeToString())
    name = session.get_inputs()[0].name
    return program.module(), lambda x: session.run(None, {name: x.numpy()})[0]


def test_columns_gaps_and_the_temperature_through_torch_export_and_onnx():
    model, frame = mixed_model()
    assert model[-1].temperature_ != 1
    module = export_module(model)
    for exported in in_onnx(module, frame.to_numpy()):
        assert_same(exported, model, frame)
    narrow = frame.assign(d=1.7e9).astype(np.float32)
    assert_same(
        module,
        model,
        narrow.astype(float).mask(frame == -999.9, -999.9),
        narrow.to_numpy(),
    )
    with pytest.raises(RuntimeError, match="size"):
        module(torch.zeros(5, 6))


@pytest.mark.parametrize("name", ["LCCMLPClassifier", "MaxGainMLPRegressor"])
def test_a_raw_table_with_categories_gaps_and_times(name):
    towns = np.r_[["rare"], np.array(["Ayr", "Bath", None])[CLASSES[1:]]]
    when = pd.Timestamp("2024") + pd.to_timedelta(np.round(1e3 * GAPS[:, 0]), unit="s")
    frame = pd.DataFrame({"town": towns, "when": when, "size": GAPS[:, 1], "one": 1.0})
    model = getattr(sklip, name)((8,), n_bags=2, max_epochs=3, random_state=0)
    module = export_module(model.fit(frame, CLASSES))
    frame.loc[1, ["town", "size", "one"]] = "unseen", 1e300, np.nan
    rows = frame.assign(
        town=frame["town"].map(module.categories["town"]),
        when=(frame["when"] - pd.Timestamp(0)).dt.total_seconds(),
    ).to_numpy()
    assert b"sklip" not in pickle.dumps(module)
    for exported in module, *(() if is_regressor(model) else in_onnx(module, rows)):
        assert_same(exported, model, frame, rows)
    kept = make_column_transformer(("passthrough", ["town", "size"]))
    pipeline = make_pipeline(kept.set_output(transform="pandas"), model)
    with pytest.raises(ValueError, match="Categories cannot be exported through"):
        export_module(pipeline.fit(frame, CLASSES))


def test_images_in_a_search_and_a_copy_that_stays_as_it_was():
    images = RNG.normal(size=(40, 1, 4, 4)).astype(np.float32)
    net = sklip.LCCNetClassifier(sklip.nets.ConvNet((1, 4, 4), 3), max_epochs=1)
    search = GridSearchCV(net, {"max_norm": [3.0]}, cv=2).fit(images, CLASSES[:40])
    module, before = export_module(search), search.predict_proba(images)
    search.best_estimator_.partial_fit(images, CLASSES[:40])
    assert_allclose(module(torch.tensor(images)), before, atol=1e-5)


def test_what_cannot_be_exported_is_refused():
    for step in KNNImputer(), QuantileTransformer(n_quantiles=5):
        model = make_pipeline(step, quick("MaxGainMLPClassifier")).fit(Z, CLASSES)
        with pytest.raises(ValueError, match=f"{type(step).__name__} cannot be"):
            export_module(model)
    with pytest.raises(ValueError, match="no plain torch form"):
        export_module(quick("SGTNetwork").fit(Z, CLASSES))
    with pytest.raises(TypeError, match="sklip's nets"):
        export_module(sklip.SGTClassifier())
