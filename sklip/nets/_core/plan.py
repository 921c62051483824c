"""What the training loop is told: its rows, its learning rate and its stopping rule."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from sklip.nets._core.batches import ArrayDataset

#: The factor on the learning rate, given the epoch and the step, both counted from 0,
#: and the steps of the whole run.
Schedule = Callable[[int, int, int], float]
_TOLERATED_RISE = 0.12


class Stopping:
    """Ends a run after `patience` epochs that do not beat the best loss by `tol`.

    The held-out loss also chooses the epoch whose weights are kept. Each member of a
    batch of nets has its own loss and best epoch, and the run ends when all stall.
    """

    def __init__(
        self, patience: float, tol: float = 1e-4, monitor: str = "valid_loss"
    ) -> None:
        self.patience, self.tol, self.monitor = patience, tol, monitor
        self.best_loss, self.misses = np.array([math.inf]), np.array([0])
        self.best_weights: dict[int, Any] = {}

    def update(self, loss: np.ndarray, copy_weights: Callable[[int], Any]) -> bool:
        """Count an epoch, with a loss for each member, and tell whether to stop."""
        is_best = (self.misses < self.patience) & (loss < self.best_loss)
        has_gained = is_best & (loss < self.best_loss - self.tol)
        self.misses = np.where(has_gained, 0, self.misses + 1)
        self.best_loss = np.where(is_best, loss, self.best_loss)
        if self.monitor == "valid_loss":
            for member in np.flatnonzero(is_best).tolist():
                self.best_weights[member] = copy_weights(member)
        return bool((self.misses >= self.patience).all())


class BagStopping(Stopping):
    """Keeps the last epoch whose out-of-bag loss is near the best.

    That loss is a single bag's, and the mean of the bags goes on improving after it has
    begun to rise. So it may give back a share of its best gain over a constant's loss,
    the `baseline`. On noise there is no gain, and only the best epoch is near.
    """

    def __init__(self, patience: float, baseline: float) -> None:
        super().__init__(patience)
        self.baseline = baseline

    def update(self, loss: np.ndarray, copy_weights: Callable[[int], Any]) -> bool:
        self.best_loss = np.minimum(self.best_loss, loss)
        gain = np.maximum(self.baseline - self.best_loss, 0)
        is_near = loss <= self.best_loss + _TOLERATED_RISE * gain
        self.misses = np.where(is_near, 0, self.misses + 1)
        if is_near.all():
            self.best_weights[0] = copy_weights(0)
        return bool((self.misses >= self.patience).all())


@dataclass(frozen=True)
class Plan:
    """One run of the training loop."""

    train: ArrayDataset
    held_out: ArrayDataset | None = None
    n_epochs: int = 1
    schedule: Schedule = lambda epoch, step, n_steps: 1.0
    stopping: Stopping | None = None
    #: None makes an epoch one pass over the rows.
    steps_per_epoch: int | None = None
    after_step: Callable[[], None] | None = None

    def count_steps(self, batch_size: int) -> int:
        """Return the steps of a run that does not stop early."""
        per_epoch = self.steps_per_epoch or math.ceil(len(self.train) / batch_size)
        return self.n_epochs * per_epoch
