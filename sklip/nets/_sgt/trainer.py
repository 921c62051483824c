"""The module of an SGT network, and the skorch net that trains it."""

import copy
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import nn

from sklip._base.saving import State
from sklip._sgt.forest.threads import Threads
from sklip.lipschitz._layers import upload
from sklip.nets._architectures import MLP
from sklip.nets._core import (
    ArrayDataset,
    BagStopping,
    Batch,
    Net,
    Plan,
    Settings,
    Stopping,
    WeightedLoss,
    bag_weights,
    constant_outputs,
    stack_bags,
)
from sklip.nets._sgt.layer import SGTLayer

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


class TreeNetwork(nn.Module):
    """`trees`, then an MLP `head`, which with `passthrough` also sees the quantiles.

    Each bag has a run of the trees and a head of its own. The output is their mean.
    """

    offset: torch.Tensor
    n_bags = 1

    def __init__(self, architecture: State) -> None:
        super().__init__()
        self.n_bags, width = architecture["n_bags"], architecture["n_estimators"]
        self.passthrough = architecture["passthrough"]
        layer = {key: architecture[key] for key in ("max_features", "max_bins")}
        (n_features,) = architecture["input_shape"]
        self.trees = SGTLayer(n_features, self.n_bags * width, **layer)
        self.trees._extra_growth = {"second_order": architecture["second_order"]}
        width += n_features if self.passthrough else 0
        n_outputs, sizes = architecture["n_outputs"], architecture["hidden_layer_sizes"]
        head = partial(MLP, width, n_outputs, sizes, batch_norm=False)
        self.head = stack_bags(head, self.n_bags)
        # The best constant output, which weight decay must not pull towards zero.
        self.register_buffer("offset", torch.zeros(n_outputs))

    def features(self, x: torch.Tensor) -> torch.Tensor:
        """Return the input of the head, with a leading axis if there are bags."""
        outputs, ranks = self.trees(x), None
        if self.passthrough:
            ranks = upload(torch.from_numpy(self.trees._ranks(x)), outputs)
        return self._by_bag(outputs, ranks)

    def _by_bag(self, outputs: torch.Tensor, ranks: Any) -> torch.Tensor:
        if self.n_bags > 1:
            outputs = outputs.unflatten(-1, (self.n_bags, -1)).transpose(0, 1)
        if not self.passthrough:
            return outputs
        ranks = (ranks * _RANK_SCALE).expand(*outputs.shape[:-1], -1)
        return torch.cat([outputs, ranks], dim=-1)

    def without_trees(self) -> nn.Module:
        """Return a copy on the CPU whose inputs are the trees' outputs and ranks."""
        n_trees = self.trees.n_estimators
        twin: Any = copy.deepcopy(self, {id(self.trees): nn.Identity()}).cpu()
        twin.features = lambda x: twin._by_bag(x[:, :n_trees], x[:, n_trees:])
        return twin

    def each_bag(self, x: torch.Tensor) -> torch.Tensor:
        """Return the outputs, with a leading axis if there are bags."""
        return self.head(self.features(x)) + self.offset

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        outputs = self.each_bag(x)
        return outputs.mean(dim=0) if self.n_bags > 1 else outputs


@dataclass(frozen=True, kw_only=True)
class TreeSettings(Settings):
    max_leaf_nodes: int = 32
    grace_period: int = 100
    delta: float = 0.005
    max_memory_mb: float = 40
    leaf_learning_rate: float = 0.4
    dropout: float = 0.0
    n_jobs: int | None = None
    categorical: Sequence[int] = ()


class TreeNet(Net):
    """Trains the head of a `TreeNetwork`. The trees learn in its backward passes."""

    settings_ = TreeSettings()

    @classmethod
    def parts(cls, architecture: State) -> State:
        return {
            "module": TreeNetwork(architecture),
            "n_bags": architecture["n_bags"],
            "criterion": WeightedLoss(architecture["target_kind"]),
            "optimizer": torch.optim.AdamW,
            "optimizer__fused": True,
        }

    @property
    def n_trees(self) -> int:
        """The number of trees in one bag."""
        return self.module_.trees.n_estimators // self.n_bags

    def plan(self, data: ArrayDataset) -> Plan:
        settings = self.settings_
        self._prepare_layer(data)
        if settings.streaming:
            return Plan(data, schedule=lambda *_: _STREAM_RATE)
        constant = constant_outputs(data, self.n_outputs, self.criterion.kind)
        self.module_.offset.copy_(constant)
        train, valid, stops = data, None, settings.early_stopping
        rule = Stopping(settings.n_iter_no_change)
        if self.n_bags > 1:
            train, valid = data.deal(self.n_bags, self.rng_)
        elif stops is True or (stops and self.needs_held_out_rows):
            train, valid = data.split(settings.validation_fraction, self.rng_)
        if valid and self.n_bags > 1 and stops == "auto":
            rule = BagStopping(
                rule.patience, self.criterion.of_constant(constant, valid)
            )
        n_epochs = settings.max_epochs
        return Plan(train, valid, n_epochs, _rise_and_fall, rule if stops else None)

    def learn(self, data: ArrayDataset) -> ArrayDataset | None:
        layer = self.module_.trees
        with Threads(self.settings_.n_jobs) as layer._threads:
            try:
                held_out = super().learn(data)
            finally:
                del layer._threads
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
            skips_zeros=self.n_bags > 1,
        )

    def place(self, data: ArrayDataset) -> ArrayDataset:
        return data.to(torch.device("cpu"))  # Only the trees read the inputs.

    def batches(self, data: ArrayDataset, training: bool) -> Iterator[Batch]:
        for batch in super().batches(data, training):
            others = batch[1], batch.weights, batch.bags
            moved = (
                None if one is None else upload(one, self.device) for one in others
            )
            yield Batch.of(batch[0], *moved)

    def training_outputs(self, batch: Batch) -> torch.Tensor:
        module, layer = self.module_, self.module_.trees
        features = module.features(batch[0])
        kept = self._dropout_mask(features)
        features = features * kept
        outputs = module.head(features) + module.offset
        if layer._extra_growth.get("second_order"):
            with torch.no_grad():
                h = output_curvature(outputs, self.criterion_.kind)
                if (weights := bag_weights(batch, self.n_bags)) is not None:
                    h *= weights.reshape(*h.shape[:-1], -1)
                h = input_curvature(module.head, features, h) * kept.square()
                layer._curvature = h[..., : self.n_trees].movedim(-2, 0)
        return outputs

    def _dropout_mask(self, features: torch.Tensor) -> torch.Tensor:
        """Drop tree outputs by random bytes, which is far quicker than torch's way."""
        size, level = features.numel(), min(round(256 * self.settings_.dropout), 255)
        draws = self.rng_.bit_generator.random_raw(size // 8 + 1).view(np.uint8)
        kept = (draws[:size] >= level) * np.float32(256 / (256 - level))
        kept = kept.reshape(features.shape)
        kept[..., self.n_trees :] = 1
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
    p = outputs.softmax(dim=-1) if kind == "classes" else outputs.sigmoid()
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
