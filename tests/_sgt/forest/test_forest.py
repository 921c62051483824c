"""The kernels grow the same tree as the plain reference."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.special import expit, softmax

from sklip import SGTClassifier
from sklip._sgt.forest.binning import Bins
from sklip._sgt.forest.forest import Forest
from sklip._sgt.forest.params import TreeParams
from tests._sgt.forest import reference
from tests.trees import streams


def mixed_stream(n, seed, missing):
    """Return two numeric columns, one mostly zero, and one of four categories."""
    rng = np.random.default_rng(seed)
    X = np.column_stack([rng.normal(size=(n, 2)), rng.integers(4, size=n)])
    X[rng.random(n) < 0.6, 1] = 0
    score = 2 * X[:, 0] + 3 * X[:, 1] + 3 * np.isin(X[:, 2], [0, 3]) - 1.5
    X[rng.random(X.shape) < missing] = np.nan
    return X, score + rng.normal(size=n)


@pytest.mark.parametrize(
    ("block", "missing", "kind"),
    [
        (1, 0.0, "logistic"),
        (1, 0.1, "squared"),
        (37, 0.1, "logistic"),
        (37, 0.0, "multiway"),
        (37, 0.1, "first_order"),
        (37, 0.1, "sparse"),
    ],
)
def test_same_stream_same_tree(block, missing, kind):
    X, score = mixed_stream(1110, block, missing)
    categorical = [] if kind == "sparse" else [2]
    form = sparse.csr_array if kind == "sparse" else np.asarray
    bins = Bins.fit(form(X), categorical, 8)
    X = bins.rank_categories(X)
    edges = [bins.upper[bins.start[j] : bins.start[j + 1] - 1] for j in range(3)]
    edges[2] = None if categorical else edges[2]

    def derivatives(rows, raw):
        if kind == "squared":
            return raw - score[rows], np.ones_like(raw)
        p = expit(raw)
        return p - (score[rows] > 0), p * (1 - p) * (kind != "first_order")

    multiway, relative = kind == "multiway", kind == "squared"
    tree = reference.Tree(edges, 40, 0.1, 0.2, 0.5, multiway, relative)
    reference.learn_stream([tree], 0.0, X, derivatives, range(0, len(X) + 1, block))
    params = TreeParams(0.1, 40, 0.2, 0.5, relative_cost=relative, multiway=multiway)
    forest = Forest.start(
        bins, np.ones((1, 3), bool), params, second_order=kind != "first_order"
    )
    for first in range(0, len(X), block):
        rows = slice(first, first + block)
        leaves = forest.route(form(X[rows]))
        forest.update(
            form(X[rows]), leaves, *derivatives(rows, forest.outputs(leaves, 1))
        )

    assert forest.n_nodes == tree.n_nodes > 10
    expected = reference.predict([tree], 0.0, X).T
    assert_allclose(forest.outputs(forest.route(form(X)), 1), expected, atol=1e-9)


def test_the_published_configuration_matches_the_reference():
    X, y = streams.classes(4000, n_classes=3, width=2)
    model = SGTClassifier(
        n_estimators=1,
        multi_class="reference",
        binning="uniform",
        categorical_split="multiway",
        grace_period=200,
        delta=1e-7,
        min_gradient=0,
        max_bins=16,
    ).partial_fit(X, y, classes=[0, 1, 2])

    ends = [0]
    while ends[-1] < len(X):  # Blocks are a sixteenth of the past, and end the warm-up.
        end = ends[-1] + max(32, ends[-1] // 16)
        ends.append(1000 if ends[-1] < 1000 < end else end)
    edges = [np.linspace(c.min(), c.max(), 17)[1:-1] for c in X[:1000].T]
    trees = [reference.Tree(edges, 200, 1e-7, 0.1, 1.0) for _ in range(2)]
    counts = np.bincount(y[:1000]) + 0.5
    base = np.log(counts[:2] / counts[2])

    def derivatives(i, raw):
        p = softmax([*raw, 0])[:2]
        return p - (y[i] == np.arange(2)), p * (1 - p)

    reference.learn_stream(trees, base, X, derivatives, set(ends))
    assert model.n_nodes_ == sum(tree.n_nodes for tree in trees) > 6
    assert_allclose(
        model.decision_function(X)[:, :2], reference.predict(trees, base, X)
    )
