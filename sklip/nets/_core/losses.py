"""The loss that goes with each kind of target."""

import copy
import inspect
from functools import partial
from typing import Any, Literal

import numpy as np
import torch
from scipy import special
from torch import nn
from torch.nn import functional as F

from sklip.nets._core.batches import ArrayDataset, to_device
from sklip.nets._core.devices import CPU

TargetKind = Literal["classes", "labels", "values"]


class WeightedLoss(nn.Module):
    """Log loss or half the squared error: summed over outputs, averaged over rows.

    So `n_rows` times the gradient is "prediction minus target" for every `kind`.
    """

    def __init__(self, kind: TargetKind) -> None:
        super().__init__()
        self.kind = kind

    def forward(
        self,
        outputs: torch.Tensor,
        targets: torch.Tensor,
        weights: torch.Tensor | None = None,
    ) -> torch.Tensor:
        if self.kind == "classes" and weights is None:
            return F.cross_entropy(outputs, targets)
        losses = self.entries(outputs, targets)
        return (losses if weights is None else losses * weights).sum() / len(outputs)

    def entries(self, outputs: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        """Return the loss of each entry of `targets`."""
        if self.kind == "classes":
            return F.cross_entropy(outputs, targets, reduction="none")
        if self.kind == "labels":
            return F.binary_cross_entropy_with_logits(
                outputs, targets.to(outputs.dtype), reduction="none"
            )
        return 0.5 * (outputs - targets).square()

    def of_constant(self, outputs: torch.Tensor, data: ArrayDataset) -> float:
        """Return the loss of giving every row of `data` the same `outputs`."""
        arrays = (a if a is None else to_device(a, CPU) for a in (data.y, data.weights))
        return float(self(outputs.expand(len(data), -1), *arrays))


class UserLoss(WeightedLoss):
    """A loss that a user gave as a class, an instance or a function, with weights."""

    def __init__(self, kind: TargetKind, loss: Any, arguments: dict[str, Any]) -> None:
        super().__init__(kind)
        is_module = isinstance(loss, nn.Module)
        if is_module and arguments:
            raise ValueError(
                f"criterion__{next(iter(arguments))} cannot reach a loss that has been "
                f"made. Pass its class, {type(loss).__name__}, as criterion."
            )
        if is_module:
            loss = copy.deepcopy(loss)
        elif isinstance(getattr(loss, "func", loss), type):
            loss = loss(**arguments)
        elif arguments:
            loss = partial(loss, **arguments)
        self.loss = loss
        if any(one.requires_grad for one in self.parameters()):
            raise ValueError("criterion must have no parameters to learn.")
        self.float()

    def forward(
        self,
        outputs: torch.Tensor,
        targets: torch.Tensor,
        weights: torch.Tensor | None = None,
    ) -> torch.Tensor:
        if self.kind == "labels":
            targets = targets.to(outputs.dtype)
        function = getattr(self.loss, "func", self.loss)
        if isinstance(function, nn.NLLLoss) or function is F.nll_loss:
            outputs = outputs.log_softmax(dim=1)  # It changes no log-probabilities.
        if weights is None:
            losses = self.loss(outputs, targets)
            return losses.mean() if losses.ndim else losses
        loss, reduction = self._unreduced()
        losses = loss(outputs, targets)
        n_rows, weights = len(outputs), weights.reshape(len(outputs), -1)
        # For labels, weights may differ within a row.
        is_enough = weights.shape[1] == 1 or losses.shape == weights.shape
        if losses.shape[:1] != (n_rows,) or not is_enough:
            raise ValueError(
                "Unknown labels, sample_weight and class_weight need a criterion that "
                "has a reduction, or returns a loss for each target, of shape "
                f"{tuple(targets.shape)}. This one returned shape "
                f"{tuple(losses.shape)}."
            )
        weighted = losses.reshape(n_rows, -1) * weights
        return weighted.sum() if reduction == "sum" else weighted.mean()

    def _unreduced(self) -> tuple[Any, str]:
        """Return the loss with its reduction turned off if it has one, and that."""
        if hasattr(self.loss, "reduction"):
            loss = copy.copy(self.loss)
            loss.reduction = "none"
            return loss, self.loss.reduction
        if option := inspect.signature(self.loss).parameters.get("reduction"):
            return partial(self.loss, reduction="none"), option.default
        return self.loss, "mean"


def constant_outputs(data: ArrayDataset, n_outputs: int, kind: str) -> torch.Tensor:
    """Return the outputs that fit `data` best without looking at their features."""
    y, each = data.y, data.entry_weights()
    if kind == "classes":
        counts = np.bincount(y, each, minlength=n_outputs) + 0.5
        outputs = np.log(counts / counts.sum())
    elif kind == "labels":
        on = np.einsum("ij,ij->j", each, y, dtype=np.float64)
        outputs = special.logit((on + 0.5) / (each.sum(axis=0, dtype=np.float64) + 1))
    else:
        outputs = np.zeros(n_outputs)  # Targets are standardised.
    return torch.from_numpy(outputs).float()
