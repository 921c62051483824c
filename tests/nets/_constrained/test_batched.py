"""The layers of a batch of nets, against torch's own."""

import numpy as np
import pytest
import torch

from sklip.nets._constrained.batched import _batch_norm


@pytest.mark.parametrize("n_rows", [2, 37])
@pytest.mark.parametrize("training", [True, False])
def test_batch_norm_by_groups_equals_torchs(n_rows, training):
    rng, results = np.random.default_rng(0), []
    inputs, pull = torch.tensor(rng.normal(3, 2, (2, 1, 5, n_rows))).float()
    inputs[0, 0] = 0  # A dead unit, whose variance is 0.
    affine = torch.tensor(rng.normal(size=(2, 5))).float()
    for forward in (_batch_norm, torch.nn.BatchNorm1d.forward):
        layer = torch.nn.BatchNorm1d(5).train(training)
        layer.weight.data, layer.bias.data = affine
        out = forward(layer, inputs.requires_grad_())
        gradients = torch.autograd.grad(out, [inputs, *layer.parameters()], pull)
        results.append([out, *gradients, layer.running_mean, layer.running_var])
    torch.testing.assert_close(*results, atol=1e-4, rtol=1e-4)
