"""What steers a run: its settings, and early stopping."""

import copy
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any, Self

from skorch import NeuralNet
from skorch.callbacks import Callback

from sklip._base.params import check_bool, check_int, check_real, is_auto
from sklip.nets._core.callbacks import check_callbacks

# A fit lists its epochs beforehand.
MAX_EPOCHS = 10**7


def parameter(default: Any, check: Callable[..., Any], *args: Any, **kw: Any) -> Any:
    """Declare a field that is `check(name, value, ...)` of an estimator's parameter.

    The `default` serves an estimator, or an older pickled net, that lacks it.
    """
    return field(default=default, metadata={"check": (check, args, kw)})


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The checked parameters of one run, with "auto" resolved. Trainers add fields."""

    #: Whether the run is one chunk of a stream: one epoch, with no rows held out.
    streaming: bool = False
    batch_size: int = parameter(128, check_int, 1)
    max_epochs: int = parameter(1, check_int, 1, MAX_EPOCHS)
    learning_rate: float = parameter(0.01, check_real, 0)
    weight_decay: float = parameter(0.0, check_real, 0, closed="left")
    early_stopping: bool | str = parameter(False, check_bool)
    validation_fraction: float = parameter(0.1, check_real, 0, 1)
    n_iter_no_change: int = parameter(10, check_int, 1)
    callbacks: Sequence[Any] = parameter((), check_callbacks)
    #: sklip's callbacks as (name, class, arguments), which can be compared.
    own_callbacks: Sequence[tuple[str, type, tuple[Any, ...]]] = ()
    #: Whether to show a progress bar, and its label.
    verbose: bool | int = False
    label: str = ""

    @classmethod
    def of(
        cls, model: Any, streaming: bool, auto: Mapping[str, float], **given: Any
    ) -> Self:
        """Read the parameters of `model`. `auto` says what each "auto" stands for."""
        found: dict[str, Any] = {"verbose": not streaming and model.verbose}
        for one in fields(cls):
            if one.metadata and hasattr(model, name := one.name):
                value, (check, args, kw) = getattr(model, name), one.metadata["check"]
                if name in auto and is_auto(name, value):
                    value = auto[name]
                found[name] = check(name, value, *args, **kw)
        if streaming:
            found.update(max_epochs=1, early_stopping=False)
        return cls(streaming=streaming, label=type(model).__name__, **found | given)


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
