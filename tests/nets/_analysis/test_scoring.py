"""Certified accuracy, alone and in a search."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_iris
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from sklip import LCCMLPClassifier
from sklip.nets import certified_accuracy, certified_accuracy_scorer, certified_radius

X, y = load_iris(return_X_y=True)
OPTIONS = {"features": [2, 3], "scales": {2: 2}}


def pipeline():
    net = LCCMLPClassifier((6,), max_norm=3, max_epochs=5, random_state=0)
    return make_pipeline(StandardScaler(), net)


def test_it_counts_right_rows_with_a_long_enough_radius():
    model, weights = pipeline().fit(X, y), np.arange(150)
    holds = (model.predict(X) == y) & (certified_radius(model, X, 1, **OPTIONS) >= 0.3)
    found = certified_accuracy(
        model, X, y, radius=0.3, norm=1, sample_weight=weights, **OPTIONS
    )
    assert 0 < found == pytest.approx(weights[holds].sum() / weights.sum())
    assert found < certified_accuracy(model, X, y, radius=0) == model.score(X, y)


def test_the_scorer_in_a_search_around_a_pipeline():
    scorer = pickle.loads(pickle.dumps(certified_accuracy_scorer(0.3, 1, **OPTIONS)))
    odd, even = np.arange(1, 150, 2), np.arange(0, 150, 2)
    grid = {"lccmlpclassifier__max_norm": [0.5, 3]}
    search = GridSearchCV(pipeline(), grid, scoring=scorer, cv=[(odd, even)]).fit(X, y)
    alone = pipeline().fit(X[odd], y[odd])
    expected = certified_accuracy(
        alone, X[even], y[even], radius=0.3, norm=1, **OPTIONS
    )
    assert search.cv_results_["mean_test_score"][1] == expected > 0


@pytest.mark.parametrize("arguments", [(-1,), (np.nan,), ("auto",), (1, 3)])
def test_the_scorer_checks_its_arguments_at_once(arguments):
    with pytest.raises(ValueError, match="'radius'|'norm'"):
        certified_accuracy_scorer(*arguments)


def test_y_is_read_as_score_reads_it():
    model = pipeline().fit(X, y)
    gappy, weights = np.r_[np.nan, y[1:]], np.r_[0, np.ones(149)]
    found = certified_accuracy(model, X, gappy, radius=0, sample_weight=weights)
    assert found == pytest.approx(model.score(X[1:], y[1:]))
    with pytest.raises(ValueError, match="both be text"):
        certified_accuracy(model, X, y.astype(str), radius=0)
    tags = pd.DataFrame({"first": y == 0, "last": y == 2})
    model.fit(X, tags)
    assert certified_accuracy(model, X, tags, radius=0) == model.score(X, tags)
    gappy, weights = tags.astype(float), np.arange(len(X)) > 0
    gappy.iloc[0, 1] = np.nan
    found = certified_accuracy(model, X, gappy, radius=0, sample_weight=weights)
    assert found == pytest.approx(model.score(X[1:], tags[1:]))
    with pytest.raises(ValueError, match="needs every label"):
        certified_accuracy(model, X, gappy, radius=0)
    with pytest.raises(ValueError, match="same order"):
        certified_accuracy(model, X, tags[["last", "first"]], radius=0)
