import pickle

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy import sparse
from sklearn import config_context
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.datasets import make_classification, make_multilabel_classification
from sklearn.linear_model import SGDClassifier
from sklearn.metrics import (
    accuracy_score,
    f1_score,
    get_scorer,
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

    fit = partial_fit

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
        (SGDClassifier(), (X, y), {"return_predictions": "predict_proba"}, "one of"),
        (BernoulliNB(), (X, y), {"scoring": []}, "'scoring'"),
        (BernoulliNB(), (X, y), {"scoring": ["f1", two_methods]}, "dict of scorers"),
        (BernoulliNB(), (X, y), {"copy": False}, "warm_start=True"),
        (BernoulliNB(), (X, y), {"sample_weight": y[1:]}, "sample_weight.shape"),
        (BernoulliNB(), (X, y), {"sample_weight": -y}, "negative"),
        (BernoulliNB(), (X, y), {"sample_weight": 0 * y}, "weight 0"),
        (BernoulliNB(), ([(X, y)],), {"sample_weight": y}, "yield weights"),
        (BernoulliNB(), (X[:2], [[1], [1, 2]]), {}, "MultiLabelBinarizer"),
        (BernoulliNB(), (X[:2], ["a", None]), {}, "missing"),
        (BernoulliNB(), ([(X[:0], y[:0])],), {}, "no rows"),
    ],
)
def test_bad_input(model, data, options, message):
    with pytest.raises((ValueError, TypeError, AttributeError), match=message):
        prequential_score(model, *data, **options)


@pytest.fixture
def short_curves(monkeypatch):
    monkeypatch.setattr("sklip.evaluation._prequential_result._CURVE_POINTS", 10)


def test_several_metrics_equal_one_run_each(short_curves):
    scoring = {"f1": "f1", "loss": "neg_log_loss", "$auc": get_scorer("roc_auc")}
    options = {"chunk_size": 40, "window": 60}
    result = prequential_score(BernoulliNB(), X, y, scoring=scoring, **options)
    assert result.score == result.scores["f1"]
    for name, scorer in scoring.items():
        alone = prequential_score(BernoulliNB(), X, y, scoring=scorer, **options)
        assert result.scores[name] == alone.score
        ax = result.plot(Figure().subplots(), metric=name)
        np.testing.assert_array_equal(
            ax.lines[0].get_ydata(), alone.curve(*alone.scores)
        )
        assert ax.get_ylabel().startswith(name)


def test_a_scorer_may_return_a_dict_and_call_the_returned_methods():
    def both(model, X, y):
        return {"a": model.predict(X).mean(), "b": model.predict_proba(X)[:, 1].mean()}

    options = {"scoring": both, "return_predictions": "predict_proba"}
    result = prequential_score(BernoulliNB(), X, y, chunk_size=40, **options)
    truth, proba = refit_each_chunk("predict_proba", 40)
    np.testing.assert_allclose(result.predictions["predict_proba"], proba)
    np.testing.assert_array_equal(result.targets, truth)
    assert result.first_row == 40
    assert result.curve("b")[-1] == result.scores["b"] == proba[:, 1].mean()


@pytest.mark.parametrize("routing", [False, True])
@pytest.mark.parametrize("as_chunks", [False, True])
def test_whole_weights_equal_repeated_rows(as_chunks, routing):
    weight = np.tile([0, 1, 2, 1], 50)  # 40 rows stay 40 when they are repeated.
    data, options = (X[:200], y[:200]), {"sample_weight": weight}
    if as_chunks:
        data, options = (
            [zip(*(np.split(a, 5) for a in (*data, weight)), strict=True)],
            {},
        )
    shared = {"scoring": ["f1", "neg_log_loss"], "chunk_size": 40, "classes": [0, 1]}
    with config_context(enable_metadata_routing=routing):
        result = prequential_score(BernoulliNB(), *data, **options, **shared)
    repeated = (a[:200].repeat(weight, axis=0) for a in (X, y))
    expected = prequential_score(BernoulliNB(), *repeated, **shared)
    assert result.scores == pytest.approx(expected.scores)
    assert (result.n_samples, len(result.targets)) == (120, 160)


def test_a_scorer_without_weights_fails_before_any_learning():
    model, scorer = LastValue(), "neg_max_error"
    options = {"scoring": scorer, "warm_start": True, "copy": False}
    with pytest.raises(TypeError, match="takes no weights"):
        prequential_score(model, X, y, sample_weight=1 + y, **options)
    assert not hasattr(model, "last_")
    assert prequential_score(model, X, y, sample_weight=y, chunk_size=9, **options)


@pytest.mark.parametrize("copy", [True, False])
def test_a_warm_start_goes_on_where_the_model_was(copy):
    model = BernoulliNB().fit(X[:40], y[:40])
    options = {"chunk_size": 40, "warm_start": True, "copy": copy}
    result = prequential_score(model, X[40:], y[40:], **options)
    assert result.score == accuracy_score(*refit_each_chunk("predict", 40))
    assert (result.first_row, result.estimator.class_count_.sum()) == (0, 230)
    assert model.class_count_.sum() == (40 if copy else 230)


def test_log_loss_is_defined_where_a_class_is_absent(short_curves):
    late = np.where(np.arange(230) > 200, 2, y)
    options = {"scoring": "neg_log_loss", "chunk_size": 40, "classes": range(4)}
    result = prequential_score(SGDClassifier("log_loss"), X, late, **options)
    proba = result.predictions["predict_proba"]
    losses = [
        log_loss(late[40:end], proba[: end - 40], labels=range(4))
        for end in result.curve_samples
    ]
    np.testing.assert_allclose(result.curve("neg_log_loss"), -np.array(losses))


def test_columns_of_labels_must_keep_their_order():
    Y = pd.DataFrame({"a": y, "b": 1 - y})
    with pytest.raises(ValueError, match="columns of y must stay the same"):
        prequential_score(sklip.SGTClassifier(), [(X, Y), (X, Y[["b", "a"]])])


@pytest.fixture
def result():
    X, y = np.arange(40.0)[:, None], np.arange(40.0)
    return prequential_score(LastValue(), X, y, chunk_size=4, window=10)


def test_a_saved_result_names_nothing_private_and_still_draws_its_curve(result):
    data = pickle.dumps(result)
    assert b"sklip.evaluation._" not in data
    np.testing.assert_array_equal(pickle.loads(data).curve("r2"), result.curve("r2"))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda state: state.pop("window"), "lacks 'window'"),
        (lambda state: state["_record"].pop("weights"), "lacks 'weights'"),
        (lambda state: state["_record"].update(targets=[0]), "some of its predictions"),
    ],
)
def test_a_truncated_result_is_refused(result, damage, message):
    state = result.__getstate__()
    damage(state)
    with pytest.raises(ValueError, match=message):
        object.__new__(type(result)).__setstate__(state)
