"""Thresholds and other wrappers are seen through, and overridden methods refused."""

import copy

import numpy as np
import pytest
from sklearn.base import BaseEstimator, clone
from sklearn.compose import ColumnTransformer
from sklearn.datasets import load_breast_cancer
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.metrics import fbeta_score, make_scorer
from sklearn.model_selection import (
    FixedThresholdClassifier,
    GridSearchCV,
    TunedThresholdClassifierCV,
)
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from torch import nn

from sklip import IncrementalPipeline, LCCMLPClassifier, LCCNetClassifier
from sklip.nets import certified_radius, minimum_adversarial_noise, plot_gains
from tests.nets._analysis.checks import check_radius_holds

X, y = load_breast_cancer(return_X_y=True, as_frame=True)
X, y = X.iloc[::3, :2], np.array(["ill", "well"])[y[::3]]
ROWS, COLUMNS = X[::8], list(X)
QUICK = {"max_norm": 3, "max_epochs": 5, "random_state": 0}


def pipeline(net=LCCMLPClassifier, kind=Pipeline, scaler=StandardScaler):
    return kind([("scale", scaler()), ("net", net((), calibrate=True, **QUICK))])


@pytest.fixture(scope="module")
def model():
    return pipeline().fit(X, y)


def fixed(model, **options):
    return FixedThresholdClassifier(FrozenEstimator(model), **options)


def tuned(model, pos_label, **options):
    scoring = make_scorer(fbeta_score, beta=3, pos_label=pos_label)
    return TunedThresholdClassifierCV(
        model, scoring=scoring, cv="prefit", refit=False, **options
    )


WRAPPERS = {
    "auto": fixed,
    "high": lambda m: fixed(m, threshold=0.9),
    "first class": lambda m: fixed(m, threshold=0.8, pos_label="ill"),
    "decision": lambda m: fixed(
        m, threshold=0.3, pos_label="ill", response_method="decision_function"
    ),
    "tuned for ill": lambda m: tuned(m, "ill"),
    "tuned for well": lambda m: tuned(m, "well", response_method="decision_function"),
    "the outer of two": lambda m: fixed(
        fixed(m, threshold=0.9).fit(X, y), threshold=0.2
    ),
    "last step": lambda m: make_pipeline(
        StandardScaler(), FixedThresholdClassifier(clone(m[-1]), threshold=0.9)
    ),
    "searched": lambda m: GridSearchCV(fixed(m), {"threshold": [0.7, 0.8]}, cv=2),
    "around a search": lambda m: FixedThresholdClassifier(
        GridSearchCV(clone(m), {}, cv=2), threshold=0.1
    ),
}


@pytest.mark.parametrize("name", WRAPPERS)
def test_the_radius_reaches_the_boundary_of_any_threshold(model, name):
    assert abs(np.log(model[-1].temperature_)) > 0.2
    wrapped = WRAPPERS[name](model).fit(X, y)
    assert (wrapped.predict(X) != model.predict(X)).any() == (name != "auto")
    radius, size = check_radius_holds(wrapped, ROWS, COLUMNS)
    np.testing.assert_allclose(radius, size, rtol=2e-3, atol=1e-4)


@pytest.mark.parametrize("threshold", [0.0, 1 - 1e-15, 1.0, 1.5])
def test_thresholds_at_the_ends(model, threshold):
    wrapped = fixed(model, threshold=threshold).fit(X, y)
    radius, _ = check_radius_holds(wrapped, ROWS, COLUMNS)
    assert np.isinf(radius).all() == (threshold in (0, 1.5))


def overriding(base, name):
    def method(self, *args, **kwargs):
        return getattr(base, name)(self, *args, **kwargs)

    return type("Mine", (base,), {name: method})


def patched(model, part, name):
    model = copy.deepcopy(model)
    setattr(part(model), name, getattr(part(model), name))
    return model


class Abstaining(BaseEstimator):
    def __init__(self, best_estimator_):
        self.best_estimator_ = best_estimator_


