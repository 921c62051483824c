"""The solvers against refits that leave each row, or its group, out."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.optimize import approx_fprime
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import Ridge
from sklearn.metrics.pairwise import rbf_kernel

from sklip._base.arrays import to_dense
from sklip.multilabel._embeddings import ridge
from sklip.multilabel._embeddings.ridge import Centres

pytestmark = pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array])
RNG = np.random.default_rng(0)
X = RNG.normal(size=(25, 4)) * (RNG.random((25, 4)) < 0.7) / 2
TARGETS = RNG.normal(size=(25, 3))
# The largest group has more rows than there are centres.
GROUPS = RNG.permutation(np.repeat(np.arange(6), [1, 2, 3, 3, 4, 12]))
grouped = pytest.mark.parametrize("groups", [None, GROUPS], ids=["rows", "groups"])


def rows_apart(groups):
    return ~np.eye(25, dtype=bool) if groups is None else groups[:, None] != groups


def passes_over(rows):
    return lambda some: (
        (part, rows[part]) for part in np.array_split(some, min(2, len(some)))
    )


@grouped
def test_exact_residuals_are_those_of_refits(layout, groups):
    kernel = Centres(layout(X)).kernel(layout(X))
    coefficients, residuals = ridge.solve_exactly(kernel, TARGETS, 0.3, groups)
    peer = KernelRidge(alpha=0.3, kernel="rbf", gamma=1)
    assert_allclose(coefficients, peer.fit(X, TARGETS).dual_coef_)
    for row, others in enumerate(rows_apart(groups)):
        predicted = peer.fit(X[others], TARGETS[others]).predict(X[[row]])[0]
        assert_allclose(residuals[row], TARGETS[row] - predicted)


@grouped
def test_residuals_on_centres_are_those_of_refits(layout, groups):
    points = X[[0, 1, 2, 3, 4, 4]]
    coefficients, residuals = ridge.solve_on_centres(
        passes_over(layout(X)), Centres(layout(points)), TARGETS, 0.3, groups
    )
    kernel, among = rbf_kernel(X, points[:5], 1), rbf_kernel(points[:5], gamma=1)

    def predict(rows):
        gram = kernel[rows].T @ kernel[rows] + 0.3 * among
        return kernel @ np.linalg.solve(gram, kernel[rows].T @ TARGETS[rows])

    found = rbf_kernel(X, points, 1) @ coefficients
    assert_allclose(found, predict(slice(None)), atol=1e-8)
    for row, others in enumerate(rows_apart(groups)):
        assert_allclose(residuals[row], (TARGETS - predict(others))[row], atol=1e-8)


@grouped
def test_linear_residuals_are_those_of_refits(layout, groups):
    rows = sparse.csr_array(layout(X))
    coefficients, residuals = ridge.solve_linearly(rows, TARGETS, 0.3, groups)
    peer, rows = Ridge(0.3, fit_intercept=False), np.c_[X, np.ones(25)]
    assert_allclose(coefficients, peer.fit(rows, TARGETS).coef_.T, atol=1e-5)
    for row, others in enumerate(rows_apart(groups)):
        predicted = peer.fit(rows[others], TARGETS[others]).predict(rows)
        assert_allclose(residuals[row], (TARGETS - predicted)[row], atol=1e-5)


def test_centres_move_to_the_means_of_their_rows(layout):
    found = ridge.cluster_means(passes_over(layout(X)), 25, Centres(layout(X[:3])))
    nearest = rbf_kernel(X, X[:3]).argmax(axis=1)
    assert_allclose(to_dense(found.points), [X[nearest == c].mean(0) for c in range(3)])


def test_slopes_match_finite_differences(layout):
    directions = TARGETS[:5] ** 2

    def output(row, direction):
        return rbf_kernel([row], X, 1)[0] @ TARGETS @ direction

    slopes = [approx_fprime(X[i], output, 1e-7, directions[i]) for i in range(5)]
    found = ridge.squared_slopes(layout(X), rbf_kernel(X, gamma=1), TARGETS, directions)
    assert_allclose(found, np.square(slopes).mean(axis=0), rtol=1e-4)
