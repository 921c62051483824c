"""Saved state: its format version, and how older states are brought up to date.

A class whose saved state changes adds a step to the `_upgrades` of its own body:

    class MLkNN(...):
        _upgrades = {1: Upgrade(added={"max_samples": None}, step=_name_the_tables)}

Loading runs, format by format, the steps of every class that the object derives from,
bases first. So a user's subclass is upgraded too.
"""

from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, ClassVar, TypeVar

import numpy as np

FORMAT_VERSION = 2
_FORMAT_KEY = "_sklip_format"

State = dict[str, Any]
Named = TypeVar("Named", bound=Callable[..., Any])


@dataclass(frozen=True)
class Upgrade:
    """What turns a class's state of one format into that of the next.

    `added` gives each new parameter or attribute the value that keeps an old model's
    behaviour, which need not be today's default. `step` then edits the state in place.
    The top level is a copy; it must replace, not change, the values that it holds.
    """

    added: Mapping[str, Any] = field(default_factory=dict)
    step: Callable[[State], None] = lambda state: None


#: Keyed by the format that each upgrade starts from.
Upgrades = Mapping[int, Upgrade]


def public(module: str) -> Callable[[Named], Named]:
    """Make a class or function pickle as `module.name`, so that its file can move."""

    def rename(obj: Named) -> Named:
        obj.__module__ = module
        return obj

    return rename


def stamp_format(state: State) -> State:
    """Return a copy of `state` that records the format version."""
    return {**state, _FORMAT_KEY: FORMAT_VERSION}


@contextmanager
def reading(
    owner: type, state: State, *, unstamped: int | None = None
) -> Iterator[State]:
    """Yield a copy of `state` in today's format, for the block to rebuild an `owner`.

    A key or field that turns out to be missing is reported as a damaged file.
    `unstamped` is the format of classes that once saved no version.
    """
    state, name = dict(state), owner.__name__
    version = state.pop(_FORMAT_KEY, unstamped)
    if not isinstance(version, int) or version < 1:
        raise damaged(name, "it records no format version")
    if version > FORMAT_VERSION:
        raise ValueError(
            f"This {name} was saved in format {version} by a newer sklip; this "
            f"version reads formats up to {FORMAT_VERSION}. Upgrade sklip to load it."
        )
    try:
        for old in range(version, FORMAT_VERSION):
            for base in reversed(owner.__mro__):
                upgrade = vars(base).get("_upgrades", {}).get(old, Upgrade())
                state = {**upgrade.added, **state}
                upgrade.step(state)
        yield state
    except KeyError as error:
        raise damaged(name, f"it lacks {error}") from error


def damaged(owner: str, cause: str) -> ValueError:
    """Return the error for a state that no release of sklip can have saved."""
    return ValueError(f"This saved {owner} is truncated or damaged: {cause}.")


def load_records(
    saved: np.ndarray, dtype: np.dtype, size: int | None = None
) -> np.ndarray:
    """Copy records by field name into `size` zeroed ones; NumPy would go by position.

    Every field of `dtype` must have been saved, or supplied by an upgrade.
    """
    records = np.zeros(len(saved) if size is None else size, dtype=dtype)
    for name in dtype.names or ():
        if name not in (saved.dtype.names or ()):
            raise KeyError(name)
        records[name][: len(saved)] = saved[name]
    return records


class Versioned:
    """Pickles its attributes under a format version, and upgrades them on loading.

    A subclass that holds private objects turns them into plain data in `_pack`, and
    back in `_unpack`.
    """

    _upgrades: ClassVar[Upgrades] = {}
    #: What a fit leaves behind. A saved state has all of these keys, or none.
    _fitted_keys: ClassVar[Collection[str]] = ()

    def _pack(self, state: State) -> None:
        """Edit a shallow copy of the attributes into what is saved."""

    def _unpack(self, state: State) -> None:
        """Rebuild what `_pack` changed; the attributes of `state` are already set."""

    def __getstate__(self) -> State:
        state = dict(super().__getstate__() or {})  # type: ignore[call-overload]
        self._pack(state)
        return stamp_format(state)

    def __setstate__(self, state: State) -> None:
        with reading(type(self), state) as state:
            missing = [key for key in self._fitted_keys if key not in state]
            if 0 < len(missing) < len(self._fitted_keys):
                raise KeyError(missing[0])
            getattr(super(), "__setstate__", vars(self).update)(state)
            self._unpack(state)
