"""The skorch net that trains an SGT network: its schedule, and when it stops."""

import itertools
import math
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from skorch.callbacks import Callback

from sklip._common.formats import State, Upgrade
from sklip._common.params import check_bool, check_int, check_option, check_real
from sklip.nets._core import (
    ArrayDataset,
    Batch,
    KeepBest,
    Net,
    Patience,
    Settings,
    parameter,
)
from sklip.nets._sgt.network import constant_outputs, input_curvature, output_curvature

# The shares of a fit's steps in which the learning rates rise, and fall.
_WARM_UP, _DECAY = 0.05, 2 / 3
# The rates of a stream never fall, so they stay at this share of their peak.
_STREAM_RATE = 0.3
# Later passes over the same rows add nothing to the evidence for a split.
_FRESH_PASSES = 3
# Trees that gather about this many rows in a fit have found most of their splits, so
# on large data only one batch in two or three goes into the histograms.
_ROWS_TO_GATHER, _LONGEST_STRIDE = 60_000, 3
# Fewer rows have none to spare, and more are passed over too seldom to be memorised.
_SIZES_TO_VALIDATE = range(250, 20_001)
_FEWEST_HELD_OUT = 50
# A fit has overfitted once it gives back this share of its best gain over a constant.
_TOLERATED_LOSS = 0.3
# The best of several epochs beats a constant by about this share even on noise.
_CHANCE_GAIN = 0.015


def _check_stopping(name: str, value: Any) -> bool | str:
    is_text = isinstance(value, str)
    return check_option(name, value, ["auto"]) if is_text else check_bool(name, value)


@dataclass(frozen=True, kw_only=True)
class TreeSettings(Settings):
    max_leaf_nodes: int = parameter(32, check_int, 2)
    grace_period: int = parameter(100, check_int, 1)
    delta: float = parameter(0.005, check_real, 0, 1)
    max_memory_mb: float = parameter(40, check_real, 0)
    leaf_learning_rate: float = parameter(0.4, check_real, 0, closed="left")
    dropout: float = parameter(0.0, check_real, 0, 1, closed="left")
    early_stopping: bool | str = parameter(False, _check_stopping)
    categorical: Sequence[int] = ()
    #: The rows of all chunks so far, this one included.
    n_rows_seen: int = 0


def _upgrade_net(state: State) -> None:
    state["settings_"] = TreeSettings(dropout=state.pop("dropout_", 0.0))
    for name in ("rates_", "scheduled_"):
        state.pop(name, None)


