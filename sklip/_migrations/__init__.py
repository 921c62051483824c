"""The saved states of older formats, and the steps that bring them up to date.

Only the loading of an old model imports this package. A step sees plain data, and
imports nothing from today's families, which would change under it.
"""

from sklip._base.plain import damaged
from sklip._base.saving import FORMAT_VERSION, State
from sklip._migrations import (  # noqa: F401  Each registers its steps.
    evaluation,
    lipschitz,
    multilabel,
    nets,
    pacbayes,
    pipeline,
    skorch_nets,
    streams,
    trees,
)
from sklip._migrations.steps import STEPS, UNVERSIONED


def migrate(owner: type, state: State, version: object) -> None:
    """Edit the `state` of an `owner`, or of a user's subclass, into today's format."""
    names = {c.__name__ for c in owner.__mro__ if c.__module__.split(".")[0] == "sklip"}
    if version is None and names & UNVERSIONED:
        version = 1
    if not isinstance(version, int) or version < 1:
        raise damaged(owner.__name__, "it records no format version")
    for old in range(version, FORMAT_VERSION):
        for start, owners, step in STEPS:
            if start == old and names.intersection(owners):
                step(state)
