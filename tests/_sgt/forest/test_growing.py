"""The weights of nodes, against rows that are walked down the trees one by one."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from sklip import SGTClassifier, SGTRegressor
from sklip._sgt.forest.records import count_children, find_leaves
from tests.trees import streams


def walked_weights(model, X, weight):
    """Add each row's weight to its leaf and to every node above that."""
    forest = model._stream.champion.forest
    nodes, total = forest.nodes[: forest.n_nodes], np.zeros(forest.n_nodes)
    parents = {
        int(first) + c: k
        for k, (first, n) in enumerate(
            zip(nodes["child"], count_children(nodes), strict=True)
        )
        for c in range(n)
    }
    for leaves, w in zip(model.apply(X).tolist(), weight, strict=True):
        for node in leaves:
            while node is not None:
                total[node] += w
                node = parents.get(node)
    return total


@pytest.mark.parametrize("split", ["subset", "multiway"])
def test_fit_counts_every_row_once(split):
    X, y = streams.classes(3000, n_classes=3)
    X[:, 1], weight = X[:, 1] // 0.2, np.arange(len(X)) % 3 * 0.7
    model = SGTClassifier(
        n_estimators=2,
        categorical_features=[1],
        categorical_split=split,
        random_state=0,
    ).fit(X, y, weight)
    found = model._stream.champion.forest.node_weights()
    assert len(found) > 30
    assert_allclose(found, walked_weights(model, X, weight))


@pytest.mark.parametrize(
    "model",
    [
        SGTRegressor(n_estimators=1),
        SGTRegressor(n_estimators=3, max_memory_mb=0.4, random_state=0),
        SGTClassifier(n_estimators=1, min_gradient=0.3),
    ],
)
def test_a_stream_adds_up_and_is_near_the_true_weights(model):
    X, y = streams.classes(20_000)
    weight = 1 + 3 * X[:, 0]
    model.partial_fit(X, y, *[[0, 1]] * hasattr(model, "class_weight"), weight)
    forest = model._stream.champion.forest
    found, nodes = forest.node_weights(), forest.nodes[: forest.n_nodes]
    true = walked_weights(model, X[: forest.clock], weight[: forest.clock])
    assert_allclose(found[: forest.n_trees], true[: forest.n_trees])
    splits = np.flatnonzero(count_children(nodes))
    first = nodes["child"][splits]
    assert len(splits) > 20
    assert_allclose(found[splits], found[first] + found[first + 1])
    leaves = find_leaves(nodes)
    assert np.abs(found - true)[leaves].sum() < 0.1 * true[leaves].sum()


def test_a_stream_goes_on_from_the_weights_of_fit():
    X, y = streams.values(3000)
    model = (
        SGTRegressor(n_estimators=1, random_state=0)
        .fit(X[:500], y[:500])
        .partial_fit(X, y)
    )
    n_learned = 500 + len(X) - model._stream.n_pending
    assert model._stream.champion.forest.node_weights()[0] == pytest.approx(n_learned)
