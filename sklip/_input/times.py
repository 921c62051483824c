"""Points and spans of time as seconds, the same from any dtype, unit or ISO 8601 text.

A point counts from 1970, to the microsecond. A time of day is a span from midnight.
"""

import math
import re
from datetime import UTC, date, datetime, time, timedelta
from typing import Any

import numpy as np

#: The kinds of time, which cannot be compared with each other. They are saved.
NAIVE, ZONED, SPAN = "times without a zone", "times with a zone", "spans of time"

_EPOCH, _UTC_EPOCH = datetime(1970, 1, 1), datetime(1970, 1, 1, tzinfo=UTC)
_DAY = 86_400
# `fromisoformat` alone would also take an id such as 20130101 for a date.
_POINT = re.compile(r"\d{4}-\d\d-\d\d(?:[T ]\d.*)?|((?:19|20)\d\d-\d\d)")
# As pandas and Python write a span: "-1 days +23:00:00.5", "3 days" or "5:15:00".
_SPAN = re.compile(
    r"(?:(-?\d{1,9}) days?,? ?\+?)?(?:(\d{1,9}):([0-5]\d):([0-5]\d)(?:\.(\d+))?)?"
)


def array_seconds(values: np.ndarray) -> np.ndarray:
    """Return an array of datetime64 or timedelta64 as seconds; NaT becomes NaN."""
    if values.dtype.kind == "M":
        values = values.astype("M8[us]") - np.datetime64(0, "us")
    elif np.datetime_data(values.dtype)[0] in ("Y", "M", "generic"):
        values = values.astype("m8[s]")
    # Whole seconds and the rest are taken apart, so that every unit rounds alike.
    second = np.timedelta64(1, "s")
    with np.errstate(invalid="ignore"):
        whole, rest = np.divmod(values, second)
        return whole + rest / second


def read_time(value: Any) -> tuple[str, float] | None:
    """Return the kind and seconds of a value that is not missing, if it is a time."""
    if isinstance(value, str):
        return _read_text(value.strip())
    if isinstance(value, datetime):
        if value.utcoffset() is None:
            return NAIVE, _seconds(value - _EPOCH)
        return ZONED, _seconds(value - _UTC_EPOCH)
    if isinstance(value, date):
        return NAIVE, _seconds(value - _EPOCH.date())
    if isinstance(value, time):
        return SPAN, _seconds(datetime.combine(_EPOCH, value, None) - _EPOCH)
    if isinstance(value, timedelta):
        return SPAN, _seconds(value, getattr(value, "nanoseconds", 0))  # of pandas
    if isinstance(value, np.datetime64 | np.timedelta64):
        kind = NAIVE if isinstance(value, np.datetime64) else SPAN
        return kind, float(array_seconds(np.array([value]))[0])
    return read_time(value.start_time) if type(value).__name__ == "Period" else None


def _seconds(span: timedelta, nanoseconds: int = 0) -> float:
    rest = 1000 * span.microseconds + nanoseconds
    return span.days * _DAY + span.seconds + rest / 1e9


def _read_text(text: str) -> tuple[str, float] | None:
    if point := _POINT.fullmatch(text):
        text = f"{text}-01" if point[1] else text.replace(" UTC", "Z")
        try:
            return read_time(datetime.fromisoformat(text))
        except ValueError:
            return None
    if text and (span := _SPAN.fullmatch(text)):
        *whole, digits = span.groups("0")
        days, hours, minutes, seconds = map(int, whole)
        rest = int(digits[:9].ljust(9, "0"))
        return SPAN, days * _DAY + hours * 3600 + minutes * 60 + seconds + rest / 1e9
    return None


def format_time(kind: str, seconds: float, decimals: int = 0) -> str:
    """Write a time as people do, rounded down to `decimals` digits of a second."""
    whole, rest = divmod(math.floor(seconds * 10**decimals), 10**decimals)
    if kind == SPAN:
        sign = "-" * (whole < 0)
        whole, rest = divmod(abs(whole * 10**decimals + rest), 10**decimals)
        days, whole = divmod(whole, _DAY)
        text = sign + f"{days} day{'s' * (days > 1)} " * (days > 0)
        text += time(whole // 3600, whole // 60 % 60, whole % 60).isoformat()
    else:
        text = str(np.datetime64(whole, "s")).replace("T", " ")
    text += f".{rest:0{decimals}}".rstrip("0") if rest else ""
    return text + " UTC" * (kind == ZONED)
