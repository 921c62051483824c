"""What the training loop is told: its rows, its learning rate and its stopping rule."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from torch import Tensor, nn

from sklip.nets._core.batches import ArrayDataset, Batch

#: The factor on the learning rate, given the epoch and the step, both counted from 0,
#: and the steps of the whole run.
Schedule = Callable[[int, int, int], float]
_TOLERATED_RISE = 0.12
_LEAST_SHARE_OF_A_STEP = 0.02


class Stopping:
    """Ends a run after `patience` epochs that do not beat the best loss by `tol`.

    The held-out loss also chooses the epoch whose weights are kept.
    """

    def __init__(
        self, patience: float, tol: float = 1e-4, monitor: str = "valid_loss"
    ) -> None:
        self.patience, self.tol, self.monitor = patience, tol, monitor
        self.best_loss, self.misses = math.inf, 0
        self.best_weights: Any = None

    def update(self, loss: float, copy_weights: Callable[[], Any]) -> bool:
        """Count an epoch, and tell whether to stop."""
        self.misses = 0 if loss < self.best_loss - self.tol else self.misses + 1
        if loss < self.best_loss and self.monitor == "valid_loss":
            self.best_weights = copy_weights()
        self.best_loss = min(self.best_loss, loss)
        return self.misses >= self.patience


class BagStopping(Stopping):
    """Keeps the last epoch whose out-of-bag loss is near the best.

    That loss is a single bag's, and the mean of the bags goes on improving after it has
    begun to rise. So it may give back a share of its best gain over a constant's loss,
    the `baseline`, but may not rise by more than `rtol`. On noise there is no gain, and
    only the best epoch is near.
    """

    def __init__(
        self, patience: float, baseline: float, rtol: float = math.inf
    ) -> None:
        super().__init__(patience)
        self.baseline, self.rtol = baseline, rtol

    def update(self, loss: float, copy_weights: Callable[[], Any]) -> bool:
        best = self.best_loss = min(self.best_loss, loss)
        gain, self.misses = max(self.baseline - best, 0), self.misses + 1
        if loss - best <= min(_TOLERATED_RISE * gain, self.rtol * best):
            self.misses, self.best_weights = 0, copy_weights()
        return self.misses >= self.patience


class WeightAverage:
    """A moving average of the weights, which the module holds between epochs.

    It lacks the noise of the last steps, so a run can stop while its rate is high.
    """

    def __init__(self) -> None:
        self.n_steps = 0
        #: How far each weight that the optimiser left is from its average.
        self.leads: dict[Tensor, Tensor] = {}

    def around(self, module: nn.Module, steps: Iterator[Batch]) -> Iterator[Batch]:
        """Yield an epoch's `steps`, with the optimiser's own weights in `module`."""
        means = {p: p.data.clone() for p in module.parameters() if p.requires_grad}
        for weight in means:
            weight.data.add_(self.leads.get(weight, 0))
        for batch in steps:
            yield batch
            self.n_steps += 1
            share = max(4 / (self.n_steps + 3), _LEAST_SHARE_OF_A_STEP)
            for weight, mean in means.items():
                mean.lerp_(weight.data, share)
        self.leads = {weight: weight.data - mean for weight, mean in means.items()}
        for weight, mean in means.items():
            weight.data.copy_(mean)


@dataclass(frozen=True)
class Plan:
    """One run of the training loop."""

    train: ArrayDataset
    held_out: ArrayDataset | None = None
    n_epochs: int = 1
    schedule: Schedule = lambda epoch, step, n_steps: 1.0
    stopping: Stopping | None = None
    average: WeightAverage | None = None
