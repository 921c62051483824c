import numpy as np
from numpy.testing import assert_allclose
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

from sklip.multilabel._classifiers.mlknn_tables import fit_log_odds, smooth_tables


def draw_counts(total, proba):
    on = np.random.default_rng(0).binomial(total, proba)
    counts = np.stack([total - on, on], axis=1)
    return counts, (on.sum(axis=1) + 1) / (counts.sum(axis=(1, 2)) + 2)


def posterior(table):
    return table[:, 1] / table.sum(axis=1)


def test_each_group_gets_its_own_logistic_regression():
    rng = np.random.default_rng(0)
    features, total = 5 * rng.normal(size=(3, 8, 2)), rng.integers(1, 500, (3, 8))
    on = rng.binomial(total, expit(features.sum(axis=2)))
    found = fit_log_odds(features, np.zeros((3, 8)), on, total, np.array([4.0, 4.0]))
    for X, n, n_on, log_odds in zip(features, total, on, found, strict=True):
        model = LogisticRegression(C=1 / 4, fit_intercept=False, tol=1e-10)
        model.fit(np.r_[X, X], np.repeat([0, 1], 8), np.r_[n - n_on, n_on])
        assert_allclose(log_odds, model.decision_function(X), atol=1e-5)


def test_rare_labels_learn_from_one_another():
    truth = np.tile([0.002, 0.1, 0.4, 0.7, 0.9, 0.98], (60, 1))
    counts, prior = draw_counts(np.tile([500, 3, 1, 1, 1, 2], (60, 1)), truth)
    smoothed, added = (
        np.abs(posterior(table) - truth).mean()
        for table in (smooth_tables(counts, prior), counts + 1)
    )
    assert smoothed < 0.75 * added


def test_many_rows_overrule_the_curves():
    truth = np.array([[0.1, 0.8, 0.2, 0.6], [0.9, 0.3, 0.5, 0.05]])
    counts, prior = draw_counts(np.full((2, 4), 100_000), truth)
    assert_allclose(posterior(smooth_tables(counts, prior)), truth, atol=0.01)
