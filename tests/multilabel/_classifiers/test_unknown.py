"""Cells that nobody knows, and labels that arrive late."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.special import expit
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

from sklip import IBLR, BRkNN, ECCkNN, JaccardEmbedding, MLkNN
from sklip.evaluation import label_log_loss
from sklip.multilabel import MultilabelStratifiedKFold
from tests.multilabel import reference
from tests.multilabel.reference import FORESTS, KERNEL, LINEAR, make_data

MODELS = [MLkNN(), BRkNN(), IBLR(), ECCkNN(n_estimators=9, random_state=0)]
EMBEDDED = [MLkNN(embedding=one) for one in (KERNEL, LINEAR, FORESTS)]


def hide(y, share=0.4):
    return np.where(np.random.default_rng(1).random(y.shape) < share, np.nan, y)


def prior_of(y):
    return (1 + np.nansum(y, axis=0)) / (2 + np.isfinite(y).sum(axis=0))


def votes_of(X, y, queries, k, leave_out=False):
    votes, prior = np.zeros((len(queries), y.shape[1])), prior_of(y)
    for i, query in enumerate(queries):
        near = y[reference.neighbors(X, query, k, i if leave_out else None)]
        for label, cells in enumerate(near.T):
            known, spare = cells[np.isfinite(cells)], np.isnan(cells).mean()
            if known.any() or not len(known):
                share = (known.sum() + spare * prior[label]) / (len(known) + spare)
                votes[i, label] = k * share
    return votes


def test_votes_tables_and_regressions_leave_out_unknown_cells(data):
    X, y, queries = data
    y, k, cells = hide(y), 4, np.arange(5)
    held_out, votes = votes_of(X, y, X, k, True), votes_of(X, y, queries, k)
    shares, bayes, logistic = (
        model.fit(X, y).predict_proba(queries)
        for model in (BRkNN(k, smoothing=0), MLkNN(k, smoothing=1), IBLR(k))
    )
    assert_allclose(shares, votes / k, atol=1e-12)
    for label, column in enumerate(y.T):
        parts = (1 - abs(held_out[:, [label]] - cells)).clip(0)
        joint = [
            (1 + rows.sum()) * (1 + parts[rows].sum(axis=0)) / (k + 1 + rows.sum())
            for rows in (column == 0, column == 1)
        ]
        expected = np.interp(votes[:, label], cells, joint[1] / sum(joint))
        assert_allclose(bayes[:, label], expected)
        known = np.isfinite(column)
        peer = LogisticRegression(C=3, tol=1e-8).fit(held_out[known] / k, column[known])
        expected = expit(peer.decision_function(votes / k))
        assert_allclose(logistic[:, label], expected, atol=1e-4)


def test_chains_leave_out_unknown_cells(data):
    X, y, queries = data
    y = hide(y)
    model = ECCkNN(3, n_estimators=5, smoothing=0, random_state=0).fit(X, y)
    for query, found in zip(queries, model.predict_proba(queries), strict=True):
        squares = np.array([reference.squared_distance(query, x) for x in X])
        votes = reference.chain_votes(
            squares, y, model.orders_, model.sample_counts_, 3
        )
        assert_allclose(found, votes / 5, atol=1e-12)


@pytest.mark.parametrize("model", MODELS + EMBEDDED, ids=repr)
def test_the_number_of_labels_stays_true(model):
    X, y = make_data(1000)
    model = clone(model).set_params(threshold="cardinality")
    model.fit(X[:500], sparse.csr_array(hide(y[:500])))
    for found in model.predict(X[500:]), model.predict_proba(X[500:]):
        assert found.sum() == pytest.approx(y[500:].sum(), rel=0.1)
    assert np.mean(model.predict(X[500:]) == y[500:]) > 0.78


@pytest.mark.parametrize("model", [*MODELS, *EMBEDDED, KERNEL], ids=repr)
def test_a_label_that_is_never_known_is_refused_by_fit_alone(model):
    X, y = make_data()
    model, y = clone(model), pd.DataFrame(y, columns=[*"tuvw"]).assign(v=np.nan)
    with pytest.raises(ValueError, match="Column 'v' of y is never known"):
        model.fit(X, y)
    if hasattr(model, "partial_fit"):
        assert model.partial_fit(X, y).predict_proba(X)[:, 2].max() < 0.1


@pytest.mark.parametrize("kind", [MLkNN, BRkNN])
@pytest.mark.parametrize("max_samples", [None, 70, 30])
@pytest.mark.parametrize("names", [None, [*"tuvw"]])
def test_earlier_rows_do_not_know_a_late_label(kind, max_samples, names):
    X, y = make_data(100)
    y = pd.DataFrame(hide(y, 0.1), columns=names)
    early = y.iloc[:, [3, 1]] if names else y.iloc[:, :2].to_numpy()
    model = kind(5, threshold="cardinality", max_samples=max_samples)
    model.fit(X[:50], early[:50])
    for rows in slice(50, 51), slice(51, 100):
        model = pickle.loads(pickle.dumps(model.partial_fit(X[rows], y[rows])))
    y.iloc[:50, [0, 2] if names else [2, 3]] = np.nan
    whole = clone(model).fit(X, y)
    assert_allclose(model.predict_proba(X + 1), whole.predict_proba(X + 1))
    assert model.threshold_ == pytest.approx(whole.threshold_)


@pytest.mark.parametrize("model", EMBEDDED, ids=repr)
def test_a_fixed_embedding_takes_a_late_label(model):
    X, y = make_data(600, 3, 5)
    model = clone(model).fit(X[:200], y[:200, :4])
    before = model.predict_proba(X)
    with pytest.raises(ValueError, match="holds 2"):
        model.partial_fit(X[200:400], 2 * y[200:400])
    assert_array_equal(model.predict_proba(X), before)
    found = model.partial_fit(X[200:400], y[200:400]).predict_proba(X[400:])[:, 4]
    assert found.mean() == pytest.approx(y[400:, 4].mean(), rel=0.15)
    assert roc_auc_score(y[400:, 4], found) > 0.7


def test_rows_that_are_sent_again_for_a_late_label_do_not_vouch_for_themselves():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(600, 5)), rng.random((600, 3)) < 0.3
    model = MLkNN(weights="distance").fit(X[:300], y[:300, :2])
    proba = model.partial_fit(X[:300], y[:300]).predict_proba(X[300:])
    of_prior = label_log_loss(y[300:], np.full((300, 3), 0.3))
    assert label_log_loss(y[300:], proba) < 1.05 * of_prior
    assert proba[:, 2].mean() == pytest.approx(y[:300, 2].mean(), abs=0.03)


def test_folds_take_unknown_cells_and_another_label_metric_does_not():
    X, y = make_data()
    folds = MultilabelStratifiedKFold(3).split(X, hide(y))
    counts = [np.nansum(hide(y)[test], axis=0) for _, test in folds]
    assert np.ptp(counts, axis=0).max() <= 2
    with pytest.raises(ValueError, match="label_metric.*if y has gaps"):
        JaccardEmbedding("linear", label_metric="hamming").fit(X, hide(y))
