"""No change to what is saved goes unnoticed."""

from tests.saved.layout import RECORD, current_layout


def test_the_saved_layout_is_the_recorded_one():
    changed = set(current_layout()) ^ set(RECORD.read_text().splitlines())
    assert not changed, "See 'Changing saved state' in doc/architecture.rst."
