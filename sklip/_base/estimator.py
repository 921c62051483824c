"""The base of every estimator, and how its state survives a failed fit."""

import functools
import operator
from collections.abc import Collection
from inspect import signature
from typing import Any, ClassVar, cast

import numpy as np
from sklearn.base import BaseEstimator, clone
from sklearn.exceptions import NotFittedError
from sklearn.utils.validation import check_is_fitted

from sklip._base.locks import reads
from sklip._base.params import N_JOBS, RANDOM_STATE, VERBOSE, Rules, check_params
from sklip._base.saving import Named, Versioned, inherited

_MUTABLE = list, dict, np.ndarray


class SklipEstimator(Versioned, BaseEstimator):
    """Base of every estimator."""

    #: What each parameter may be. A class adds to the tables of its bases.
    _parameter_rules: ClassVar[Rules] = {
        "n_jobs": N_JOBS,
        "random_state": RANDOM_STATE,
        "verbose": VERBOSE,
    }
    _unsaved_keys: ClassVar[Collection[str]] = ("_last_checked",)
    _last_checked: tuple[list[Any], list[Any], dict[str, Any]] | None = None

    def _checked_params(self) -> dict[str, Any]:
        """Return the parameters, checked by their rules. The dict must not be changed.

        It is the same object until a parameter is set, since checking again would take
        longer than learning one row.
        """
        if self._last_checked:
            given, containers, checked = self._last_checked
            is_same = all(map(operator.is_, map(vars(self).get, checked), given))
            # A list or a dict may have been changed in place.
            if is_same and all(repr(one) == text for one, text in containers):
                return checked
        rules = parameter_rules(type(self))
        values = {name: getattr(self, name) for name in rules if hasattr(self, name)}
        checked, given = check_params(rules, values), list(values.values())
        containers = [(one, repr(one)) for one in given if isinstance(one, _MUTABLE)]
        self._last_checked = given, containers, checked
        return checked

    @reads
    def __reduce_ex__(self, protocol: Any) -> Any:
        return super().__reduce_ex__(protocol)

    def _required_keys(self) -> list[str]:
        cls: type = type(self)
        # A subclass with its own way of saving may leave parameters out on purpose.
        is_plain = cls.__getstate__ is Versioned.__getstate__
        return _own_parameters(cls) if is_plain else []

    def _forget_fit(self) -> None:
        """Drop the public fitted attributes, so that a new fit leaves no stale one."""
        for name in list(vars(self)):
            if name.endswith("_") and not name.startswith("_"):
                del self.__dict__[name]


def parameter_rules(cls: type) -> Rules:
    """Return the rules of `cls` with those of its bases."""
    return functools.reduce(operator.or_, inherited(cls, "_parameter_rules"))


@functools.lru_cache
def _own_parameters(cls: type) -> list[str]:
    """Return those parameters of `cls` that it has from sklip, not from a user."""
    ours = next(c for c in cls.__mro__ if c.__module__.partition(".")[0] == "sklip")
    shared = set(signature(ours).parameters) & set(signature(cls).parameters)
    # What a property stores is saved under a name of its own.
    return sorted(k for k in shared if not isinstance(getattr(cls, k, None), property))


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
            self.__dict__ = before
            raise

    return cast(Named, guarded)


def is_fitted(estimator: Any) -> bool:
    """Tell whether `check_is_fitted` passes."""
    try:
        check_is_fitted(estimator)
    except NotFittedError:
        return False
    return True


def seeded_clone(estimator: Any, seed: int) -> Any:
    """Return a clone with `seed` for each unset `random_state`, at any depth."""
    estimator = clone(estimator)
    params = estimator.get_params()
    unset = [k for k in params if k.endswith("random_state") and params[k] is None]
    # A frozen step lists no parameters of its own, and so is left alone.
    return estimator.set_params(**dict.fromkeys(unset, seed)) if unset else estimator
