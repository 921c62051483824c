import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.metrics import log_loss
from sklearn.multiclass import OneVsRestClassifier
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC

from sklip import MLkNN
from sklip.evaluation import (
    label_log_loss,
    label_log_loss_scorer,
    precision_at_k,
    precision_at_k_scorer,
)

rng = np.random.default_rng(0)
Y, P, W = rng.integers(2, size=(40, 3)), rng.random((40, 3)), rng.random(40)


@pytest.mark.parametrize("form", [np.array, sparse.csr_matrix, lambda y: y > 0])
def test_equals_binary_log_losses(form):
    each = [log_loss(Y[:, j], P[:, j], sample_weight=W) for j in range(3)]
    expected = {"raw_values": each, "sum": sum(each), "uniform_average": np.mean(each)}
    for mode, value in expected.items():
        loss = label_log_loss(form(Y), P, sample_weight=W, multioutput=mode)
        assert loss == pytest.approx(value)


def test_predicting_every_label_is_costly_but_finite():
    assert label_log_loss([[1, 0]], [[1.0, 1.0]]) == pytest.approx(52 * np.log(2))


@pytest.mark.parametrize(
    ("y", "proba", "message"),
    [(Y[:, 0], P, "label matrix"), (2 * Y, P, "holds 2"), (Y, P + 1, "probabilities")],
)
def test_bad_input(y, proba, message):
    with pytest.raises(ValueError, match=message):
        label_log_loss(y, proba)


def test_scorer_reads_lists_with_constant_labels():
    y = np.column_stack([Y[:, 0], np.zeros(40, int), np.ones(40, int)])
    model = KNeighborsClassifier(15).fit(P, y)
    expected = -log_loss(y[:, 0], model.predict_proba(P)[0])
    assert label_log_loss_scorer(model, P, y) == pytest.approx(expected)


@pytest.mark.parametrize("form", [np.array, sparse.csr_matrix, lambda y: y > 0])
@pytest.mark.parametrize("k", [1, 2, 3])
def test_precision_counts_the_best_labels_and_ties_go_to_the_earlier(form, k):
    scores = P.round(0)
    best = [sorted(range(3), key=lambda j: (-row[j], j))[:k] for row in scores]
    expected = np.average(
        [y[j].mean() for y, j in zip(Y, best, strict=True)], weights=W
    )
    assert precision_at_k(form(Y), scores, k, sample_weight=W) == pytest.approx(
        expected
    )


@pytest.mark.parametrize(
    ("y", "scores", "k", "cause"),
    [(Y, P, 4, "'k'"), (Y[:, 0], P, 1, "plain classes"), (Y, P * np.nan, 1, "NaN")],
)
def test_bad_input_to_precision(y, scores, k, cause):
    with pytest.raises(ValueError, match=cause):
        precision_at_k(y, scores, k)


def test_precision_scorer_reads_probabilities_or_decision_values():
    svm = OneVsRestClassifier(LinearSVC()).fit(P, Y)
    knn = KNeighborsClassifier().fit(P, Y)
    proba = np.column_stack([p[:, 1] for p in knn.predict_proba(P)])
    for model, scores in (svm, svm.decision_function(P)), (knn, proba):
        expected = precision_at_k(Y, scores, 2, sample_weight=W)
        assert precision_at_k_scorer(model, P, Y, W, k=2) == expected


@pytest.mark.parametrize("scorer", [label_log_loss_scorer, precision_at_k_scorer])
def test_scorers_notice_labels_in_another_order(scorer):
    y = pd.DataFrame(Y, columns=list("abc"))
    model = make_pipeline(MLkNN()).fit(P, y)
    assert scorer(model, P, y) == scorer(model, P, Y)
    with pytest.raises(ValueError, match="same order"):
        scorer(model, P, y[list("cba")])


@pytest.mark.parametrize("metric", [label_log_loss, precision_at_k])
def test_a_metric_refuses_labels_in_another_order(metric):
    y, proba = (pd.DataFrame(one, columns=[*"abc"]) for one in (Y, P))
    assert metric(y, proba) == pytest.approx(metric(Y, P))
    with pytest.raises(ValueError, match="different orders"):
        metric(y, proba[[*"cab"]])


def test_precision_at_k_as_a_scorer_points_to_the_real_one():
    with pytest.raises(TypeError, match="scoring=precision_at_k_scorer"):
        precision_at_k(MLkNN(), P, Y)


@pytest.mark.parametrize("form", [np.array, sparse.csr_array])
def test_unknown_cells_are_left_out(form):
    y = form([[1, np.nan, np.nan], [0, 1, np.nan], [np.nan, 0, np.nan]])
    proba = np.array([[0.9, 0.8, 0.1], [0.6, 0.5, 0.1], [0.7, 0.4, 0.1]])
    losses = label_log_loss(y, proba, multioutput="raw_values")
    assert losses == pytest.approx(-np.log([0.9 * 0.4, 0.5 * 0.6, 1]) / 2)
    assert precision_at_k(y, proba, 2, sample_weight=[3, 1, 1]) == pytest.approx(4 / 6)
    with pytest.raises(ValueError, match="unknown for all"):
        precision_at_k(y, 1 - proba)
