"""The register of upgrade steps. Those of one format run in the order registered."""

from collections.abc import Callable
from typing import Any

from sklip._base.saving import State

#: It edits a state in place. The values in it may be shared, and must be replaced.
Step = Callable[[State], None]

STEPS: list[tuple[int, tuple[str, ...], Step]] = []
#: The classes that recorded no version in format 1.
UNVERSIONED: set[str] = set()


def upgrade(start: int, *owners: str) -> Callable[[Step], Step]:
    """Register a step from format `start` to the next, for classes of these names."""

    def register(step: Step) -> Step:
        STEPS.append((start, owners, step))
        return step

    return register


def add_keys(start: int, *owners: str, **values: Any) -> None:
    """Give new parameters the values that keep an old model's behaviour."""
    upgrade(start, *owners)(lambda state: state.update(values | state))
