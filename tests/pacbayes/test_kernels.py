"""Kernels, against scikit-learn's."""

import numpy as np
import pytest

from sklip.pacbayes._kernels import Features
from tests.pacbayes.reference import KERNELS, LAYOUTS, scaled_rows


@pytest.mark.parametrize("name", KERNELS)
@pytest.mark.parametrize("first", LAYOUTS)
@pytest.mark.parametrize("second", LAYOUTS)
def test_kernels_match_scikit_learn(name, first, second):
    kernel, function = KERNELS[name]
    X, mean, scale = scaled_rows(30, 0)
    a = Features.from_scaled(first(X[:12]), mean, scale)
    b = Features.from_scaled(second(X), mean, scale)
    expected = function((X - mean) / scale, (X - mean) / scale)
    coef = np.random.default_rng(0).normal(size=(30, 4)) * (X[:, :1] > 0)
    np.testing.assert_allclose(kernel.block(a, b), expected[:12], atol=1e-12)
    np.testing.assert_allclose(kernel.block(b, a), expected[:, :12], atol=1e-12)
    np.testing.assert_allclose(kernel.diagonal(b), expected.diagonal(), atol=1e-12)
    product = kernel.dot(a, b, coef, n_bytes=100)
    np.testing.assert_allclose(product, expected[:12] @ coef, atol=1e-11)
