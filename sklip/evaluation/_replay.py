"""Scoring predictions that were made earlier, with any scikit-learn scorer.

A scorer wants an estimator, but a stream's predictions came from many past models. So
the scorer is handed a stand-in that answers with the recorded predictions.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import Tags, get_tags

Scorer = Callable[..., float]

_METHODS = ("predict", "predict_proba", "predict_log_proba", "decision_function")


class _MethodWanted(Exception):
    """A scorer called a method whose answers were not recorded."""


class RowsNotKept:
    """What a scorer gets for `X`; any use but predicting fails with this name."""


class _Replay(BaseEstimator):
    def __init__(self, estimator: BaseEstimator, recorded: dict[str, Any]) -> None:
        self.estimator = estimator
        self.recorded = recorded

    def __sklearn_tags__(self) -> Tags:
        return get_tags(self.estimator)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "estimator":
            raise AttributeError(name)
        if name == "classes_":
            return getattr(self.estimator, name, self.recorded.get(name, np.arange(2)))
        if name not in _METHODS:
            raise AttributeError(
                f"A scorer for a stream can call {', '.join(_METHODS)}, not {name!r}."
            )
        getattr(self.estimator, name)  # Scorers probe for methods, so lack the same.

        def answer(X: object) -> Any:
            if name not in self.recorded:
                raise _MethodWanted(name)
            return self.recorded[name]

        answer.__name__ = name  # scikit-learn reads it to interpret the answer.
        return answer


def response_method(
    scorer: Scorer, estimator: BaseEstimator, y: np.ndarray, classes: Any
) -> str:
    """Return the name of the method of an unfitted `estimator` that `scorer` calls."""
    is_matrix = y.ndim == 2 and y.shape[1] > 1
    known = np.arange(2) if classes is None or is_matrix else np.unique(list(classes))
    try:
        scorer(_Replay(estimator, {"classes_": known}), RowsNotKept(), y)
    except _MethodWanted as wanted:
        return str(wanted)
    raise ValueError(f"The scorer {scorer!r} asked the estimator for no prediction.")


@dataclass(frozen=True)
class Predictions:
    """What a stream learner's `method` answered, with the targets and their scorer."""

    scorer: Scorer
    method: str
    responses: np.ndarray | list[np.ndarray]  # A list has an array for each label.
    targets: np.ndarray
    n_unscored: int  # The rows before these, which came before any learning.

    def score(self, estimator: BaseEstimator, rows: slice) -> float:
        """Score a stretch of the stream; `estimator` gives the tags and classes."""
        kept = self.responses
        part = [r[rows] for r in kept] if isinstance(kept, list) else kept[rows]
        replay = _Replay(estimator, {self.method: part})
        try:
            return float(self.scorer(replay, RowsNotKept(), self.targets[rows]))
        except _MethodWanted as wanted:
            raise TypeError(
                "A scorer for a stream may call one method; this one calls "
                f"{self.method} and {wanted}."
            ) from None
