"""The loss that goes with each kind of target."""

from typing import Literal

import torch
from torch import nn
from torch.nn import functional as F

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
