"""Old formats of `IncrementalPipeline`."""

from sklip._base.saving import State
from sklip._migrations.steps import upgrade


@upgrade(2, "IncrementalPipeline")
def _drop_recent_rows(state: State) -> None:
    """Outliers were judged by the last rows, and now by the rows from here on."""
    state.pop("_recent_rows", None)
