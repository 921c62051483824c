"""Temperature scaling: one divisor for the logits, fitted to held-out rows."""

import math

import numpy as np
import torch
from scipy.optimize import minimize_scalar

from sklip.nets._core.losses import WeightedLoss

_RANGE = (1e-3, 1e2)


def fit_temperature(
    logits: np.ndarray, codes: np.ndarray, weights: np.ndarray | None
) -> float:
    """Return the temperature of least log loss on class positions or a label matrix."""
    is_matrix = codes.ndim == 2
    # Platt's smoothed targets keep the optimum finite when no row is misclassified.
    doubt = 1 / (len(codes) + 2)
    targets = codes if is_matrix else np.eye(logits.shape[1])[codes]
    n_rivals = 1 if is_matrix else logits.shape[1] - 1
    smoothed = torch.tensor(np.where(targets, 1 - doubt, doubt / n_rivals))
    outputs = torch.tensor(logits, dtype=torch.float64)
    row_weights = None if weights is None else torch.tensor(weights)
    criterion = WeightedLoss("labels" if is_matrix else "classes")

    def loss(log_temperature: float) -> float:
        scaled = outputs / math.exp(log_temperature)
        return criterion(scaled, smoothed, row_weights).item()

    return math.exp(minimize_scalar(loss, bounds=np.log(_RANGE), method="bounded").x)
