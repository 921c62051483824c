"""Scoring predictions that were made earlier, with any scikit-learn scorer.

A scorer wants an estimator, but a stream's predictions came from many past models. So
the scorer is handed a stand-in that answers with the recorded predictions.
"""

import contextlib
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, is_classifier
from sklearn.metrics import get_scorer
from sklearn.utils import Tags, get_tags

from sklip._base.params import invalid_parameter
from sklip._base.plain import damaged
from sklip._input.frames import unboxed
from sklip.evaluation._chunks import is_matrix, weight_params

Scorer = Callable[..., Any]
#: What a prediction method returns. A list has an array for each label.
Response = np.ndarray | list[np.ndarray]

METHODS = ("predict", "predict_proba", "predict_log_proba", "decision_function")


class _MethodWanted(Exception):
    """A scorer called a method whose answers were not recorded."""


class RowsNotKept:
    """What a scorer gets for `X`; any use but predicting fails with this name."""


class _Replay(BaseEstimator):
    def __init__(
        self, estimator: BaseEstimator, classes: Any, recorded: dict[str, Any]
    ) -> None:
        self.estimator = estimator
        self.classes = classes
        self.recorded = recorded

    def __sklearn_tags__(self) -> Tags:
        return get_tags(self.estimator)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "estimator":
            raise AttributeError(name)
        if name == "classes_":
            return np.arange(2) if self.classes is None else self.classes
        if name not in METHODS:
            raise AttributeError(
                f"A scorer for a stream can call {', '.join(METHODS)}, not {name!r}."
            )
        getattr(self.estimator, name)  # Scorers probe for methods, so lack the same.

        def answer(X: object) -> Any:
            if name not in self.recorded:
                raise _MethodWanted(name)
            return self.recorded[name]

        answer.__name__ = name  # scikit-learn reads it to interpret the answer.
        return answer


def rows_of(response: Response, rows: slice | np.ndarray) -> Response:
    """Return the answers to some of the rows."""
    return [r[rows] for r in response] if isinstance(response, list) else response[rows]


def named_scorers(scoring: Any, estimator: BaseEstimator) -> dict[str, Scorer]:
    """Return the scorers that `scoring` stands for, as in `cross_validate`."""
    if scoring is None:
        scoring = "accuracy" if is_classifier(estimator) else "r2"
    named = {"score": scoring} if callable(scoring) else scoring
    names = [scoring] if isinstance(scoring, str) else scoring
    if isinstance(names, list | tuple | set) and all(isinstance(n, str) for n in names):
        named = {n: n for n in (sorted(names) if isinstance(names, set) else names)}
    if not (
        isinstance(named, Mapping)
        and named
        and all(isinstance(name, str) for name in named)
        and all(isinstance(one, str) or callable(one) for one in named.values())
    ):
        expected = "a scorer, its name, a list of names, a dict of scorers or None"
        raise invalid_parameter("scoring", expected, scoring)
    return {name: get_scorer(scorer) for name, scorer in named.items()}


def response_method(
    scorer: Scorer,
    estimator: BaseEstimator,
    classes: Any,
    y: np.ndarray,
    weight: np.ndarray,
) -> str:
    """Return the name of the method of `estimator` that `scorer` calls.

    A scorer that cannot take the weights fails here, and not after the whole stream.
    """
    is_listed = classes is not None and len(classes) > 1 and not is_matrix(y)
    known = np.unique(list(classes)) if is_listed else None
    params = weight_params(weight[weight > 0])
    y = unboxed(y[weight > 0]) if params else y
    try:
        scorer(_Replay(estimator, known, {}), RowsNotKept(), y, **params)
    except _MethodWanted as wanted:
        method = str(wanted)
    else:
        raise ValueError(
            f"The scorer {scorer!r} asked the estimator for no prediction."
        )
    if params:  # Made-up answers reach the metric, which then may fail in any way.
        shape = y.shape if known is None else (len(y), len(known))
        answers = {method: y if method == "predict" else np.full(shape, 1 / shape[-1])}
        try:
            with warnings.catch_warnings(action="ignore"):
                scorer(_Replay(estimator, known, answers), RowsNotKept(), y, **params)
        except Exception as error:
            if isinstance(error, TypeError) and "sample_weight" in str(error):
                raise TypeError(f"The scorer {scorer!r} takes no weights.") from error
    return method


@dataclass(frozen=True)
class Predictions:
    """What a stream learner answered, by method, with the targets and their scorers."""

    scorers: dict[str, Scorer]
    responses: dict[str, Response]
    targets: np.ndarray
    weights: np.ndarray | None  # None if all are 1
    classes: Any  # those of the responses' columns
    n_unscored: int  # The rows before these, which came before any learning.

    def check_loaded(self) -> None:
        """Refuse a saved record unless each row has its answers and its weight."""
        arrays = [] if self.weights is None else [self.weights]
        for kept in self.responses.values():
            arrays += kept if isinstance(kept, list) else [kept]
        if not self.responses or {*map(len, arrays)} != {len(self.targets)}:
            raise damaged("PrequentialResult", "it lacks some of its predictions")

    def score(
        self, name: str, estimator: BaseEstimator, rows: slice
    ) -> dict[str, float]:
        """Apply one scorer to a stretch of the stream; `estimator` gives the tags."""
        kept: slice | np.ndarray = rows
        if self.weights is not None:
            kept = np.flatnonzero(self.weights[rows]) + (rows.start or 0)
        try:
            return self._apply(name, estimator, kept, [])
        except ValueError:
            # Metrics of probabilities take the classes from y, and so refuse rows
            # among which a class is absent. A row of weight 0 for each mends that.
            if isinstance(self.classes, np.ndarray) and self.classes.ndim == 1:
                absent = self.classes[~np.isin(self.classes, self.targets[kept])]
                failures = contextlib.suppress(ValueError, TypeError, IndexError)
                with failures, warnings.catch_warnings(action="ignore"):
                    scores = self._apply(name, estimator, kept, absent.tolist())
                    if not np.isnan([*scores.values()]).any():
                        return scores
            raise

    def _apply(
        self, name: str, estimator: BaseEstimator, rows: Any, absent: list[Any]
    ) -> dict[str, float]:
        y = unboxed(self.targets[rows])
        weight = np.ones(len(y)) if self.weights is None else self.weights[rows]
        if absent:
            rows = np.arange(len(self.targets))[rows]
            rows = np.r_[rows, np.full(len(absent), rows[0])]
            y = np.append(y, absent)
            weight = np.r_[weight, np.zeros(len(absent))]
        answers = {key: rows_of(kept, rows) for key, kept in self.responses.items()}
        replay = _Replay(estimator, self.classes, answers)
        try:
            score = self.scorers[name](
                replay, RowsNotKept(), y, **weight_params(weight)
            )
        except _MethodWanted as wanted:
            raise TypeError(
                "A scorer for a stream may call one method; this one also calls "
                f"{wanted}. Name that in return_predictions, so that it is kept."
            ) from None
        if isinstance(score, Mapping) and len(self.scorers) == 1:
            return {key: float(value) for key, value in score.items()}
        return {name: float(score)}
