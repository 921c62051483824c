"""The chains against a search at every link."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist

from sklip import ECCkNN
from sklip._base.decision import cardinality_cut
from sklip.multilabel._classifiers import chains
from tests.multilabel import reference
from tests.multilabel.reference import make_data, smoothed


@pytest.mark.parametrize("first_depth", [1, 16])
@pytest.mark.parametrize(
    ("scale", "k", "n_labels", "metric"),
    [
        (1, 4, 6, "euclidean"),
        (0.125, 5, 6, "euclidean"),
        (0, 2, 4, "euclidean"),
        (0.5, 1, 3, "euclidean"),
        (0.25, 4, 70, "euclidean"),
        (0.25, 4, 6, "cityblock"),
    ],
)
@pytest.mark.parametrize("binary", [False, True])
def test_ecc_shortcut_equals_a_search_at_every_link(
    monkeypatch, binary, scale, k, n_labels, metric, first_depth
):
    monkeypatch.setattr(chains, "_FIRST_DEPTH", first_depth)
    X, y = make_data(100, n_labels=n_labels, binary=binary)
    X, y, queries = scale * X[:90], y[:90], scale * X[90:]
    model = ECCkNN(
        k, metric=metric, n_estimators=3, smoothing=0.03, random_state=0
    ).fit(X, y)
    squares = cdist(queries, X, metric) ** 2
    if metric == "euclidean":
        squares = cdist(queries, X, "sqeuclidean")
    votes = np.array(
        [
            reference.chain_votes(row, y, model.orders_, model.sample_counts_, k)
            for row in squares
        ]
    )
    assert_allclose(model.predict_proba(queries), smoothed(votes / 3, 3, y, 0.03))
    assert_array_equal(model.predict(queries), votes >= 2)


def test_ecc_draws_bootstrap_samples_and_different_orders():
    model = ECCkNN(random_state=0).fit(*make_data(200, n_labels=8))
    assert_array_equal(model.sample_counts_.sum(axis=1), [200] * 50)
    assert (model.sample_counts_ == 0).mean() == pytest.approx(1 / np.e, abs=0.02)
    assert (np.sort(model.orders_) == np.arange(8)).all()
    assert len(np.unique(model.orders_, axis=0)) > 45


def test_ecc_leaves_every_copy_of_a_row_out_of_its_own_vote(data):
    X, y, _ = data
    model = ECCkNN(3, n_estimators=5, smoothing=0.05, random_state=0)
    model.set_params(threshold="cardinality").fit(X, y)
    votes = [
        reference.chain_votes(row, y, model.orders_, model.sample_counts_, 3, skip=i)
        for i, row in enumerate(cdist(X, X, "sqeuclidean"))
    ]
    held_out = smoothed(np.array(votes) / 5, 5, y, 0.05)
    assert model.threshold_ == pytest.approx(cardinality_cut([held_out], y.sum()))
