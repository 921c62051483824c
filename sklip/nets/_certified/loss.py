"""A loss on each row's distance from the decision boundary."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from sklip.nets._core import WeightedLoss

# A class that joins a stream starts with a row of zeros, perhaps beside another one.
_LEAST_SQUARED_SLOPE = 1e-4
# From the first step to the last, as shares of the radius.
_SOFTNESS = (0.6, 0.25)
_LAST_SATURATION = 0.5


def distances(logits: Tensor, targets: Tensor, head: Tensor) -> Tensor:
    """Return how far each row is from each boundary; it is negative on the wrong side.

    The hidden layers have slope 1, so a margin's slope is the length of its row of the
    last matrix, `head`. A row's own class is infinitely far.
    """
    squares = head.square().sum(1)
    if targets.ndim == 2:
        margins = logits.where(targets > 0, -logits)
        return margins * (squares + _LEAST_SQUARED_SLOPE).rsqrt()
    own = targets[:, None]
    squares = squares[own] + squares - 2 * head[targets] @ head.T
    inverse_slopes = (squares.clamp(min=0) + _LEAST_SQUARED_SLOPE).rsqrt()
    return ((logits.gather(1, own) - logits) * inverse_slopes).scatter(
        1, own, torch.inf
    )


class MarginLoss(WeightedLoss):
    """The log loss of being further than `radius` from every boundary.

    It sharpens as `progress` goes from 0 to 1. If it `levels_off`, it also flattens for
    rows that are far from certified. It then comes near a count of such rows, and stops
    trading many near misses for one hopeless row.
    """

    radius: float | Tensor = 1.0
    progress, levels_off = 0.0, False
    #: The last layer, in a tuple so that its weights do not count as this module's.
    head: tuple[nn.Linear, ...] = ()

    def forward(
        self, outputs: Tensor, targets: Tensor, weights: Tensor | None = None
    ) -> Tensor:
        losses = self.entries(outputs, targets)
        return (losses if weights is None else losses * weights).sum() / len(outputs)

    def entries(self, outputs: Tensor, targets: Tensor) -> Tensor:
        first, last = _SOFTNESS
        softness = first + (last - first) * self.progress
        found = distances(outputs, targets, self.head[0].weight)
        shortfalls = (1 - found / self.radius) / softness
        if self.kind == "labels":
            # Levelling off would give up on every rare label.
            return F.softplus(shortfalls)
        losses = shortfalls.scatter(1, targets[:, None], 0.0).logsumexp(1)
        saturation = _LAST_SATURATION * self.progress * self.levels_off
        return -(-saturation * losses).expm1() / saturation if saturation else losses
