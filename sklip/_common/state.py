"""The base of every estimator, and how its state survives a failed fit."""

import functools
from typing import Any, cast

from sklearn.base import BaseEstimator

from sklip._common.formats import Named, Versioned


class SklipEstimator(Versioned, BaseEstimator):
    """Base of every estimator."""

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
