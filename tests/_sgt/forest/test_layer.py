import numpy as np

from sklip._base.plain import from_plain, to_plain
from sklip._sgt.forest.layer import Growth, LayerForest


def errors_of_a_sum(X, y, n_trees, n_leaves, categorical):
    """Fit the sum of a layer's outputs to `y`, and return each row's error."""
    growth = Growth(0.1, n_leaves, grace_period=50, delta=0.05, max_bytes=1e7)
    shape = {"n_trees": n_trees, "n_tree_features": X.shape[1], "max_bins": 32}
    layer = LayerForest.start(
        X[:1000], growth, categorical=categorical, seed=0, **shape
    )
    errors = []
    for first in range(0, len(y), 200):
        batch = layer.route(X[first : first + 200])
        errors.append(layer.outputs(batch).sum(axis=0) - y[first : first + 200])
        layer.learn(batch, np.tile(errors[-1], (n_trees, 1)), None, growth)
        if first % 5000 == 0:
            layer = from_plain(LayerForest, to_plain(layer))
    return np.concatenate(errors), layer


def test_full_trees_learn_categories_that_replace_others():
    rng, n = np.random.default_rng(0), 8 * 8000
    codes = rng.integers(40, size=n) + 40 * (np.arange(n) // 8000)
    y = rng.choice([-1.0, 1.0], 320)[codes]
    errors, layer = errors_of_a_sum(codes[:, None].astype(float), y, 16, 8, [0])
    assert layer.forest.n_leaves.min() == 8
    assert np.mean(np.abs(errors[-2000:]) < 1) > 0.95


def test_a_layer_cuts_the_bin_of_a_rare_event():
    X = np.random.default_rng(0).random((20_000, 1))
    _, layer = errors_of_a_sum(X, 10.0 * (X[:, 0] > 0.995), 2, 64, [])
    assert np.abs(layer.forest.bins.upper - 0.995).min() < 0.003
