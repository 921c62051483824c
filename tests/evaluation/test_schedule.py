"""Every way of walking a stream against a plain loop over its rows."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import sparse
from sklearn.base import clone, is_classifier
from sklearn.metrics import accuracy_score
from sklearn.naive_bayes import GaussianNB

import sklip
from sklip.evaluation import prequential_score
from tests.discovery import STREAMING

N = 260
RNG = np.random.default_rng(0)
X = RNG.normal(size=(N, 3))
SIGNAL = np.where(np.arange(N) < 150, 1, -1) * X[:, 0] + 0.3 * X[:, 1]
CLASSES = np.digitize(SIGNAL, [-0.5, 0.5])
WEIGHT = RNG.choice([0, 0.5, 1, 3], N) * (np.arange(N) > 2)
ROW_BY_ROW = [
    name for name in STREAMING if hasattr(getattr(sklip, name), "test_then_train")
]


def eager(cls):
    """Return a model that changes many times within a short stream."""
    params = {"random_state": 0, "grace_period": 20, "drift": True, "horizon": 1}
    return cls(**{k: v for k, v in params.items() if k in cls().get_params()})


def plain_loop(model, X, y, weight, delay, methods, classes=None):
    """Return the model and each method's answers; `classes(i)` goes with row i."""
    model, answers, is_fitted = clone(model), {name: [] for name in methods}, False
    for t in range(len(y) + delay):
        if t < len(y) and is_fitted:
            for name in methods:
                answers[name].append(getattr(model, name)(X[t : t + 1])[0])
        if (i := t - delay) >= 0 and weight[i] > 0:
            params = {"sample_weight": weight[i : i + 1]}
            params |= {"classes": classes(i)} if classes else {}
            model.partial_fit(X[i : i + 1], y[i : i + 1], **params)
            is_fitted = True
    return model, answers


def in_chunks(X, y, weight, form=lambda X: X, cuts=(0, 0, 1, 40, 40, 47, 190)):
    for start, stop in zip(cuts, [*cuts[1:], len(y)], strict=True):
        yield form(X[start:stop]), y[start:stop], weight[start:stop]


def assert_same(result, answers):
    for name, expected in answers.items():
        assert result.first_row == N - len(expected)
        np.testing.assert_allclose(result.predictions[name], expected, atol=1e-9)


@pytest.mark.parametrize("delay", [0, 1, 60])
@pytest.mark.parametrize("name", ROW_BY_ROW)
def test_one_call_a_chunk_equals_the_loop(name, delay):
    model, y, methods, classes = eager(getattr(sklip, name)), SIGNAL, ["predict"], None
    options = {"chunk_size": 1, "delay": delay}
    if is_classifier(model):
        y, classes, methods = CLASSES, lambda i: [0, 1, 2], [*methods, "predict_proba"]
        options |= {"classes": [0, 1, 2], "return_predictions": methods}
    trained, answers = plain_loop(model, X, y, WEIGHT, delay, methods, classes)
    y = np.where(WEIGHT > 0, y, np.nan)
    whole = prequential_score(model, X, y, sample_weight=WEIGHT, **options)
    chunked = prequential_score(model, in_chunks(X, y, WEIGHT), **options)
    for result in whole, chunked:
        assert_same(result, answers)
        np.testing.assert_allclose(result.estimator.predict(X), trained.predict(X))


@pytest.mark.parametrize("delay", [0, 30])
def test_the_trees_are_not_called_for_each_row(delay, monkeypatch):
    calls, real = [], sklip.SGTClassifier._read

    def counted(self, *args, **kwargs):
        calls.append(1)
        return real(self, *args, **kwargs)

    monkeypatch.setattr(sklip.SGTClassifier, "_read", counted)
    scoring = ["accuracy", "neg_log_loss"]
    options = {"chunk_size": 1, "delay": delay, "scoring": scoring}
    prequential_score(sklip.SGTClassifier(), X, CLASSES, **options)
    assert len(calls) <= 2


def changing_types(frame):
    """As a CSV reader does, give each chunk the dtypes that its own values suggest."""
    kind = frame["kind"].astype("category")
    count = (
        frame["count"] if frame["count"].isna().any() else frame["count"].astype(int)
    )
    note = frame["note"].astype(float) if frame["note"].isna().all() else frame["note"]
    return frame.assign(kind=kind, count=count, note=note)


@pytest.fixture(scope="module")
def table():
    count = np.where(np.arange(N) == 44, np.nan, np.round(3 * X[:, 1]))
    note = np.where(np.arange(N) < 40, None, np.where(X[:, 2] > 0, "a", "b"))
    kind = np.array(list("pqrstu"))[CLASSES + 3 * (np.arange(N) > 100)]
    frame = pd.DataFrame({"x": X[:, 0], "count": count, "kind": kind, "note": note})
    model, methods = eager(sklip.SGTClassifier), ["predict_proba"]
    loop = plain_loop(model, frame, CLASSES, WEIGHT, 9, methods, lambda i: [0, 1, 2])
    return model, frame, loop[1]


