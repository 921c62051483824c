"""The module of an SGT network, and the derivatives that pass back through it."""

import numpy as np
import torch
from scipy import special
from torch import nn

from sklip._common.formats import State
from sklip.nets._architectures import MLP
from sklip.nets._core import ArrayDataset
from sklip.nets._sgt.layer import SGTLayer

# Brings quantiles, which are uniform on an interval of length 1, to a variance of 1.
_RANK_SCALE = 12**0.5


class TreeNetwork(nn.Module):
    """`trees`, then an MLP `head`, which with `passthrough` also sees the quantiles."""

    offset: torch.Tensor

    def __init__(self, blueprint: State) -> None:
        super().__init__()
        self.trees = SGTLayer(**blueprint["layer"])
        self.trees._extra_growth = {"second_order": blueprint["second_order"]}
        self.passthrough, n_outputs = blueprint["passthrough"], blueprint["n_outputs"]
        n_ranks = self.trees.n_features if self.passthrough else 0
        width, sizes = (
            self.trees.n_estimators + n_ranks,
            blueprint["hidden_layer_sizes"],
        )
        self.head = MLP(width, n_outputs, sizes, batch_norm=False)
        # The best constant output, which weight decay must not pull towards zero.
        self.register_buffer("offset", torch.zeros(n_outputs))

    def features(self, x: torch.Tensor) -> torch.Tensor:
        """Return the input of the head."""
        outputs = self.trees(x)
        if not self.passthrough:
            return outputs
        ranks = self.trees._ranks(x)
        ranks *= _RANK_SCALE
        return torch.cat([outputs, torch.from_numpy(ranks).to(outputs)], dim=1)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.head(self.features(x)) + self.offset


def constant_outputs(data: ArrayDataset, n_outputs: int, kind: str) -> torch.Tensor:
    """Return the outputs that fit `data` best without looking at their features."""
    y, weights = data.y, np.float32(1) if data.weights is None else data.weights
    assert y is not None
    each = np.broadcast_to(weights, y.shape)
    if kind == "classes":
        counts = np.bincount(y, each, minlength=n_outputs) + 0.5
        outputs = np.log(counts / counts.sum())
    elif kind == "labels":
        on = np.einsum("ij,ij->j", each, y, dtype=np.float64)
        outputs = special.logit((on + 0.5) / (each.sum(axis=0, dtype=np.float64) + 1))
    else:
        outputs = np.zeros(n_outputs)  # Targets are standardised.
    return torch.from_numpy(outputs).float()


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
