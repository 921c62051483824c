"""The neighbours' votes against brute force, and their metric."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from sklip.streams._neighbors import Neighbors
from sklip.streams._scaling import Scaling
from sklip.streams._targets import Targets
from tests.streams.tools import LOSSES, random_targets

LINKS = {
    "softmax": lambda p: np.log(p + 0.05),
    "logistic": lambda p: np.log((p + 0.05) / (1.05 - p)),
    "squared": lambda mean: mean,
}


def scanned(Z, categorical, targets, loss, window, importances):
    """Return neighbours that have learned `Z`, and their votes on its rows."""
    features, n_outputs = Scaling.fit(np.arange(Z.shape[1]), Z, categorical), 3
    none = Targets.all(targets.y[:0], targets.weight[:0])
    given = len(Z), np.zeros(Z.shape[1]), importances
    neighbors = Neighbors.start(features, Z[:0], none, *given)
    votes, task = np.empty((3, len(Z), n_outputs)), (targets, loss, np.ones(n_outputs))
    points = np.where(features.is_categorical, Z, np.nan_to_num(Z)).astype(np.float32)
    neighbors.respond(points, features, window, *task, votes)
    return neighbors, votes


def brute_force(Z, is_categorical, metric, targets, span):
    """Yield each row's mean target among its neighbours."""
    points = np.where(is_categorical, Z, np.nan_to_num(Z))
    for i, x in enumerate(points):
        earlier = points[:i][targets.is_learned[:i]]
        at = np.arange(len(earlier))[::-1][:span]  # Ties go to the newest.
        gaps = (
            np.where(is_categorical, earlier[at] != x, (earlier[at] - x) ** 2) @ metric
        )
        nearest = np.argsort(gaps, kind="stable")[:8]
        w = targets.weight[at[nearest], 0] / (gaps[nearest] + 1e-4) ** 2
        yield w @ targets.y[at[nearest]] / (w.sum() or 1)


@pytest.mark.parametrize("name", LOSSES)
@pytest.mark.parametrize(("n_numbers", "n_categories"), [(1, 0), (6, 1), (0, 5)])
def test_votes_equal_brute_force(name, n_numbers, n_categories):
    rng, width = np.random.default_rng(0), n_numbers + n_categories
    is_categorical = rng.permutation(width) < n_categories
    # Quarters are exact in float32, so ties are real ones.
    Z = (
        rng.integers(3, size=(640, width))
        + ~is_categorical * rng.integers(9, size=(640, width)) / 4
    )
    Z[rng.random(Z.shape) < 0.05] = np.nan
    targets = random_targets(LOSSES[name], len(Z), rng)
    importances = 4.0 ** rng.integers(3, size=width) - 0.1 / width
    given = (
        list(np.flatnonzero(is_categorical)),
        targets,
        LOSSES[name],
        450,
        importances,
    )
    neighbors, votes = scanned(Z, *given)
    for found, span in zip(votes, (50, 400, 450), strict=True):
        means = list(brute_force(Z, is_categorical, neighbors.metric, targets, span))
        assert_allclose(found, LINKS[name](np.array(means)), atol=1e-5)


def test_the_metric_favours_the_column_that_matters():
    Z = np.random.default_rng(0).normal(size=(500, 6))
    targets = Targets.all(np.sin(2 * Z[:, [4, 4, 4]]).copy("C"), np.ones((500, 1)))
    neighbors, _ = scanned(Z, [], targets, LOSSES["squared"], 500, np.ones(6))
    log_weights = neighbors.learned_log_weights(np.arange(6), np.arange(6))
    assert log_weights[4] > 1
    assert np.delete(log_weights, 4).max() < 0
