"""The skorch callbacks of a net: its copies of them, and what they remember."""

import copy
import pickle
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from skorch import NeuralNet
from skorch.callbacks import (
    BatchScoring,
    Callback,
    EarlyStopping,
    EpochScoring,
    Freezer,
    LRScheduler,
    ParamMapper,
    Unfreezer,
)

from sklip._base.params import Rule
from sklip._base.saving import State

NamedCallbacks = list[tuple[str, Callback]]


def _is_named(item: object) -> bool:
    return isinstance(item, list | tuple) and len(item) == 2


def _bare(item: Any) -> Any:
    return item[1] if _is_named(item) else item


def _kind(item: Any) -> type:
    return _bare(item) if isinstance(_bare(item), type) else type(_bare(item))


def _are_callbacks(items: Any) -> bool:
    is_list = isinstance(items, list | tuple)
    return is_list and all(issubclass(_kind(item), Callback) for item in items)


CALLBACKS = Rule(
    "None or a list of skorch callbacks or (name, callback) pairs",
    lambda items: items is None or _are_callbacks(items),
    lambda items: tuple(items or ()),
)


def renew_callbacks(
    items: Sequence[Any], old_items: Sequence[Any], running: NamedCallbacks, epoch: int
) -> NamedCallbacks:
    """Return a net's copies of `items`, for the epoch with this number and later ones.

    `running` has its copies of `old_items`. Those that stay keep their state, or else a
    change of the limit would have `LoadInitState` rewind the net.
    """
    pairs = zip(old_items, running, strict=False)
    kept = {id(_bare(item)): one for item, (_, one) in pairs}
    return [
        (name, kept.pop(id(_bare(item)), None) or _start(_bare(item), epoch))
        for name, item in zip(_names(items), items, strict=True)
    ]


def _names(items: Sequence[Any]) -> list[str]:
    """Name callbacks as skorch does: by their class, numbered if it repeats."""
    names = [item[0] if _is_named(item) else _kind(item).__name__ for item in items]
    totals, counts = Counter(names), Counter[str]()
    for i, name in enumerate(names):
        if totals[name] > 1 and not _is_named(items[i]):
            counts[name] += 1
            names[i] = f"{name}_{counts[name]}"
    if len(set(names)) < len(names):
        raise ValueError(f"callbacks has duplicate names: {names}.")
    return names


def _start(callback: Any, epoch: int) -> Callback:
    # A shallow copy: a callback may hold a logger or a list that the user reads.
    own = callback() if isinstance(callback, type) else copy.copy(callback)
    if isinstance(own, ParamMapper) and isinstance(own.at, int) and own.at > 0:
        # A Freezer that joins a stream after its epoch acts at once.
        is_switch = isinstance(own, Freezer | Unfreezer)
        own.at = IsEpoch(max(own.at, epoch) if is_switch else own.at)
    own.initialize()
    return own


@dataclass
class IsEpoch:
    """Tells an epoch by its number; skorch counts the history, which a stream trims."""

    number: int

    def __call__(self, net: NeuralNet) -> bool:
        return net.history[-1]["epoch"] == self.number


def save_callbacks(net: Any, items: Any) -> dict[int, State]:
    """Return what the net's copies of `items` have gathered, by their positions.

    A callback with a `state_dict` is saved by that instead. What cannot be pickled,
    such as an open file, is left to `initialize`.
    """
    listed = [id(_bare(item)) for item in items] if type(items) in (list, tuple) else []
    streamed, saved = dict(suited_to_a_stream(net.callbacks_)), {}
    parts = (net, net.module_, net.optimizer_, net.history)
    for item, (name, one) in zip(net.settings_.callbacks, net.copies_, strict=True):
        source = _bare(item)
        if id(source) in listed and name in streamed and not hasattr(one, "state_dict"):
            given = vars(source)
            saved[listed.index(id(source))] = {
                key: value
                for key, value in vars(one).items()
                if not (key in given and given[key] is value)
                and not any(value is part for part in parts if part is not None)
                and _is_data(value)
            }
    return saved


def _is_data(value: Any) -> bool:
    if getattr(value, "__name__", None):  # A function, or a method bound to the copy.
        return False
    try:
        pickle.dumps(value)
    except Exception:  # Each class that refuses raises an error of its own.
        return False
    return True


def load_callbacks(net: Any, saved: dict[int, State]) -> None:
    """Give the net's copies of the user's callbacks what `save_callbacks` returned."""
    for position, (_, one) in enumerate(net.copies_):
        vars(one).update(copy.deepcopy(saved.get(position, {})))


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
