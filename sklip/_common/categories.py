"""The categories of one column, matched by value whatever type a container gave them.

A CSV reader guesses each chunk's types anew, so "007" may come as 7 in the next chunk,
and as 7.0 beside a gap. Hence text matches the number, boolean or time that it spells.
Two texts match only if they are equal: "1.1" and "1.10" may well be different codes.
"""

import math
import re
import warnings
from collections.abc import Iterable
from decimal import Decimal
from itertools import islice, repeat
from types import NoneType
from typing import Any

import numpy as np

from sklip._common import frames
from sklip._common.times import read_time

# Later values count as missing, so that an identifier column cannot fill the memory.
MAX_CATEGORIES = 2**14
BOOLEANS = {"true": True, "false": False}

_NUMBER = re.compile(r"[+-]?(?:(\d{1,400})|(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][+-]?\d+)?)")
_LARGEST_EXACT = 2**53
_FEWEST_UNKNOWN = 20  # rows; a few unknown values say nothing about their column


class Categories:
    """Values coded in order of appearance. It is replaced, and never changed."""

    def __init__(self, values: Iterable[Any] = (), arrivals: int = 0) -> None:
        self.codes = {value: code for code, value in enumerate(values)}
        #: The sum of the numbers of the rows that brought a new value.
        self.arrivals = arrivals
        self._types = set(map(type, self.codes))
        self._by_meaning: dict[Any, tuple[Any, ...]] | None = None  # built on demand

    def encode(
        self, column: Any, name: Any, n_seen: int, taught: np.ndarray | None, warn: bool
    ) -> tuple[np.ndarray, "Categories"]:
        """Return each row's code or NaN, and these categories or longer ones.

        New values are taken from the rows that `taught` marks, which follow `n_seen`.
        With `warn`, it is a surprise if most values are unknown.
        """
        values, positions = frames.factorize(column)
        codes = _look_up(self.codes, [*values, None])  # None serves position -1.
        rows = (np.isnan(codes[positions]) & (positions >= 0)).nonzero()[0]
        if not len(rows):
            return codes[positions], self
        counts = np.bincount(positions[rows])
        odd, arrival = counts.nonzero()[0], np.full(len(counts), np.inf)
        if taught is not None and len(self.codes) < MAX_CATEGORIES:
            numbers = np.where(taught, n_seen + taught.cumsum() - 1, np.inf)
            np.minimum.at(arrival, positions[rows], numbers[rows])
            odd = odd[arrival[odd].argsort()]
        strangers = _plain_values(list(map(values.__getitem__, odd.tolist())), name)
        n_taught = np.count_nonzero(arrival < np.inf)
        known = self._extended(strangers[:n_taught], arrival[odd[:n_taught]].tolist())
        codes[odd] = _look_up(known._match({*strangers} - {None}, name), strangers)
        found = codes[positions]
        if warn and len(rows) >= _FEWEST_UNKNOWN:
            size = len(self.codes)
            is_new = ~(codes[odd] < size) & [v is not None for v in strangers]
            n_new = counts[odd[is_new]].sum()
            if n_new >= _FEWEST_UNKNOWN and n_new > np.count_nonzero(found < size):
                example = next(iter(self.codes))
                _warn_of_unknown(name, strangers[is_new.argmax()], example)
        return found, known

    def _is_of_one_type(self, values: Iterable[Any]) -> bool:
        """Tell whether equality alone decides which of `values` are known."""
        types = self._types.union(map(type, values))
        return types <= {str} or types <= {int}

    def _meanings(self) -> dict[Any, tuple[Any, ...]]:
        if self._by_meaning is None:
            index: dict[Any, tuple[Any, ...]] = {}
            for value in self.codes:
                key = meaning(plain(value))
                index[key] = (*index.get(key, ()), value)
            self._by_meaning = index
        return self._by_meaning

    def _twins(self, value: Any) -> list[Any]:
        """Return the known values that a plain `value` may be."""
        if value in self.codes:
            return [value]
        twins = self._meanings().get(meaning(value), ())
        if not isinstance(value, str):
            return list(twins)
        return [t for t in twins if not isinstance(plain(t), str) or plain(t) == value]

    def _extended(self, values: list[Any], rows: list[float]) -> "Categories":
        """Return these categories and the new plain `values`, which came in `rows`."""
        first_row = dict(zip(values[::-1], rows[::-1], strict=True))
        values = [v for v in dict.fromkeys(values) if v is not None]
        is_simple = self._is_of_one_type(values)
        if not values or (not is_simple and all(map(self._twins, values))):
            return self
        new = Categories()
        new.codes, new._types = self.codes.copy(), self._types.union(map(type, values))
        if is_simple:
            added = [v for v in values if v not in self.codes]
            codes = range(len(self.codes), MAX_CATEGORIES)
            new.codes.update(zip(added, codes, strict=False))
        else:
            index = new._by_meaning = self._meanings().copy()
            for value in values:
                if len(new.codes) < MAX_CATEGORIES and not new._twins(value):
                    new.codes[value], key = len(new.codes), meaning(value)
                    index[key] = (*index.get(key, ()), value)
        latest = islice(reversed(new.codes), len(new.codes) - len(self.codes))
        new.arrivals = self.arrivals + int(sum(map(first_row.__getitem__, latest)))
        return new

    def _match(self, values: set[Any], name: Any) -> dict[Any, int]:
        """Return the codes of those plain `values` that are known in any type."""
        if self._is_of_one_type(values):
            return self.codes
        matched: dict[Any, int] = {}
        spelt: dict[Any, str] = {}
        for value in values:
            if not (twins := self._twins(value)):
                continue
            twin = str(value) if str(value) in twins else twins[0]
            matched[value] = self.codes[twin]
            if len(twins) > 1:
                _warn_of_doubt(name, value, twins)
            elif isinstance(value, str) and spelt.setdefault(twin, value) != value:
                _warn_of_doubt(name, twin, sorted([value, spelt[twin]]))
        return matched

    def is_settled(self, n_seen: int) -> bool:
        """Tell whether the values are few and came early, unlike those of an id.

        Ids keep coming, so on average they arrive halfway through the rows seen.
        """
        size = len(self.codes)
        is_few = 0 < size < min(n_seen / 4, MAX_CATEGORIES)
        return is_few and self.arrivals < 0.2 * size * n_seen


