"""The kernel embedding as a whole."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.metrics import roc_auc_score
from sklearn.metrics.pairwise import cosine_similarity
from sklearn.preprocessing import normalize
from sklearn.utils.estimator_checks import check_estimator

from sklip import MLkNN
from sklip._base.arrays import label_matrix
from sklip.multilabel._embeddings import kernel
from sklip.multilabel._embeddings.scaling import kernel_scalings
from tests.multilabel.reference import KERNEL, make_data


def make_texts(n_rows, seed=0):
    """Return counts of 300 words in texts of very different lengths, and 6 labels."""
    rng = np.random.default_rng(seed)
    y = rng.random((n_rows, 6)) < 0.3
    rates = np.c_[y.repeat(5, axis=1) * 0.3, np.full((n_rows, 270), 0.01)]
    return rng.poisson(rates * rng.lognormal(0.5, 0.8, (n_rows, 1))), y


def accuracy(X, y, embedding=KERNEL):
    half = len(y) // 2
    model = MLkNN(embedding=embedding).fit(X[:half], y[:half])
    return np.mean(model.predict(X[half:]) == y[half:])


def test_targets_have_the_cosines_of_the_label_sets():
    y = np.random.default_rng(0).random((200, 100)) < 0.02
    expected = cosine_similarity(np.c_[y, ~y.any(axis=1)])
    for size, tolerance in (101, 1e-12), (120, 1e-12), (50, 0.1):
        found = kernel.label_targets(label_matrix(y), size, np.random.default_rng(0))
        assert found.shape == (200, size)
        assert np.abs(found @ found.T - expected).mean() < tolerance


@pytest.mark.parametrize("n_centers", [None, 30])
@pytest.mark.parametrize("kind", ["table", "counts", "unit rows"])
def test_layouts_and_pickles_give_one_model_of_unit_vectors(kind, n_centers):
    X, y = make_data(80) if kind == "table" else make_texts(80)
    X = normalize(X) if kind == "unit rows" else X
    X[1] = X[79]
    model = clone(KERNEL).set_params(n_centers=n_centers)
    points = model.fit(X, y).transform(X)
    assert_allclose(np.linalg.norm(points, axis=1), 1, atol=1e-6)
    assert_array_equal(points[1], points[79])
    saved = pickle.dumps(model.fit(sparse.csc_matrix(X), sparse.csr_array(y)))
    assert b"sklip.multilabel._" not in saved
    for layout in np.asarray, sparse.csr_array:
        assert_allclose(pickle.loads(saved).transform(layout(X)), points, atol=1e-6)


def test_counts_may_come_in_any_units():
    X, y = make_texts(80)
    units = np.geomspace(1e-6, 1e6, 300)
    expected = clone(KERNEL).fit_transform(X, y)
    assert_allclose(clone(KERNEL).fit_transform(X * units, y), expected, atol=1e-6)


def test_rows_of_one_length_are_taken_as_they_are_even_beside_an_outlier():
    X = normalize(make_texts(80)[0])
    wild = X.copy()
    wild[0, 0] = 1e200
    mapped = kernel_scalings(sparse.csr_array(3 * wild))[1].apply(3 * wild)
    assert_allclose(mapped.toarray()[1:], X[1:])


@pytest.mark.parametrize("n_centers", [None, 100])
def test_held_out_rows_do_not_betray_their_labels(n_centers):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(400, 300)), rng.random((400, 3)) < 0.4
    model = clone(KERNEL).set_params(n_centers=n_centers).fit(X, y)
    assert roc_auc_score(y, model.transform(X)[:, :3]) > 0.6
    assert roc_auc_score(y, model.oob_embedding_[:, :3]) == pytest.approx(0.5, abs=0.06)


def test_features_that_matter_are_found_among_noise(monkeypatch):
    X = np.random.default_rng(0).normal(size=(600, 60))
    y = X[:, :2] > 0
    weighted = accuracy(X, y)
    monkeypatch.setattr(kernel, "_relevance", lambda *_: 1.0)
    assert weighted > accuracy(X, y) + 0.04


def test_the_kernel_narrows_for_fine_patterns():
    X = np.random.default_rng(0).random((800, 2))
    assert accuracy(X, np.sin(25 * X) > 0) > 0.9


def test_heavy_tails_are_learnt():
    X, y = make_data(400, 3)
    assert accuracy(np.exp(2 * X), y) > accuracy(X, y) - 0.06


def test_few_centres_and_a_small_pilot_lose_little(monkeypatch):
    X, y = make_texts(800)
    exact = accuracy(X, y)
    monkeypatch.setattr(kernel, "_PILOT_ROWS", 150)
    assert accuracy(X, y, clone(KERNEL).set_params(n_centers=80)) > exact - 0.03 > 0.8


def test_text_is_regressed_on_its_words_if_they_are_few_enough(monkeypatch):
    X, y = make_texts(800)
    X = np.c_[X, X[:, :3]]  # Words that always come together.
    exact = accuracy(X, y)
    monkeypatch.setattr(kernel, "_LINEAR_ROWS", 100)
    monkeypatch.setattr(kernel, "_FEWEST_WORDS", 100)
    assert accuracy(X, y) > exact - 0.01
    model = pickle.loads(pickle.dumps(clone(KERNEL).fit(sparse.csr_array(X), y)))
    assert model._kernel.centres is None
    assert_array_equal(
        model.transform(X[7:8]), clone(KERNEL).fit(X, y).transform(X)[7:8]
    )
    noise = np.random.default_rng(1).random(y.shape) < 0.4
    held_out = model.fit(X, noise).oob_embedding_[:, :6]
    assert roc_auc_score(noise, held_out) == pytest.approx(0.5, abs=0.05)
    monkeypatch.setattr(kernel, "_MOST_WORDS", 110)
    assert model.fit(X, y)._kernel.words is None


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("n_rows", [1, 2, 30])
def test_degenerate_data(n_rows):
    X, y = make_data(n_rows)
    for rows, labels in (X, y), (0 * X, y), (X, 0 * y), (X[:, :1], y * 0 + 1):
        for n_centers in None, 1:
            model = clone(KERNEL).set_params(n_centers=n_centers).fit(rows, labels)
            assert np.isfinite(model.transform(rows + 1e308)).all()
            assert np.isfinite(model.oob_embedding_).all()


def test_a_saved_array_that_is_cut_short_is_refused():
    state = clone(KERNEL).fit(*make_data()).__getstate__()
    saved = state["_kernel"]
    cuts = [{key: saved[key][:-1]} for key in ("coefficients", "intercept")]
    points = saved["centres"]["points"]
    cuts += [{"centres": {"points": cut}} for cut in (points[1:], points[:, 1:])]
    cuts.append({"scaling": saved["scaling"] | {"low": saved["scaling"]["low"][1:]}})
    for cut in cuts:
        with pytest.raises(ValueError, match="truncated or damaged"):
            clone(KERNEL).__setstate__(state | {"_kernel": saved | cut})


def test_common_checks():
    check_estimator(clone(KERNEL).set_params(cross_fit=False), on_skip=None)
