"""Old formats of the stack, which came with format 2."""

from numbers import Integral

from sklip._base.saving import State
from sklip._migrations.steps import upgrade

_FITTED = (
    "classes_",
    "n_outputs_",
    "n_features_in_",
    "feature_names_in_",
    "label_names_in_",
)


@upgrade(2, "StreamStackingClassifier", "StreamStackingRegressor")
def _from_format_2(state: State) -> None:
    """Take the engine and the fitted attributes out of the nested tree estimators.

    Those were loaded first, so their state is in today's format already. A step from a
    later format must allow for that.
    """
    if (old := state.get("_stack")) is None:
        return
    trees = old["trees"].__getstate__()
    state.update({key: trees[key] for key in _FITTED if key in trees})
    # The settings held the seed that was drawn, and now hold the parameter.
    seed, stream = state["random_state"], trees["_stream"]
    seed = getattr(state["trees"], "random_state", None) if seed is None else seed
    given = {"random_state": int(seed) if isinstance(seed, Integral) else None}
    snapshot, target_range = old["snapshot"], old["target_range"]
    state["_stack"] = old | {
        "trees": stream | {"settings": stream["settings"] | given},
        "experts": _renamed(old["experts"], "features", "scaling"),
        "target_range": target_range and _renamed(target_range, "n_wild", "n_outliers"),
    }
    if snapshot:
        state["_stack"]["snapshot"] = {
            "trees": snapshot["trees"].__getstate__()["_stream"]["champion"],
            "experts": _renamed(snapshot["experts"], "features", "scaling"),
        }


def _renamed(state: State, old: str, new: str) -> State:
    return state | {new: state[old]}
