"""One SVM update of a ReLU net: the shortest step that improves a batch's margins.

A margin is a signed combination of one example's logits, and J is its gradient in the
weights. The step minimises ``|dw|^2 / 2 + C sum(xi)`` subject to ``<dw, J> >= b - xi``
for each margin with target b (Shawe-Taylor, 2018).
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from sklip.lipschitz._layers import fetch, upload
from sklip.nets._core import non_finite_error
from sklip.pacbayes._solver import solve_matrix

_DELTA = 0.01  # The failure probability of the shortfall bound.
_SMALLEST_RADIUS = 1e-3  # The bound holds for steps within this times a power of two.
_UPDATES_PER_MARGIN = 20


@dataclass(frozen=True)
class Margins:
    """Each example's margins, and the signs with which the logits enter them."""

    values: Tensor  # Of shape (n_examples, n_margins).
    signs: Tensor  # Of shape (n_examples, n_logits).

    @classmethod
    def of(cls, logits: Tensor, targets: Tensor, multi_class: str) -> "Margins":
        """Return a margin for each logit, or one against the strongest rival class."""
        n_logits = logits.shape[1]
        own = targets if targets.ndim == 2 else F.one_hot(targets, n_logits)
        if targets.ndim == 2 or (multi_class == "ovr" and n_logits > 2):
            signs = 2 * own.to(logits.dtype) - 1
            return cls(signs * logits, signs)
        rivals = logits.masked_fill(own.bool(), -math.inf).argmax(dim=1)
        signs = (own - F.one_hot(rivals, n_logits)).to(logits.dtype)
        return cls((signs * logits).sum(dim=1, keepdim=True), signs)

    def hinge(self, weights: Tensor | None) -> Tensor:
        """Return the hinge loss, summed over margins and averaged over examples."""
        losses = (1 - self.values).clamp(min=0)
        if weights is not None:
            losses = losses * weights.reshape(len(losses), -1)
        return losses.sum() / len(losses)

    def directions(self, examples: Tensor, columns: Tensor) -> Tensor:
        """Return the derivatives of the chosen margins in their examples' logits."""
        signs = self.signs[examples]
        if self.values.shape[1] == 1:
            return signs
        return signs * F.one_hot(columns, signs.shape[1])


def forward(layers: Sequence[nn.Linear], X: Tensor) -> tuple[list[Tensor], Tensor]:
    """Return each layer's input, and the logits."""
    inputs = [X]
    for layer in layers[:-1]:
        inputs.append(F.linear(inputs[-1], layer.weight, layer.bias).relu_())
    return inputs, F.linear(inputs[-1], layers[-1].weight, layers[-1].bias)


class Gradients:
    """The gradients of many margins, which are never formed.

    In a dense layer a gradient is the outer product of the layer's input and the
    derivative in its output, so inner products factor into those of the two. Frozen
    parameters are left out, so the others take the whole step.
    """

    def __init__(
        self,
        layers: Sequence[nn.Linear],
        inputs: list[Tensor],
        examples: Tensor,
        directions: Tensor,
    ) -> None:
        self.layers = layers
        # An example with several margins enters the inputs' products only once.
        distinct, self.owner = examples.unique_consecutive(return_inverse=True)
        self.inputs = [one[distinct] for one in inputs]
        self.derivatives = [directions]
        for layer, below in zip(layers[:0:-1], self.inputs[:0:-1], strict=True):
            active = below.sign()[self.owner]
            self.derivatives.insert(
                0, (self.derivatives[0] @ layer.weight).mul_(active)
            )

    def gram(self) -> Tensor:
        """Return the inner products of all pairs of gradients."""
        total = self.derivatives[0].new_zeros(len(self.owner), len(self.owner))
        for layer, A, D in zip(self.layers, self.inputs, self.derivatives, strict=True):
            products = (
                A @ A.T if layer.weight.requires_grad else A.new_zeros(len(A), len(A))
            )
            if layer.bias.requires_grad:
                products.add_(1)  # The bias is a weight on a constant input.
            if len(A) < len(D):
                products = products.index_select(1, self.owner)[self.owner]
            total.addcmul_(products, D @ D.T)
        return total

    def add_to_layers(self, coef: Tensor) -> None:
        """Add the gradients, weighted by `coef`, to the layers' parameters."""
        for layer, A, D in zip(self.layers, self.inputs, self.derivatives, strict=True):
            summed = D.new_zeros(len(A), D.shape[1])
            summed.index_add_(0, self.owner, coef[:, None] * D)
            if layer.weight.requires_grad:
                layer.weight.addmm_(summed.T, A)
            if layer.bias.requires_grad:
                layer.bias.add_(summed.sum(dim=0))


@dataclass(frozen=True)
class Update:
    """A solved step, ``sum(alpha * gradients)``, and how well it should carry over."""

    gradients: Gradients
    alpha: Tensor
    bound_term: float
    shortfall_bound: float


def solve_update(
    layers: Sequence[nn.Linear],
    inputs: list[Tensor],
    margins: Margins,
    costs: Tensor,
    *,
    epsilon: float,
    residual: bool,
    seed: int,
) -> Update | None:
    """Return the step for a batch, or None if no margin has a target.

    `costs` holds C for each margin, or 0 for that of an unknown label. Residual targets
    ask each margin below 1 to rise by what it lacks, up to `epsilon`; otherwise every
    margin is asked for `epsilon`.
    """
    wanted = epsilon * costs.sign()
    if residual:
        wanted = torch.minimum(wanted, 1 - margins.values)
    examples, columns = (wanted > 0).nonzero(as_tuple=True)
    if not len(examples):
        return None
    directions = margins.directions(examples, columns)
    gradients = Gradients(layers, inputs, examples, directions)
    parts = gradients.gram(), wanted[examples, columns], costs[examples, columns]
    n_known = costs.sign().sum(dim=1)
    G, b, upper, known = (one.double().numpy() for one in fetch((*parts, n_known)))
    if not G.trace():  # Every layer is frozen.
        return None
    if not math.isfinite(G.trace()):
        raise non_finite_error("The gradients overflowed")
    alpha = solve_matrix(G, b, upper, 0.01 * epsilon, _UPDATES_PER_MARGIN, seed)
    # Not BLAS, whose threads would fight torch's.
    gains = np.einsum("ij,j->i", G, alpha)
    term, bound = shortfall_bound(
        math.sqrt(max(alpha @ gains, 0)),
        float(G.trace()),
        float(np.maximum(b - gains, 0).sum()),
        epsilon,
        len(known),
        known.mean(),
    )
    return Update(gradients, upload(torch.from_numpy(alpha), wanted), term, bound)


def shortfall_bound(
    length: float,
    trace: float,
    slack: float,
    epsilon: float,
    n_examples: int,
    n_margins: float,
) -> tuple[float, float]:
    """Return the complexity term of a step, and its Rademacher bound.

    The bound is on the share of `epsilon` by which the step misses the targets of a new
    example, to first order. It needs a radius fixed in advance, so it takes the first
    of a doubling sequence that holds the step, and shares delta among them.
    """
    per_length = math.sqrt(trace / n_margins) / (epsilon * n_examples)
    k = math.ceil(math.log2(max(length / _SMALLEST_RADIUS, 1)))
    delta = _DELTA / ((k + 1) * (k + 2))
    return length * per_length, (
        slack / (epsilon * n_examples * n_margins)
        + 2 * _SMALLEST_RADIUS * 2**k * per_length
        + 3 * math.sqrt(math.log(2 / delta) / (2 * n_examples))
    )
