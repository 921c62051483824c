"""Callbacks that steer one run of a net: its learning rate, end and progress bar."""

import copy
import math
from collections.abc import Callable
from typing import Any

from skorch.callbacks import Callback
from tqdm import tqdm

from sklip._common.params import invalid_parameter
from sklip.nets._core.net import Net


def copy_callbacks(callbacks: object) -> list[Any]:
    """Check the `callbacks` parameter, and return copies for a net to keep state in.

    The copies are shallow: a callback may hold a logger or a list that the user reads.
    """
    if callbacks is None:
        return []
    expected = "None or a list of skorch callbacks or (name, callback) pairs"
    if not isinstance(callbacks, list | tuple):
        raise invalid_parameter("callbacks", expected, callbacks)
    copies: list[Any] = []
    for item in callbacks:
        is_named = isinstance(item, list | tuple) and len(item) == 2
        callback = item[1] if is_named else item
        kind = callback if isinstance(callback, type) else type(callback)
        if not issubclass(kind, Callback):
            raise invalid_parameter("callbacks", expected, callbacks)
        copies.append((item[0], copy.copy(callback)) if is_named else copy.copy(item))
    return copies


class LearningRate(Callback):
    """Set each epoch's rate to `rate(epoch)`, unless the net has an `LRScheduler`."""

    def __init__(self, rate: Callable[[int], float]) -> None:
        self.rate = rate

    def on_train_begin(self, net: Net, **kwargs: Any) -> None:
        self.epoch_ = 0
        self.yields_ = net.is_scheduled()

    def on_epoch_begin(self, net: Net, **kwargs: Any) -> None:
        if not self.yields_:
            for group in net.optimizer_.param_groups:
                group["lr"] = self.rate(self.epoch_)
        net.history.record("lr", net.optimizer_.param_groups[0]["lr"])
        self.epoch_ += 1


class KeepBest(Callback):
    """Stop once the held-out loss has stalled, and go back to the best epoch."""

    def __init__(self, patience: int, tol: float = 1e-4) -> None:
        self.patience = patience
        self.tol = tol

    def snapshot(self, net: Net) -> Any:
        """Return what `restore` needs to come back to this epoch."""
        return copy.deepcopy(net.module_.state_dict())

    def restore(self, net: Net, snapshot: Any) -> None:
        """Go back to a `snapshot`."""
        net.module_.load_state_dict(snapshot)

    def on_train_begin(self, net: Net, **kwargs: Any) -> None:
        self.best_loss_, self.best_, self.misses_ = math.inf, None, 0

    def on_epoch_end(self, net: Net, **kwargs: Any) -> None:
        loss = net.history[-1]["valid_loss"]
        self.misses_ = 0 if loss < self.best_loss_ - self.tol else self.misses_ + 1
        if loss < self.best_loss_:
            self.best_loss_, self.best_ = loss, self.snapshot(net)
        if self.misses_ >= self.patience:
            net.stop()

    def on_train_end(self, net: Net, **kwargs: Any) -> None:
        self.restore(net, self.best_)


class Progress(Callback):
    """Advance a progress bar by an epoch at a time, showing the losses."""

    def __init__(self, bar: tqdm) -> None:
        self.bar = bar

    def on_epoch_end(self, net: Net, **kwargs: Any) -> None:
        epoch = net.history[-1]
        losses = {
            key: epoch[key] for key in ("train_loss", "valid_loss") if key in epoch
        }
        self.bar.set_postfix(losses, refresh=False)
        self.bar.update()
