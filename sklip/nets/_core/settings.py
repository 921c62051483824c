"""The parameters that all nets have, and the settings that a trainer takes of them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import torch

from sklip._base.params import BOOL, InstanceOf, Int, Real, Rule, Rules
from sklip._base.saving import State
from sklip.nets._architectures import check_sizes
from sklip.nets._core.callbacks import CALLBACKS

DROPOUT = Real(0, 1, closed="left")
EPOCHS = Int(1, 10**7)
NOT_NEGATIVE = Real(0, closed="left")
SIZES = Rule(
    "a positive int or a sequence of positive ints",
    lambda sizes: not isinstance(sizes, str | None),
    partial(check_sizes, "hidden_layer_sizes"),
)
RULES: Rules = {
    "hidden_layer_sizes": [SIZES],
    "learning_rate": ["auto", Real(0)],
    "batch_size": ["auto", Int(1)],
    "max_epochs": [EPOCHS],
    "weight_decay": [NOT_NEGATIVE],
    "early_stopping": [BOOL],
    "validation_fraction": [Real(0, 1)],
    "n_iter_no_change": [Int(1)],
    "callbacks": [CALLBACKS],
    "device": [InstanceOf(str | torch.device, "'auto', 'cpu', 'cuda' or 'cuda:N'")],
}


@dataclass(frozen=True, kw_only=True)
class Settings:
    """What steers training, and may change between chunks. Trainers add fields.

    A default serves an estimator that has no such parameter.
    """

    #: Whether the rows are one chunk of a stream: one epoch, with none held out.
    streaming: bool = False
    #: A factor on every learning rate, which is below 1 in a stream that follows a fit.
    rate_share: float = 1.0
    #: The rows of all chunks so far, this one included.
    n_rows_seen: int = 0
    batch_size: int = 128
    max_epochs: int = 1
    learning_rate: float = 0.01
    weight_decay: float = 0.0
    early_stopping: bool | str = False
    validation_fraction: float = 0.1
    n_iter_no_change: int = 10
    callbacks: Sequence[Any] = ()
    #: The limit on each layer, if there is one, and the name of its parameter.
    limit: Any = None
    limit_name: str = ""
    #: Whether to show a progress bar, and its label.
    verbose: bool | int = False
    label: str = ""

    @classmethod
    def from_params(cls, params: State) -> Self:
        """Take those of the checked `params` that are fields."""
        return cls(**{k: params[k] for k in cls.__dataclass_fields__ if k in params})
