"""Old formats of the stack, which came with format 2."""

from numbers import Integral

import numpy as np

from sklip._base.plain import to_plain
from sklip._base.saving import State
from sklip._input.outliers import OutlierDetector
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
    snapshot, monitor = old["snapshot"], None
    if "n_outputs_" in state:
        neighbors = old["experts"]["neighbors"]
        y = neighbors["y"][: neighbors["size"]]
        outliers, _ = OutlierDetector.start(y.shape[1]).after(y)
        monitor = {"outliers": to_plain(outliers), "latest": y}
        is_poisson = stream["settings"]["loss"] == "poisson"
        mean = old["experts"]["scale"] if is_poisson else None
        old = old | {k: _in_target_units(old[k], mean) for k in ("next_row", "later")}
    state["_stack"] = old | {
        "trees": stream | {"settings": stream["settings"] | given},
        "experts": _experts(old["experts"]),
        "monitor": monitor,
        "intervals": None,
    }
    if snapshot:
        state["_stack"]["snapshot"] = {
            "trees": snapshot["trees"].__getstate__()["_stream"]["champion"],
            "experts": _experts(snapshot["experts"]),
        }


def _in_target_units(combiner: State, mean_count: np.ndarray | None) -> State:
    """Undo the division of a regression's Hessians by the residuals' variance."""
    n_rows, spread, variance = combiner["moments"].T
    hessian = combiner["hessian"] * variance[:, None, None]
    if mean_count is not None:
        spread, variance = mean_count, variance * mean_count
    return combiner | {"hessian": hessian, "moments": np.c_[n_rows, spread, variance]}


def _experts(old: State) -> State:
    additive = old["additive"] | {"unknown": np.zeros(len(old["scale"]))}
    return old | {"scaling": old["features"], "additive": additive}