class TreeNet(Net):
    """Trains the head of a `TreeNetwork`. The trees learn in its backward passes."""

    settings_ = TreeSettings()
    _upgrades = {1: Upgrade(step=_upgrade_net)}

    def learn(self, data: ArrayDataset) -> ArrayDataset | None:
        settings, module = self.settings_, self.module_
        self._prepare_layer(data)
        if settings.streaming:
            self.run([(data, None)], [_StepRates(itertools.repeat(_STREAM_RATE))])
            return None
        module.offset.copy_(constant_outputs(data, self.n_outputs, self.criterion.kind))
        # Rows are held out for none, half or all of the epochs.
        n_epochs, fraction = settings.max_epochs, settings.validation_fraction
        n_validated = n_epochs if settings.early_stopping else 0
        if settings.early_stopping == "auto" and not self.needs_held_out_rows:
            is_at_risk = len(data) in _SIZES_TO_VALIDATE and n_epochs >= 4
            n_validated = n_epochs // 2 if is_at_risk else 0
            fraction = max(fraction, _FEWEST_HELD_OUT / len(data))
        train, valid = data.split(fraction, self.rng_) if n_validated else (data, None)
        epochs = [(train, valid)] * n_validated
        epochs += [(data, None)] * (n_epochs - n_validated)
        n_steps = sum(math.ceil(len(rows) / self.batch_size) for rows, _ in epochs)
        callbacks: list[Callback] = [_StepRates(_warm_up_and_decay(n_steps))]
        if n_validated == n_epochs:
            callbacks.append(KeepBest(Patience(settings.n_iter_no_change)))
        elif n_validated:
            callbacks.append(_StopIfOverfitting(n_validated))
        self.run(epochs, callbacks)
        module.trees._drop_histograms()
        return valid

    def _prepare_layer(self, data: ArrayDataset) -> None:
        settings, layer = self.settings_, self.module_.trees
        for name in ("max_leaf_nodes", "grace_period", "delta", "max_memory_mb"):
            setattr(layer, name, getattr(settings, name))
        n_to_see = settings.n_rows_seen * settings.max_epochs
        stride = min(max(round(n_to_see / _ROWS_TO_GATHER), 1), _LONGEST_STRIDE)
        layer._prepare(
            data.X,
            list(settings.categorical),
            self.rng_,
            horizon=math.inf if settings.streaming else _FRESH_PASSES * len(data),
            stride=stride if settings.leaf_learning_rate else 1,
        )

    def training_outputs(self, batch: Batch) -> torch.Tensor:
        module, layer = self.module_, self.module_.trees
        features = module.features(batch[0])
        kept = self._dropout_mask(features)
        features = features * kept
        outputs = module.head(features) + module.offset
        if layer._extra_growth.get("second_order"):
            with torch.no_grad():
                h = output_curvature(outputs, self.criterion_.kind)
                if batch.weights is not None:
                    h *= batch.weights.reshape(len(h), -1)
                h = input_curvature(module.head, features, h) * kept.square()
                layer._curvature = h[:, : layer.n_estimators]
        return outputs

    def _dropout_mask(self, features: torch.Tensor) -> torch.Tensor:
        """Drop tree outputs by random bytes, which is far quicker than torch's way."""
        size, level = features.numel(), min(round(256 * self.settings_.dropout), 255)
        draws = self.rng_.bit_generator.random_raw(size // 8 + 1).view(np.uint8)
        kept = (draws[:size] >= level) * np.float32(256 / (256 - level))
        kept = kept.reshape(features.shape)
        kept[:, self.module_.trees.n_estimators :] = 1
        return torch.from_numpy(kept).to(features.device)

    def module_state(self, *, caches: bool) -> State:
        with nullcontext() if caches else self.module_.trees._without_histograms():
            return self.module_.state_dict()

    def get_state(self, *, caches: bool = True) -> State:
        # A column that was blank when the module was built may have changed its kind.
        columns = list(self.module_.trees.categorical_features)
        return super().get_state(caches=caches) | {"categorical": columns}

    def set_state(self, state: State) -> None:
        self.module_.trees.categorical_features = list(state["categorical"])
        super().set_state(state)


def _warm_up_and_decay(n_steps: int) -> Iterator[float]:
    for step in range(n_steps):
        rise = (step + 1) / (_WARM_UP * n_steps)
        yield min(rise, 1.0, (1 - step / n_steps) / _DECAY)


class _StepRates(Callback):
    """Give each step the next of `factors` times the peak rates of head and leaves."""

    def __init__(self, factors: Iterator[float]) -> None:
        self.factors = factors

    def on_batch_begin(self, net: Net, training: bool, **kwargs: Any) -> None:
        if training:
            factor = next(self.factors)
            net.module_.trees.learning_rate = factor * net.settings_.leaf_learning_rate
            net.set_learning_rate(factor * net.settings_.learning_rate)


class _StopIfOverfitting(KeepBest):
    """After `n_epochs`, end at the best of them if the net is overfitting badly.

    Held-out log loss often rises a little while accuracy still improves. So the rise is
    measured against what there was to learn, which on noise is nothing.
    """

    def __init__(self, n_epochs: int) -> None:
        super().__init__(Patience(math.inf))
        self.n_epochs = n_epochs

    def on_epoch_end(self, net: Net, **kwargs: Any) -> None:
        if (valid := kwargs["dataset_valid"]) is None:
            return
        super().on_epoch_end(net)
        if len(net.history) == self.n_epochs:
            batch, best = valid.take(np.arange(len(valid))), self.patience.best_loss
            constant = net.module_.offset.expand(len(valid), -1)
            baseline = float(net.criterion_(constant, batch[1], batch.weights))
            gain = (1 - _CHANCE_GAIN) * baseline - best
            if net.history[-1]["valid_loss"] - best > _TOLERATED_LOSS * gain:
                net.module_.load_state_dict(self.best_)
                net.stop()

    def on_train_end(self, net: Net, **kwargs: Any) -> None:
        """Keep the last epoch."""
