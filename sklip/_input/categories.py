"""The categories of one column, matched by value whatever type a container gave them.

A CSV reader guesses each chunk's types anew, so "007" may come as 7 in the next chunk,
and as 7.0 beside a gap. Hence text matches the number, boolean or time that it spells.
Two texts match only if they are equal: "1.1" and "1.10" may well be different codes.
"""

import copy
import math
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from decimal import Decimal
from itertools import compress, islice, repeat
from types import NoneType
from typing import Any

import numpy as np

from sklip._base.plain import damaged
from sklip._base.warning import warn_user
from sklip._input import frames
from sklip._input.times import read_time

#: With this many values, so that ids cannot fill the memory, the rarer half is dropped.
MAX_CATEGORIES = 2**14
#: Codes are below this, and so exact in float32.
N_CODES = 2**24
# The first values are never dropped, which spares most columns the counting.
_PERMANENT = 256
BOOLEANS = {"true": True, "false": False}

_NUMBER = re.compile(r"[+-]?(?:(\d{1,400})|(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][+-]?\d+)?)")
_FRACTION = re.compile(r"-?\d+\.\d+")
#: Doubles hold every whole number below this.
LARGEST_EXACT = 2**53
_FEWEST_UNKNOWN = 20  # rows; a few unknown values say nothing about their column


