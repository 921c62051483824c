"""Copies of one MLP under different limits, trained together as batched products."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import nn
from torch.nn import functional as F

from sklip._base.saving import State
from sklip.lipschitz._layers import NormProjection
from sklip.nets._architectures import check_size
from sklip.nets._constrained.callbacks import LipschitzConstraint
from sklip.nets._constrained.trainer import CONSTRAINT, ConstrainedNet
from sklip.nets._core import ArrayDataset, WeightedLoss


def train_batch(
    architecture: State,
    params: State,
    data: ArrayDataset,
    limits: Sequence[float],
    seed: int,
) -> "BatchedNet":
    """Train an MLP under each limit on norms, as a net with this seed would alone."""
    net = BatchedNet.build(architecture | {"n_copies": len(limits)}, seed, data.device)
    net.configure(params | {"limit": limits})
    net.run(net.plan(data))
    return net


class BatchedNet(ConstrainedNet):
    """Trains a `BatchedMLP`. Its limit and its losses have an entry for each copy."""

    @classmethod
    def parts(cls, architecture: State) -> State:
        parts, n_copies = super().parts(architecture), architecture["n_copies"]
        n_weights = sum(p.numel() for p in parts["module"].parameters())
        check_size(n_weights, n_copies=1 + n_copies)
        return parts | {
            "module": BatchedMLP(parts["module"], n_copies),
            "criterion": BatchedLoss(architecture["target_kind"]),
        }

    def own_callbacks(self, settings: Any) -> list[Any]:
        return [(CONSTRAINT, BatchedConstraint, (settings.limit, settings.norm))]

    def copy_weights(self, member: int) -> State:
        tensors = self.module_.state_dict().items()
        return {name: tensor[member].clone() for name, tensor in tensors}

    def load_weights(self, member: int, weights: State) -> None:
        for name, tensor in self.module_.state_dict().items():
            tensor[member].copy_(weights[name])


class BatchedMLP(nn.Sequential):
    """Copies of an `MLP`: its own layers, given a leading axis on every tensor.

    Outputs have shape (n_copies, n_outputs, n_rows). Activations have shape
    (1, n_copies * width, n_rows), so that one batch norm serves all copies.
    """

    def __init__(self, mlp: Any, n_copies: int) -> None:
        super().__init__(*mlp)
        self.n_copies = n_copies
        for tensor in (*self.parameters(), *self.buffers()):
            tensor.data = torch.stack([tensor.data] * n_copies)

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        x, apart = inputs.T, (self.n_copies, -1, len(inputs))
        for layer in self:
            if isinstance(layer, nn.Linear):
                # In the first layer, all copies read the same inputs.
                x = layer.weight @ x if x.ndim == 2 else layer.weight.bmm(x.view(apart))
                x = x.view(1, -1, len(inputs))
                x = x if layer.bias is None else x + layer.bias.view(-1, 1)
            elif isinstance(layer, nn.BatchNorm1d):
                x = _batch_norm(layer, x)
            else:
                x = x.relu_() if isinstance(layer, nn.ReLU) else layer(x)
        return x.view(apart)


def _batch_norm(layer: Any, x: torch.Tensor) -> torch.Tensor:
    """Train by group norm, a group to a channel, for steps up to 15% quicker."""
    gamma, beta = layer.weight.view(-1), layer.bias.view(-1)
    running = layer.running_mean.view(-1), layer.running_var.view(-1)
    if not layer.training:
        return F.batch_norm(x, *running, gamma, beta, eps=layer.eps)
    # The operator behind `F.group_norm`, which would withhold the statistics.
    _, n_channels, n_rows = x.shape
    outputs, mean, inverse_std = torch.native_group_norm(
        x, gamma, beta, 1, n_channels, n_rows, n_channels, layer.eps
    )
    variance = inverse_std.detach()[0] ** -2 - layer.eps
    running[0].lerp_(mean.detach()[0], layer.momentum)
    running[1].lerp_(variance * (n_rows / (n_rows - 1)), layer.momentum)
    return outputs


class BatchedLoss(WeightedLoss):
    """A loss for each copy. Under their sum, each gets the gradient it would alone."""

    def forward(
        self,
        outputs: torch.Tensor,
        targets: torch.Tensor,
        weights: torch.Tensor | None = None,
    ) -> torch.Tensor:
        if self.kind == "labels":
            targets, weights = targets.T, None if weights is None else weights.T
        n_copies, _, n_rows = outputs.shape
        losses = self.entries(outputs, targets.expand(n_copies, *targets.shape))
        weighted = losses if weights is None else losses * weights
        return weighted.flatten(1).sum(dim=1) / n_rows


class BatchedConstraint(LipschitzConstraint):
    """LCC, where `max_norm` has a limit for each copy."""

    def _make_projection(self, module: Any) -> NormProjection:
        projection = NormProjection(module, 1.0, self.norm)
        projection.limit_copies(module[0].weight.new_tensor(self.max_norm))
        return projection
