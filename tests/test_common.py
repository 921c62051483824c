"""scikit-learn's own checks and tools, on every public estimator."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn import config_context
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import BaggingClassifier, StackingClassifier, VotingRegressor
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.multiclass import OneVsRestClassifier
from sklearn.multioutput import MultiOutputRegressor
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import estimator_checks as checks

import sklip
from tests.discovery import (
    CLASSIFIERS,
    NAMES,
    REGRESSORS,
    WEIGHTED,
    default,
    quick,
    response,
    sample,
)

ORDER_MATTERS = dict.fromkeys(
    [
        "check_sample_weight_equivalence_on_dense_data",
        "check_sample_weight_equivalence_on_sparse_data",
    ],
    "The model depends on the order of rows, so a weight is not a repeated row.",
)
CROSS_FITS = dict.fromkeys(
    ["check_transformer_general", "check_transformer_data_not_an_array"],
    "fit_transform holds each row out, so it differs from fit(X, y).transform(X).",
)
FEW_TREES = {"n_estimators": 2, "n_bags": 2, "max_epochs": 3}
# Defaults that take seconds a fit are checked on less of the same work.
LIGHTER = {
    "CertifiedMLPClassifier": {"hidden_layer_sizes": (8,), "max_epochs": 4},
    "JaccardEmbedding": {"n_components": 2, "n_estimators": 3, "max_iter": 20},
    **{
        f"{method}MLP{kind}": {"max_epochs": 10, "hidden_layer_sizes": (32,)}
        for method in ("LCC", "MaxGain")
        for kind in ("Classifier", "Regressor")
    },
    **{
        f"SGTNetwork{kind}": {"n_estimators": 8, "max_epochs": 8}
        for kind in ("", "Regressor")
    },
    "LCCMLPClassifierCV": {
        "max_norms": [4.0, 16.0],
        "max_epochs": 10,
        "hidden_layer_sizes": (32,),
        "cv": 2,
    },
    "SGTClassifier": FEW_TREES | {"max_epochs": 8},
    "SGTRegressor": FEW_TREES | {"max_epochs": 8},
    "StreamStackingClassifier": {"trees": sklip.SGTClassifier(**FEW_TREES)},
    "StreamStackingRegressor": {"trees": sklip.SGTRegressor(**FEW_TREES)},
}


def failures(estimator, excused=None):
    results = checks.check_estimator(
        estimator, expected_failed_checks=excused, on_fail=None, on_skip=None
    )
    assert sum(result["status"] == "passed" for result in results) > 30
    return {r["check_name"]: r["exception"] for r in results if r["status"] == "failed"}


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", NAMES)
def test_common_checks(name):
    estimator = default(name).set_params(**LIGHTER.get(name, {}))
    if name == "JaccardEmbedding":
        assert failures(estimator, CROSS_FITS) == {}
        estimator.set_params(cross_fit=False)
    assert failures(estimator, ORDER_MATTERS if name in WEIGHTED else None) == {}


def test_incremental_pipeline_fails_only_what_pipeline_fails():
    pipeline = quick("IncrementalPipeline")
    plain = Pipeline(clone(pipeline).steps)
    assert failures(pipeline).keys() <= failures(plain).keys()


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", NAMES)
def test_feature_names_and_set_output(name):
    model = quick(name)
    checks.check_dataframe_column_names_consistency(name, model)
    if hasattr(model, "transform"):
        checks.check_transformer_get_feature_names_out(name, model)
        checks.check_transformer_get_feature_names_out_pandas(name, model)
        checks.check_get_feature_names_out_error(name, model)
        checks.check_set_output_transform(name, model)
        checks.check_set_output_transform_pandas(name, model)
        checks.check_global_output_transform_pandas(name, model)
        checks.check_set_output_transform_polars(name, model)


@pytest.mark.parametrize("name", NAMES)
def test_parallel_grid_search_around_a_parallel_estimator(name):
    def pipeline(n_jobs):
        last = [sklip.MLkNN()] * (name == "JaccardEmbedding")
        return make_pipeline(StandardScaler(), quick(name, n_jobs=n_jobs), *last)

    X, y = sample(quick(name))
    grid = {"standardscaler__with_mean": [True, False]}
    search = GridSearchCV(pipeline(2), grid, cv=2, n_jobs=2, error_score="raise")
    serial = cross_val_score(pipeline(None), X, y, cv=2).mean()
    assert search.fit(X, y).cv_results_["mean_test_score"][0] == pytest.approx(serial)


@pytest.mark.parametrize("name", CLASSIFIERS)
def test_classifier_meta_estimators(name):
    model = quick(name)
    X, y = sample(model)
    for meta in (
        OneVsRestClassifier(model),
        CalibratedClassifierCV(model, cv=2),
        BaggingClassifier(model, n_estimators=2, random_state=0),
        StackingClassifier([("model", model)], cv=2),
    ):
        scores = response(meta.fit(X, y), X)
        assert scores.shape == (len(X), 3)
        assert np.isfinite(scores).all()


@pytest.mark.parametrize("name", REGRESSORS)
def test_regressor_meta_estimators(name):
    model = quick(name)
    X, y = sample(model)
    expected = clone(model).fit(X, y).predict(X)
    assert_allclose(VotingRegressor([("model", model)]).fit(X, y).predict(X), expected)
    both = MultiOutputRegressor(model).fit(X, np.c_[y, y]).predict(X)
    assert_allclose(both[:, 1], expected)


@pytest.mark.parametrize("name", WEIGHTED)
def test_weights_are_routed(name):
    model = quick(name)
    X, y = sample(model)
    weights = np.linspace(0.1, 3, len(y))
    expected = response(clone(model).fit(X, y, sample_weight=weights), X)
    with config_context(enable_metadata_routing=True):
        pipeline = make_pipeline(clone(model).set_fit_request(sample_weight=True))
        assert_allclose(
            response(pipeline.fit(X, y, sample_weight=weights), X), expected
        )
    assert not np.allclose(response(model.fit(X, y), X), expected)
