"""All that a trainer knows of its estimator's parameters."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

from sklip._common.params import check_int, check_real, invalid_parameter
from sklip.nets._core.callbacks import check_callbacks


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The checked parameters of one run, with "auto" resolved. Trainers add fields.

    Every field has a default, which a net that was pickled without it falls back on.
    """

    #: Whether the run is one chunk of a stream.
    streaming: bool = False
    batch_size: int = 128
    max_epochs: int = 1
    learning_rate: float = 0.01
    weight_decay: float = 0.0
    early_stopping: bool | str = False
    validation_fraction: float = 0.1
    n_iter_no_change: int = 10
    #: The user's callbacks, and sklip's as (name, class, arguments). Both compare
    #: equal from run to run unless a parameter has changed.
    callbacks: Sequence[Any] = ()
    own_callbacks: Sequence[tuple[str, type, tuple[Any, ...]]] = ()
    verbose: bool | int = False
    #: What the progress bar is labelled with.
    name: str = ""

    @classmethod
    def of(cls, model: Any, streaming: bool, **fields: Any) -> Self:
        """Check the parameters that every net estimator has, and add `fields`."""
        fraction = check_real("validation_fraction", model.validation_fraction, 0, 1)
        fields.setdefault("verbose", not streaming and model.verbose)
        return cls(
            streaming=streaming,
            validation_fraction=fraction,
            n_iter_no_change=check_int("n_iter_no_change", model.n_iter_no_change, 1),
            callbacks=check_callbacks(model.callbacks),
            name=type(model).__name__,
            **fields,
        )


def resolve_auto(name: str, value: object, auto: float) -> object:
    """Return the value of a parameter that is a number, or else "auto" for `auto`."""
    if isinstance(value, str) and value != "auto":
        raise invalid_parameter(name, "'auto' or a number", value)
    return auto if isinstance(value, str) else value