def _look_up(codes: dict[Any, Any], values: list[Any]) -> np.ndarray:
    found = map(codes.get, values, repeat(math.nan))
    return np.fromiter(found, np.float64, len(values))


def is_blank(value: Any) -> bool:
    """Recognise a missing value, or the empty text that a CSV reader gives for it."""
    return not value if isinstance(value, str | bytes) else frames.is_missing(value)


def plain(value: Any) -> Any:
    """Return a value as Python's own, with bytes as text and whole numbers as ints."""
    if type(value) is str:
        return value
    if isinstance(value, np.generic) and value.dtype.kind not in "mM":
        value = value.item()
    if isinstance(value, bytes):
        return value.decode(errors="surrogateescape")
    if isinstance(value, float | Decimal) and math.isfinite(value):
        return int(value) if value == int(value) else float(value)
    return value


def meaning(value: Any) -> Any:
    """Return what a plain value has in common with itself in any other type."""
    if isinstance(value, str):
        if not (number := _NUMBER.fullmatch(text := value.strip())):
            return BOOLEANS.get(text.lower(), read_time(text) or value)
        value = int(text) if number[1] else float(text)
    if isinstance(value, float):
        # A float32 holds 0.1 as 0.10000000149, and still prints it as 0.1.
        is_narrow = abs(value) < 2**23 and float(np.float32(value)) == value
        return float(str(np.float32(value))) if is_narrow else value
    return value if isinstance(value, int) else read_time(value) or value


def _plain_values(values: list[Any], name: Any) -> list[Any]:
    """Return `plain` of each value, and None for a blank one."""
    if (types := set(map(type, values))) <= {str, NoneType}:
        return [value or None for value in values]
    if types <= {int, NoneType}:
        return values
    sizes = [abs(float(v)) for v in values if isinstance(v, float | np.floating)]
    if math.inf in sizes:
        raise infinity_error(name)
    if any(size >= _LARGEST_EXACT for size in sizes):
        warnings.warn(
            f"Column {name!r} of X holds categories as floats too large to be exact, "
            "as ids become beside a missing value, so they may match wrongly. Read the "
            "column as text, or with a nullable integer dtype.",
            stacklevel=2,
        )
    return [None if is_blank(value) else plain(value) for value in values]


def infinity_error(name: Any) -> ValueError:
    """Return the error for an infinite value in a column."""
    return ValueError(
        f"Input X contains infinity in column {name!r}. Use NaN for a missing value."
    )


def _warn_of_unknown(name: Any, unknown: Any, known: Any) -> None:
    warnings.warn(
        f"Most values in column {name!r} of X are unknown to the model, such as "
        f"{unknown!r}; it knows values such as {known!r}. Until it has learned them, "
        "they count as missing. Has the column's spelling or coding changed?",
        stacklevel=2,
    )


def _warn_of_doubt(name: Any, value: Any, spellings: list[Any]) -> None:
    warnings.warn(
        f"Column {name!r} of X has held {value!r}, which may be any of {spellings}, so "
        "these categories are confused. Read the column as text in every chunk.",
        stacklevel=2,
    )
