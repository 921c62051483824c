"""A list of dicts as a table. Fields go by name, and an absent one is missing."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from types import NoneType
from typing import Any

import numpy as np

from sklip._input.columns import unreadable

#: Dicts make no more columns than this, or ids as keys would fill the memory.
MAX_FIELDS = 1000
_SCALARS = {str, float, int, bool, NoneType}

Events = Sequence[Mapping[str, Any]]


def is_events(X: Any) -> bool:
    """Tell whether `X` is a list of dicts."""
    is_list = isinstance(X, (list, tuple)) and len(X) > 0
    return is_list and isinstance(X[0], (dict, Mapping))


def new_fields(events: Iterable[Any], known: Collection[str]) -> list[str]:
    """Return the fields that are not `known`, in the order in which they first come."""
    seen, new = set(known), []
    for event in events:
        if seen.issuperset(_checked(event)):
            continue
        for name in (name for name in event if name not in seen):
            if not isinstance(name, str):
                raise TypeError(f"X has the field {name!r}, whose name is no string.")
            if len(seen) >= MAX_FIELDS:
                raise ValueError(
                    f"The field {name!r} of X is past the limit of {MAX_FIELDS:,} "
                    "columns from dicts. If ids or words are keys, make them values, "
                    "or use sklearn.feature_extraction.FeatureHasher."
                )
            seen.add(name)
            new.append(name)
    return new


def as_cells(events: Events, names: Sequence[str]) -> np.ndarray:
    """Return the values of the fields `names`, as a matrix of objects."""
    cells: list[Any] = []
    for event in events:
        cells += map(_checked(event).get, names)
    if not _SCALARS.issuperset(map(type, cells)):
        for at, value in enumerate(cells):
            if isinstance(value, Collection) and not isinstance(value, str | bytes):
                cause = TypeError(f"it holds a nested {type(value).__name__}")
                raise unreadable(names[at % len(names)], cause)
    return np.fromiter(cells, object, len(cells)).reshape(len(events), len(names))


def _checked(event: Any) -> Mapping[str, Any]:
    if not isinstance(event, (dict, Mapping)):
        raise TypeError(f"X is a list of dicts, but it also holds {event!r}.")
    return event
