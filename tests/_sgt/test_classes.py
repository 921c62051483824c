"""Classes that are added, or first seen, late in a stream."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.datasets import make_blobs

from sklip import SGTClassifier
from tests.saved.cases import as_input, fixed_rows
from tests.saved.files import FOLDER, load
from tests.trees import streams


def late_stream(n_early, n_late, known, n_classes=4):
    """Return blobs, of the classes `known` alone in the first `n_early` rows."""
    n = 4 * n_early + n_late
    X, y = make_blobs(n, n_features=6, centers=n_classes, cluster_std=3, random_state=1)
    early = np.flatnonzero(np.isin(y[:-n_late], known))[:n_early]
    rows = np.append(early, np.arange(n - n_late, n))
    return X[rows], y[rows]


@pytest.mark.parametrize("multi_class", ["symmetric", "reference"])
@pytest.mark.parametrize("known", [[0, 1], [1, 3], [0, 1, 2], [0, 2, 3]])
def test_added_classes_leave_the_odds_of_the_others_and_are_learned(known, multi_class):
    X, y = late_stream(3000, 1500, known)
    model = SGTClassifier(n_estimators=2, multi_class=multi_class, random_state=0)
    model.set_params(drift=True).partial_fit(X[:3000], y[:3000], known)
    before = model.predict_proba(X)
    after = model.partial_fit(X[:1], y[:1], range(4), [0]).predict_proba(X)
    assert_array_equal(model.classes_, range(4))
    assert_allclose(after[:, known] / after[:, known].sum(axis=1)[:, None], before)
    assert after[:, known].sum(axis=1).min() > 0.98
    model = pickle.loads(pickle.dumps(model)).partial_fit(X[3000:], y[3000:])
    assert model.score(X[3000:], y[3000:]) > 0.9


def test_classes_added_in_the_warm_up_give_the_model_that_knew_them():
    X, y = late_stream(300, 2000, [1, 3])
    names = np.array(["ant", "bumblebee", "cat", "dog"])
    model = SGTClassifier(random_state=0).partial_fit(
        X[:300], names[y[:300]], ["bumblebee", "dog"]
    )
    model.predict(X)
    model.partial_fit(X[300:], names[y[300:]], names)
    expected = (
        SGTClassifier(random_state=0).partial_fit(X, y, range(4)).predict_proba(X)
    )
    assert_array_equal(model.predict_proba(X), expected)


def test_a_challenger_gets_the_classes_too_in_any_chunks():
    X, y = late_stream(4200, 2500, [0, 2], n_classes=3)
    y[4100:] = 2 - y[4100:]
    found = []
    for size in 10_000, 37:
        model = SGTClassifier(n_estimators=2, drift=True, random_state=0)
        streams.feed(model, X[:4200], y[:4200], size)
        assert model._stream.drift.challenger
        for first in range(4200, len(y), size):
            rows = slice(first, first + size)
            model = pickle.loads(
                pickle.dumps(model.partial_fit(X[rows], y[rows], range(3)))
            )
        found.append(model.predict_proba(X))
    assert_array_equal(*found)
    assert model.score(X[4200:], y[4200:]) > 0.9


@pytest.mark.parametrize("known", [[0, 1, 3], [1]])
def test_a_class_first_seen_late_is_learned_from_few_examples(known):
    X, y = late_stream(20_000, 2000, known, n_classes=len(known) + 1)
    (new,) = set(y) - set(known)
    stop = np.flatnonzero(y == new)[60]
    model = SGTClassifier(n_estimators=5, random_state=0)
    model.partial_fit(X[:stop], y[:stop], np.unique(y))
    assert np.mean(model.predict(X[y == new]) == new) > 0.8
    assert model.score(X[stop:], y[stop:]) > 0.9
    weights = model._stream.champion.forest.node_weights()
    assert weights[0] == pytest.approx(stop - model._stream.n_pending)


def test_a_class_that_is_merely_rare_causes_no_replay():
    X, y = streams.classes(40_000)
    y[np.random.default_rng(0).random(len(y)) < 0.0005] = 2
    stream = SGTClassifier(random_state=0).partial_fit(X, y, range(3))._stream
    assert stream.champion.forest.clock + stream.n_pending == len(y)


def test_a_rejected_chunk_adds_no_class():
    X, y = late_stream(1500, 500, [0, 1])
    model = SGTClassifier(random_state=0).partial_fit(X[:1500], y[:1500], [0, 1])
    saved = pickle.dumps(model)
    with pytest.raises(ValueError, match=r"holds \[3\], which is not in classes"):
        model.partial_fit(X, y, [0, 1, 2])
    with pytest.raises(ValueError, match="none may be left out"):
        model.partial_fit(X, y, [1, 2, 3])
    with pytest.raises(ValueError, match="max_bins cannot change"):
        model.set_params(max_bins=8).partial_fit(X, y, range(4))
    assert pickle.dumps(model.set_params(max_bins="auto")) == saved


def test_classes_may_follow_fit():
    X, y = late_stream(1000, 600, [0, 1])
    model = SGTClassifier(n_estimators=5, max_epochs=3, random_state=0)
    model = (
        clone(model).fit(X[:1000], y[:1000]).partial_fit(X[1000:], y[1000:], range(4))
    )
    assert model.score(X[1000:], y[1000:]) > 0.9


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
def test_a_model_of_format_1_takes_another_class():
    model, (X, signal) = (
        load(FOLDER / "format_1", "SGTClassifier-stream"),
        fixed_rows(800),
    )
    y = np.where(X[:, 4] == 2, -1, np.digitize(signal, [-0.8, 0.8]))
    model.partial_fit(as_input(X, True), y, [-1, 0, 1, 2])
    assert np.mean(model.predict(as_input(X, True))[y == -1] == -1) > 0.8
    assert model._stream.champion.forest.node_weights() is None
