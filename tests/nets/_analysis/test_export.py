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
from tests.discovery import MULTILABEL, MULTIOUTPUT, NETS, RAW_TABLES, quick

RNG = np.random.default_rng(0)
Z = RNG.normal(size=(120, 5))
X = Z * [1, 100, 1e-3, 1, 1] + [0, 50, 0, 1.7e9, 0]
CLASSES = np.digitize(Z[:, 0] + Z[:, 3], [-0.5, 0.5])
GAPS = np.where(RNG.random(X.shape) < [0.2, 0.2, 0, 0, 0.2], np.nan, X)


def assert_same(module, model, X):
    expected = getattr(model, "predict_proba", model.predict)(X)
    found = module(torch.tensor(np.asarray(X)))
    assert found.shape == expected.shape
    assert_allclose(found, expected, atol=1e-4 * expected.std())


@pytest.mark.parametrize("name", sorted({*NETS} - {*RAW_TABLES}))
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
        (make_pipeline(SimpleImputer(add_indicator=True), MinMaxScaler()), ["b", "a"]),
        (make_pipeline(StandardScaler(), make_union(PCA(1), SelectKBest(k=1))), [2, 3]),
    )
    net = quick("LCCMLPClassifier", max_norm=4.0, calibrate=True)
    frame = pd.DataFrame(GAPS, columns=[*"abcde"])
    return make_pipeline(steps, net).fit(frame, CLASSES), frame


def test_columns_gaps_and_the_temperature_through_torch_export_and_onnx(tmp_path):
    import onnxruntime

    model, frame = mixed_model()
    assert model[-1].temperature_ != 1
    module, example = export_module(model), (torch.tensor(GAPS[:3]),)
    batch = ({0: torch.export.Dim("rows")},)
    program = torch.export.export(module, example, dynamic_shapes=batch)
    assert_same(program.module(), model, frame)
    torch.onnx.export(module, example, dynamic_shapes=batch, dynamo=True).save(
        path := tmp_path / "net.onnx"
    )
    session = onnxruntime.InferenceSession(path)
    name = session.get_inputs()[0].name
    assert_same(lambda x: session.run(None, {name: x.numpy()})[0], model, frame)
    with pytest.raises(RuntimeError, match="size"):
        module(torch.zeros(5, 6))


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
