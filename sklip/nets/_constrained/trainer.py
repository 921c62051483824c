"""The skorch net that trains a module under a limit on each layer."""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from torch.nn import functional as F

from sklip._base.decision import logits_to_codes
from sklip._base.memory import check_memory
from sklip._base.params import Int, Real, Rule, check_param
from sklip._base.saving import State
from sklip._base.warning import warn_user
from sklip.lipschitz._layers import (
    check_limits,
    dense_norm,
    fetch,
    layer_gains,
    weighted_layers,
)
from sklip.nets._architectures import CONVOLUTIONAL
from sklip.nets._constrained.callbacks import (
    CONSTRAINTS,
    LCC,
    Constraint,
    SpectralDecay,
)
from sklip.nets._constrained.recipes import build_criterion, build_module
from sklip.nets._core import (
    ArrayDataset,
    BaggedMLP,
    BagStopping,
    Batch,
    Net,
    Plan,
    Settings,
    Stopping,
    WeightAverage,
    constant_outputs,
    default_device,
    to_device,
)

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
SCHEDULE = Rule(
    "a dict from epochs to factors",
    lambda schedule: isinstance(schedule, Mapping),
    lambda schedule: {
        check_param("schedule's epoch", epoch, Int(0)): check_param(
            f"schedule[{epoch}]", factor, Real(0)
        )
        for epoch, factor in schedule.items()
    },
)
# A fit may take few steps, so the second moments must adapt within those.
_BETAS = (0.9, 0.95)
_TOLERATED_RISE = 0.025
_TEMPERATURES = 2 ** np.arange(-0.5, 3, 0.25)
# MaxGain's limit holds only approximately, and on one minibatch at a time.
_NEAR_THE_LIMIT = 0.9


@dataclass(frozen=True, kw_only=True)
class ConstrainedSettings(Settings):
    norm: float = 2
    #: Whether the limit is one that a cross-validation tries or has chosen.
    was_searched: bool = False
    spectral_decay: float = 0.0
    schedule: Schedule = "constant"
    calibrate: bool = False
    crop_padding: int = 0
    flip: bool = False

    @classmethod
    def from_params(cls, params: State) -> Self:
        limit = params.get(params.get("limit_name", ""))
        return super().from_params({"limit": limit} | params)

    def rate_factor(self, epoch: int, step: int, n_steps: int) -> float:
        if self.schedule == "constant":
            return 1.0
        if isinstance(self.schedule, str):  # "cosine"
            return (1 + math.cos(math.pi * epoch / self.max_epochs)) / 2
        return math.prod(f for at, f in self.schedule.items() if epoch >= at)


