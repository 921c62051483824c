"""When an SGT network stops early, and the snapshots that it goes back to."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from scipy import special

from sklip.nets._core import KeepBest, Net, Rows, TargetKind
from sklip.nets._sgt.layer import SGTLayer

# A fit has overfitted once it gives back this share of its best gain over a constant.
_TOLERATED_LOSS = 0.3
# The best of several epochs beats a constant by about this share even on noise.
_CHANCE_GAIN = 0.015


def constant_outputs(rows: Rows, n_outputs: int, kind: TargetKind) -> torch.Tensor:
    """Return the outputs that fit `rows` best without looking at their features."""
    y, weights = rows.y, np.float32(1) if rows.weights is None else rows.weights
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


def drop_histograms(layer: SGTLayer) -> None:
    """Free the statistics that only further growth would use."""
    layer._trees = layer._trees and layer._trees.without_histograms()


@contextmanager
def without_histograms(layer: SGTLayer) -> Iterator[None]:
    """Let a block save the layer without its histograms, which are most of its size."""
    trees = layer._trees
    drop_histograms(layer)
    try:
        yield
    finally:
        layer._trees = trees


class KeepBestTrees(KeepBest):
    """Early stopping whose snapshots leave the histograms out."""

    def snapshot(self, net: Net) -> Any:
        with without_histograms(net.module_.trees):
            return super().snapshot(net)


class OverfitGuard(KeepBestTrees):
    """After `n_epochs`, end at the best epoch if overfitting, or go on with all `rows`.

    Held-out log loss often rises a little while accuracy still improves. So the rise is
    measured against what there was to learn, which on noise is nothing.
    """

    def __init__(self, rows: Rows, n_epochs: int) -> None:
        super().__init__(patience=n_epochs + 1)
        self.rows, self.n_epochs = rows, n_epochs

    def on_epoch_end(self, net: Net, **kwargs: Any) -> None:
        if len(net.history) <= self.n_epochs:
            super().on_epoch_end(net)
        if len(net.history) != self.n_epochs:
            return
        if self._is_overfitting(net, kwargs["dataset_valid"]):
            self.restore(net, self.best_)
            net.stop()
        else:
            net.all_rows_ = self.rows

    def on_train_end(self, net: Net, **kwargs: Any) -> None:
        net.all_rows_ = None

    def _is_overfitting(self, net: Net, valid: Rows) -> bool:
        batch = valid.to(net.device).take(np.arange(len(valid)))
        outputs = net.module_.offset.expand(len(valid), -1)
        constant = float(net.criterion_(outputs, batch[1], batch.weights))
        gain = (1 - _CHANCE_GAIN) * constant - self.best_loss_
        rise = net.history[-1]["valid_loss"] - self.best_loss_
        return rise > _TOLERATED_LOSS * gain
