"""The orthogonal layers, against explicit matrices and autograd."""

import pytest
import torch
from torch.testing import assert_close

from sklip.nets._certified.layers import (
    HalfAbsolute,
    orthogonal_mlp,
    orthogonalise,
    project_gradient,
)

SHAPES = pytest.mark.parametrize("shape", [(3, 7), (7, 3), (5, 5), (1, 4)])


def normal(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


@SHAPES
@pytest.mark.parametrize("size", [1e-3, 1, 1e3])
def test_any_matrix_becomes_orthogonal(shape, size):
    weight = size * normal(*shape)
    orthogonalise(weight)
    assert_close(
        torch.linalg.svdvals(weight), torch.ones(min(shape)), atol=2e-3, rtol=0
    )


@SHAPES
def test_a_projected_gradient_is_tangent_and_still_descends(shape):
    weight, gradient = normal(*shape), normal(*shape, seed=1)
    weight = torch.matmul(*torch.linalg.svd(weight, full_matrices=False)[::2])
    tangent = gradient.clone()
    project_gradient(weight, tangent)
    # A short step changes the singular values only in the second order.
    lengths = torch.linalg.svdvals(weight + 1e-3 * tangent)
    assert_close(lengths, torch.ones(min(shape)), atol=2e-5, rtol=0)
    assert_close((tangent * gradient).sum(), tangent.square().sum())


@pytest.mark.parametrize("is_training", [True, False])
def test_the_activation_folds_half_of_the_units(is_training):
    x = normal(6, 5).requires_grad_()
    expected = torch.cat([x[:, :3].abs(), x[:, 3:]], dim=1)
    found = HalfAbsolute(5).train(is_training)(x)
    assert_close(found, expected)
    assert_close(*(torch.autograd.grad(out.sum(), x) for out in (found, expected)))


def test_the_hidden_layers_shorten_no_gradient():
    hidden = orthogonal_mlp(4, (8, 8), 2)[:-1]
    jacobian = torch.autograd.functional.jacobian(hidden, normal(1, 4))[0, :, 0]
    assert_close(torch.linalg.svdvals(jacobian), torch.ones(4))
