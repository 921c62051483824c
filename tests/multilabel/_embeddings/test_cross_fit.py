"""By default, an embedding is honest as a step of a pipeline."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline

from sklip import MLkNN
from sklip.evaluation import label_log_loss
from sklip.multilabel._embeddings.cross_fit import align, cross_fit
from tests.multilabel.reference import FORESTS, KERNEL, LINEAR, make_data

MEMORISER = clone(FORESTS).set_params(regressor=KNeighborsRegressor(1))
each = pytest.mark.parametrize(
    "embedding",
    [FORESTS, LINEAR, KERNEL, MEMORISER],
    ids=["forests", "linear", "kernel", "memoriser"],
)


@each
@pytest.mark.parametrize("n_noise", [0, 100])
def test_a_pipeline_is_as_well_calibrated_as_the_parameter(embedding, n_noise):
    X, y = make_data(600)
    X = np.c_[X, np.random.default_rng(1).normal(size=(600, n_noise))]
    piped, given = (
        label_log_loss(y[200:], model.fit(X[:200], y[:200]).predict_proba(X[200:]))
        for model in (
            make_pipeline(clone(embedding), MLkNN()),
            MLkNN(embedding=embedding),
        )
    )
    assert piped < 1.15 * given


@each
def test_only_fit_transform_changes(embedding):
    X, y = make_data()
    model, plain = (
        clone(embedding).set_output(transform="pandas"),
        clone(embedding).set_params(cross_fit=False),
    )
    held_out, in_sample = model.fit_transform(X, y), plain.fit_transform(X, y)
    assert list(held_out) == model.get_feature_names_out().tolist()
    assert not np.allclose(held_out, in_sample, atol=1e-3)
    assert_array_equal(model.transform(X), in_sample)
    assert_allclose(held_out, getattr(plain, "oob_embedding_", held_out), atol=1e-8)
    given = (MLkNN(embedding=one).fit(X, y).predict_proba(X) for one in (model, plain))
    assert_array_equal(*given)


@pytest.mark.parametrize("n_rows", [2, 23])
def test_each_row_comes_from_a_fit_without_it(n_rows):
    def embed(train, test):
        return np.c_[test, np.isin(test, train), np.full(len(test), len(train))]

    rows, seen, sizes = cross_fit(embed, n_rows, np.random.default_rng(0)).T
    assert_array_equal(rows, np.arange(n_rows))
    assert not seen.any()
    assert sizes.min() == int(0.8 * n_rows)


def test_alignment_undoes_a_rotation_and_a_shift_despite_an_outlier():
    rng = np.random.default_rng(0)
    goal = rng.normal(size=(30, 3))
    source = goal @ np.linalg.qr(rng.normal(size=(3, 3)))[0] + 5
    source[0], goal[0] = 1e200, -1e199
    assert_allclose(align(source[20:], source[:20], goal[:20]), goal[20:])
