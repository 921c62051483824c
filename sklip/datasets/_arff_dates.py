"""Dates in the patterns of Java's SimpleDateFormat, with which Weka reads them."""

import re
from datetime import datetime

_FIELDS = {
    "yyyy": "%Y", "yy": "%y", "y": "%y", "MMMM": "%B", "MMM": "%b", "MM": "%m",
    "M": "%m", "dd": "%d", "d": "%d", "HH": "%H", "H": "%H", "hh": "%I", "h": "%I",
    "mm": "%M", "ss": "%S", "SSS": "%f", "a": "%p", "EEE": "%a", "Z": "%z", "XXX": "%z",
}  # fmt: skip
# Quoted text, a run of one letter, or any other character.
_PART = re.compile(r"'([^']*)'|([A-Za-z])\2*+|.", re.DOTALL)


class DateFormat:
    """Reads the dates of one attribute."""

    def __init__(self, pattern: str) -> None:
        self._fields: set[str] = set()
        self._format = _PART.sub(self._translate, pattern)
        self._now = datetime.now()

    def _translate(self, part: re.Match[str]) -> str:
        if part[2] is None:
            return (part[0] if part[1] is None else part[1] or "'").replace("%", "%%")
        if (field := _FIELDS.get(part[0])) is None or field in self._fields:
            problem = "is not supported" if field is None else "comes twice"
            raise ValueError(f"{part[0]!r} in a date format {problem}")
        self._fields.add(field)
        return field

    def read(self, text: str) -> datetime:
        """Return the date in `text`, which is ISO 8601 if there is no pattern."""
        if not self._format:
            return datetime.fromisoformat(text)
        if self._fields.isdisjoint(("%Y", "%y")):  # Java's dates start from 1970.
            return datetime.strptime(f"1970 {text}", f"%Y {self._format}")
        date = datetime.strptime(text, self._format)
        if "%y" not in self._fields:
            return date
        # Java puts a two-digit year within 80 years before today and 20 after it.
        first = self._now.year - 80
        year = first + (date.year - first) % 100
        is_early = year == first and date.timetuple()[1:6] < self._now.timetuple()[1:6]
        return date.replace(year=year + 100 * is_early)
