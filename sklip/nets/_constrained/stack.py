"""Copies of one MLP under different limits, trained together as batched products."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from skorch.callbacks import Callback
from torch import nn
from torch.nn import functional as F

from sklip.lipschitz._layers import NormProjection
from sklip.nets._architectures import check_size
from sklip.nets._constrained.callbacks import LipschitzConstraint
from sklip.nets._constrained.trainer import CONSTRAINT, SOLVERS, ConstrainedNet
from sklip.nets._core import ArrayDataset, Batch, Net, Patience, WeightedLoss

_SHARED = ("seed", "device", "input_shape", "n_outputs", "is_stochastic")


def train_stack(
    net: Net, solver: str, data: ArrayDataset, limits: Sequence[float], norm: float
) -> Net:
    """Train a copy of an untrained `net`'s MLP under each limit, as `net` would.

    The stack takes over the layers, so `net` is of no use afterwards.
    """
    check_size(
        sum(p.numel() for p in net.module_.parameters()), n_copies=1 + len(limits)
    )
    stack = ConstrainedNet(
        StackedMLP(net.module_, len(limits)),
        criterion=StackedLoss(net.criterion.kind),
        **SOLVERS[solver],
        # With the same seed, each copy sees the batches that it would alone.
        **{name: getattr(net, name) for name in _SHARED},
    ).initialize()
    settings = net.settings_
    own: list[Any] = [(CONSTRAINT, StackedConstraint, (limits, norm))]
    if settings.early_stopping:  # First, since the exact projection must come last.
        own.insert(0, ("best", KeepEachBest, (len(limits), settings.n_iter_no_change)))
    stack.configure(replace(settings, early_stopping=False, own_callbacks=own))
    stack.learn(data)
    return stack


class StackedMLP(nn.Sequential):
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

    def state_of(self, index: int) -> dict[str, torch.Tensor]:
        """Return the `state_dict` of one copy, which shares the stack's memory."""
        return {name: tensor[index] for name, tensor in self.state_dict().items()}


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


class StackedLoss(WeightedLoss):
    """The sum of the copies' losses, so that each gets the gradient it would alone."""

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
        return (losses if weights is None else losses * weights).sum() / n_rows


class StackedConstraint(LipschitzConstraint):
    """LCC, where `max_norm` has a limit for each copy."""

    def _make_projection(self, module: Any) -> NormProjection:
        projection = NormProjection(module, 1.0, self.norm)
        projection.limit_copies(module[0].weight.new_tensor(self.max_norm))
        return projection


class KeepEachBest(Callback):
    """Early stopping for each copy by itself; the run ends when all have stalled."""

    monitor = "valid_loss"  # This has the net hold rows out.

    def __init__(self, n_copies: int, patience: int) -> None:
        self.patiences_ = [Patience(patience) for _ in range(n_copies)]
        self.best_: dict[int, dict[str, torch.Tensor]] = {}

    def on_epoch_begin(self, net: Net, **kwargs: Any) -> None:
        self.totals_ = torch.zeros(len(self.patiences_), device=net.device)

    def on_batch_end(self, net: Net, batch: Batch, training: bool, **step: Any) -> None:
        if not training:
            each = step["y_pred"].split(1)
            losses = [net.criterion_(one, batch[1], batch.weights) for one in each]
            self.totals_ += torch.stack(losses) * len(batch[0])

    def on_epoch_end(self, net: Net, **kwargs: Any) -> None:
        losses = (self.totals_ / len(kwargs["dataset_valid"])).tolist()
        for i, patience in enumerate(self.patiences_):
            if not patience.is_exhausted and patience.update(losses[i]):
                state = net.module_.state_of(i)
                self.best_[i] = {name: view.clone() for name, view in state.items()}
        if all(patience.is_exhausted for patience in self.patiences_):
            net.stop()

    def on_train_end(self, net: Net, **kwargs: Any) -> None:
        for i, best in self.best_.items():
            for name, view in net.module_.state_of(i).items():
                view.copy_(best[name])
