"""The loss that goes with each kind of target, and the temperature that lowers it."""

import math
from typing import Literal

import numpy as np
import torch
from scipy.optimize import minimize_scalar
from torch import nn
from torch.nn import functional as F

from sklip.nets._pickle_names import stable_name

TargetKind = Literal["classes", "labels", "values"]

_LOG_TEMPERATURES = np.log([1e-3, 1e2])


@stable_name()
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


def fit_temperature(
    logits: np.ndarray, codes: np.ndarray, weights: np.ndarray | None
) -> float:
    """Return the divisor of least log loss, on class positions or a label matrix."""
    is_matrix = codes.ndim == 2
    # Platt's smoothed targets keep the optimum finite when no row is misclassified.
    smoothing = 1 / (len(codes) + 2)
    targets = codes if is_matrix else np.eye(logits.shape[1])[codes]
    n_others = 1 if is_matrix else logits.shape[1] - 1
    smoothed = torch.tensor(np.where(targets, 1 - smoothing, smoothing / n_others))
    outputs = torch.tensor(logits, dtype=torch.float64)
    row_weights = None if weights is None else torch.tensor(weights)
    criterion = WeightedLoss("labels" if is_matrix else "classes")

    def loss(log_temperature: float) -> float:
        scaled = outputs / math.exp(log_temperature)
        return criterion(scaled, smoothed, row_weights).item()

    return math.exp(minimize_scalar(loss, bounds=_LOG_TEMPERATURES, method="bounded").x)