class ConstrainedNet(Net):
    """Trains a module under a limit on each layer, which is one of its callbacks."""

    settings_ = ConstrainedSettings()

    @classmethod
    def parts(cls, architecture: State) -> State:
        is_foreign = architecture.get("module") is not None
        parts = {
            "module": (module := build_module(architecture)),
            "n_bags": architecture.get("n_bags", 1),
            "criterion": build_criterion(architecture),
            "is_stochastic": is_foreign or architecture["dropout"] > 0,
        } | SOLVERS[architecture["solver"]]
        if isinstance(module, BaggedMLP) and architecture["solver"] == "adam":
            parts["optimizer__betas"] = _BETAS
        return parts

    @property
    def constraint(self) -> Constraint:
        return CONSTRAINTS[self.settings_.limit_name]

    def own_callbacks(self, settings: Any) -> list[Any]:
        own: list[Any] = []
        if constraint := CONSTRAINTS.get(settings.limit_name):
            own.append(
                (CONSTRAINT, constraint.callback, (settings.limit, settings.norm))
            )
        if decay := settings.spectral_decay:
            own.append(("sklip_spectral_decay", SpectralDecay, (decay,)))
        return own

    def plan(self, data: ArrayDataset) -> Plan:
        settings, train, valid = self.settings_, data, None
        if settings.crop_padding or settings.flip:
            n_rows = min(self.batch_size, len(data))
            _check_augmentation(data.shape, settings.crop_padding, n_rows)
        if settings.streaming:
            return Plan(data)
        stops, average = settings.early_stopping, None
        rule = Stopping(settings.n_iter_no_change)
        if self.n_bags > 1:
            train, valid = data.deal(self.n_bags, self.rng_)
        elif stops or settings.calibrate or self.needs_held_out_rows:
            train, valid = data.split(settings.validation_fraction, self.rng_)
        if isinstance(self.module_, BaggedMLP):
            if self.module_.codes:
                self.module_.codes.place_knots(data.X)
            # Start from the best constant, which saves the steps that learn it.
            constant = constant_outputs(data, self.n_outputs, self.criterion.kind)
            last: Any = self.module_[-1]
            last.bias.data.copy_(constant, non_blocking=True)
            average = WeightAverage()
            if valid and self.n_bags > 1:
                baseline = self.criterion.of_constant(constant, valid)
                rule = BagStopping(rule.patience, baseline, _TOLERATED_RISE)
        n_epochs, schedule = settings.max_epochs, settings.rate_factor
        return Plan(train, valid, n_epochs, schedule, rule if stops else None, average)

    def validate(self, rows: ArrayDataset) -> float:
        """Bags that will be calibrated are judged at their best temperature.

        They grow overconfident long before they stop learning to tell classes apart.
        """
        is_calibrated = self.settings_.calibrate and self.criterion.kind != "values"
        if self.n_bags == 1 or not is_calibrated:
            return super().validate(rows)
        parts = []

        def step(batch: Batch) -> dict[str, torch.Tensor]:
            result = self.validation_step(batch)
            parts.append((result["y_pred"], batch[1], batch.weights))
            return result

        self.run_single_epoch(self.get_iterator(rows), False, "valid", step)
        logits, *truth = (
            None if one[0] is None else torch.cat(one)
            for one in zip(*parts, strict=True)
        )
        losses = [self.criterion_(logits / t, *truth) for t in _TEMPERATURES.tolist()]
        self.history[-1]["calibrated_loss"] = loss = torch.stack(losses).min().item()
        return loss

    def learn(self, data: ArrayDataset) -> ArrayDataset | None:
        held_out = super().learn(data)
        if self.settings_.callbacks:
            # One of them may have changed the weights after the last projection.
            projection = dict(self.callbacks_)[CONSTRAINT]
            projection.on_train_begin(self)
            projection.on_train_end(self)
        if not self.settings_.streaming and self.criterion_.kind != "values":
            with torch.no_grad(), default_device(self.device):
                self.warn_if_one_class(data)
        return held_out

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
            yield Batch.of(inputs, targets, batch.weights, batch.bags)

    def largest_size(self, inputs: Iterable[torch.Tensor]) -> float:
        """Return the largest norm of a dense layer, or its largest gain on `inputs`."""
        layers, norm = weighted_layers(self.module_), self.settings_.norm
        dense = {name: one.weight for name, one, kind in layers if kind == "linear"}
        if self.constraint is LCC:
            sizes = [dense_norm(one, norm).max() for one in fetch(list(dense.values()))]
        else:
            gains = layer_gains(self.module_, inputs, norm).items()
            sizes = [each.max() for name, each in gains if name in dense]
        return max(map(float, sizes), default=0.0)

    def warn_if_one_class(self, data: ArrayDataset) -> None:
        """Warn if rows of several classes get one prediction, and the limit may be why.

        A limit that a search has found, a loose one, or one that no layer has reached
        is not: one class is then the right answer, as it is for rare classes.
        """
        settings, is_multilabel = self.settings_, self.criterion_.kind == "labels"
        limit = check_limits(settings.limit_name, settings.limit).get("linear")
        if settings.was_searched or not limit or limit >= self.constraint.loose_limit:
            return
        if (data.y == data.y[0]).all():
            return
        first = None
        for inputs, _ in data.batches(self.batch_size):
            codes = logits_to_codes(self.module_(inputs).cpu().numpy(), is_multilabel)
            first = codes[0] if first is None else first
            if np.any(codes != first):
                return
        if self.largest_size([inputs]) < _NEAR_THE_LIMIT * limit:
            return
        what = "set of labels" if is_multilabel else "class"
        warn_user(
            f"With {settings.limit_name}={limit:g}, the net predicts one {what} for "
            "every training row. Raise the limit, or scale up small features."
        )


def _check_augmentation(shape: tuple[int, ...], padding: int, n_rows: int) -> None:
    channels, *size = shape
    if not size:
        raise ValueError(
            "crop_padding and flip need inputs of shape (channels, *size), but the "
            f"rows have shape {shape}. Pass input_shape."
        )
    n_values = channels * math.prod(n + 2 * padding for n in size)
    check_memory(4 * n_rows * n_values, "A padded batch", "Lower crop_padding.")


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