OVERRIDES = {
    "net": lambda m: pipeline(overriding(LCCMLPClassifier, "predict")).fit(X, y),
    "its input": lambda m: pipeline(overriding(LCCMLPClassifier, "_check_X")).fit(X, y),
    "pipeline": lambda m: pipeline(kind=overriding(Pipeline, "predict")).fit(X, y),
    "scaler": lambda m: pipeline(scaler=overriding(StandardScaler, "transform")).fit(
        X, y
    ),
    "identity": lambda m: pipeline(
        scaler=overriding(FunctionTransformer, "_transform")
    ).fit(X, y),
    "inner pipeline": lambda m: make_pipeline(
        overriding(Pipeline, "transform")(m.steps[:1]), m[-1]
    ),
    "columns": lambda m: make_pipeline(
        overriding(ColumnTransformer, "_hstack")([("s", m[0], COLUMNS)]).fit(X), m[-1]
    ),
    "search": lambda m: overriding(GridSearchCV, "predict")(m, {}, cv=2).fit(X, y),
    "threshold": lambda m: overriding(FixedThresholdClassifier, "predict")(m),
    "scores": lambda m: fixed(patched(m, lambda m: m[-1], "predict_proba")),
    "net instance": lambda m: patched(m, lambda m: m[-1], "predict"),
    "scaler instance": lambda m: patched(m, lambda m: m[0], "transform"),
    "pipeline instance": lambda m: patched(m, lambda m: m, "predict"),
    "frozen instance": lambda m: patched(FrozenEstimator(m), lambda m: m, "predict"),
    "frozen": lambda m: type("Mine", (FrozenEstimator,), {"predict": m.predict})(m),
    "unknown wrapper": Abstaining,
}


@pytest.mark.parametrize("name", OVERRIDES)
def test_whatever_may_predict_otherwise_is_refused(model, name):
    changed = OVERRIDES[name](model)
    for function in (certified_radius, minimum_adversarial_noise):
        with pytest.raises((TypeError, ValueError), match="overrides|Got Abstaining"):
            function(changed, ROWS)


def test_a_replaced_method_of_the_class_itself_is_noticed(model, monkeypatch):
    def predict(self, X):
        return self.classes_[(self.predict_proba(X)[:, 1] > 0.9).astype(int)]

    monkeypatch.setattr(LCCMLPClassifier, "predict", predict)
    with pytest.raises(ValueError, match="has been replaced"):
        certified_radius(model, X)


def test_subclasses_that_predict_as_their_base_are_taken(model):
    mine = pipeline(
        overriding(LCCMLPClassifier, "fit"),
        overriding(IncrementalPipeline, "score"),
        overriding(StandardScaler, "partial_fit"),
    ).fit(X, y)
    np.testing.assert_allclose(certified_radius(mine, X), certified_radius(model, X))
    assert plot_gains(OVERRIDES["net"](model), X).patches


def test_a_module_that_mixes_rows_or_is_left_random_is_refused():
    rows = StandardScaler().fit_transform(X)
    module = nn.Sequential(nn.Linear(2, 2), nn.LogSoftmax(dim=0))
    with pytest.raises(ValueError, match="mixes rows"):
        LCCNetClassifier(module, **QUICK).fit(rows, y).certified_radius(rows)
    model = LCCMLPClassifier((4,), dropout=0.01, batch_norm=False, **QUICK).fit(rows, y)
    model.module_[2].train()
    with pytest.raises(ValueError, match="Dropout.*training mode"):
        model.certified_radius(rows[:1])


def test_wrappers_without_a_fitted_net():
    for wrapper in (FixedThresholdClassifier, TunedThresholdClassifierCV):
        with pytest.raises(NotFittedError):
            certified_radius(wrapper(pipeline()), ROWS)
    with pytest.raises(ValueError, match="refit=False"):
        certified_radius(
            GridSearchCV(pipeline(), {}, cv=2, refit=False).fit(X, y), ROWS
        )
