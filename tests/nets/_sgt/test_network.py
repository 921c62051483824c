"""Second derivatives, against autograd."""

import pytest
import torch
from numpy.testing import assert_allclose

from sklip.nets import MLP
from sklip.nets._core.losses import WeightedLoss
from sklip.nets._sgt.network import input_curvature, output_curvature


@pytest.mark.parametrize(
    ("kind", "hidden", "n_outputs"),
    [("labels", (), 3), ("values", (), 2), ("values", (1, 1), 1), ("labels", (1,), 3)],
)
def test_second_derivatives_match_autograd_where_no_mixed_ones_arise(
    kind, hidden, n_outputs
):
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        head = MLP(4, n_outputs, hidden, batch_norm=False).double()
        for layer in head[2:-1:2]:
            layer.weight.data.abs_()
        X, y = torch.randn(8, 4).double(), torch.rand(8, n_outputs).round().double()
    loss = WeightedLoss(kind)
    hessian = torch.autograd.functional.hessian(lambda X: 8 * loss(head(X), y), X)
    expected = hessian.reshape(32, 32).diagonal().reshape(8, 4)
    assert expected.any()
    assert expected.all() == (not hidden)  # Some rows meet an inactive ReLU.
    with torch.no_grad():
        assert_allclose(
            input_curvature(head, X, output_curvature(head(X), kind)), expected
        )


def test_softmax_curvature_matches_autograd():
    logits, y = torch.tensor([[0.3, -1.0, 2.0]]).double(), torch.tensor([1])
    loss = WeightedLoss("classes")
    hessian = torch.autograd.functional.hessian(lambda z: loss(z, y), logits)
    assert_allclose(output_curvature(logits, "classes")[0], hessian[0, :, 0].diagonal())
