"""The smoothing of shares of votes."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.base import clone
from sklearn.pipeline import make_pipeline

from sklip import BRkNN
from tests.multilabel import reference
from tests.multilabel.reference import FORESTS, LINEAR, make_data


def test_smoothing_minimises_the_held_out_log_loss():
    X, y = make_data(100)
    y[:, 3] = np.random.default_rng(0).random(100) < 0.4
    model = BRkNN(5, embedding=FORESTS).fit(X, y)
    fitted = model.embedding_
    counts = reference.held_out_counts(fitted.transform(X), y, 5, fitted.oob_embedding_)

    def objective(smoothing, label):
        proba = (counts + smoothing * model.prior_) / (5 + smoothing)
        losses = -np.log(np.where(y, proba, 1 - proba)).sum(axis=0)
        return losses[label] + 10 * losses.sum() / y.sum()

    for label, chosen in enumerate(model.smoothing_):
        best = min(objective(m, label) for m in np.geomspace(0.05, 500, 200))
        assert objective(chosen, label) == pytest.approx(best, rel=1e-3)
    assert model.smoothing_.argmax() == 3


def test_a_fixed_smoothing_gives_the_pipelines_votes():
    X, y = make_data()
    inside = BRkNN(embedding=LINEAR, smoothing=0.1).fit(X, y)
    in_sample = clone(LINEAR).set_params(cross_fit=False)
    before = make_pipeline(in_sample, BRkNN(smoothing=0.1)).fit(X, y)
    assert_array_equal(inside.predict_proba(X + 1), before.predict_proba(X + 1))
