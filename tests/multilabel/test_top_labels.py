from functools import partial

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn.ensemble import RandomForestClassifier
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.multiclass import OneVsRestClassifier
from sklearn.multioutput import MultiOutputClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC, LinearSVC

from sklip import BRkNN, MLkNN
from sklip._base.arrays import row_blocks
from sklip.multilabel import top_labels
from tests.multilabel.reference import make_data

X, Y = make_data()
NAMES = np.array(["z", "$a", "m n", "é"])


def ranked(scores, k):
    return [sorted(range(len(row)), key=lambda j: (-row[j], j))[:k] for row in scores]


def searched(model):
    pipeline = make_pipeline(StandardScaler(), model)
    return GridSearchCV(pipeline, {"standardscaler__with_mean": [True]}, cv=2)


@pytest.mark.parametrize("wrap", [lambda model: model, make_pipeline, searched])
def test_names_come_from_the_frame_and_ties_go_to_the_earlier(wrap):
    y = pd.DataFrame(Y[:, [0, 1, 1, 0]], columns=NAMES)
    model = wrap(BRkNN(2)).fit(X, y)
    labels, scores = top_labels(model, X, 3, return_scores=True)
    assert_array_equal(labels, NAMES[ranked(model.predict_proba(X), 3)])
    assert_array_equal(scores, -np.sort(-model.predict_proba(X))[:, :3])
    assert top_labels(MLkNN().fit(X, y), X[:0], 3).shape == (0, 3)


def test_a_list_of_probabilities_with_a_constant_label():
    y = np.c_[Y[:, :3], np.ones(60, int)]
    model = RandomForestClassifier(3, random_state=0).fit(X, y)
    proba = np.column_stack([p[:, -1] for p in model.predict_proba(X)])
    assert_array_equal(top_labels(model, X, 4), ranked(proba, 4))


@pytest.mark.parametrize("kind", [OneVsRestClassifier, MultiOutputClassifier])
def test_decision_values_serve_too(kind):
    rows = StandardScaler().fit_transform(X)
    svms = [LinearSVC().fit(rows, label) for label in Y.T]
    scores = np.column_stack([svm.decision_function(rows) for svm in svms])
    model = searched(kind(LinearSVC())).fit(X, Y)
    found = top_labels(model, X, 2, label_names=list(NAMES))
    assert_array_equal(found, NAMES[ranked(scores, 2)])


@pytest.mark.parametrize("model", [MLkNN(), LinearSVC()])
def test_plain_classes_name_themselves(model):
    model.fit(X, pd.Series(NAMES[Y[:, 0]], name="target"))
    assert_array_equal(top_labels(model, X, 2)[:, 0], model.predict(X))


def test_mistakes_are_named():
    model = MLkNN().fit(X, Y)
    for k in 0, 5:
        with pytest.raises(ValueError, match=r"'k' .* \[1, 4\]"):
            top_labels(model, X, k)
    with pytest.raises(ValueError, match="2 names for 4 labels"):
        top_labels(model, X, 1, label_names=["a", "b"])
    with pytest.raises(NotFittedError):
        top_labels(MLkNN(), X, 1)
    with pytest.raises(TypeError, match="Ridge has neither"):
        top_labels(Ridge().fit(X, Y), X, 1)


def test_integer_ids_name_labels_and_positions_do_not():
    ids = np.array([3, 40, 0, 1])
    frame = pd.DataFrame(Y, columns=ids)
    model = MLkNN().fit(X, frame)
    assert_array_equal(top_labels(model, X, 2), ids[ranked(model.predict_proba(X), 2)])
    for other in frame.iloc[:, ::-1], pd.DataFrame(Y):
        with pytest.raises(ValueError, match="label names should match"):
            model.partial_fit(X, other)
    assert not hasattr(model.fit(X, pd.DataFrame(Y)), "label_names_in_")


def test_scores_of_pairs_of_classes_are_refused():
    model = SVC(decision_function_shape="ovo").fit(X, np.arange(len(X)) % 3)
    with pytest.raises(ValueError, match="pairs of classes"):
        top_labels(model, X, 1)


@pytest.mark.parametrize("form", [np.ndarray.tolist, pd.DataFrame, sparse.coo_matrix])
def test_many_rows_are_scored_in_blocks(form, monkeypatch):
    X, y = make_data()
    model, sizes = MLkNN().fit(X, y), []
    expected = top_labels(model, X, 2, return_scores=True)

    def counting(model, rows):
        sizes.append(np.shape(rows)[0])
        return model.predict_proba(rows)

    module = "sklip.multilabel._top_labels"
    monkeypatch.setattr(f"{module}.row_blocks", partial(row_blocks, entries=100))
    monkeypatch.setattr(f"{module}.label_scores", counting)
    assert_array_equal(top_labels(model, form(X), 2, return_scores=True), expected)
    assert sizes == [25, 25, 10]
