"""A blueprint is the plain data that a net is built from. Its keys name parameters."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from sklip._base.saving import State


def check_unchanged(built: State, wanted: State) -> None:
    """Refuse a parameter that differs from the one that the net was built with.

    What an older format did not record is taken to be unchanged.
    """
    for name, old, new in _entries(wanted | built, wanted):
        if not _is_same(old, new):
            raise ValueError(
                f"{name} cannot change between calls of partial_fit: the net was built "
                f"with {old!r}, and it is now {new!r}. Set it back, or call fit to "
                "start afresh."
            )


def _entries(built: State, wanted: State) -> Iterator[tuple[str, Any, Any]]:
    for key in dict.fromkeys([*built, *wanted]):
        old, new = built.get(key), wanted.get(key)
        if isinstance(old, dict) and isinstance(new, dict):
            yield from _entries(old, new)
        else:
            yield key, old, new


def _is_same(old: Any, new: Any) -> bool:
    if old is new:
        return True
    if isinstance(old, float) != isinstance(new, float):
        return False  # max_features=1 is one feature, and 1.0 is all of them.
    if hasattr(old, "shape") or hasattr(new, "shape"):
        return np.array_equal(old, new)
    return bool(old == new)
