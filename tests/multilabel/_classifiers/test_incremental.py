"""`partial_fit` against one `fit`."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from sklip import BRkNN, IncrementalPipeline, JaccardEmbedding, MLkNN
from sklip.evaluation import label_log_loss, precision_at_k_scorer, prequential_score
from sklip.multilabel._search.search import Search
from tests.multilabel import reference
from tests.multilabel.reference import FORESTS, KERNEL, LINEAR, make_data
from tests.saved.files import FOLDER, load


def lopsided(a, b):
    return (a - b).clip(0).sum()


METRICS = [
    *("euclidean", "euclidean", "euclidean", "manhattan", "cosine", "chebyshev"),
    *("jaccard", "seuclidean", "mahalanobis", "nan_euclidean", lopsided),
]


def assert_same_model(found, expected, queries):
    assert_array_equal(found.predict_proba(queries), expected.predict_proba(queries))
    assert_array_equal(found.predict(queries), expected.predict(queries))
    assert_array_equal(found.kneighbors(queries)[1], expected.kneighbors(queries)[1])
    assert getattr(found, "threshold_", 0) == getattr(expected, "threshold_", 0)


@pytest.mark.filterwarnings("ignore:n_neighbors is")
@pytest.mark.parametrize("seed", range(2 * len(METRICS)))
def test_chunks_give_exactly_the_model_of_one_fit(seed):
    rng = np.random.default_rng(seed)

    def pick(*options):
        return options[rng.integers(len(options))]

    metric = METRICS[seed % len(METRICS)]
    X, y = make_data(100, pick(2, 7), seed=seed)
    X = pick(X, X.round(), 1.0 * (X > 1.4), X[rng.integers(12, size=100)])
    if metric == "nan_euclidean":
        X[rng.random(X.shape) < 0.3] = np.nan
    layouts = [np.asarray, sparse.csr_array][: 2 if seed % len(METRICS) < 3 else 1]
    model = pick(MLkNN, MLkNN, BRkNN)(
        pick(1, 3, 8),
        metric=metric,
        threshold=pick(0.4, "f1", "cardinality", "cardinality"),
        weights=pick("uniform", "uniform", "distance", "gaussian"),
        max_samples=pick(None, None, 5, 20, 45),
    )
    whole = clone(model).set_params(max_samples=None)
    ends = np.unique([*pick([], [1, 2, 3]), *rng.integers(1, 90, size=pick(2, 14)), 90])
    for start, end in zip([0, *ends], ends, strict=False):
        learn = (
            model.fit if start == 0 and end > 1 and pick(0, 1) else model.partial_fit
        )
        learn(pick(*layouts)(X[start:end]), y[start:end])
        model = pick(model, pickle.loads(pickle.dumps(model)))
        if end == 90 or (end > 1 and pick(0, 0, 1)):
            kept = slice(max(end - (model.max_samples or end), 0), end)
            assert_same_model(model, whole.fit(X[kept], y[kept]), X[85:])
    assert model.n_samples_seen_ == 90
    assert_same_model(clone(model).fit(X[:90], y[:90]), whole, X[85:])


@pytest.mark.parametrize("kind", [MLkNN, BRkNN])
@pytest.mark.parametrize("max_samples", [None, 150])
def test_chunks_hold_out_the_sample_of_one_fit(kind, max_samples, monkeypatch):
    monkeypatch.setattr("sklip.multilabel._classifiers.base._HELD_OUT_ROWS", 50)
    X, y = make_data(300)
    model = kind(threshold="cardinality", max_samples=max_samples)
    for rows in np.split(np.arange(300), [30, 31, 100, 220, 230]):
        model = pickle.loads(pickle.dumps(model.partial_fit(X[rows], y[rows])))
    assert_same_model(model, clone(model).fit(X, y), X + 1)


@pytest.mark.parametrize("max_samples", [None, 400])
def test_a_chunk_does_not_redo_the_search(max_samples, monkeypatch):
    X, y = make_data(800)
    model = MLkNN(max_samples=max_samples).fit(X[:400], y[:400])
    n_searched, nearest = [], Search.nearest

    def counting(self, queries, *args):
        n_searched.append(len(queries))
        return nearest(self, queries, *args)

    monkeypatch.setattr(Search, "nearest", counting)
    for rows in np.split(np.arange(400, 800), 10):
        model = pickle.loads(pickle.dumps(model)).partial_fit(X[rows], y[rows])
    assert 400 <= sum(n_searched) < 480


@pytest.mark.parametrize("kind", [MLkNN, BRkNN])
@pytest.mark.parametrize(
    "change",
    [
        {"n_neighbors": 2},
        {"n_neighbors": 12},
        {"metric": "manhattan"},
        {"metric_params": {"p": 3}},
        {"weights": "distance"},
        {"smoothing": 3.0},
        {"threshold": "f1"},
        {"max_samples": 30},
    ],
)
def test_a_changed_parameter_takes_effect(kind, change):
    X, y = make_data(90)
    model = kind(5, metric="minkowski", threshold="cardinality").fit(X[:60], y[:60])
    model.set_params(**change).partial_fit(X[60:80], y[60:80])
    assert_same_model(model, clone(model).fit(X[:80], y[:80]), X[80:])


def test_a_rule_that_needs_neighbours_can_come_and_go():
    X, y = make_data(90)
    model = BRkNN(5)
    for rows, rule in zip(
        np.split(np.arange(80), 4), ["cardinality", 0.5] * 2, strict=True
    ):
        model.set_params(threshold=rule).partial_fit(X[rows], y[rows])
    model.set_params(threshold="cardinality").partial_fit(X[80:], y[80:])
    assert_same_model(model, clone(model).fit(X, y), X)


@pytest.mark.parametrize(
    ("embedding", "change"),
    [
        (None, {"embedding": LINEAR}),
        (LINEAR, {"embedding": None}),
        (LINEAR, {"embedding__n_components": 3}),
        (make_pipeline(LINEAR), {"embedding__jaccardembedding__max_iter": 3}),
        (LINEAR, {"n_neighbors": 3}),
        (LINEAR, {"weights": "distance"}),
        (LINEAR, {"metric": "cosine"}),
        (None, {"metric": "precomputed"}),
    ],
)
def test_any_other_change_is_refused(embedding, change):
    X, y = make_data()
    model = clone(MLkNN(embedding=embedding)).fit(X, y).partial_fit(X, y)
    expected = model.predict_proba(X)
    with pytest.raises(ValueError, match=next(iter(change)).partition("__")[0]):
        model.set_params(**change).partial_fit(X, y)
    assert_array_equal(model.predict_proba(X), expected)


def test_stored_gaps_cannot_meet_a_metric_that_takes_none():
    X, y = make_data()
    model = MLkNN(metric="nan_euclidean").fit(np.where(X > 1, np.nan, X), y)
    with pytest.raises(ValueError, match="earlier call contains NaN"):
        model.set_params(metric="euclidean").partial_fit(X, y)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("kind", [MLkNN, BRkNN])
def test_classes_may_start_from_one_row_and_grow(kind):
    X, _ = make_data()
    y = np.array(["m", "z"] * 15 + ["a", "m", "z"] * 10)
    model = kind(threshold="cardinality").partial_fit(X[:1], y[:1], classes=["m", "z"])
    assert model.predict(X[:2]).tolist() == ["m", "m"]
    model.partial_fit(X[1:30], y[1:30]).partial_fit(X[30:], y[30:], classes=list("amz"))
    assert_same_model(model, clone(model).fit(X, y), X)


def test_a_rejected_or_empty_chunk_changes_nothing():
    X, y = make_data()
    y = pd.DataFrame(y, columns=list("abcd"))
    model = MLkNN(max_samples=70).fit(X, y)
    saved = pickle.dumps(model)
    for bad_X, bad_y, cause in [
        (X + np.inf, y, "inf"),
        (X[:, :2], y, "2 features"),
        (X, y[list("dcba")], "same order"),
        (X, 2 * y, "holds 2"),
    ]:
        with pytest.raises(ValueError, match=cause):
            model.partial_fit(bad_X, bad_y)
    assert pickle.dumps(model.partial_fit(X[:0], y[:0])) == saved


@pytest.mark.parametrize("max_samples", [None, 60, 25])
def test_later_rows_are_held_out_of_a_fixed_embedding(max_samples):
    X, y = make_data(100)
    model = MLkNN(5, embedding=FORESTS, smoothing=1, max_samples=max_samples)
    for rows in slice(40), slice(40, 41), slice(41, 70), slice(70, 80):
        model = pickle.loads(pickle.dumps(model.partial_fit(X[rows], y[rows])))
    first = clone(FORESTS).fit(X[:40], y[:40])
    points, oob = first.transform(X), first.oob_embedding_
    start = 80 - (max_samples or 80)
    kept, held_out, votes = slice(start, 80), 0, 0
    for voters in points[:80], np.vstack([oob, points[40:80]]):
        counts = np.zeros((80, 4), dtype=int)
        counts[kept] = reference.held_out_counts(voters[kept], y[kept], 5, points[kept])
        counts[:40] = reference.held_out_counts(voters[:40], y[:40], 5, oob)
        held_out += counts[kept]
        votes += reference.counts(voters[kept], y[kept], points[80:], 5)
    assert_allclose(
        model.predict_proba(X[80:]), reference.bayes(y[kept], held_out, votes, 10)
    )


@pytest.mark.parametrize("kind", [MLkNN, BRkNN])
@pytest.mark.parametrize("embedding", [LINEAR, KERNEL])
@pytest.mark.parametrize("n_first", [6, 60])
def test_with_an_embedding_only_the_first_cut_matters(kind, embedding, n_first):
    X, y = make_data(200)
    model = kind(embedding=embedding, threshold="cardinality", max_samples=150)
    first = pickle.dumps(model.partial_fit(X[:n_first], y[:n_first]))
    for rows in np.array_split(np.arange(n_first, 200), 5):
        model.partial_fit(X[rows], y[rows])
    assert_same_model(
        model, pickle.loads(first).partial_fit(X[n_first:], y[n_first:]), X
    )
    assert_array_equal(
        model.embedding_.transform(X), pickle.loads(first).embedding_.transform(X)
    )


def test_a_frozen_embedding_streams_exactly():
    X, y = make_data(140)
    frozen = FrozenEstimator(clone(KERNEL).fit(X[:60], y[:60]))
    model = MLkNN(embedding=frozen)
    for rows in slice(60, 61), slice(61, 100), slice(100, 140):
        model = pickle.loads(pickle.dumps(model.partial_fit(X[rows], y[rows])))
    assert_same_model(model, clone(model).fit(X[60:], y[60:]), X)
    other = FrozenEstimator(clone(KERNEL).fit(X[:50], y[:50]))
    with pytest.raises(ValueError, match="embedding cannot change"):
        model.set_params(embedding=other).partial_fit(X, y)


def test_texts_stream_through_an_embedding_with_a_generator():
    texts = ["red apple", "green apple", "red car", "green car"] * 6
    y = np.array([["red" in text, "car" in text] for text in texts])
    linear = JaccardEmbedding(
        "linear", max_iter=30, random_state=np.random.RandomState(0)
    )
    model = MLkNN(3, embedding=make_pipeline(TfidfVectorizer(), linear))
    model.partial_fit(texts, y).partial_fit(texts, y).partial_fit([], [])
    assert model.predict(["a red apple"]).tolist() == [[True, False]]
    assert model.predict([]).shape == (0, 2)


def test_a_window_follows_drift_in_a_scored_pipeline():
    X, y = make_data(900)
    y[450:] = 1 - y[450:]
    scores = [
        prequential_score(
            IncrementalPipeline([("scale", StandardScaler()), ("knn", model)]),
            X,
            y,
            chunk_size=50,
            scoring=precision_at_k_scorer,
        ).score
        for model in (MLkNN(), MLkNN(max_samples=100))
    ]
    assert scores[1] > scores[0] + 0.05


def test_format_1_models_go_on_to_stream():
    X, y = make_data(200, 5, 3)
    plain = load(FOLDER / "format_1", "MLkNN")
    rows = np.vstack([plain._search.points, X])
    classes = np.r_[plain._labels.indices, y.sum(axis=1) % 3]
    plain.partial_fit(X, classes[80:])
    assert_same_model(plain, clone(plain).fit(rows, classes), X)

    model = load(FOLDER / "format_1", "MLkNN-embedding")
    tables, before = model.likelihood_, label_log_loss(y, model.predict_proba(X))
    assert_array_equal(model.partial_fit(X[:5], y[:5]).likelihood_, tables)
    assert label_log_loss(y, model.partial_fit(X, y).predict_proba(X)) < before / 2


@pytest.mark.parametrize("shift", [-2, 60])
def test_saved_neighbours_that_point_outside_are_refused(shift):
    state = MLkNN().fit(*make_data()).__getstate__()
    state["_lists"][0]["indices"] += shift
    with pytest.raises(ValueError, match="its neighbours"):
        MLkNN().__setstate__(state)


@pytest.mark.parametrize("cut", [np.s_[:-1], np.s_[:, :-1]])
@pytest.mark.parametrize("key", ["points", "distances", "indices"])
def test_saved_rows_or_neighbours_that_are_cut_short_are_refused(key, cut):
    state = MLkNN().fit(*make_data()).__getstate__()
    part = state["_search"] if key == "points" else state["_lists"][0]
    part[key] = part[key][cut]
    with pytest.raises(ValueError, match="truncated or damaged"):
        MLkNN().__setstate__(state)
