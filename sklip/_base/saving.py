"""Pickles that record their format, and are upgraded and checked on loading."""

from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import fields, is_dataclass
from typing import Any, ClassVar, TypeVar

from sklip._base.plain import damaged, from_plain, to_plain

FORMAT_VERSION = 3
_FORMAT_KEY = "_sklip_format"

State = dict[str, Any]
Named = TypeVar("Named", bound=Callable[..., Any])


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
def reading(owner: type, state: State) -> Iterator[State]:
    """Yield a copy of `state` in today's format, for the block to rebuild an `owner`.

    A key or field that turns out to be missing is reported as a damaged file.
    """
    state = dict(state)
    version = state.pop(_FORMAT_KEY, None)
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise ValueError(
            f"This {owner.__name__} was saved in format {version} by a newer sklip; "
            f"this version reads formats up to {FORMAT_VERSION}. Upgrade sklip to "
            "load it."
        )
    try:
        if version != FORMAT_VERSION:
            from sklip._migrations import migrate

            migrate(owner, state, version)
        yield state
    except KeyError as error:
        raise damaged(owner.__name__, f"it lacks {error}") from error


def inherited(cls: type, name: str) -> list[Any]:
    """Return what each class that `cls` derives from sets `name` to, bases first."""
    return [vars(base)[name] for base in reversed(cls.__mro__) if name in vars(base)]


class Versioned:
    """Pickles its attributes as plain data, under a format version."""

    #: What a fit leaves behind. A saved state has all of these keys, or none.
    _fitted_keys: ClassVar[Collection[str]] = ()
    #: The type of each attribute that holds an engine, for the serialiser.
    _saved_types: ClassVar[Mapping[str, Any]] = {}
    #: Caches, and what `_unpack` derives. Both tables add to those of the bases.
    _unsaved_keys: ClassVar[Collection[str]] = ()

    def _required_keys(self) -> list[str]:
        """Return what every saved state has, whether it is fitted or not."""
        return [one.name for one in fields(self)] if is_dataclass(self) else []

    def _pack(self, state: State) -> None:
        """Replace, in a shallow copy of the attributes, what the serialiser cannot."""

    def _unpack(self, state: State) -> None:
        """Rebuild and check what a fit left; the attributes of `state` are set."""

    def _convert(self, state: State, convert: Callable[[Any, Any], Any]) -> State:
        for types in inherited(type(self), "_saved_types"):
            known = types.keys() & state.keys()
            state = state | {key: convert(types[key], state[key]) for key in known}
        return state

    def __getstate__(self) -> State:
        unsaved = set().union(*inherited(type(self), "_unsaved_keys"))
        attributes = dict(super().__getstate__() or {})  # type: ignore[call-overload]
        state = {k: v for k, v in attributes.items() if k not in unsaved}
        self._pack(state)
        return stamp_format(self._convert(state, lambda t, v: to_plain(v, t)))

    def __setstate__(self, state: State) -> None:
        with reading(type(self), state) as state:
            fitted = self._fitted_keys
            is_unfitted = bool(fitted) and state.keys().isdisjoint(fitted)
            for key in *self._required_keys(), *(() if is_unfitted else fitted):
                if key not in state:
                    raise KeyError(key)
            state = self._convert(state, from_plain)
            getattr(super(), "__setstate__", vars(self).update)(state)
            if not is_unfitted:
                self._unpack(state)
