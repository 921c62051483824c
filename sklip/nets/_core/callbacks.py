"""Which of a user's skorch callbacks a run can serve, and sklip's early stopping."""

import copy
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from skorch import NeuralNet
from skorch.callbacks import (
    BatchScoring,
    Callback,
    EarlyStopping,
    EpochScoring,
    LRScheduler,
)

from sklip._common.params import invalid_parameter

NamedCallbacks = list[tuple[str, Callback]]


def _is_named(item: object) -> bool:
    return isinstance(item, list | tuple) and len(item) == 2


def check_callbacks(name: str, callbacks: object) -> tuple[Any, ...]:
    """Return the items of the `callbacks` parameter, if skorch can take them."""
    items = () if callbacks is None else callbacks
    if isinstance(items, list | tuple):
        bare = [item[1] if _is_named(item) else item for item in items]
        kinds = [one if isinstance(one, type) else type(one) for one in bare]
        if all(issubclass(kind, Callback) for kind in kinds):
            return tuple(items)
    expected = "None or a list of skorch callbacks or (name, callback) pairs"
    raise invalid_parameter(name, expected, callbacks)


def copy_callbacks(items: Sequence[Any]) -> list[Any]:
    """Return copies for a net to keep state in.

    They are shallow: a callback may hold a logger or a list that the user reads.
    """
    return [(i[0], copy.copy(i[1])) if _is_named(i) else copy.copy(i) for i in items]


def watching_held_out_rows(callbacks: NamedCallbacks) -> list[str]:
    """Return the names of the callbacks that score held-out rows or read that score."""
    scorers = {
        name: one.name_
        for name, one in callbacks
        if isinstance(one, EpochScoring | BatchScoring) and not one.on_train
    }
    scores = ["valid_loss", *scorers.values()]
    keys = [*scores, *(f"{score}_best" for score in scores)]
    readers = [name for name, one in callbacks if getattr(one, "monitor", None) in keys]
    return [*scorers, *readers]


def suited_to_a_stream(callbacks: NamedCallbacks) -> NamedCallbacks:
    """Return those that suit one pass at a constant rate, with no rows held out."""
    watching = watching_held_out_rows(callbacks)
    return [
        (name, one)
        for name, one in callbacks
        if name not in watching and not isinstance(one, EarlyStopping | LRScheduler)
    ]


@dataclass
class Patience:
    """Counts the epochs in a row that do not beat the best loss by more than `tol`."""

    limit: float
    tol: float = 1e-4
    best_loss: float = math.inf
    misses: int = 0

    def update(self, loss: float) -> bool:
        """Count an epoch, and tell whether its loss is the lowest so far."""
        self.misses = 0 if loss < self.best_loss - self.tol else self.misses + 1
        is_best, self.best_loss = loss < self.best_loss, min(self.best_loss, loss)
        return is_best

    @property
    def is_exhausted(self) -> bool:
        return self.misses >= self.limit


class KeepBest(Callback):
    """Stop once the held-out loss has stalled, and go back to the best epoch."""

    def __init__(self, patience: Patience) -> None:
        self.patience = patience

    def on_epoch_end(self, net: NeuralNet, **kwargs: Any) -> None:
        if self.patience.update(net.history[-1]["valid_loss"]):
            self.best_ = copy.deepcopy(net.module_state(caches=False))
        if self.patience.is_exhausted:
            net.stop()

    def on_train_end(self, net: NeuralNet, **kwargs: Any) -> None:
        net.module_.load_state_dict(self.best_)
