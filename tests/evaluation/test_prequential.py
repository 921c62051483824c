import pickle

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy import sparse
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.datasets import make_classification, make_multilabel_classification
from sklearn.linear_model import SGDClassifier
from sklearn.metrics import (
    accuracy_score,
    f1_score,
    log_loss,
    make_scorer,
    roc_auc_score,
)
from sklearn.multioutput import MultiOutputClassifier
from sklearn.naive_bayes import BernoulliNB
from sklearn.svm import SVC

import sklip
from sklip.evaluation import label_log_loss, label_log_loss_scorer, prequential_score

X, y = make_classification(n_samples=230, n_features=5, random_state=0)


def refit_each_chunk(method, size, delay=0):
    """Naive Bayes only counts, so a fresh fit on the past is the streamed model."""
    starts = [start for start in range(0, len(y), size) if start > delay]
    past = [BernoulliNB().fit(X[: s - delay], y[: s - delay]) for s in starts]
    responses = [
        getattr(model, method)(X[s : s + size])
        for model, s in zip(past, starts, strict=True)
    ]
    return y[starts[0] :], np.concatenate(responses)


@pytest.mark.parametrize("delay", [0, 15, 70])
@pytest.mark.parametrize(
    ("scoring", "method", "metric"),
    [
        (None, "predict", accuracy_score),
        ("f1", "predict", f1_score),
        ("neg_log_loss", "predict_proba", lambda y, p: -log_loss(y, p)),
        ("roc_auc", "predict_proba", lambda y, p: roc_auc_score(y, p[:, 1])),
    ],
)
def test_matches_refitting_on_the_past(scoring, method, metric, delay):
    result = prequential_score(
        BernoulliNB(), X, y, scoring=scoring, chunk_size=40, delay=delay
    )
    truth, responses = refit_each_chunk(method, 40, delay)
    assert float(result) == pytest.approx(metric(truth, responses))
    assert result.n_samples == len(truth)
    assert result.estimator.class_count_.sum() == 230


@pytest.mark.parametrize("window", [None, 25])
def test_curve(window, capsys):
    result = prequential_score(
        BernoulliNB(), X, y, chunk_size=40, window=window, verbose=True
    )
    right = np.equal(*refit_each_chunk("predict", 40))
    expected = [right[: n - 40][-(window or 0) :].mean() for n in result.curve_samples]
    line = result.plot(Figure().subplots()).lines[0]
    np.testing.assert_allclose(line.get_ydata(), expected)
    assert "230/230" in capsys.readouterr().err


@pytest.mark.parametrize("form", [pd.DataFrame, sparse.coo_matrix, np.ndarray.tolist])
def test_an_iterator_of_any_chunks_equals_arrays(form):
    chunks = ((form(X[s : s + 80]), y[s : s + 80]) for s in range(0, 230, 80))
    result = prequential_score(BernoulliNB(), chunks, classes=[0, 1], chunk_size=40)
    assert result.score == accuracy_score(*refit_each_chunk("predict", 40))


class LastValue(RegressorMixin, BaseEstimator):
    def partial_fit(self, X, y):
        self.last_ = y[-1]
        return self

    def predict(self, X):
        return np.full(len(X), self.last_)


@pytest.mark.parametrize("delay", [0, 3])
def test_delay_is_exact_row_by_row(delay):
    scoring = "neg_mean_absolute_error"
    result = prequential_score(
        LastValue(), X[:20], np.arange(20), scoring=scoring, chunk_size=1, delay=delay
    )
    assert result.score == -(delay + 1)


@pytest.mark.parametrize("scoring", ["accuracy", "neg_log_loss", "roc_auc"])
def test_the_trees_shortcut_equals_one_call_a_row(scoring):
    model = sklip.SGTClassifier(random_state=0)
    fast = prequential_score(model, X, y, scoring=scoring, chunk_size=1)
    rows = ((X[i : i + 1], y[i : i + 1]) for i in range(len(y)))
    slow = prequential_score(model, rows, classes=[0, 1], scoring=scoring)
    assert (fast.score, fast.n_samples) == pytest.approx((slow.score, slow.n_samples))


def test_lists_of_probabilities_for_label_sets():
    X, y = make_multilabel_classification(n_classes=3, random_state=0)
    model = MultiOutputClassifier(BernoulliNB())
    options = {"scoring": label_log_loss_scorer}
    result = prequential_score(model, X, y, chunk_size=50, **options)
    proba = np.array(model.fit(X[:50], y[:50]).predict_proba(X[50:]))[..., 1].T
    assert result.score == pytest.approx(-label_log_loss(y[50:], proba))


def test_a_scorer_may_name_a_string_class():
    scorer = make_scorer(f1_score, pos_label="spam")
    words = np.array(["ham", "spam"])[y]
    result = prequential_score(BernoulliNB(), X, words, scoring=scorer, chunk_size=40)
    assert result.score == pytest.approx(f1_score(*refit_each_chunk("predict", 40)))


def two_methods(model, X, y):
    return model.predict(X).mean() + model.predict_proba(X).mean()


@pytest.mark.parametrize(
    ("model", "data", "options", "message"),
    [
        (SVC(), (X, y), {}, "no partial_fit"),
        (BernoulliNB(), (X,), {}, "Pass both X and y"),
        (BernoulliNB(), ([],), {}, "no rows"),
        (BernoulliNB(), ([(X, y)],), {}, "Pass classes"),
        (BernoulliNB(), (X, y[1:]), {}, "inconsistent"),
        (BernoulliNB(), (X, y), {}, "Lower chunk_size"),
        (BernoulliNB(), (X, y), {"delay": -1}, "'delay'"),
        (
            BernoulliNB(),
            (X, y),
            {"chunk_size": 99, "scoring": two_methods},
            "one method",
        ),
        (SGDClassifier(), (X, y), {"scoring": "neg_log_loss"}, "predict_proba"),
    ],
)
def test_bad_input(model, data, options, message):
    with pytest.raises((ValueError, TypeError, AttributeError), match=message):
        prequential_score(model, *data, **options)


@pytest.fixture
def result():
    X, y = np.arange(40.0)[:, None], np.arange(40.0)
    return prequential_score(LastValue(), X, y, chunk_size=4, window=10)


def test_a_saved_result_names_nothing_private_and_still_draws_its_curve(result):
    data = pickle.dumps(result)
    assert b"sklip.evaluation._" not in data
    np.testing.assert_array_equal(pickle.loads(data).curve_scores, result.curve_scores)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda state: state.pop("window"), "lacks 'window'"),
        (lambda state: state["_record"].pop("method"), "lacks 'method'"),
        (lambda state: state["_record"].update(targets=[0]), "some of its predictions"),
    ],
)
def test_a_truncated_result_is_refused(result, damage, message):
    state = result.__getstate__()
    damage(state)
    with pytest.raises(ValueError, match=message):
        object.__new__(type(result)).__setstate__(state)
