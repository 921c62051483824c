import tracemalloc

import numpy as np
import pytest
from scipy import sparse
from sklearn.metrics.pairwise import linear_kernel, polynomial_kernel, rbf_kernel

from sklip.pacbayes._solver.dual import Solver, solve_matrix
from sklip.pacbayes._solver.gram import CachedGram, make_gram
from sklip.pacbayes._solver.kernels import Gaussian, Linear, Polynomial, Rows
from tests.pacbayes.reference import box_qp

KERNELS = {
    "linear": (Linear(), linear_kernel),
    "rbf": (Gaussian(0.3), lambda a, b: rbf_kernel(a, b, gamma=0.3)),
    "poly": (Polynomial(0.2, 3, 1.0), lambda a, b: polynomial_kernel(a, b, gamma=0.2)),
}
LAYOUTS = [np.asarray, sparse.csr_array]


def scaled_rows(n, seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(1, 1, (n, 5)) * (rng.random((n, 5)) < 0.6)
    return X, np.linspace(0, 1, 5), np.linspace(1, 2, 5)


def objective(H, targets, alpha):
    return targets @ alpha - alpha @ H @ alpha / 2


@pytest.mark.parametrize("name", KERNELS)
@pytest.mark.parametrize("first", LAYOUTS)
@pytest.mark.parametrize("second", LAYOUTS)
def test_kernels_match_scikit_learn(name, first, second):
    kernel, function = KERNELS[name]
    X, mean, scale = scaled_rows(30, 0)
    a = Rows.from_scaled(first(X[:12]), mean, scale)
    b = Rows.from_scaled(second(X), mean, scale)
    expected = function((X - mean) / scale, (X - mean) / scale)
    coef = np.random.default_rng(0).normal(size=(30, 4)) * (X[:, :1] > 0)
    np.testing.assert_allclose(kernel.block(a, b), expected[:12], atol=1e-12)
    np.testing.assert_allclose(kernel.block(b, a), expected[:, :12], atol=1e-12)
    np.testing.assert_allclose(kernel.diagonal(b), expected.diagonal(), atol=1e-12)
    product = kernel.dot(a, b, coef, n_bytes=100)
    np.testing.assert_allclose(product, expected[:12] @ coef, atol=1e-11)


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
    gram = make_gram(kernel, Rows.from_scaled(layout(X), mean, scale), n_bytes)
    costs = np.array([0.1, 2.0])
    path = Solver(gram, 1e-6, 100_000, 0).path(signs, extra, targets, costs)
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
    gram = make_gram(kernel, Rows.from_scaled(X, np.zeros(6), np.ones(6)), 1e9)
    ones = np.ones(1300)
    (alpha,) = Solver(gram, 1e-2, 1000, 0).path(y, ones[:, None], ones, ones[:1])
    margins = y * ((function(X, X) + 1) @ (alpha * y))
    assert margins[alpha < 1].min() > 1 - 0.0101
    assert margins[alpha > 0].max() < 1 + 0.0101


def test_cache_stays_within_its_budget():
    X = np.random.default_rng(0).normal(size=(3000, 4))
    rows, budget = Rows.from_scaled(X, np.zeros(4), np.ones(4)), 2**22
    CachedGram(Gaussian(0.1), rows, budget).dot(np.arange(2), np.ones(2))  # Compiles.
    tracemalloc.start()
    product = CachedGram(Gaussian(0.1), rows, budget).dot(np.arange(3000), X[:, 0])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.1 * budget
    expected = rbf_kernel(X[:50], X, gamma=0.1) @ X[:, 0]
    np.testing.assert_allclose(product[:50], expected, atol=1e-3)