@pytest.mark.parametrize(
    "form",
    [
        changing_types,
        pl.from_pandas,
        lambda frame: pa.Table.from_pandas(frame, preserve_index=False),
        lambda frame: pa.RecordBatch.from_pandas(frame, preserve_index=False),
        lambda frame: frame.to_numpy().tolist(),
    ],
)
def test_a_delay_across_chunks_of_any_table(table, form):
    model, frame, answers = table
    options = {"chunk_size": 1, "delay": 9, "scoring": "neg_log_loss"}
    chunks = in_chunks(frame, CLASSES, WEIGHT, form)
    assert_same(prequential_score(model, chunks, classes=[0, 1, 2], **options), answers)


@pytest.mark.parametrize("form", [pl.Series, pa.array, pd.array, list])
@pytest.mark.parametrize("chunk_size", [1, 50])
def test_missing_words_without_weight_in_any_container(form, chunk_size):
    words = np.array(["ham", "spam", "work"])[CLASSES]
    model, options = eager(sklip.SGTClassifier), {"chunk_size": chunk_size, "delay": 5}
    clean = prequential_score(model, X, words, sample_weight=WEIGHT, **options)
    y = form(np.where(WEIGHT > 0, words, None).tolist())
    result = prequential_score(
        model, X, y, sample_weight=form(WEIGHT.tolist()), **options
    )
    rows = slice(result.first_row, None)
    predicted = clean.predictions["predict"]
    expected = accuracy_score(words[rows], predicted, sample_weight=WEIGHT[rows])
    assert result.score == pytest.approx(expected)


def test_sparse_rows_and_label_sets():
    model, rows = eager(sklip.SGTClassifier), sparse.csr_array(X * (abs(X) > 0.5))
    Y = (X > 0).astype(int)
    _, answers = plain_loop(model, rows, Y, WEIGHT, 7, ["predict"])
    labels = pd.DataFrame(Y, columns=list("abc")).where(pd.Series(WEIGHT > 0), axis=0)
    options = {"chunk_size": 1, "delay": 7, "scoring": "f1_micro"}
    result = prequential_score(model, in_chunks(rows, labels, WEIGHT), **options)
    assert_same(result, answers)
    assert result.estimator.label_names_in_.tolist() == ["a", "b", "c"]


def test_a_source_may_refill_one_buffer():
    def source(rows=np.empty((20, 3)), y=np.empty(20, int)):  # noqa: B008
        for start in range(0, N, 20):
            rows[:], y[:] = X[start : start + 20], CLASSES[start : start + 20]
            yield rows, y

    options = {"classes": [0, 1, 2], "chunk_size": 20, "delay": 40}
    result = prequential_score(GaussianNB(), source(), **options)
    assert result.score == prequential_score(GaussianNB(), X, CLASSES, **options).score


def test_what_a_subclass_overrides_is_called():
    class Stubborn(sklip.SGTClassifier):
        def predict(self, X):
            return np.full(len(X), 2)

    result = prequential_score(Stubborn(), X[:30], CLASSES[:30], chunk_size=1, delay=2)
    assert set(result.predictions["predict"]) == {2}


@pytest.mark.parametrize("delay", [0, 25])
@pytest.mark.parametrize("name", [n for n in ROW_BY_ROW if n.endswith("Classifier")])
def test_a_class_joins_with_its_first_learned_row(name, delay):
    y = np.where((SIGNAL > 0) & (np.arange(N) > 45), "z", "m")
    y[(CLASSES == 1) & (np.arange(N) > 120)] = "a"
    first = np.flatnonzero((y == "a") & (WEIGHT > 0))[0]
    model = eager(getattr(sklip, name))

    def classes(i):
        return ["m", "z"] if i < first else ["a", "m", "z"]

    _, loop = plain_loop(model, X, y, WEIGHT, delay, ["predict_proba"], classes)
    expected = [np.r_[np.zeros(3 - len(p)), p] for p in loop["predict_proba"]]
    options = {"chunk_size": 1, "delay": delay, "scoring": ["neg_log_loss", "accuracy"]}
    result = prequential_score(model, in_chunks(X, y, WEIGHT), **options)
    assert_same(result, {"predict_proba": expected})


@pytest.mark.parametrize("chunk_size", [1, 30])
def test_a_fitted_model_meets_a_new_class(chunk_size):
    known = CLASSES < 2
    model = eager(sklip.SGTClassifier).fit(X[known], CLASSES[known])
    options = {"chunk_size": chunk_size, "return_predictions": "decision_function"}
    result = prequential_score(model, X, CLASSES, warm_start=True, **options)
    best = result.predictions["decision_function"].argmax(axis=1)
    np.testing.assert_array_equal(best, result.predictions["predict"])
    assert (len(model.classes_), len(result.estimator.classes_)) == (2, 3)
    with pytest.raises(ValueError, match="not in classes"):
        prequential_score(model, X, CLASSES, warm_start=True, classes=[0, 1], **options)
