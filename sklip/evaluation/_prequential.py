"""Test-then-train evaluation of a stream learner."""

import itertools
from collections.abc import Iterator, Sequence
from copy import deepcopy
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, clone, is_classifier

from sklip._base import estimator as estimators
from sklip._base.params import BOOL, Int, check_param
from sklip._base.progress import progress_bar
from sklip._base.ranking import inner_model
from sklip._base.saving import public
from sklip.evaluation import _schedule
from sklip.evaluation._chunks import Chunk, cut, join_targets, read_chunk, read_source
from sklip.evaluation._learner import Learner, first_classes
from sklip.evaluation._prequential_result import PrequentialResult
from sklip.evaluation._replay import (
    METHODS,
    Predictions,
    Scorer,
    named_scorers,
    response_method,
)

_ROW_BY_ROW_BATCH = 4096


def __getattr__(name: str) -> type:
    """Find the class that old pickles look for in this module."""
    if name != "_Record":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from sklip._migrations import evaluation

    return evaluation.Record


@public("sklip.evaluation")
def prequential_score(
    estimator: BaseEstimator,
    X: Any,
    y: ArrayLike | None = None,
    *,
    scoring: str | Scorer | Sequence[str] | dict[str, str | Scorer] | None = None,
    classes: ArrayLike | None = None,
    chunk_size: int = 1000,
    window: int | None = None,
    delay: int = 0,
    verbose: bool | int = False,
    sample_weight: ArrayLike | None = None,
    return_predictions: bool | str | Sequence[str] = False,
    warm_start: bool = False,
    copy: bool = True,
) -> PrequentialResult:
    """Score a stream learner by predicting each chunk before it learns from it.

    Predictions and targets are kept, though not `X`, so metrics such as AUC and F1 are
    exact over the stream, and are not averages over chunks.

    Parameters
    ----------
    estimator : estimator
        Anything with `partial_fit`. By default a clone is trained.
    X : array-like of shape (n_samples, n_features), or iterable of chunks
        The rows in stream order or, without `y`, a source of chunks, read once. A chunk
        is ``(X, y)`` or ``(X, y, sample_weight)``, and may be empty.
    y : array-like of shape (n_samples,) or (n_samples, n_outputs), default=None
        The target.
    scoring : str, callable, list of str or dict, default=None
        One scikit-learn scorer or several, as in `cross_validate`; by default accuracy
        or R². A callable ``scorer(estimator, X, y)`` may call one prediction method
        besides those in `return_predictions`, and may use `X` for nothing else.
    classes : array-like, default=None
        All classes; by default those in `y`. From a source of chunks, sklip's
        classifiers take each class when its first row is learned, and other
        classifiers need this list.
    chunk_size : int, default=1000
        The most rows predicted before learning; longer chunks are cut. With 1, an
        estimator's own `test_then_train` method is used if it has one, as sklip's trees
        do, which avoids a Python call for each row. A pipeline fits its transformers on
        the first rows learned; with small chunks, pass frozen ones.
    window : int, default=None
        Score each point of the curve on this many latest rows, not on all so far.
    delay : int, default=0
        A row's target arrives only after this many further rows have been predicted.
    verbose : bool, default=False
        Show a progress bar.
    sample_weight : array-like of shape (n_samples,), default=None
        Weights for both learning and scoring. A row of weight 0 is only predicted, and
        its target may be missing. Weights of only 0 and 1 suit any estimator and
        scorer.
    return_predictions : bool, str or list of str, default=False
        Methods whose answers `result.predictions` holds besides those that the scorers
        call, such as "predict_proba". True means "predict".
    warm_start : bool, default=False
        Go on from what `estimator` has learned, so that the first rows are scored too.
    copy : bool, default=True
        With `warm_start`, train a copy. If False, `estimator` itself is trained, and
        after an error it has learned the stream up to there.

    Returns
    -------
    result : PrequentialResult
        The scores, learning curves and predictions, and the trained estimator.

    Examples
    --------
    >>> from sklearn.datasets import make_classification
    >>> from sklip import SGTClassifier
    >>> from sklip.evaluation import prequential_score
    >>> X, y = make_classification(n_samples=5000, random_state=0)
    >>> model = SGTClassifier(random_state=0)
    >>> prequential_score(model, X, y, scoring="roc_auc", chunk_size=1).score > 0.8
    True
    >>> result = prequential_score(model, X, y, scoring=["f1", "recall"], delay=500)
    >>> list(result.scores)
    ['f1', 'recall']
    """
    window = check_param("window", window, None, Int(1))
    chunk_size = check_param("chunk_size", chunk_size, Int(1))
    delay = check_param("delay", delay, Int(0))
    model, is_fitted = _model_to_train(estimator, warm_start, copy)
    scorers = named_scorers(scoring, model)
    returned = _returned_methods(return_predictions, model)
    if y is None and sample_weight is not None:
        raise ValueError("With chunks, yield weights too, as (X, y, sample_weight).")

    whole = None if y is None else read_chunk(X, y, sample_weight)
    chunks = filter(len, read_source(X) if whole is None else [whole])
    if (first := next(chunks, None)) is None:
        raise ValueError("The stream has no rows.")
    ahead = [first]
    has_all_classes = not is_fitted and (classes is not None or whole is not None)
    if not is_classifier(model):
        classes = None
    elif classes is None and not is_fitted:
        classes, ahead = first_classes(model, first, chunks, whole is not None)

    known = getattr(model, "classes_", classes) if is_fitted else classes
    sample = first.y[:chunk_size], first.weight[:chunk_size]
    wanted = [response_method(one, model, known, *sample) for one in scorers.values()]
    methods = list(dict.fromkeys(wanted + returned))
    learner = Learner(model, methods, classes, is_fitted, has_all_classes)
    test = _schedule.test_each_chunk
    if chunk_size == 1 and _schedule.can_test_each_row(model, methods, delay):
        test, chunk_size = _schedule.test_each_row, _ROW_BY_ROW_BATCH
    targets: list[tuple[np.ndarray, np.ndarray]] = []
    total = None if whole is None else len(whole)
    with progress_bar(verbose, total, "test then train", "row") as bar:

        def stream() -> Iterator[Chunk]:
            for chunk in cut(itertools.chain(ahead, chunks), chunk_size):
                targets.append((chunk.y, chunk.weight))
                yield chunk
                bar.update(len(chunk))

        test(learner, stream(), delay)
    return _result(learner, scorers, targets, window)


