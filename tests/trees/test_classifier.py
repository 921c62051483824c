import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.datasets import load_iris
from sklearn.model_selection import cross_val_score

from sklip import SGTClassifier
from tests.trees import streams


@pytest.mark.parametrize("n_estimators", [1, 10, "auto"])
def test_defaults_learn_iris(n_estimators):
    model = SGTClassifier(n_estimators=n_estimators, random_state=0)
    assert cross_val_score(model, *load_iris(return_X_y=True), cv=3).mean() > 0.92


def test_sampling_small_gradients_keeps_rare_classes_calibrated():
    rng = np.random.default_rng(0)
    X = rng.integers(2, size=(200_000, 1))
    y = rng.random(len(X)) < np.where(X[:, 0], 0.2, 0.01)
    model = SGTClassifier(
        n_estimators=1, min_gradient=0.1, l2_regularization=0.01
    ).partial_fit(X, y, [0, 1])
    assert_allclose(model.predict_proba([[0], [1]])[:, 1], [0.01, 0.2], rtol=0.3)


def test_class_weights_move_probabilities_as_repeated_rows_would():
    X, y = np.zeros((2000, 1)), np.arange(2000) % 5 == 0
    for class_weight, expected in ({True: 2}, 1 / 3), ("balanced", 0.5):
        model = SGTClassifier(class_weight=class_weight, random_state=0).fit(X, y)
        assert model.predict_proba([[0]])[0, 1] == pytest.approx(expected, abs=0.02)


def test_each_label_gets_its_own_tree():
    X = streams.classes(3000)[0]
    Y = np.column_stack([X[:, 0] > 0.5, X[:, 3] > 0.8, np.zeros(len(X))]).astype(int)
    model = SGTClassifier(n_estimators=1).partial_fit(X, Y)
    assert model.apply(X).shape == model.predict_proba(X).shape == Y.shape
    assert model.score(X, Y) > 0.97


@pytest.mark.parametrize("side", [0, 1])
def test_missing_values_learn_their_side(side):
    X = np.random.default_rng(0).random((1000, 1))
    y = (X[:, 0] > 0.5).astype(int)
    X[::5], y[::5] = np.nan, side
    model = SGTClassifier(n_estimators=1, max_depth=1, random_state=0).fit(X, y)
    assert model.predict([[0.1], [np.nan], [0.9]]).tolist() == [0, side, 1]
