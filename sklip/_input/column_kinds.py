"""Whether a column holds numbers, times or categories, and its numbers or seconds."""

import math
import re
import warnings
from collections import Counter
from numbers import Number
from typing import Any

import numpy as np

from sklip._input import frames, times
from sklip._input.categories import BOOLEANS, is_blank, plain

NUMBERS, CATEGORIES = "numbers", "categories"

# Among numbers or times, these words can only be gaps. Among categories, "NA" may be
# North America.
_GAPS = {"", "na", "n/a", "#n/a", "<na>", "nan", "nat", "null", "none", "?"}
_LOCAL_DATE = re.compile(r"\d\d?/\d\d?/\d\d|\d\d?[.-]\d\d?[.-]\d{4}|\d{4}/\d\d?/\d")
_NEARLY_ALL = 0.9
_MANY_VALUES = 20
_SAMPLED_VALUES = 100


def find_kind(column: Any, name: Any, rows: np.ndarray, from_dtype: bool) -> str | None:
    """Return a column's kind, from the `rows` marked, or None if they have no value.

    With `from_dtype`, text and categorical dtypes are categories even if they hold
    numbers. Without it, only what cannot be a number is.
    """
    is_declared = from_dtype and frames.is_categorical(column)
    if not is_declared and (array := frames.typed_values(column)) is not None:
        is_empty = frames.missing_mask(array)[rows].all()
        return None if is_empty else _kind_of_array(array, column)
    values, positions = frames.factorize(column)
    used = np.bincount(positions[rows & (positions >= 0)]).nonzero()[0]
    cells = list(dict.fromkeys(map(values.__getitem__, used.tolist())))
    if all(map(is_blank, cells)):
        return None
    if is_declared:
        return CATEGORIES
    sample = list(map(plain, cells[:: len(cells) // _SAMPLED_VALUES + 1]))
    known = [cell for cell in sample if not _is_gap(cell)]
    found = Counter(time[0] for time in map(times.read_time, known) if time)
    if found and found.total() >= _NEARLY_ALL * len(known):
        return found.most_common(1)[0][0]
    is_text = from_dtype and any(isinstance(v, str | bytes) and v for v in cells)
    if known and not is_text and all(map(_may_be_number, cells)):
        return NUMBERS
    _warn_if_misread(known, cells, name)
    return CATEGORIES


def _kind_of_array(array: np.ndarray, column: Any) -> str:
    if array.dtype.kind == "M":
        return times.ZONED if frames.has_zone(column) else times.NAIVE
    return times.SPAN if array.dtype.kind == "m" else NUMBERS


def _is_gap(value: Any) -> bool:
    if isinstance(value, str):
        return value.strip().lower() in _GAPS
    return frames.is_missing(value)


def _may_be_number(value: Any) -> bool:
    """Tell whether a value is read as a number, or else refused as one."""
    if _is_gap(value) or isinstance(value, complex):
        return True
    if isinstance(value, str) and "_" in value:  # Python would read the id 1_2 as 12.
        return False
    try:
        float(value)
    except (TypeError, ValueError):
        return False
    return True


def _warn_if_misread(sample: list[Any], cells: list[Any], name: Any) -> None:
    """Warn of dates or measurements that are taken for categories, being text."""
    texts = [cell for cell in sample if isinstance(cell, str)]
    if len(texts) < _MANY_VALUES:
        return
    dates = [text for text in texts if _LOCAL_DATE.match(text) or times.read_time(text)]
    numbers = list(filter(_may_be_number, texts))
    if 2 * len(dates) > len(texts):
        what = f"dates such as {dates[0]!r}, but not all in ISO 8601 form"
    elif len(numbers) >= _NEARLY_ALL * len(texts) and (
        # Whole numbers may be ids, unless a word for a gap is why they are text.
        any(float(text) % 1 > 0 for text in numbers)
        or any(_is_gap(cell) and not is_blank(cell) for cell in cells)
    ):
        what = f"numbers as text, such as {numbers[0]!r}"
    else:
        return
    warnings.warn(
        f"Column {name!r} of X seems to hold {what}, and is taken as categories, which "
        "have no order. Convert it, or list it in categorical_features.",
        stacklevel=2,
    )


def read_numbers(column: Any, name: Any) -> np.ndarray:
    """Return the values of a column of numbers, with NaN for the missing ones."""
    if (array := frames.typed_values(column)) is not None:
        if array.dtype.kind in "biuf":
            return array
        if array.dtype.kind == "c":
            raise TypeError("complex data is not supported")
        return _gaps_only(array, name, _kind_of_array(array, column), NUMBERS)
    listed = column.tolist() if isinstance(column, np.ndarray) else column.to_list()
    try:
        return np.array([math.nan if v is None else float(v) for v in listed])
    except (TypeError, ValueError):
        return np.array([_number(value, name) for value in listed])


def _number(value: Any, name: Any) -> float:
    if _is_gap(value := plain(value)):
        return math.nan
    if time := times.read_time(value):
        raise _changed_kind(name, time[0], NUMBERS)
    if isinstance(value, str):
        value = BOOLEANS.get(value.strip().lower(), value)
    try:
        return float(value)
    except ValueError:
        raise ValueError(
            f"Column {name!r} of X is taken as numeric, but it holds {value!r}. If it "
            "holds categories, list it in categorical_features from the first chunk on."
        ) from None


def read_seconds(column: Any, name: Any, kind: str) -> np.ndarray:
    """Return the seconds of a column of times of `kind`, with NaN for missing ones."""
    if (array := frames.typed_values(column)) is not None:
        if (found := _kind_of_array(array, column)) == kind:
            return times.array_seconds(array)
        return _gaps_only(array, name, found, kind)
    values, positions = frames.factorize(column)
    seconds, unread = np.full(len(values) + 1, np.nan), []
    for i in np.unique(positions[positions >= 0]).tolist():
        if frames.is_missing(value := plain(values[i])):
            continue
        if (time := times.read_time(value)) and time[0] == kind:
            seconds[i] = time[1]
        elif time or isinstance(value, Number):
            raise _changed_kind(name, time[0] if time else NUMBERS, kind)
        elif not _is_gap(value):
            unread.append(value)
    if unread:
        warnings.warn(
            f"Column {name!r} of X holds {kind}, but {unread[0]!r} is not one in ISO "
            "8601 form, so it counts as missing. Convert the column or, if it holds "
            "categories, list it in categorical_features.",
            stacklevel=2,
        )
    return seconds[positions]


def _gaps_only(array: np.ndarray, name: Any, found: str, kind: str) -> np.ndarray:
    """Pass a column of another kind only if it is empty: its dtype is a guess."""
    if not frames.missing_mask(array).all():
        raise _changed_kind(name, found, kind)
    return np.full(len(array), np.nan)


def _changed_kind(name: Any, found: str, kind: str) -> ValueError:
    return ValueError(
        f"Column {name!r} of X holds {found}, but its first values were {kind}, and "
        "the two cannot be compared. Give the column one type throughout."
    )
