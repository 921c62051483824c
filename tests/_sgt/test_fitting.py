"""Bags of trees: their mean, their held-out outputs, and the stream that follows."""

import copy
import pickle
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.datasets import make_friedman1
from sklearn.metrics import log_loss

from sklip import SGTClassifier, SGTRegressor
from sklip._sgt import fitting, replay
from sklip._sgt.forest.threads import SERIAL
from tests.discovery import response
from tests.trees import streams

pytestmark = pytest.mark.filterwarnings("error")
SMALL = {"n_estimators": 5, "n_bags": 3, "max_epochs": 6, "random_state": 0}


@pytest.fixture
def stages(monkeypatch):
    """Collect copies of the bags, and of what is made of them, after each stage."""
    found, advance = [], fitting.Fitting._advance

    def spy(self, bags, *args):
        trained = advance(self, bags, *args)
        found.append(copy.deepcopy((bags, trained)))
        return trained

    monkeypatch.setattr(fitting.Fitting, "_advance", spy)
    return found


@pytest.mark.parametrize("split", ["subset", "multiway"])
def test_the_joined_forest_is_the_mean_of_the_bags(stages, split):
    X, y = streams.classes(3000, n_classes=3)
    X[:, 1], X[::9, 0] = (6 * X[:, 1]).astype(int), np.nan
    model = SGTClassifier(categorical_features=[1], categorical_split=split, **SMALL)
    model.fit(X, y, groups=np.sqrt(np.arange(3000) // 50).astype(int))
    assert len(stages) > 2
    for bags, trained in stages:
        each = [bag.booster.predict(X, [1], SERIAL) for bag in bags]
        assert_allclose(trained.booster.predict(X, [1], SERIAL), np.mean(each, 0))
        forest = trained.booster.forest
        forest.check_loaded()
        assert forest.stats["since"].max() <= forest.clock
    assert_allclose(model._stream.champion.forest.node_weights()[:45], len(X))
    assert model.feature_importances_[:2].sum() > 0.95


@pytest.mark.parametrize("n_bags", [1, 3])
def test_held_out_outputs_are_from_a_bag_that_saw_no_copy_or_relative(stages, n_bags):
    X, y = streams.values(300)
    at = np.r_[:300, :40]  # The copies lie in other groups.
    groups = np.r_[np.arange(300) // 3, 100 + np.arange(40)]
    SGTRegressor(**SMALL | {"n_bags": n_bags}).fit(X[at], y[at], groups=groups)
    bags, trained = stages[-1]
    group_of = dict(zip(X[:, 0], groups, strict=False))
    for bag, (_, held), raw in zip(bags, *trained.held_out, strict=True):
        seen, unseen = ({group_of[x] for x in X[k, 0]} for k in (bag.at, held))
        assert len(unseen) == 20
        assert not seen & unseen
        assert_array_equal(raw, bag.booster.predict(X[held], [1], SERIAL)[0])


@pytest.mark.parametrize("kind", [SGTClassifier, SGTRegressor])
def test_threads_change_nothing_and_the_bar_ends_full(kind, capsys):
    X, y = streams.classes(2000, n_classes=3)
    model = kind(**SMALL | {"max_epochs": 1000})
    expected = response(model.fit(X, y), X)
    assert capsys.readouterr().err == ""
    model.set_params(n_jobs=2, verbose=True).fit(X, y)
    assert_array_equal(response(model, X), expected)
    assert model.n_iter_ < 100
    assert "100%" in capsys.readouterr().err.split("\r")[-1]


@pytest.mark.parametrize("n_rows", [2, 20])
def test_tiny_tables_and_a_class_of_one_or_two_rows(n_rows):
    X = streams.classes(n_rows)[0]
    y = np.digitize(X[:, 0].argsort().argsort(), [1, 3, 12])
    model = SGTClassifier(random_state=0).fit(X, y)
    assert log_loss(y, model.predict_proba(X)) <= np.log(len(set(y))) + 1e-9
    assert model.score(X, y) >= 0.5


@pytest.mark.parametrize("multi_class", ["symmetric", "reference"])
def test_weights_set_the_probabilities(multi_class):
    rng = np.random.default_rng(0)
    X, y = rng.random((3000, 2)), rng.integers(3, size=3000)
    weight = np.where(y == (X[:, 0] > 0.5) * 2, 4.0, 1.0)
    model = SGTClassifier(multi_class=multi_class, **SMALL).fit(X, y, weight)
    found = [
        model.predict_proba(X[side]).mean(0) for side in (X.T[0] < 0.4, X.T[0] > 0.6)
    ]
    assert_allclose(found, np.array([[4, 1, 1], [1, 1, 4]]) / 6, atol=0.07)


@pytest.mark.parametrize("n_rows", [200, 2000])
def test_noise_gives_about_the_constant(n_rows):
    rng = np.random.default_rng(0)
    X, y, new = (
        rng.normal(size=(n_rows, 8)),
        rng.normal(size=n_rows),
        rng.normal(size=(999, 8)),
    )
    assert SGTRegressor(random_state=0).fit(X, y).predict(new).std() < 0.2
    assert SGTClassifier(random_state=0).fit(X, y > 0).predict_proba(new).std() < 0.07


@pytest.mark.parametrize("kind", [SGTClassifier, SGTRegressor])
def test_an_interaction_without_main_effects_is_learned(kind):
    X = np.random.default_rng(0).normal(size=(2000, 6))
    y = 1 * (X[:, 0] * X[:, 1] > 0)
    found = kind(random_state=0).fit(X[:1000], y[:1000]).predict(X[1000:])
    assert np.mean((found > 0.5) == y[1000:]) > 0.93


@pytest.mark.parametrize("partner", ["number", "category"])
def test_an_interaction_beside_a_main_effect_is_learned(partner):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(3000, 8))
    X[:, 1] = X[:, 1] if partner == "number" else X[:, 1] > 0
    mean = 2 * X[:, 0] + np.where(X[:, 1] > 0, 1, -1) * X[:, 2]
    listed = [1] if partner == "category" else None
    model = SGTRegressor(categorical_features=listed, random_state=0)
    model.fit(X[:2000], mean[:2000] + rng.normal(size=2000))
    assert np.mean((model.predict(X[2000:]) - mean[2000:]) ** 2) < 0.2  # 1 without it


def test_a_users_loss_stops_the_bags_too():
    X, y = streams.classes(2000)
    model = SGTClassifier(loss=streams.Logistic(), random_state=0).fit(X[:999], y[:999])
    assert model.score(X[999:], y[999:]) > 0.9
    assert model.n_iter_ < 40


def test_many_labels_get_fewer_trees_and_are_learned():
    X = streams.classes(600)[0]
    Y = X[:, np.arange(40) % 4] > np.linspace(0.3, 1.1, 40)
    model = SGTClassifier(max_memory_mb=8, max_epochs=6, random_state=0)
    assert np.mean(model.fit(X[:400], Y[:400]).predict(X[400:]) == Y[400:]) > 0.97
    assert 80 <= model.apply(X).shape[1] < 800


@pytest.mark.parametrize("is_sparse", [False, True])
def test_a_wide_table_keeps_to_the_memory_also_in_the_replay(is_sparse):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(1600, 400)), np.arange(1600) % 2
    X[:, 5:25] += y[:, None]
    if is_sparse:
        X = sparse.csr_array(X * (X > 1))
        X.resize(1600, 200_000)
    model = SGTClassifier(max_memory_mb=10, max_epochs=2, random_state=0)
    assert model.fit(X[:1000], y[:1000]).score(X[1000:], y[1000:]) > 0.85
    assert model._stream.replay
    for first in range(1000, 1600, 50):
        model.partial_fit(X[first : first + 50], y[first : first + 50])
        assert model.memory_mb_ <= 10


def test_only_the_bag_that_runs_holds_histograms():
    X, y = streams.classes(300, width=300)
    model = SGTClassifier(**SMALL | {"max_epochs": 1}, max_memory_mb=4).fit(X, y)
    peaks = []
    for n_bags in 2, 8:
        tracemalloc.start()
        model.set_params(n_bags=n_bags).fit(X, y)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.1 * peaks[0]


@pytest.mark.parametrize(
    "model",
    [
        SGTClassifier(**SMALL),
        SGTRegressor(drift=True, **SMALL),
        SGTRegressor(loss=streams.Squared(), **SMALL),
    ],
)
def test_chunks_and_checkpoints_do_not_change_the_replay(model):
    X, y = streams.classes(2000, n_classes=3)
    whole = clone(model).fit(X[:800], y[:800])
    pieces, waiting = copy.deepcopy(whole), set()
    for rows in np.split(np.arange(800, 2000), [1, 70, 349, 400, 401, 650, 900]):
        pieces = pickle.loads(pickle.dumps(pieces.partial_fit(X[rows], y[rows])))
        waiting.add(bool(pieces._stream.replay))
    assert waiting == {False, True}
    whole.partial_fit(X[800:], y[800:])
    assert_array_equal(response(pieces, X), response(whole, X))
    stream = whole._stream
    assert_allclose(stream.champion.forest.node_weights()[0], 2000 - stream.n_pending)


def test_a_long_replay_goes_in_steps_that_chunks_do_not_change(monkeypatch):
    monkeypatch.setattr(replay, "_STEP", 1)  # one block at a time
    X, y = streams.values(2000)
    whole = SGTRegressor(**SMALL).fit(X[:800], y[:800])
    pieces, n_due = copy.deepcopy(whole), []
    for rows in np.split(np.arange(800, 2000), 60):
        pieces = pickle.loads(pickle.dumps(pieces.partial_fit(X[rows], y[rows])))
        n_due.append(len(one.due) if (one := pieces._stream.replay) else None)
    assert list(dict.fromkeys(n_due)) == [0, 3, 2, 1, None]
    assert_array_equal(
        pieces.predict(X), whole.partial_fit(X[800:], y[800:]).predict(X)
    )


def test_a_stream_goes_on_from_the_bags_with_no_dip():
    (X, y), new = (make_friedman1(2500, noise=1, random_state=k) for k in (0, 1))
    model = SGTRegressor(random_state=0).fit(X[:500], y[:500])
    errors = [1 - model.score(*new)]
    for rows in np.split(np.arange(500, 2500), 20):
        errors.append(1 - model.partial_fit(X[rows], y[rows]).score(*new))
    assert max(errors) < 1.05 * errors[0]
    assert errors[-1] < 0.95 * errors[0]


def test_the_bags_take_a_late_class_and_then_a_drift():
    X, y = streams.classes(7000, n_classes=3)
    early = np.flatnonzero(y[:1500] != 1)
    model = SGTClassifier(drift=True, random_state=0).fit(X[early], y[early])
    model.partial_fit(X[early[:99]], y[early[:99]])
    model.partial_fit(X[1500:1550], y[1500:1550], [0, 1, 2])
    assert model._stream.replay.rows
    assert model.partial_fit(X[1550:3500], y[1550:3500]).score(X, y) > 0.85
    assert model.partial_fit(X[3500:], 2 - y[3500:]).score(X, 2 - y) > 0.85
