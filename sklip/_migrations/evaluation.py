"""Old formats of the results of `sklip.evaluation`."""

from sklip._base.saving import State
from sklip._migrations.steps import UNVERSIONED, upgrade

UNVERSIONED.update(["Comparison", "PrequentialResult", "RankComparison"])


class Record:
    """What format 1 pickled as `sklip.evaluation._prequential._Record`."""


@upgrade(1, "PrequentialResult")
def _from_one_scorer(state: State) -> None:
    old = vars(state["_record"])
    state["scores"] = {"score": state["score"]}
    state["_record"] = {
        "scorers": {"score": old["scorer"]},
        "responses": {old["method"]: old["responses"]},
        "targets": old["targets"],
        "weights": None,
        "classes": getattr(state["estimator"], "classes_", None),
        "n_unscored": old["n_unscored"],
    }


@upgrade(2, "PrequentialResult")
def _from_format_2(state: State) -> None:
    state["drift_points"] = []
    state.pop("curve_samples", None)
    state.pop("curve_scores", None)
