import numpy as np
import pytest

from sklip.pacbayes._gram import make_gram
from sklip.pacbayes._kernels import Features
from sklip.pacbayes._solver import Solver, solve_matrix
from tests.pacbayes.reference import KERNELS, LAYOUTS, box_qp, scaled_rows


def objective(H, targets, alpha):
    return targets @ alpha - alpha @ H @ alpha / 2


@pytest.mark.parametrize("name", KERNELS)
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("n_bytes", [1e9, 6000], ids=["cached", "evicting"])
def test_path_matches_scipy(name, layout, n_bytes):
    kernel, function = KERNELS[name]
    X, mean, scale = scaled_rows(50, 1)
    rng = np.random.default_rng(2)
    K = function((X - mean) / scale, (X - mean) / scale)
    signs = rng.choice([-1, 1], 50) / np.sqrt(K.diagonal() + 1)
    extra, targets = rng.normal(size=(50, 2)), rng.normal(1, 0.5, 50)
    H = np.outer(signs, signs) * (K + extra @ extra.T)
    gram = make_gram(kernel, Features.from_scaled(layout(X), mean, scale), n_bytes)
    costs = np.array([0.1, 2.0])
    path = Solver(1e-6, 100_000, 0).path(gram, signs, extra, targets, costs)
    for C, alpha in zip(costs, path, strict=True):
        best = box_qp(H, targets, C)
        assert 0 <= alpha.min() <= alpha.max() <= C
        assert objective(H, targets, alpha) == pytest.approx(
            objective(H, targets, best)
        )
        np.testing.assert_allclose(H @ alpha, H @ best, atol=1e-3)


@pytest.mark.parametrize("seed", range(5))
def test_matrix_solver_matches_scipy_with_a_cost_for_each_row(seed):
    rng = np.random.default_rng(seed)
    J = rng.normal(size=(20, 8))
    J[:2] = 0  # No curvature: these go to the wall that their target favours.
    targets, upper = np.r_[1, -1, rng.normal(size=18)], rng.random(20)
    alpha = solve_matrix(J @ J.T, targets, upper, 1e-9, 100_000, seed)
    np.testing.assert_allclose(alpha, box_qp(J @ J.T, targets, upper), atol=1e-5)
    assert alpha[:2].tolist() == [upper[0], 0]


@pytest.mark.parametrize("name", ["linear", "rbf"])
def test_working_sets_reach_the_optimality_conditions(name):
    kernel, function = KERNELS[name]
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1300, 6))
    y = np.sign(X[:, 0] + rng.normal(size=1300))
    gram = make_gram(kernel, Features.from_scaled(X, np.zeros(6), np.ones(6)), 1e9)
    ones = np.ones(1300)
    (alpha,) = Solver(1e-2, 1000, 0).path(gram, y, ones[:, None], ones, ones[:1])
    margins = y * ((function(X, X) + 1) @ (alpha * y))
    assert margins[alpha < 1].min() > 1 - 0.0101
    assert margins[alpha > 0].max() < 1 + 0.0101
