"""The module of an SGT network, and the skorch net that trains it."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import nn

from sklip.nets._architectures import MLP
from sklip.nets._core import Batch, Net, Rows, Step, TargetKind
from sklip.nets._sgt.layer import SGTLayer

# Brings quantiles, which are uniform on an interval of length 1, to a variance of 1.
_RANK_SCALE = 12**0.5
_WARM_UP, _COOL_DOWN = 0.05, 2 / 3


class TreeNetwork(nn.Module):
    """`trees`, then an MLP `head`, which with `passthrough` also sees the quantiles."""

    offset: torch.Tensor

    def __init__(
        self,
        trees: SGTLayer,
        hidden_layer_sizes: Sequence[int],
        n_outputs: int,
        passthrough: bool,
    ) -> None:
        super().__init__()
        self.trees, self.passthrough = trees, passthrough
        width = trees.n_estimators + passthrough * trees.n_features
        self.head = MLP(width, n_outputs, hidden_layer_sizes, batch_norm=False)
        # The best constant output, which weight decay must not pull towards zero.
        self.register_buffer("offset", torch.zeros(n_outputs))

    def features(self, x: torch.Tensor) -> torch.Tensor:
        """Return the input of the head."""
        outputs = self.trees(x)
        if not self.passthrough:
            return outputs
        assert self.trees._trees is not None
        ranks = self.trees._trees.ranks(x.cpu().numpy().astype(np.float64))
        ranks *= _RANK_SCALE
        return torch.cat([outputs, torch.from_numpy(ranks).to(outputs)], dim=1)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.head(self.features(x)) + self.offset


def output_curvature(outputs: torch.Tensor, kind: TargetKind) -> torch.Tensor:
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


def annealed(n_steps: int) -> Iterator[float]:
    """Yield each step's share of the learning rates: a short rise, then a long fall."""
    for step in range(n_steps):
        rise = (step + 1) / (_WARM_UP * n_steps)
        yield min(rise, 1.0, (1 - step / n_steps) / _COOL_DOWN)


class TreeNet(Net):
    """Trains a `TreeNetwork`. Before a run, call `plan` and assign `paces_`."""

    #: Each step takes the next of these times the learning rates.
    paces_: Iterator[float]
    #: If set during a run, its other epochs train on these rows and hold none out.
    all_rows_: Rows | None = None

    def plan(self, rate: float, leaf_rate: float, dropout: float) -> None:
        """Set the peak learning rates of the head and of the leaves, and dropout."""
        self.rates_, self.dropout_ = (rate, leaf_rate), dropout
        self.scheduled_ = self.is_scheduled()

    def __getstate__(self) -> dict[str, Any]:
        # Checkpoint may pickle the net during a run, whose schedule stays behind.
        state = super().__getstate__()
        return {k: v for k, v in state.items() if k not in ("paces_", "all_rows_")}

    def run_single_epoch(
        self, iterator: Any, training: bool, *args: Any, **kwargs: Any
    ) -> None:
        if self.all_rows_ is not None:
            iterator = self.get_iterator(self.all_rows_, True) if training else None
        super().run_single_epoch(iterator, training, *args, **kwargs)

    def train_step(self, batch: Batch, **fit_params: Any) -> Step:
        pace = next(self.paces_)
        self.module_.trees.learning_rate = pace * self.rates_[1]
        if not self.scheduled_:
            self.optimizer_.param_groups[0]["lr"] = pace * self.rates_[0]
        return super().train_step(batch)

    def train_step_single(self, batch: Batch, **fit_params: Any) -> Step:
        module, layer = self.module_, self.module_.trees
        features = module.features(batch[0])
        kept = self._dropout_mask(features)
        features = features * kept
        outputs = module.head(features) + module.offset
        if layer._extra_growth["second_order"]:
            with torch.no_grad():
                h = output_curvature(outputs, self.criterion_.kind)
                if batch.weights is not None:
                    h *= batch.weights.reshape(len(h), -1)
                h = input_curvature(module.head, features, h) * kept.square()
                layer._curvature = h[:, : layer.n_estimators]
        loss = self.criterion_(outputs, batch[1], batch.weights)
        loss.backward()
        return {"loss": loss, "y_pred": outputs.detach()}

    def _dropout_mask(self, features: torch.Tensor) -> torch.Tensor:
        """Drop tree outputs by random bytes, which is far quicker than torch's way."""
        size, level = features.numel(), min(round(256 * self.dropout_), 255)
        draws = self.rng_.bit_generator.random_raw(size // 8 + 1).view(np.uint8)
        kept = (draws[:size] >= level) * np.float32(256 / (256 - level))
        kept = kept.reshape(features.shape)
        kept[:, self.module_.trees.n_estimators :] = 1
        return torch.from_numpy(kept).to(features.device)
