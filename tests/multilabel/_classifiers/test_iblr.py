"""IBLR against its definition."""

import numpy as np
from numpy.testing import assert_allclose
from sklearn.linear_model import LogisticRegression

from sklip import IBLR
from tests.multilabel import reference


def test_iblr(data):
    X, y, queries = data
    held_out = reference.held_out_counts(X, y, 5) / 5
    shares = reference.vote_shares(X, y, queries, 5)
    expected = [
        LogisticRegression(C=2, tol=1e-9).fit(held_out, column).predict_proba(shares)
        for column in y.T
    ]
    proba = IBLR(5, C=2).fit(X, y).predict_proba(queries)
    assert_allclose(proba, np.array(expected)[:, :, 1].T, atol=1e-4)
