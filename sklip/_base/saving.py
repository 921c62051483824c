"""Saved state: its format version, its upgrades, and the checks that it is whole.

A class whose saved state changes adds a step to the `_upgrades` of its own body:

    class MLkNN(...):
        _upgrades = {1: Upgrade(added={"max_samples": None}, step=_name_the_tables)}

Loading runs, format by format, the steps of every class that the object derives from,
bases first. So a user's subclass is upgraded too.
"""

from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, fields, is_dataclass
from typing import Any, ClassVar, TypeVar

import numpy as np
from scipy import sparse

FORMAT_VERSION = 2
_FORMAT_KEY = "_sklip_format"

State = dict[str, Any]
#: For each attribute, the names of its leading axes. It can serve as `_fitted_keys`.
Axes = dict[str, tuple[str, ...]]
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


def check_axes(model: object, axes: Axes, **lengths: int) -> None:
    """Refuse a loaded `model` unless axes of one name have one length, or that given.

    Kernels check no index. An attribute that is absent or None is passed over.
    """
    owner = type(model).__name__
    for key, names in axes.items():
        array: Any = getattr(model, key, None)
        for name, length in zip(names, getattr(array, "shape", ()), strict=False):
            if lengths.setdefault(name, length) != length:
                raise damaged(owner, f"{key} has {length} {name}, not {lengths[name]}")
        if sparse.issparse(array):
            try:
                array.check_format(full_check=True)
            except ValueError as error:
                raise damaged(owner, f"in {key}, {error}") from error


def save_fields(instance: Any) -> State:
    """Return the fields of a dataclass by name; `asdict` would copy them."""
    return {one.name: getattr(instance, one.name) for one in fields(instance)}


def load_fields(cls: Any, state: State) -> Any:
    """Undo `save_fields`. Arrays are copied, since they may be read-only maps.

    A field that an old model lacks must come from an upgrade, not from its default.
    """
    saved = {one.name: state[one.name] for one in fields(cls)}
    arrays = {k: np.array(v) for k, v in saved.items() if isinstance(v, np.ndarray)}
    return cls(**saved | arrays)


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
    #: Caches, and what `_unpack` derives from the rest. They are never saved.
    _unsaved_keys: ClassVar[Collection[str]] = ()
    #: The format of a state without a version, if the class once saved none.
    _unstamped: ClassVar[int | None] = None

    def _required_keys(self) -> list[str]:
        """Return what every saved state has, whether it is fitted or not."""
        return [one.name for one in fields(self)] if is_dataclass(self) else []

    def _pack(self, state: State) -> None:
        """Edit a shallow copy of the attributes into what is saved."""

    def _unpack(self, state: State) -> None:
        """Rebuild and check what a fit left; the attributes of `state` are set."""

    def __getstate__(self) -> State:
        attributes = dict(super().__getstate__() or {})  # type: ignore[call-overload]
        state = {k: v for k, v in attributes.items() if k not in self._unsaved_keys}
        self._pack(state)
        return stamp_format(state)

    def __setstate__(self, state: State) -> None:
        with reading(type(self), state, unstamped=self._unstamped) as state:
            fitted = self._fitted_keys
            is_unfitted = bool(fitted) and state.keys().isdisjoint(fitted)
            for key in *self._required_keys(), *(() if is_unfitted else fitted):
                if key not in state:
                    raise KeyError(key)
            getattr(super(), "__setstate__", vars(self).update)(state)
            if not is_unfitted:
                self._unpack(state)
