"""Whether a column holds numbers, times or categories, and its numbers or seconds."""

import contextlib
import functools
import math
import re
from collections import Counter
from numbers import Number
from typing import Any

import numpy as np

from sklip._base.warning import warn_user
from sklip._input import frames, notation, times
from sklip._input.categories import BOOLEANS, is_blank, plain
from sklip._input.notation import PLAIN, Notation

NUMBERS, CATEGORIES = "numbers", "categories"

# Among numbers or times, these words can only be gaps. Among categories, "NA" may be
# North America.
_GAPS = {"", "na", "n/a", "n.a.", "#n/a", "<na>", "nan", "nat", "null", "none", "?"}
_GAPS |= {"-", "--", "\u2013", "\u2014", ".", "missing", "#div/0!", "#value!"}
# Whole numbers that may be codes, as in "007" or the seat "12A".
_CODE = re.compile(r"-?\d+(?:[A-Za-z]+[23]?| [\d ]+)?")
_MANY_VALUES = 20
_MOST_UNITS = 4  # More are words, as in "12 Oak" and "14 Elm".
_SAMPLED_VALUES = 100


def find_kind(
    column: Any, name: Any, rows: np.ndarray, from_dtype: bool
) -> tuple[str | None, Notation]:
    """Return the kind and notation of the `rows` marked; no kind if all are missing.

    With `from_dtype`, a categorical dtype and text that may be codes are categories.
    Without it, only what cannot be a number is.
    """
    is_declared = from_dtype and frames.is_categorical(column)
    if not is_declared and (array := frames.typed_values(column)) is not None:
        is_empty = frames.missing_mask(array)[rows].all()
        return None if is_empty else _kind_of_array(array, column), PLAIN
    values, positions = frames.factorize(column)
    used = np.bincount(positions[rows & (positions >= 0)]).nonzero()[0]
    cells = list(dict.fromkeys(map(values.__getitem__, used.tolist())))
    cells = [plain(cell) for cell in cells if not is_blank(cell)]
    if is_declared and cells:
        return CATEGORIES, PLAIN
    if not (known := [cell for cell in cells if not _is_gap(cell)]):
        return None, PLAIN
    sample = known[:: len(known) // _SAMPLED_VALUES + 1]
    found = Counter(time[0] for time in map(notation.read_date, sample) if time)
    if 2 * found.total() > len(sample):
        return found.most_common(1)[0][0], notation.date_notation(known, name)
    texts = [cell for cell in sample if isinstance(cell, str)]
    n_numbers = sum(map(_may_be_number, sample))
    is_text = from_dtype or n_numbers < len(sample)
    is_codes = is_text and _may_be_codes(texts, has_gap_words=len(known) < len(cells))
    if is_codes or 2 * n_numbers <= len(sample):
        return CATEGORIES, PLAIN
    return _kind_of_numbers(known, name)


def _may_be_codes(texts: list[str], has_gap_words: bool) -> bool:
    """Tell whether numerals are text on purpose, and not through a CSV reader."""
    numerals = list(filter(_may_be_number, texts))
    if not numerals or not all(map(_CODE.fullmatch, numerals)):
        return False
    is_padded = any(len(text) > 1 and text[0] == "0" for text in numerals)
    is_many = len(texts) >= _MANY_VALUES
    endings = {text.lstrip("-0123456789 ") for text in numerals}
    is_measured = has_gap_words if endings == {""} else is_many
    return (
        is_padded or len(numerals) < len(texts) or len(endings) > 1 or not is_measured
    )


def _kind_of_numbers(cells: list[Any], name: Any) -> tuple[str, Notation]:
    """Return the kind of a column whose distinct `cells` are mostly numbers."""
    texts = [cell for cell in cells if isinstance(cell, str) and not _is_inf(cell)]
    odd = [cell for cell in cells if not _may_be_number(cell)]
    amounts = {text: one for text in texts if (one := notation.split_amount(text))}
    found = notation.number_notation(amounts, name) if amounts else PLAIN
    if found and not odd:
        numbers = {one.value(found.decimal_mark) for one in amounts.values()}
        is_outline = len(numbers) < len(amounts) < _MANY_VALUES  # as in 1.1 and 1.10
        return (CATEGORIES, PLAIN) if is_outline else (NUMBERS, found)
    units = {one.unit: text for text, one in amounts.items()}
    if len(cells) < _MANY_VALUES or len(units) > _MOST_UNITS:
        return CATEGORIES, PLAIN
    marks = {one.value(".") is None: text for text, one in amounts.items()}
    forms = list(units.values()) if len(units) > 1 else list(marks.values())
    a, b = [*forms, *odd[:1], cells[0]][:2]
    raise ValueError(
        f"Column {name!r} of X holds numbers, but not in one form: it has {a!r} and "
        f"{b!r}. Convert the column or, if it holds categories, list it in "
        "categorical_features."
    )


def _kind_of_array(array: np.ndarray, column: Any) -> str:
    if array.dtype.kind == "M":
        return times.ZONED if frames.has_zone(column) else times.NAIVE
    return times.SPAN if array.dtype.kind == "m" else NUMBERS


def _is_gap(value: Any) -> bool:
    if isinstance(value, str):
        return value.strip().lower() in _GAPS
    return frames.is_missing(value)


def _is_inf(text: str) -> bool:
    return text.strip().lower().lstrip("+-") in ("inf", "infinity")


def _may_be_number(value: Any) -> bool:
    """Tell whether a value is read as a number, or else refused as one."""
    if isinstance(value, str):
        return _is_inf(value) or notation.split_amount(value) is not None
    return isinstance(value, Number)


def read_numbers(column: Any, name: Any, written: Notation = PLAIN) -> np.ndarray:
    """Return the values of a column of numbers, with NaN for the missing ones."""
    if (array := frames.typed_values(column)) is not None:
        if array.dtype.kind in "biuf":
            return array
        if array.dtype.kind == "c":
            raise TypeError("complex data is not supported")
        return _gaps_only(array, name, _kind_of_array(array, column), NUMBERS)
    listed = column.tolist() if isinstance(column, np.ndarray) else column.to_list()
    if written == PLAIN:
        with contextlib.suppress(TypeError, ValueError):
            return np.array([math.nan if v is None else float(v) for v in listed])
    read = functools.cache(lambda value: _number(value, name, written))
    return np.array([read(value) for value in listed])


def _number(value: Any, name: Any, written: Notation) -> float:
    if _is_gap(value := plain(value)):
        return math.nan
    if isinstance(value, str):
        if (number := notation.read_number(value, written)) is not None:
            return number
        if (word := value.strip().lower()) in BOOLEANS or _is_inf(word):
            return float(BOOLEANS.get(word, word))
    if time := notation.read_date(value):
        raise _changed_kind(name, time[0], NUMBERS)
    if isinstance(value, str):
        raise ValueError(
            f"Column {name!r} of X is taken as numeric, but it holds {value!r}. Write "
            "it like the column's first values or, if the column holds categories, "
            "list it in categorical_features from the first chunk on."
        )
    return float(value)


def read_seconds(column: Any, name: Any, kind: str, written: Notation) -> np.ndarray:
    """Return the seconds of a column of times of `kind`, with NaN for missing ones."""
    if (array := frames.typed_values(column)) is not None:
        if (found := _kind_of_array(array, column)) == kind:
            return times.array_seconds(array)
        return _gaps_only(array, name, found, kind)
    values, positions = frames.factorize(column)
    seconds, unread = np.full(len(values) + 1, np.nan), []
    cells = {i: plain(values[i]) for i in np.unique(positions[positions >= 0]).tolist()}
    if written.day_first is None:
        written = notation.date_notation(cells.values(), name)
    for i, value in cells.items():
        if frames.is_missing(value):
            continue
        if (time := notation.read_date(value, written.day_first)) and time[0] == kind:
            seconds[i] = time[1]
        elif time or isinstance(value, Number):
            raise _changed_kind(name, time[0] if time else NUMBERS, kind)
        elif notation.read_date(value):
            raise ValueError(
                f"Column {name!r} of X holds {value!r}, but its first dates had day "
                "and month in the other order. Write all dates in one form."
            )
        elif not _is_gap(value):
            unread.append(value)
    if unread:
        warn_user(
            f"Column {name!r} of X holds {kind}, but {unread[0]!r} is not one, so it "
            "counts as missing. If the column holds categories, list it in "
            "categorical_features."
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
