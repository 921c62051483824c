"""Scoring predictions that were made earlier, with any scikit-learn scorer.

A scorer wants an estimator, but a stream's predictions came from many past models. So
the scorer is handed a stand-in that answers with the recorded predictions.
"""

from collections.abc import Callable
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
        getattr(self.estimator, name)

        def answer(X: object) -> Any:
            if name not in self.recorded:
                raise _MethodWanted(name)
            return self.recorded[name]

        answer.__name__ = name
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


def replay_score(
    scorer: Scorer, estimator: BaseEstimator, method: str, responses: Any, y: Any
) -> float:
    """Return the score that `responses` earn as the answers of `method`."""
    try:
        return float(scorer(_Replay(estimator, {method: responses}), RowsNotKept(), y))
    except _MethodWanted as wanted:
        raise TypeError(
            f"A scorer for a stream may call one method; this one calls {method} and "
            f"{wanted}."
        ) from None
