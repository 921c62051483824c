"""The range of limits worth trying, from the data and a net trained without one."""

import math
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.metrics import pairwise_distances
from torch import nn

from sklip.lipschitz._layers import batch_norm_scale, dense_norm, weighted_layers

_SAMPLE_ROWS = 300
_SAMPLE_VALUES = 10_000_000
_METRICS = {1: "manhattan", 2: "euclidean", math.inf: "chebyshev"}
# The least change of the logits between two rows that tells their classes apart.
_LOGIT_GAP = 4.0
_NARROWEST_RANGE = 4.0


def rival_distance(
    X: Any, codes: np.ndarray, norm: float, rng: np.random.Generator
) -> float:
    """Return a sample's median distance to the nearest row labelled otherwise."""
    size = min(len(codes), _SAMPLE_ROWS, max(_SAMPLE_VALUES // X.shape[1], 20))
    chosen = rng.choice(len(codes), size, replace=False)
    rows = X[chosen].toarray() if sparse.issparse(X) else X[chosen]
    groups = np.unique(codes[chosen], axis=0, return_inverse=True)[1].ravel()
    distances = pairwise_distances(rows.astype(np.float64), metric=_METRICS[norm])
    distances[(groups[:, None] == groups) | (distances == 0)] = np.inf
    nearest = distances.min(axis=1)
    nearest = nearest[np.isfinite(nearest)]
    return float(np.median(nearest)) if nearest.size else 1.0


def layer_norms(module: nn.Module, norm: float) -> list[float]:
    """Return the operator norm of each dense and batch-norm layer."""
    norms = []
    for _, layer, kind in weighted_layers(module):
        weight = layer.weight.detach()
        if kind == "batch_norm":
            size = batch_norm_scale(weight, layer.running_var, layer.eps).abs().max()
        else:
            size = dense_norm(weight, norm)
        norms.append(size.item())
    return norms


def limit_grid(n_limits: int, distance: float, free_norms: list[float]) -> np.ndarray:
    """Return limits in geometric steps, from barely enough to no longer binding.

    Below the lowest, even the product of the layers' norms cannot tell apart two rows
    at `distance`. The highest is the largest of a free net's `free_norms`.
    """
    low = (_LOGIT_GAP / distance) ** (1 / len(free_norms))
    high = max(*free_norms, _NARROWEST_RANGE * low)
    grid = np.geomspace(low, high, n_limits + 1)[1:]
    return np.array([float(f"{limit:.3g}") for limit in grid])
