"""The recipes of the cluster guide, on two worker processes, against local results."""

import copy
import functools

import dask
import dask.dataframe as dd
import joblib
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster, get_task_stream
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.datasets import make_classification, make_multilabel_classification
from sklearn.ensemble import RandomForestRegressor
from sklearn.model_selection import GridSearchCV

from sklip import JaccardEmbedding, LCCMLPClassifier, SGTClassifier


@pytest.fixture(scope="module")
def client():
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
        Client(cluster) as client,
    ):
        yield client


def on_workers(work):
    with get_task_stream() as tasks, joblib.parallel_config(backend="dask"):
        result = work()
    assert tasks.data
    return result


def test_a_cluster_matches_local_results(client):
    X, y = make_classification(n_samples=3000, n_features=6, random_state=0)
    trees = SGTClassifier(n_estimators=2, n_bags=2, max_epochs=2, random_state=0)
    search = GridSearchCV(trees, {"max_depth": [1, 4]}, cv=2)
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

    @dask.delayed
    def learn(model, part):
        X, y = part.drop(columns="target"), part["target"]
        return copy.deepcopy(model).partial_fit(X, y, classes=[0, 1])

    frame = pd.DataFrame(X).add_prefix("x")
    table = dd.from_pandas(frame.assign(target=y), chunksize=1000)
    for local in (trees, LCCMLPClassifier(hidden_layer_sizes=(8,), random_state=0)):
        remote = functools.reduce(learn, table.to_delayed(), clone(local)).compute()
        for rows in np.split(np.arange(3000), 3):
            local.partial_fit(frame.iloc[rows], y[rows], classes=[0, 1])
        features = table.drop(columns="target")
        proba = features.map_partitions(remote.predict_proba, meta=np.empty((0, 2)))
        assert_allclose(proba.compute(), local.predict_proba(frame), rtol=1e-12)