@dataclass(eq=False)
class Categories:
    """Values coded in order of appearance. It is replaced, and never changed.

    A value's code, modulo MAX_CATEGORIES, is its slot. A dropped value's slot comes
    back under a larger code, so that what a model has learned of the old one does not
    pass to the new value. Values come and go at the same rows in any chunks.
    """

    codes: dict[Any, int] = field(default_factory=dict)
    #: The sum of the numbers of the rows that brought a new value.
    arrivals: int = 0
    #: The codes to give out next, once values have been dropped.
    free: np.ndarray | None = None
    #: For each slot, how often its value came again, with old counts decayed.
    repeats: np.ndarray | None = None

    def __post_init__(self) -> None:
        self._types = set(map(type, self.codes))
        self._by_meaning: dict[Any, tuple[Any, ...]] | None = None  # built on demand

    def check_loaded(self) -> None:
        sizes = [(self.free, MAX_CATEGORIES // 2), (self.repeats, MAX_CATEGORIES)]
        if any(one is not None and len(one) != size for one, size in sizes):
            raise damaged("Categories", "its counts are incomplete")

    @classmethod
    def most_frequent(
        cls, column: Any, name: Any, has_weight: np.ndarray
    ) -> "Categories":
        """Return the categories of a whole training set: the most frequent, if many."""
        values, positions = frames.factorize(column)
        counts = np.bincount(positions[has_weight] + 1, minlength=len(values) + 1)[1:]
        totals: Counter[Any] = Counter()
        for value, count in zip(values, counts.tolist(), strict=True):
            if count and not is_blank(value):
                totals[value] += count
        if len(totals) > MAX_CATEGORIES:
            kept = dict(totals.most_common(MAX_CATEGORIES))
            has_weight = (
                has_weight & np.array([*(v in kept for v in values), False])[positions]
            )
        return cls()._learn(values, positions, name, 0, has_weight, False)[1]

    def encode(
        self,
        column: Any,
        name: Any,
        n_seen: int,
        has_weight: np.ndarray | None,
        warn: bool,
    ) -> tuple[np.ndarray, "Categories"]:
        """Return each row's code or NaN, and these categories or later ones.

        New values are taken from the rows with weight, which follow `n_seen`.
        With `warn`, it is a surprise if most values are unknown.
        """
        return self._learn(*frames.factorize(column), name, n_seen, has_weight, warn)

    def _learn(
        self,
        values: list[Any],
        positions: np.ndarray,
        name: Any,
        n_seen: int,
        has_weight: np.ndarray | None,
        warn: bool,
    ) -> tuple[np.ndarray, "Categories"]:
        """Code the rows of a factorized column, dropping values to make room."""
        if has_weight is None:
            return self._encode(values, positions, name, n_seen, None, warn)
        if len(self.codes) + len(values) <= MAX_CATEGORIES:
            codes, known = self._encode(
                values, positions, name, n_seen, has_weight, warn
            )
            return codes, known._counted(codes, has_weight)
        codes, known, first = np.empty(len(positions)), self, 0
        while first < len(codes):  # Each turn ends at a value that finds no room.
            marks = has_weight[rows := slice(first, first + MAX_CATEGORIES)]
            used, at = np.unique(np.append(positions[rows], -1), return_inverse=True)
            own, at = [values[k] for k in used[1:].tolist()], at[:-1] - 1
            codes[rows], known = known._encode(own, at, name, n_seen, marks, warn)
            is_full = len(known.codes) == MAX_CATEGORIES
            lacking = np.isnan(codes[rows]) & marks & (at >= 0) & is_full
            left_out = (i for i in np.flatnonzero(lacking) if not is_blank(own[at[i]]))
            n = int(next(left_out, len(at)))
            known = known._counted(codes[first : first + n], marks[:n])
            known = known if n == len(at) else known._halved()
            first, n_seen, warn = first + n, n_seen + int(marks[:n].sum()), False
        return codes, known

    def _counted(self, codes: np.ndarray, has_weight: np.ndarray) -> "Categories":
        """Return these categories with the rows with weight added to `repeats`."""
        if len(self.codes) <= _PERMANENT:
            return self
        new = copy.copy(self)
        new.repeats = self._repeats().copy()
        slots = (
            codes[has_weight & (codes >= _PERMANENT)].astype(np.intp) % MAX_CATEGORIES
        )
        np.add.at(new.repeats, slots, 1)
        return new

    def _repeats(self) -> np.ndarray:
        return np.full(MAX_CATEGORIES, -1) if self.repeats is None else self.repeats

    def _halved(self) -> "Categories":
        """Return the values that came most often; of equals, those that came first."""
        codes = np.fromiter(self.codes.values(), np.int64, len(self.codes))
        repeats = self._repeats()
        rank = np.where(codes < _PERMANENT, np.inf, repeats[codes % MAX_CATEGORIES])
        is_kept = np.ones(len(codes), dtype=bool)
        is_kept[np.argsort(-rank, kind="stable")[MAX_CATEGORIES // 2 :]] = False
        repeats = (repeats + 1) // 2  # Old counts fade, but one repeat counts for ever.
        repeats[codes[~is_kept] % MAX_CATEGORIES] = -1
        new = copy.copy(self)
        new.codes = dict(compress(self.codes.items(), is_kept.tolist()))
        new.free = (codes[~is_kept] + MAX_CATEGORIES) % N_CODES
        new.repeats, new._by_meaning = repeats, None
        return new

    def _encode(
        self,
        values: list[Any],
        positions: np.ndarray,
        name: Any,
        n_seen: int,
        has_weight: np.ndarray | None,
        warn: bool,
    ) -> tuple[np.ndarray, "Categories"]:
        """Code the rows of a factorized column, adding values while there is room."""
        codes = _look_up(self.codes, [*values, None])  # None serves position -1.
        rows = (np.isnan(codes[positions]) & (positions >= 0)).nonzero()[0]
        if not len(rows):
            return codes[positions], self
        counts = np.bincount(positions[rows])
        odd, arrival = counts.nonzero()[0], np.full(len(counts), np.inf)
        if has_weight is not None and len(self.codes) < MAX_CATEGORIES:
            numbers = np.where(has_weight, n_seen + has_weight.cumsum() - 1, np.inf)
            np.minimum.at(arrival, positions[rows], numbers[rows])
            odd = odd[arrival[odd].argsort()]
        unmatched = _plain_values(list(map(values.__getitem__, odd.tolist())), name)
        n_learned = np.count_nonzero(arrival < np.inf)
        known = self._extended(unmatched[:n_learned], arrival[odd[:n_learned]].tolist())
        codes[odd] = _look_up(known._match({*unmatched} - {None}, name), unmatched)
        found = codes[positions]
        if warn and len(rows) >= _FEWEST_UNKNOWN:
            added = list(islice(known.codes.values(), len(self.codes), None))
            is_new = np.isnan(codes[odd]) | np.isin(codes[odd], added)
            is_new &= [v is not None for v in unmatched]
            n_new = counts[odd[is_new]].sum()
            n_known = np.count_nonzero(~np.isnan(found) & ~np.isin(found, added))
            if n_new >= _FEWEST_UNKNOWN and n_new > n_known:
                example = next(iter(self.codes))
                _warn_of_unknown(name, unmatched[is_new.argmax()], example)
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

    def _equivalents(self, value: Any) -> list[Any]:
        """Return the known values that a plain `value` may be."""
        if value in self.codes:
            return [value]
        equal = self._meanings().get(meaning(value), ())
        if not isinstance(value, str):
            return list(equal)
        return [t for t in equal if not isinstance(plain(t), str) or plain(t) == value]

    def _extended(self, values: list[Any], rows: list[float]) -> "Categories":
        """Return these categories and the new plain `values`, which came in `rows`."""
        first_row = dict(zip(values[::-1], rows[::-1], strict=True))
        values = [v for v in dict.fromkeys(values) if v is not None]
        is_simple = self._is_of_one_type(values)
        if not values or (not is_simple and all(map(self._equivalents, values))):
            return self
        new, room = copy.copy(self), MAX_CATEGORIES - len(self.codes)
        new.codes, new._types = self.codes.copy(), self._types.union(map(type, values))
        codes = iter(
            range(len(self.codes), MAX_CATEGORIES)
            if self.free is None
            else map(int, self.free[len(self.free) - room :])
        )
        if is_simple:
            added = [v for v in values if v not in self.codes]
            new.codes.update(zip(added, codes, strict=False))
            new._by_meaning = None
        else:
            index = new._by_meaning = self._meanings().copy()
            for value in values:
                if len(new.codes) < MAX_CATEGORIES and not new._equivalents(value):
                    new.codes[value], key = next(codes), meaning(value)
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
            if not (equal := self._equivalents(value)):
                continue
            match = str(value) if str(value) in equal else equal[0]
            matched[value] = self.codes[match]
            if len(equal) > 1:
                _warn_of_doubt(name, value, equal)
            elif isinstance(value, str) and spelt.setdefault(match, value) != value:
                _warn_of_doubt(name, match, sorted([value, spelt[match]]))
        return matched

    def warn_of_fractions(self, before: "Categories", name: Any) -> None:
        """Warn if a new value shows that text that passed for codes is numbers."""
        if not isinstance(next(iter(before.codes), None), str):
            return
        new = islice(reversed(self.codes), max(len(self.codes) - len(before.codes), 0))
        found = next((v for v in new if _FRACTION.fullmatch(str(v))), None)
        if found and all(str(v).isdigit() for v in before.codes):
            warn_user(
                f"Column {name!r} of X is categorical, as its first values seemed to "
                f"be codes, but it also holds {found!r}. If it holds numbers, start "
                "again with a list that leaves it out, as in categorical_features=[]."
            )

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
    if any(size >= LARGEST_EXACT for size in sizes):
        warn_user(
            f"Column {name!r} of X holds categories as floats too large to be exact, "
            "as ids become beside a missing value, so they may match wrongly. Read the "
            "column as text, or with a nullable integer dtype."
        )
    return [None if is_blank(value) else plain(value) for value in values]


def infinity_error(name: Any) -> ValueError:
    """Return the error for an infinite value in a column."""
    return ValueError(
        f"Input X contains infinity in column {name!r}. Use NaN for a missing value."
    )


def _warn_of_unknown(name: Any, unknown: Any, known: Any) -> None:
    warn_user(
        f"Most values in column {name!r} of X are unknown to the model, such as "
        f"{unknown!r}; it knows values such as {known!r}. Until it has learned them, "
        "they count as missing. Has the column's spelling or coding changed?"
    )


def _warn_of_doubt(name: Any, value: Any, spellings: list[Any]) -> None:
    warn_user(
        f"Column {name!r} of X has held {value!r}, which may be any of {spellings}, so "
        "these categories are confused. Read the column as text in every chunk."
    )
