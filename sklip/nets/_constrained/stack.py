"""Copies of one MLP under different limits, trained together as batched products."""

import copy
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from skorch.callbacks import Callback
from torch import nn

from sklip.lipschitz._layers import project_batch_norm, project_dense, start_vector
from sklip.nets._constrained.modules import check_size
from sklip.nets._constrained.trainer import CONSTRAINT, SOLVERS, ConstrainedNet
from sklip.nets._core import ArrayDataset, Batch, Net, Patience, WeightedLoss

_SHARED = ("seed", "device", "input_shape", "n_outputs", "is_stochastic")


def train_stack(
    net: Net, solver: str, data: ArrayDataset, limits: Sequence[float], norm: float
) -> Net:
    """Train a copy of an untrained `net`'s MLP under each limit, as `net` would."""
    check_size(sum(p.numel() for p in net.module_.parameters()), 1 + len(limits))
    stack = _StackedNet(
        StackedMLP(net.module_, len(limits)).float(),
        criterion=StackedLoss(net.criterion.kind),
        **SOLVERS[solver],
        # With the same seed, each copy sees the batches that it would alone.
        **{name: getattr(net, name) for name in _SHARED},
    ).initialize()
    constraint = (CONSTRAINT, StackedConstraint, (limits, norm))
    stack.configure(replace(net.settings_, own_callbacks=[constraint]))
    stack.learn(data)
    return stack


class _StackedNet(ConstrainedNet):
    def early_stopper(self) -> Callback:
        return KeepEachBest(self.module_.n_copies, self.settings_.n_iter_no_change)


class _StackedLinear(nn.Module):
    def __init__(self, layer: nn.Linear, n_copies: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(layer.weight.detach().repeat(n_copies, 1, 1))
        self.bias = None
        if layer.bias is not None:
            self.bias = nn.Parameter(layer.bias.detach().repeat(n_copies))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        n_copies, _, n_inputs = self.weight.shape
        n_rows = x.shape[-1]
        if x.ndim == 2:  # The first layer: all copies read the same inputs.
            outputs = self.weight.view(-1, n_inputs) @ x
        else:
            outputs = torch.bmm(self.weight, x.view(n_copies, n_inputs, n_rows))
        outputs = outputs.view(1, -1, n_rows)
        return outputs if self.bias is None else outputs + self.bias[:, None]


class _StackedBatchNorm(nn.BatchNorm1d):
    """Trains by group norm, a group to a channel, for steps up to 15% quicker."""

    def forward(self: Any, x: torch.Tensor) -> torch.Tensor:
        if not self.training:
            return nn.BatchNorm1d.forward(self, x)
        _, n_channels, n_rows = x.shape
        outputs, mean, inverse_std = torch.native_group_norm(
            x, self.weight, self.bias, 1, n_channels, n_rows, n_channels, self.eps
        )
        variance = inverse_std.detach()[0] ** -2 - self.eps
        self.running_mean.lerp_(mean.detach()[0], self.momentum)
        self.running_var.lerp_(variance * (n_rows / (n_rows - 1)), self.momentum)
        return outputs


def _stack_layer(layer: nn.Module, n_copies: int) -> nn.Module:
    if isinstance(layer, nn.Linear):
        return _StackedLinear(layer, n_copies)
    if isinstance(layer, nn.BatchNorm1d):
        return _StackedBatchNorm(n_copies * layer.num_features)
    return nn.ReLU(inplace=True) if isinstance(layer, nn.ReLU) else copy.copy(layer)


class StackedMLP(nn.Sequential):
    """Copies of an untrained `MLP`. Outputs have shape (n_copies, n_outputs, n_rows).

    Activations have shape (1, n_copies * width, n_rows), so that one batch norm serves
    all copies. Every tensor of the state holds the copies one after another.
    """

    def __init__(self, mlp: Any, n_copies: int) -> None:
        super().__init__(*(_stack_layer(layer, n_copies) for layer in mlp))
        self.n_copies = n_copies

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        return super().forward(inputs.T).view(self.n_copies, -1, len(inputs))

    def views(self, index: int) -> dict[str, torch.Tensor]:
        """Return one copy's part of each weight and statistic, flat and not copied."""
        state = self.state_dict().items()
        return {name: t.view(self.n_copies, -1)[index] for name, t in state if t.ndim}

    def copy_into(self, mlp: nn.Module, index: int) -> None:
        """Give `mlp` the weights and statistics of one copy."""
        state = mlp.state_dict()
        for name, values in self.views(index).items():
            state[name].copy_(values.view_as(state[name]))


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


class StackedConstraint(Callback):
    """LCC, with a limit for each copy."""

    def __init__(self, limits: Sequence[float], norm: float) -> None:
        self.limits = limits
        self.norm = norm

    def on_train_begin(self, net: Net, **kwargs: Any) -> None:
        self.limits_ = torch.tensor(self.limits, dtype=torch.float32, device=net.device)
        dense = [layer for layer in net.module_ if isinstance(layer, _StackedLinear)]
        self.vectors_ = {layer: start_vector(layer.weight) for layer in dense}

    def _project(self, module: Any, exact: bool) -> None:
        limits, shape = self.limits_, (len(self.limits), -1)
        for layer in module:
            if layer in self.vectors_:
                weight, vector = layer.weight.detach(), self.vectors_[layer]
                project_dense(weight, limits, self.norm, vector, exact=exact)
            elif isinstance(layer, nn.BatchNorm1d) and layer.running_var is not None:
                gamma = layer.weight.detach().view(shape)
                variance = layer.running_var.view(shape)
                project_batch_norm(gamma, variance, layer.eps, limits, exact=exact)

    def on_batch_end(self, net: Net, training: bool = False, **kwargs: Any) -> None:
        if training:
            self._project(net.module_, exact=False)

    def on_train_end(self, net: Net, **kwargs: Any) -> None:
        self._project(net.module_, exact=True)


class KeepEachBest(Callback):
    """Early stopping for each copy by itself; the run ends when all have stalled."""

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
                self.best_[i] = {k: v.clone() for k, v in net.module_.views(i).items()}
        if all(patience.is_exhausted for patience in self.patiences_):
            net.stop()

    def on_train_end(self, net: Net, **kwargs: Any) -> None:
        for i, best in self.best_.items():
            for name, view in net.module_.views(i).items():
                view.copy_(best[name])
