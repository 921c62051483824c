"""Candidates score as they do in GridSearchCV."""

import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import make_classification
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold, cross_val_score
from sklearn.preprocessing import scale

from sklip import LCCMLPClassifier, LCCMLPClassifierCV

X, y = make_classification(180, 6, n_informative=4, n_classes=3, random_state=0)
X = scale(X)
LABELS = (X[:, :3] > 0.3).astype(int)
STOPPING = {"early_stopping": True, "n_iter_no_change": 1, "schedule": "constant"}
SMALL = {"hidden_layer_sizes": (8, 8), "max_epochs": 4, "random_state": 0}


def brier(model, X, y):
    truth = y if y.ndim == 2 else np.eye(3)[y]
    return -np.mean((model.predict_proba(X) - truth) ** 2)


@pytest.mark.filterwarnings("ignore:With max_norm")
@pytest.mark.parametrize(
    ("target", "params"),
    [
        (y, {"norm": 2, "class_weight": "balanced"}),
        (y, {"norm": 1, "batch_norm": False, "solver": "sgd", "weight_decay": 0.1}),
        (y, {"hidden_layer_sizes": ()}),
        (y, {"norm": 1, "learning_rate": 0.3, **STOPPING}),
        (LABELS, {"norm": np.inf, "class_weight": {0: 1, 1: 3}}),
    ],
)
def test_scores_and_final_model_equal_a_grid_search(target, params):
    limits, params = [3.0, 0.8, np.inf], SMALL | {"encode": False} | params
    search = {"cv": KFold(2), "scoring": brier}
    model = LCCMLPClassifierCV(max_norms=limits, calibrate=False, **search, **params)
    grid = GridSearchCV(LCCMLPClassifier(**params), {"max_norm": limits}, **search)
    model.fit(X, target)
    results = grid.fit(X, target).cv_results_
    expected = [results["split0_test_score"], results["split1_test_score"]]
    assert_allclose(model.scores_, expected, atol=2e-5)
    refit = LCCMLPClassifier(max_norm=model.max_norm_, **params).fit(X, target)
    assert results["mean_test_score"][limits.index(model.max_norm_)] == pytest.approx(
        grid.best_score_, abs=2e-5
    )
    assert_array_equal(model.predict_proba(X), refit.predict_proba(X))


def test_an_int_counts_the_limits_around_the_default_one():
    params = SMALL | {"cv": 2, "max_epochs": 1}
    model = LCCMLPClassifierCV(**params).fit(X, y)
    assert model.max_norms_.tolist() == [2, 3.63, 6.6, 12]
    stream = LCCMLPClassifierCV(max_norms=2, **params).partial_fit(X, y, [0, 1, 2])
    assert stream.max_norms_.tolist() == [8, 12]


@pytest.mark.parametrize("norm", [1, np.inf])
def test_the_grid_has_a_tight_limit_in_every_norm(norm):
    params = SMALL | {"cv": 2, "max_epochs": 1, "norm": norm, "encode": False}
    model = LCCMLPClassifierCV(**params).fit(X, y)
    assert model.max_norms_.tolist() == [2, 4.93, 12.2, 30]


def test_on_a_raw_table_the_folds_are_bagged_fits_to_its_rows():
    table = pd.DataFrame({"size": 1000 * X[:, 0], "kind": np.where(y, "a", "b")})
    params = SMALL | {"n_bags": 2, "max_epochs": 2}
    search = {"cv": KFold(2), "scoring": "neg_log_loss"}
    model = LCCMLPClassifierCV(max_norms=[3], **search, **params).fit(table, y)
    alone = LCCMLPClassifier(max_norm=3, **params)
    assert_allclose(model.scores_[:, 0], cross_val_score(alone, table, y, **search))
    assert model.temperature_ == alone.fit(table, y).temperature_ != 1


@pytest.mark.parametrize("max_norms", [1, [3.0]])
def test_auto_scores_by_the_log_loss_whatever_the_limits(max_norms):
    auto, named = (
        LCCMLPClassifierCV(max_norms=max_norms, scoring=scoring, **SMALL).fit(X, y)
        for scoring in ("auto", "neg_log_loss")
    )
    assert_allclose(auto.scores_, named.scores_)


def test_ties_go_to_the_smallest_limit_and_nan_never_wins():
    def scoring(model, X, y):
        return np.nan if model.max_norm == 1 else 0.5

    model = LCCMLPClassifierCV(max_norms=[9, 1, 2, 4], scoring=scoring, cv=2, **SMALL)
    assert model.fit(X, y).max_norm_ == 2


