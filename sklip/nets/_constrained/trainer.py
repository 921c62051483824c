"""The skorch net that trains a module under a limit on each layer."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from skorch.callbacks import Callback
from torch.nn import functional as F

from sklip._base.params import check_bool, check_int, check_real, invalid_parameter
from sklip._base.saving import State, Upgrade
from sklip.nets._architectures import CONVOLUTIONAL
from sklip.nets._core import (
    ArrayDataset,
    Batch,
    KeepBest,
    Net,
    Patience,
    Settings,
    parameter,
    to_device,
)
from sklip.nets._pickle_names import stable_name

Schedule = str | Mapping[int, float]

#: The name of the projection among the net's callbacks.
CONSTRAINT = "sklip_constraint"
SOLVERS: dict[str, dict[str, Any]] = {
    "adam": {"optimizer": torch.optim.Adam, "optimizer__fused": True},
    "sgd": {
        "optimizer": torch.optim.SGD,
        "optimizer__momentum": 0.9,
        "optimizer__nesterov": True,
    },
}


def _check_schedule(name: str, schedule: Schedule) -> Schedule:
    if isinstance(schedule, Mapping):
        for epoch, factor in schedule.items():
            check_int("schedule's epoch", epoch, 0)
            check_real(f"schedule[{epoch}]", factor, 0)
    elif not isinstance(schedule, str) or schedule not in ("cosine", "constant"):
        expected = "'cosine', 'constant' or a dict from epochs to factors"
        raise invalid_parameter(name, expected, schedule)
    return schedule


@stable_name()
@dataclass(frozen=True, kw_only=True)
class ConstrainedSettings(Settings):
    schedule: str | Mapping[int, float] = parameter("constant", _check_schedule)
    calibrate: bool = parameter(False, check_bool)
    crop_padding: int = parameter(0, check_int, 0)
    flip: bool = parameter(False, check_bool)

    def rate(self, epoch: int) -> float:
        """Return the learning rate of an epoch, counted from 0."""
        if self.streaming or self.schedule == "constant":
            return self.learning_rate
        if isinstance(self.schedule, Mapping):
            factor = math.prod(f for at, f in self.schedule.items() if epoch >= at)
        else:
            factor = (1 + math.cos(math.pi * epoch / self.max_epochs)) / 2
        return self.learning_rate * float(factor)


def _upgrade_net(state: State) -> None:
    padding, flip = state.pop("crop_padding", 0), state.pop("flip", False)
    state["settings_"] = ConstrainedSettings(crop_padding=padding, flip=flip)
    del state["callback_options_"]


@stable_name("Net", "AugmentingNet")
class ConstrainedNet(Net):
    """Follows a schedule of learning rates. The limit is one of its callbacks."""

    settings_ = ConstrainedSettings()
    _upgrades = {1: Upgrade(step=_upgrade_net)}

    def learn(self, data: ArrayDataset) -> ArrayDataset | None:
        settings, train, valid = self.settings_, data, None
        uses_held_out = settings.calibrate or self.needs_held_out_rows
        if settings.early_stopping or (uses_held_out and not settings.streaming):
            train, valid = data.split(settings.validation_fraction, self.rng_)
        best = KeepBest(Patience(settings.n_iter_no_change))
        stoppers = [best] if settings.early_stopping else []
        self.run([(train, valid)] * settings.max_epochs, [_EpochRates(), *stoppers])
        if settings.callbacks:
            # One of them may have changed the weights after the last projection.
            constraint = dict(self.callbacks_)[CONSTRAINT]
            constraint.on_train_begin(self)
            constraint.on_train_end(self)
        return valid

    def batches(self, data: ArrayDataset, training: bool) -> Iterator[Batch]:
        padding, flip = self.settings_.crop_padding, self.settings_.flip
        # Pooling and convolution are faster with channels last, but a module from
        # elsewhere may call `view`, which that layout breaks.
        reorders = isinstance(self.module_, CONVOLUTIONAL) and len(data.shape) == 3
        for batch in super().batches(data, training):
            inputs, targets = batch
            if training and (padding or flip):
                inputs = crop_and_flip(inputs, padding, flip, self.rng_)
            if reorders:
                inputs = inputs.clone(memory_format=torch.channels_last)
            yield Batch.of(inputs, targets, batch.weights)


class _EpochRates(Callback):
    """Set and record each epoch's learning rate."""

    epoch_ = 0

    def on_epoch_begin(self, net: Net, **kwargs: Any) -> None:
        net.set_learning_rate(net.settings_.rate(self.epoch_))
        net.history.record("lr", net.optimizer_.param_groups[0]["lr"])
        self.epoch_ += 1


def crop_and_flip(
    inputs: torch.Tensor, padding: int, flip: bool, rng: np.random.Generator
) -> torch.Tensor:
    """Shift each (channels, *size) input by up to `padding`; mirror half of them."""
    n_rows, _, *size = inputs.shape
    inputs = F.pad(inputs, [padding] * 2 * len(size))
    for axis, length in enumerate(size, start=2):
        kept = rng.integers(2 * padding + 1, size=(n_rows, 1)) + np.arange(length)
        if flip and axis == inputs.ndim - 1:
            kept = np.where(rng.random((n_rows, 1)) < 0.5, kept[:, ::-1], kept)
        shape = [n_rows, *[1] * (inputs.ndim - 1)]
        shape[axis] = length
        inputs = inputs.take_along_dim(to_device(kept, inputs.device).view(shape), axis)
    return inputs