def _model_to_train(
    estimator: BaseEstimator, warm_start: bool, copy: bool
) -> tuple[BaseEstimator, bool]:
    """Return the model, and whether it can predict already."""
    if not hasattr(estimator, "partial_fit"):
        raise TypeError(
            f"{type(estimator).__name__} has no partial_fit. For a pipeline, use "
            "sklip.IncrementalPipeline."
        )
    copy = check_param("copy", copy, BOOL)
    if not check_param("warm_start", warm_start, BOOL):
        if not copy:
            raise ValueError(
                "copy=False trains your estimator, so set warm_start=True."
            )
        return clone(estimator), False
    model = deepcopy(estimator) if copy else estimator
    return model, estimators.is_fitted(model)


def _returned_methods(return_predictions: Any, model: BaseEstimator) -> list[str]:
    if isinstance(return_predictions, bool | np.bool_):
        return ["predict"] if return_predictions else []
    is_list = isinstance(return_predictions, list | tuple)
    names = return_predictions if is_list else [return_predictions]
    offered = [name for name in METHODS if hasattr(model, name)]
    return [check_param("return_predictions", name, *offered) for name in names]


def _result(
    learner: Learner,
    scorers: dict[str, Scorer],
    targets: list[tuple[np.ndarray, np.ndarray]],
    window: int | None,
) -> PrequentialResult:
    y, weight = map(join_targets, zip(*targets, strict=True))
    if not weight.any():
        raise ValueError("All rows have weight 0, so none was learned or scored.")
    model, responses = learner.model, learner.responses()
    answers = next(iter(responses.values()), np.empty(0))
    first = len(y) - len(answers[0] if isinstance(answers, list) else answers)
    if not (n_scored := int(np.count_nonzero(weight[first:]))):
        raise ValueError(
            f"All {np.count_nonzero(weight)} rows came before the first could be "
            "learned, so none was scored. Lower chunk_size or delay."
        )
    weights = None if (weight == 1).all() else weight[first:]
    classes = getattr(model, "classes_", None)
    record = Predictions(scorers, responses, y[first:], weights, classes, first)
    scores: dict[str, float] = {}
    for name in scorers:
        scores |= record.score(name, model, slice(None))
    score = next(iter(scores.values()))
    points = _drift_points(inner_model(model), weight)
    return PrequentialResult(
        score, n_scored, model, window, record, scores=scores, drift_points=points
    )


def _drift_points(model: Any, weight: np.ndarray) -> list[int]:
    """Place a model's alarms in the stream. It counts only rows with weight."""
    if not (hasattr(model, "drift_points_") and hasattr(model, "n_samples_seen_")):
        return []
    ends = np.flatnonzero(weight) + 1
    counts = np.asarray(model.drift_points_) - (model.n_samples_seen_ - len(ends))
    return ends[counts[counts > 0] - 1].tolist()
