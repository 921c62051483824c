"""Dask tables and joblib's backend, on the local scheduler and on two workers."""

import os
import pickle
import threading
from itertools import pairwise

import dask
import dask.array as da
import dask.dataframe as dd
import joblib
import numpy as np
import pandas as pd
import psutil
import pytest
from distributed import Client, LocalCluster, get_task_stream
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.datasets import make_classification, make_multilabel_classification
from sklearn.ensemble import RandomForestRegressor
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV

from sklip import JaccardEmbedding, SGTClassifier, SGTRegressor, StreamStackingRegressor
from sklip._sgt import epochs, partitions
from sklip.trees import export_text
from sklip.trees._core import cluster

SMALL = {"n_estimators": 5, "n_bags": 2, "max_epochs": 2, "random_state": 0}
N_ROWS, N_SAMPLED = 6000, 1500


@pytest.fixture(autouse=True)
def small_sizes(monkeypatch):
    """Make a small table go the way of a large one, in about four partitions."""
    monkeypatch.setattr(cluster, "_SAMPLE_ROWS", N_SAMPLED)
    monkeypatch.setattr(partitions, "_PARTITION_BYTES", 80_000)


@pytest.fixture(scope="module")
def workers():
    options = {"host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(n_workers=2, threads_per_worker=1, **options) as workers:
        yield workers


@pytest.fixture
def client(workers):
    with Client(workers) as client:
        yield client


def make_table(seed=0, n_rows=N_ROWS):
    """Return a frame with an integer category, a real target and classes."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(n_rows, 2)), columns=["a", "b"])
    X["shop"] = pd.Categorical(shop := rng.integers(8, size=n_rows))
    y = 2 * X["a"] + np.abs(X["b"]) + 2 * (shop % 2) + rng.normal(size=n_rows)
    return X, y.rename("y"), pd.Series(np.where(y > 2, "yes", "no"), name="y")


def spread(X, y, n_parts=3):
    """Return Dask tables in which each partition lists only its own categories."""
    cuts = np.array_split(np.arange(len(X)), n_parts)
    cuts[1:1] = cuts[-1:-1] = [cuts[0][:0]]
    parts = [X.iloc[at].assign(y=y.iloc[at]) for at in cuts]
    parts = [p.assign(shop=p["shop"].cat.remove_unused_categories()) for p in parts]
    meta = dd.utils.clear_known_categories(parts[0].iloc[:0])
    table = dd.from_map(pd.DataFrame, parts, meta=meta, enforce_metadata=False)
    return table.drop(columns="y"), table["y"]


@pytest.mark.parametrize("key", ["y", "shop"])
def test_sorted_partitions_are_learned_as_well_as_in_memory(key):
    (X, _, y), (X_test, _, y_test) = make_table(), make_table(1)
    order = X.assign(y=y).sort_values(key).index
    model = SGTClassifier(**SMALL).fit(*spread(X.loc[order], y[order]))
    losses = [
        log_loss(y_test, one.predict_proba(X_test))
        for one in (model, SGTClassifier(**SMALL).fit(X, y))
    ]
    assert losses[0] < 1.05 * losses[1]
    assert model._stream.schema.categorical == [2]


def test_each_bag_learns_each_row_once_a_pass_but_for_its_own_fold(monkeypatch):
    seen, learn, config = {}, epochs.Epochs.learn, repr(dask.config.config)

    def spy(self, rows, at, *args):
        # Undoing a setting would wipe the defaults of a module imported meanwhile.
        assert repr(dask.config.config) == config
        seen.setdefault(self.settings.seed, []).append(rows.X[at, 0])
        learn(self, rows, at, *args)

    monkeypatch.setattr(epochs.Epochs, "learn", spy)
    X = da.arange(N_ROWS, chunks=700, dtype=float)[:, None]
    SGTRegressor(**SMALL).fit(X, X[:, 0])
    counts = np.array(
        [np.bincount(np.hstack(v).astype(int), minlength=N_ROWS) for v in seen.values()]
    )
    assert set(counts.ravel()) == {0, 2}
    assert (counts == 0).sum(axis=1).tolist() == [N_SAMPLED // 5] * 2
    assert counts.sum(axis=0).min() == 2
    assert max(len(part) for parts in seen.values() for part in parts) < 0.4 * N_ROWS


@pytest.mark.parametrize("n_bags", [1, 2])
def test_the_result_is_an_ordinary_model(n_bags):
    (X, y, _), (X_test, y_test, _) = make_table(), make_table(1)
    model = SGTRegressor(**SMALL | {"n_bags": n_bags}).fit(*spread(X, y))
    assert model.predict(X).mean() == pytest.approx(y.mean())
    assert model._stream.booster.forest.node_weights()[0] == N_ROWS
    model = pickle.loads(pickle.dumps(model))
    assert model.n_samples_seen_ == N_ROWS
    low, high = model.predict_interval(X_test).T
    assert 0.85 < ((low < y_test) & (y_test < high)).mean() < 0.95
    assert "shop" in export_text(model, max_lines=None)
    assert model.partial_fit(X_test, y_test).score(X, y) > 0.78


def test_rare_classes_and_their_balanced_weights_are_exact():
    X, _, y = make_table()
    y[[7, 4000, 5999]] = "rare", "rarer", "rare"
    model = SGTClassifier(**SMALL, class_weight="balanced").fit(*spread(X, y))
    assert model.classes_.tolist() == ["no", "rare", "rarer", "yes"]
    by_class = (N_ROWS / 4 / y.value_counts()).to_dict()
    expected = SGTClassifier(**SMALL, class_weight=by_class).fit(*spread(X, y))
    assert_allclose(model.predict_proba(X), expected.predict_proba(X))


def test_an_outlier_is_clipped_but_not_the_tail_beyond_the_sample():
    X, y, _ = make_table()
    y = np.exp(y / 2)
    y[10], usual = 1e12, y.drop(10).max()
    model = SGTRegressor(**SMALL).fit(*spread(X, y))
    assert model.predict(X).mean() == pytest.approx(y.clip(upper=usual).mean())


def test_partitions_and_rows_without_weight_do_not_matter(tmp_path):
    X, y, _ = make_table()
    weights = pd.Series(np.arange(N_ROWS) % 3 * (np.arange(N_ROWS) > 1300))
    kept, model = weights > 0, SGTRegressor(**SMALL)
    model.fit(spread(X[kept], y[kept], 2)[0], y[kept].to_numpy(), weights[kept])
    expected = model.predict(X)
    assert np.average(expected - y, weights=weights) == pytest.approx(0)
    table = X.assign(y=y.where(kept), weight=weights, shop=X["shop"].astype(str))
    dd.from_pandas(table, 6).to_parquet(tmp_path)
    table = dd.read_parquet(tmp_path)
    model.fit(table[list(X)], table["y"], table["weight"])
    assert_array_equal(model.predict(X), expected)


def test_y_may_be_cut_in_other_places_and_the_table_is_read_once():
    (X, _, y), reads = make_table(), []
    model = SGTClassifier(**SMALL)
    expected = model.fit(*spread(X, y)).predict_proba(X)
    cuts = [0, 0, 10, 10, 2500, 2501, N_ROWS, N_ROWS]

    def read(span):
        reads.append(span)
        return X.iloc[slice(*span)]

    table = dd.from_map(read, list(pairwise(cuts)), meta=X.iloc[:0])
    model.set_params(n_jobs=2).fit(table, spread(X, y.astype("category"))[1])
    assert_array_equal(model.predict_proba(X), expected)
    assert sorted(reads) == list(pairwise(cuts))


def test_rows_keep_their_targets_after_a_join_that_has_no_fixed_order():
    X, y, _ = make_table()

    def disorder(part):
        return part.sample(frac=1)

    table = dd.from_pandas(X.assign(y=y), 3)
    mixed = table.map_partitions(disorder, meta=table.head(0))
    table = mixed.shuffle("shop")
    model = SGTRegressor(**SMALL).fit(table[list(X)], table["y"])
    found = model.score(table[list(X)], table["y"], table["y"].abs())
    assert found == pytest.approx(model.score(X, y, y.abs()))
    assert model.score(X, y) > 0.78
    lazy = mixed[list(X)], mixed["y"]  # One pass must not meet the shops in turn.
    assert SGTRegressor(random_state=0).partial_fit(*lazy).score(X, y) > 0.7
    stack = StreamStackingRegressor(trees=SGTRegressor(**SMALL), random_state=0)
    assert stack.fit(*lazy).score(X, y) > 0.7
    with pytest.raises(TypeError, match="Compute the table first"):
        JaccardEmbedding().fit(table[["a", "b"]], table["y"] > 0)


def test_gaps_and_categories_that_the_sample_misses_count_as_missing():
    X, y, _ = make_table()
    X = X.assign(shop=X["shop"].astype(str), a=X["a"].mask(X.index % 7 == 0))
    X.loc[:1999, "shop"] = None  # all of the first partition
    X.loc[X.index % 100 == 1, "shop"] = [f"new {i}" for i in range(N_ROWS // 100)]
    table = dd.from_pandas(X, 3)
    model = SGTRegressor(**SMALL).fit(table, y)
    assert model.predict(X).mean() == pytest.approx(y.mean())
    assert model.score(X, y) > 0.97 * SGTRegressor(**SMALL).fit(X, y).score(X, y)


def test_a_class_without_weight_may_fill_a_partition():
    X, y = make_table()[0], pd.Series(np.arange(N_ROWS) // 2000, name="y")
    X["a"] += 10 * y
    model = SGTClassifier(**SMALL, class_weight={0: 0}).fit(*spread(X, y))
    assert (model.predict(X) == y.clip(1)).mean() > 0.99


def test_a_stack_fits_in_memory_and_predicts_lazily():
    X, y, _ = make_table(n_rows=200)
    model = StreamStackingRegressor(trees=SGTRegressor(**SMALL), random_state=0)
    expected = model.fit(X, y).predict(X)
    table, targets = spread(X, y)
    assert_array_equal(model.fit(table, targets).predict(table).compute(), expected)


def test_arrays_with_many_targets_or_labels():
    X = np.random.default_rng(0).normal(size=(N_ROWS, 3))
    table, targets = da.from_array(X, (3000, 2)), da.from_array(X[:, :2], 2500)
    assert SGTClassifier(**SMALL).fit(table, targets > 0).score(X, X[:, :2] > 0) > 0.95
    model = SGTRegressor(**SMALL).fit(table, targets)
    assert model.score(table, targets) == model.score(X, X[:, :2]) > 0.95
    ends = model.predict_interval(table, coverage=0.5)
    assert ends.shape == (N_ROWS, 2, 2)
    assert_array_equal(ends.compute(), model.predict_interval(X, 0.5))


def test_a_table_no_larger_than_the_sample_is_fitted_as_in_memory():
    X, _, y = make_table(n_rows=N_SAMPLED)
    found, expected = (SGTClassifier(**SMALL).fit(*d) for d in (spread(X, y), (X, y)))
    assert_array_equal(found.predict_proba(X), expected.predict_proba(X))


@pytest.mark.parametrize("method", ["predict", "predict_proba", "decision_function"])
def test_predictions_are_lazy_and_those_of_the_model_as_it_was(method):
    X, _, y = make_table(n_rows=500)
    model, (table, classes) = SGTClassifier(**SMALL).fit(X, y), spread(X, y)
    assert model.score(table, classes) == model.score(X, y)
    with dask.config.set(scheduler=lambda *_, **__: pytest.fail("It was computed.")):
        found = getattr(model, method)(table)
    expected = getattr(model, method)(X)
    model.fit(X, y[::-1])
    assert_array_equal(found.compute(), expected, strict=True)


def test_bad_input_is_named_and_leaves_the_model_as_it_was():
    X, y, _ = make_table()
    model, (table, targets) = SGTRegressor(**SMALL).fit(X, y), spread(X, y)
    expected, late = model.predict(X), X.index == N_ROWS - 1
    for message, args, options in [
        ("groups is not supported", (table, targets), {"groups": targets}),
        ("X has 6000 and y has 5999", (table, y[1:]), {}),
        ("X has 6000 and y has 5999", (table, spread(X[1:], y[1:])[1]), {}),
        ("Expected 2D array", (da.ones(9), np.ones(9)), {}),
        ("must be dense", (da.ones((9, 2)).map_blocks(sparse.csr_array), y[:9]), {}),
        ("y contains NaN", spread(X, y.mask(late)), {}),
        (
            "infinity in column 'b'",
            spread(X.assign(b=X["b"].mask(late, np.inf)), y),
            {},
        ),
        ("weight that is not zero", (table, targets, 0 * targets), {}),
    ]:
        with pytest.raises(ValueError, match=message):
            model.fit(*args, **options)
    assert_array_equal(model.predict(X), expected)


def on_workers(work):
    with get_task_stream() as tasks, joblib.parallel_config(backend="dask"):
        result = work()
    assert tasks.data
    return result


def test_joblib_on_a_cluster_matches_local_results(client):
    X, y = make_classification(n_samples=300, n_features=6, random_state=0)
    search = GridSearchCV(SGTClassifier(**SMALL), {"max_depth": [1, 4]}, cv=2)
    remote = on_workers(lambda: clone(search).set_params(n_jobs=-1).fit(X, y))
    assert_array_equal(
        *(s.cv_results_["mean_test_score"] for s in (remote, search.fit(X, y)))
    )

    words, labels = make_multilabel_classification(random_state=0)
    forest = RandomForestRegressor(5)
    embedding = JaccardEmbedding(n_components=4, regressor=forest, random_state=0)
    remote = on_workers(
        lambda: clone(embedding).set_params(n_jobs=-1).fit(words, labels)
    )
    assert_array_equal(
        remote.transform(words), embedding.fit(words, labels).transform(words)
    )


def test_two_workers_give_the_local_model_even_if_one_is_killed(client, monkeypatch):
    X, y, _ = make_table()
    with dask.config.set(scheduler="sync"):
        expected = SGTRegressor(**SMALL).fit(*spread(X, y)).predict_interval(X)
    run, pids, killed = partitions.Partitions.run, client.run(os.getpid), []

    def kill_and_run(self, *args):
        if not killed:  # The worker with the most partitions dies as the bags start.
            held = client.has_what()
            killed.append(max(held, key=lambda worker: len(held[worker])))
            threading.Timer(0.05, psutil.Process(pids[killed[0]]).kill).start()
        return run(self, *args)

    monkeypatch.setattr(partitions.Partitions, "run", kill_and_run)
    model = SGTRegressor(**SMALL).fit(*spread(X, y))
    assert killed[0] not in client.nthreads()
    assert_array_equal(model.predict_interval(spread(X, y)[0]).compute(), expected)
