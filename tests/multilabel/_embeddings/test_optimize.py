"""The linear map and the target vectors."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.optimize import approx_fprime
from scipy.spatial.distance import cdist, pdist

from sklip._base.arrays import label_matrix
from sklip.multilabel._embeddings import optimize
from sklip.multilabel._embeddings.label_distances import LabelSets
from sklip.multilabel._embeddings.optimize import Schedule, fit_targets, linear_loss
from tests.multilabel.reference import jaccard, make_data, mean_loss


@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array])
def test_linear_gradient_matches_finite_differences(layout):
    X, y = make_data(12, n_features=3)
    weights = np.random.default_rng(0).normal(0, 0.9, (3, 2))
    targets = cdist(y, y, jaccard)
    apart = cdist(X @ weights, X @ weights)[targets == 1]
    assert apart.min() < 1 < apart.max()  # Both sides of the hinge are tried.

    loss, gradient = linear_loss(weights, layout(X), targets)
    assert loss == pytest.approx(mean_loss(X @ weights, y))
    expected = approx_fprime(
        weights.ravel(), lambda w: mean_loss(X @ w.reshape(3, 2), y)
    )
    assert_allclose(gradient.ravel(), expected, atol=1e-5)


def test_sampled_partners_reach_the_loss_of_all_pairs(monkeypatch):
    _, y = make_data(80, n_labels=8)
    sets = LabelSets(label_matrix(y), "jaccard")
    losses = []
    for partners in 256, 32:
        monkeypatch.setattr(optimize, "_PARTNERS", partners)
        rng = np.random.default_rng(0)
        targets, curve = fit_targets(sets, 16, Schedule(300, 0.05, False), rng)
        losses.append(mean_loss(targets, y))
        assert curve[-50:].mean() == pytest.approx(losses[-1], abs=0.01)
    assert len(sets.shares) > 32
    least = -(cdist(y, y, jaccard) == 1).mean()
    assert losses == pytest.approx([least, least], abs=0.01)


def test_the_rotation_keeps_distances_and_finds_the_axes():
    rng = np.random.default_rng(0)
    axes = np.diag([1.0, 1.1, 1.2, 1.3])
    mixed = axes @ np.linalg.qr(rng.normal(size=(4, 4)))[0]
    rotated = optimize._align_with_axes(mixed, np.full(4, 0.25))
    assert_allclose(pdist(rotated), pdist(axes))
    assert_allclose(np.abs(rotated).max(axis=1), np.diag(axes))
