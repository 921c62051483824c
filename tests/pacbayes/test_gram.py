"""The cache of kernel rows."""

import tracemalloc

import numpy as np
from sklearn.metrics.pairwise import rbf_kernel

from sklip.pacbayes._gram import CachedGram
from sklip.pacbayes._kernels import Features, Gaussian


def test_cache_stays_within_its_budget():
    X = np.random.default_rng(0).normal(size=(3000, 4))
    rows, budget = Features.from_scaled(X, np.zeros(4), np.ones(4)), 2**22
    CachedGram(Gaussian(0.1), rows, budget).dot(np.arange(2), np.ones(2))  # Compiles.
    tracemalloc.start()
    product = CachedGram(Gaussian(0.1), rows, budget).dot(np.arange(3000), X[:, 0])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.1 * budget
    expected = rbf_kernel(X[:50], X, gamma=0.1) @ X[:, 0]
    np.testing.assert_allclose(product[:50], expected, atol=1e-3)
