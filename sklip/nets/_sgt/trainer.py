"""The module of an SGT network, and the skorch net that trains it."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import nn

from sklip._base.saving import State
from sklip.lipschitz._layers import upload
from sklip.nets._architectures import MLP
from sklip.nets._core import (
    ArrayDataset,
    Batch,
    Net,
    Plan,
    Refit,
    Settings,
    Stopping,
    WeightedLoss,
    constant_outputs,
)
from sklip.nets._sgt.layer import SGTLayer

#: The parameters that the layer of trees is built from.
LAYER_KEYS = ("n_estimators", "max_features", "max_bins")
# Brings quantiles, which are uniform on an interval of length 1, to a variance of 1.
_RANK_SCALE = 12**0.5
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


class TreeNetwork(nn.Module):
    """`trees`, then an MLP `head`, which with `passthrough` also sees the quantiles."""

    offset: torch.Tensor

    def __init__(self, architecture: State) -> None:
        super().__init__()
        layer = {key: architecture[key] for key in LAYER_KEYS}
        self.trees = SGTLayer(*architecture["input_shape"], **layer)
        self.trees._extra_growth = {"second_order": architecture["second_order"]}
        self.passthrough, n_outputs = (
            architecture["passthrough"],
            architecture["n_outputs"],
        )
        n_ranks = self.trees.n_features if self.passthrough else 0
        width, sizes = self.trees.n_estimators, architecture["hidden_layer_sizes"]
        self.head = MLP(width + n_ranks, n_outputs, sizes, batch_norm=False)
        # The best constant output, which weight decay must not pull towards zero.
        self.register_buffer("offset", torch.zeros(n_outputs))

    def features(self, x: torch.Tensor) -> torch.Tensor:
        """Return the input of the head."""
        outputs = self.trees(x)
        if not self.passthrough:
            return outputs
        ranks = self.trees._ranks(x)
        ranks *= _RANK_SCALE
        return torch.cat([outputs, upload(torch.from_numpy(ranks), outputs)], dim=1)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.head(self.features(x)) + self.offset


@dataclass(frozen=True, kw_only=True)
class TreeSettings(Settings):
    max_leaf_nodes: int = 32
    grace_period: int = 100
    delta: float = 0.005
    max_memory_mb: float = 40
    leaf_learning_rate: float = 0.4
    dropout: float = 0.0
    categorical: Sequence[int] = ()


class TreeNet(Net):
    """Trains the head of a `TreeNetwork`. The trees learn in its backward passes."""

    settings_ = TreeSettings()

    @classmethod
    def parts(cls, architecture: State) -> State:
        return {
            "module": TreeNetwork(architecture),
            "criterion": WeightedLoss(architecture["target_kind"]),
            "optimizer": torch.optim.AdamW,
            "optimizer__fused": True,
        }

    def plan(self, data: ArrayDataset) -> Plan:
        settings, offset = self.settings_, self.module_.offset
        self._prepare_layer(data)
        if settings.streaming:
            return Plan(data, schedule=lambda *_: _STREAM_RATE)
        offset.copy_(constant_outputs(data, self.n_outputs, self.criterion.kind))
        n_epochs, fraction = settings.max_epochs, settings.validation_fraction
        is_auto = settings.early_stopping == "auto" and not self.needs_held_out_rows
        is_at_risk = len(data) in _SIZES_TO_VALIDATE and n_epochs >= 4
        if not settings.early_stopping or (is_auto and not is_at_risk):
            return Plan(data, None, n_epochs, _rise_and_fall)
        if not is_auto:
            rule = Stopping(settings.n_iter_no_change)
            return Plan(
                *data.split(fraction, self.rng_), n_epochs, _rise_and_fall, rule
            )
        train, valid = data.split(
            max(fraction, _FEWEST_HELD_OUT / len(data)), self.rng_
        )
        batch = valid.take(np.arange(len(valid)))
        baseline = self.criterion_(
            offset.expand(len(valid), -1), batch[1], batch.weights
        )
        half, rule = n_epochs // 2, Stopping(math.inf)
        refit = Refit(data, n_epochs - half, partial(_is_not_overfitted, baseline))
        return Plan(train, valid, half, _rise_and_fall, rule, refit)

    def learn(self, data: ArrayDataset) -> ArrayDataset | None:
        held_out = super().learn(data)
        if not self.settings_.streaming:
            self.drop_statistics()
        return held_out

    def scale_rate(self, factor: float) -> None:
        super().scale_rate(factor)
        # The trees shorten their own step for a short batch.
        factor *= self.settings_.rate_share
        self.module_.trees.learning_rate = factor * self.settings_.leaf_learning_rate

    def drop_statistics(self) -> None:
        """Drop the histograms, which only growth would use."""
        if trees := self.module_.trees._trees:
            trees.forest.drop_histograms()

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

    def place(self, data: ArrayDataset) -> ArrayDataset:
        return data.to(torch.device("cpu"))  # Only the trees read the inputs.

    def batches(self, data: ArrayDataset, training: bool) -> Iterator[Batch]:
        for batch in super().batches(data, training):
            weights = (
                None if batch.weights is None else upload(batch.weights, self.device)
            )
            yield Batch.of(batch[0], upload(batch[1], self.device), weights)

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
        return upload(torch.from_numpy(kept), features.device)

    def module_state(self, *, caches: bool) -> State:
        self.module_.trees._saves_histograms = caches
        try:
            return self.module_.state_dict()
        finally:
            del self.module_.trees._saves_histograms  # Back to the class's default.

    def set_state(self, state: State) -> None:
        # A column that was blank when the module was built may have changed its kind.
        *_, columns = state["module"]["trees._extra_state"]["shape"]
        self.module_.trees.categorical_features = list(columns)
        super().set_state(state)


def output_curvature(outputs: torch.Tensor, kind: str) -> torch.Tensor:
    """Return the second derivative of a row's loss in each of its outputs."""
    if kind == "values":
        return torch.ones_like(outputs)
    p = outputs.softmax(dim=1) if kind == "classes" else outputs.sigmoid()
    return p * (1 - p)


def input_curvature(
    head: nn.Sequential, inputs: torch.Tensor, curvature: torch.Tensor
) -> torch.Tensor:
    """Pass second derivatives back from the outputs of `head` to its `inputs`.

    Mixed derivatives are dropped: a dense layer passes h W^2, and a ReLU passes h where
    it is active.
    """
    activations = [inputs]
    for layer in head:
        activations.append(layer(activations[-1]))
    for layer, output in zip(reversed(head), reversed(activations), strict=False):
        if isinstance(layer, nn.Linear):
            curvature = curvature @ layer.weight.square()
        else:
            curvature = curvature * (output > 0)
    return curvature


def _rise_and_fall(epoch: int, step: int, n_steps: int) -> float:
    return min((step + 1) / (_WARM_UP * n_steps), 1.0, (1 - step / n_steps) / _DECAY)


def _is_not_overfitted(baseline: torch.Tensor, best: float, last: float) -> bool:
    """Compare the held-out loss's rise with its best gain over a constant's loss.

    Held-out log loss often rises a little while accuracy still improves. So the rise is
    measured against what there was to learn, which on noise is nothing.
    """
    gain = (1 - _CHANCE_GAIN) * float(baseline) - best
    return last - best <= _TOLERATED_LOSS * gain
