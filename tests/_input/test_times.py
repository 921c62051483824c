import pytest

from sklip._input.times import NAIVE, SPAN, ZONED, format_time


@pytest.mark.parametrize(
    ("kind", "seconds", "decimals", "text"),
    [
        (NAIVE, 1357017300.9, 0, "2013-01-01 05:15:00"),
        (ZONED, -1.25, 3, "1969-12-31 23:59:58.75 UTC"),
        (SPAN, 18901.5, 0, "05:15:01"),
        (SPAN, 90_000, 2, "1 day 01:00:00"),
        (SPAN, -172_800.5, 1, "-2 days 00:00:00.5"),
    ],
)
def test_times_are_written_as_people_do(kind, seconds, decimals, text):
    assert format_time(kind, seconds, decimals) == text