def test_out_of_fold_temperature_mends_flat_probabilities():
    signs = X[:, 0] > 0
    model = LCCMLPClassifierCV(max_norms=[0.9], **SMALL | {"max_epochs": 10})
    flat = log_loss(
        signs, model.set_params(calibrate=False).fit(X, signs).predict_proba(X)
    )
    model.set_params(calibrate=True).fit(X, signs)
    assert log_loss(signs, model.predict_proba(X)) < 0.7 * flat


@pytest.mark.parametrize("cv", [GroupKFold(3), 3])
def test_groups_and_a_fold_that_lacks_a_class(cv):
    model = LCCMLPClassifierCV(max_norms=[2, 4], cv=cv, scoring=None, **SMALL)
    assert model.fit(X, y, groups=y).scores_.max() < 0.2
    with pytest.raises(ValueError, match="groups has shape"):
        model.fit(X, y, groups=y[1:])


@pytest.mark.parametrize("target", [y, np.eye(3, dtype=int)[y]])
def test_a_stream_waits_for_a_chunk_that_can_tell_limits_apart(target):
    model = LCCMLPClassifierCV(max_norms=[1, 9], scoring=lambda *_: 0, **SMALL)
    for rows in ([0], y == 1):
        model.partial_fit(
            X[rows], target[rows], classes=[0, 1, 2] if target is y else None
        )
        assert (model.max_norm_, hasattr(model, "scores_")) == (9, False)
    assert (model.partial_fit(X, target).max_norm_, model.n_iter_) == (1, 3)
    assert np.linalg.norm(model.module_[0].weight.detach().double(), 2) <= 1


def test_partial_fit_chooses_once_and_keeps_the_limit():
    model = LCCMLPClassifierCV(max_norms=[0.5], cv=2, **SMALL)
    model.partial_fit(X, y, classes=[0, 1, 2]).set_params(max_norms=[9])
    model.partial_fit(X[:1], y[:1])
    assert (model.max_norm_, model.n_iter_) == (0.5, 2)
    assert np.linalg.norm(model.module_[0].weight.detach().double(), 2) <= 0.5


def test_a_scorer_may_keep_the_models_that_it_is_given():
    models, limits, (train, test) = [], [0.5, 3.0], np.split(np.arange(180), 2)
    search = {"cv": [(train, test)], "scoring": lambda m, *_: models.append(m) or 0}
    LCCMLPClassifierCV(max_norms=limits, **search, **SMALL).fit(X, y)
    for model, limit in zip(models, limits, strict=True):
        alone = LCCMLPClassifier(max_norm=limit, encode=False, n_bags=1, **SMALL)
        with warnings.catch_warnings(action="ignore"):  # Of one class.
            alone.fit(X[train], y[train])
        assert model.get_params() == alone.get_params()
        assert_allclose(model.predict_proba(X), alone.predict_proba(X), atol=1e-4)


def test_verbose_shows_one_bar_for_the_folds_and_one_for_the_final_fit(capsys):
    LCCMLPClassifierCV(max_norms=[2, 3], cv=2, verbose=True, **SMALL).fit(X, y)
    bars = capsys.readouterr().err.strip().split("\n")
    assert [bar.split(":")[0].strip() for bar in bars] == [
        "max_norm",
        "LCCMLPClassifierCV",
    ]


@pytest.mark.parametrize("bad", [{"max_norms": []}, {"scoring": 1}, {"n_jobs": 0}])
def test_a_chunk_checks_the_searchs_parameters_after_the_choice_too(bad):
    model = LCCMLPClassifierCV(max_norms=[2], cv=2, **SMALL).fit(X, y)
    with pytest.raises(ValueError, match=next(iter(bad))):
        model.set_params(**bad).partial_fit(X, y)


@pytest.mark.filterwarnings("ignore:Column 0 of X holds")
@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_an_outlier_decides_neither_scores_nor_temperature(method):
    spoilt, extra = X.copy(), {} if method == "fit" else {"classes": [0, 1, 2]}
    spoilt[:2, 0] = 999999, -999999
    clean, model = (
        getattr(LCCMLPClassifierCV(max_norms=[3], scoring=brier, **SMALL), method)(
            rows, y, **extra
        )
        for rows in (X, spoilt)
    )
    assert model.temperature_ == pytest.approx(clean.temperature_, rel=0.3)
    assert_allclose(model.scores_, clean.scores_, rtol=0.2)


def test_the_only_row_of_a_class_is_not_scored():
    model = LCCMLPClassifierCV(class_weight="balanced", max_norms=[2, 4], **SMALL)
    model.set_params(max_epochs=10).fit(X, np.r_[3, y[1:]])
    assert -model.scores_.max(axis=1).min() < np.log(4)  # Better than a flat net.
