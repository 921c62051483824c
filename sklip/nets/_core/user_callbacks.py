"""Which of a user's skorch callbacks a run can serve."""

from collections.abc import Sequence

from skorch.callbacks import (
    BatchScoring,
    Callback,
    EarlyStopping,
    EpochScoring,
    LRScheduler,
)

Entry = tuple[str, Callback]


def watching_held_out_rows(entries: Sequence[Entry]) -> list[str]:
    """Return the names of the callbacks that score held-out rows or read that score."""
    scorers = {
        name: one.name_
        for name, one in entries
        if isinstance(one, EpochScoring | BatchScoring) and not one.on_train
    }
    scores = ["valid_loss", *scorers.values()]
    keys = [*scores, *(f"{score}_best" for score in scores)]
    readers = [name for name, one in entries if getattr(one, "monitor", None) in keys]
    return [*scorers, *readers]


def fit_for_a_stream(entries: Sequence[Entry]) -> list[Entry]:
    """Return those that suit one pass at a constant rate, with no rows held out."""
    watching = watching_held_out_rows(entries)
    return [
        (name, one)
        for name, one in entries
        if name not in watching and not isinstance(one, EarlyStopping | LRScheduler)
    ]
