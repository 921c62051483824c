"""An estimator's state: how it is saved, and how it survives a failed fit."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

from sklearn.base import BaseEstimator

FORMAT_VERSION = 1
_FORMAT_KEY = "_sklip_format"

Named = TypeVar("Named", bound=Callable[..., Any])


def public(module: str) -> Callable[[Named], Named]:
    """Make a class or function pickle as `module.name`, so that its file can move."""

    def rename(obj: Named) -> Named:
        obj.__module__ = module
        return obj

    return rename


def stamp_format(state: dict[str, Any]) -> dict[str, Any]:
    """Return a copy of `state` that records the format version."""
    return {**state, _FORMAT_KEY: FORMAT_VERSION}


def check_format(state: dict[str, Any], owner: str) -> dict[str, Any]:
    """Return a copy of a stamped `state` without the stamp; refuse a newer format."""
    state = dict(state)
    version = state.pop(_FORMAT_KEY)
    if version > FORMAT_VERSION:
        raise ValueError(
            f"This {owner} was saved in format {version} by a newer sklip; this "
            f"version reads formats up to {FORMAT_VERSION}. Upgrade sklip to load it."
        )
    return state


class SklipEstimator(BaseEstimator):
    """Base of every estimator: saves and checks the format version.

    A subclass that holds private objects flattens them to plain data in its own
    `__getstate__` and `__setstate__`, around calls to these.
    """

    def __getstate__(self) -> dict[str, Any]:
        return stamp_format(super().__getstate__())

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(check_format(state, type(self).__name__))

    def _forget_fit(self) -> None:
        """Drop the public fitted attributes, so that a new fit leaves no stale one."""
        for name in list(vars(self)):
            if name.endswith("_") and not name.startswith("_"):
                del self.__dict__[name]


def transactional(method: Named) -> Named:
    """Put an estimator's attributes back as they were if `method` raises.

    Only assignments are undone. A method that changes an array or a module in place
    must finish its checks first, or work on a copy.
    """

    @functools.wraps(method)
    def guarded(self: Any, *args: Any, **kwargs: Any) -> Any:
        before = self.__dict__.copy()
        try:
            return method(self, *args, **kwargs)
        except BaseException:
            self.__dict__.clear()
            self.__dict__.update(before)
            raise

    return cast(Named, guarded)
