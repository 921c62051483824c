"""Old formats of the trees."""

from sklip._base.saving import State
from sklip._migrations.steps import upgrade
from sklip._migrations.tables import schema_of_format_2


@upgrade(2, "SGTClassifier", "SGTRegressor")
def _from_format_2(state: State) -> None:
    if stream := state.get("_stream"):
        state["_stream"] = stream | {"schema": schema_of_format_2(stream["schema"])}
