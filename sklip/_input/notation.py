"""Numbers and dates as people type them, read in one notation for a whole column."""

import re
import unicodedata
from collections.abc import Iterable
from datetime import datetime, timedelta, timezone
from typing import Any, NamedTuple

from dateutil import parser

from sklip._input import times

_CURRENCY = r"[A-Z]{0,2}[$¢£¥₠-₿] ?|[A-Z]{3} (?=.*\d[.,]\d)"
_UNIT = r"[^\W\d_]{1,12}(?:/[^\W\d_]{1,3}|[23.])?|[%‰$¢£¥₠-₿]|°[CF]?"
_AMOUNT = re.compile(
    rf"(?P<open>\()?(?P<sign>[-+]?)(?P<prefix>{_CURRENCY})?(?P<sign2>-?)"
    rf"(?P<digits>[.,]?\d(?:[\d.,' ]*\d)?(?:[eE][-+]?\d+)?) ?(?P<unit>{_UNIT})?"
    r"(?P<sign3>-?)(?(open)\))"
)
# For each decimal mark. Thousands may be grouped, also in India's lakhs.
_DIGITS = {
    mark: re.compile(
        rf"(\d*|[1-9]\d{{0,2}}([{other}' ])(?:\d{{2,3}}\2)*\d{{3}})"
        rf"(?:[{mark}](\d+))?([eE].*)?"
    )
    for mark, other in (".,", ",.")
}
_PLAIN_SIGNS = str.maketrans("\u2212\u2019", "-'")

# dateutil would make a date of almost any text, so it gets only these shapes.
_DAY_AND_MONTH = re.compile(
    r"(\d\d?)([-/]|\.(?=\d\d?\.\d{4}|(?<=\d\d\.)\d\d\.))"  # not the version 1.2.10
    r"(\d\d?)\2(\d{4}|\d\d)(?:[ ,T]|$)"
)
_MONTH = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)"
_OTHER_DATE = re.compile(
    r"\d{4}([-/.])\d\d?\1\d\d?(?:[ ,T]|$)"
    rf"|(?=.*{_MONTH})\D*(?:\d{{4}}|\d\d?[^\d:]+\d\d)",
    re.IGNORECASE,
)
_CLOCK = re.compile(r"\d\d?:\d\d(?::\d\d)?(?: ?[ap]m)?", re.IGNORECASE)


class Notation(NamedTuple):
    """How a column of text writes its numbers or dates."""

    #: The currency or unit beside each number.
    unit: str = ""
    decimal_mark: str = "."
    day_first: bool | None = None


PLAIN = Notation()


class Amount(NamedTuple):
    """A typed number, taken apart."""

    sign: str
    digits: str
    unit: str

    def value(self, decimal_mark: str) -> float | None:
        """Return the number, or None if it cannot be one with this mark."""
        if not (found := _DIGITS[decimal_mark].fullmatch(self.digits)):
            return None
        whole, separator, fraction, exponent = found.groups("")
        return float(f"{self.sign}0{whole.replace(separator, '')}.{fraction}{exponent}")


def split_amount(text: str) -> Amount | None:
    """Take apart text such as "-$1,234.50", "(12,5)" or "298 kg"."""
    text = unicodedata.normalize("NFKC", text).translate(_PLAIN_SIGNS).strip()
    if not (found := _AMOUNT.fullmatch(text)):
        return None
    is_negative = (
        found["open"] or "-" in found["sign"] + found["sign2"] + found["sign3"]
    )
    unit = (found["prefix"] or "").strip() + (found["unit"] or "")
    unit = unit.removesuffix("s") if len(unit) > 3 else unit  # "1 year", "2 years"
    amount = Amount("-" if is_negative else "", found["digits"], unit)
    return amount if any(amount.value(mark) is not None for mark in ".,") else None


def number_notation(amounts: dict[str, Amount], name: Any) -> Notation | None:
    """Return the notation of all `amounts`, by their texts, or None if they differ."""
    units = {one.unit for one in amounts.values() if one.digits.strip("0.,")}
    readings = {
        mark: values
        for mark in ".,"
        if None not in (values := [one.value(mark) for one in amounts.values()])
    }
    if len(units) > 1 or not readings:
        return None
    unit = next(iter(units or {one.unit for one in amounts.values()}))
    # Without a unit or a comma, "1.234" is what any CSV reader takes it for.
    if len(readings) == 2 and (unit or any("," in text for text in amounts)):
        for text, one, other in zip(amounts, *readings.values(), strict=True):
            if one != other:
                raise ValueError(
                    f"Column {name!r} of X holds {text!r}, which may be {one:g} or "
                    f"{other:g}, and no other value tells which. Convert the column, "
                    "for example with read_csv's thousands= or decimal=."
                )
    return Notation(unit, next(iter(readings)))


def read_number(text: str, notation: Notation) -> float | None:
    """Return the number in `text`, or None if it is not written in `notation`."""
    amount = split_amount(text)
    is_alike = amount and amount.unit in ("", notation.unit)
    return amount.value(notation.decimal_mark) if amount and is_alike else None


def date_notation(cells: Iterable[Any], name: Any) -> Notation:
    """Return whether a column's dates, such as 1/2/2024, have the day first."""
    texts = (cell.strip() for cell in cells if isinstance(cell, str))
    found = list(filter(None, map(_DAY_AND_MONTH.match, texts)))
    if not found:
        return PLAIN
    first, second, last = ({int(one[k]) for one in found} for k in (1, 3, 4))
    may_end_in_day = max(last) <= 31 and len(last) > max(len(first), len(second))
    if (max(first) > 12) == (max(second) > 12) or may_end_in_day:
        raise ValueError(
            f"Column {name!r} of X holds dates such as {found[0].string!r}, and its "
            "values do not show one order of day, month and year. Convert the column, "
            "for example with pandas.to_datetime and a format."
        )
    return Notation(day_first=max(first) > 12)


def read_date(value: Any, day_first: bool | None = None) -> tuple[str, float] | None:
    """Do as `times.read_time`, also for typed text. With no order, any will do."""
    if (time := times.read_time(value)) or not isinstance(value, str):
        return time
    text = value.strip()
    numbered, clock = _DAY_AND_MONTH.match(text), _CLOCK.fullmatch(text)
    if len(text) > 60 or not (numbered or clock or _OTHER_DATE.match(text)):
        return None
    options: Any = {"dayfirst": bool(numbered and day_first), "tzinfos": _zone}
    try:
        moment = parser.parse(text, default=datetime(1970, 1, 1), **options)
    except (ValueError, OverflowError):
        return None
    # dateutil swaps day and month where the given order makes no date.
    is_ordered = numbered and day_first is not None
    if numbered and is_ordered and moment.day != int(numbered[1 if day_first else 3]):
        return None
    return times.read_time(moment.time() if clock else moment)


def _zone(name: str | None, offset: int | None) -> timezone | None:
    """Refuse a zone such as CST, which dateutil would look up on this machine."""
    if offset is None and name is not None:
        raise ValueError(f"{name} may be any of several time zones.")
    return None if offset is None else timezone(timedelta(seconds=offset))
