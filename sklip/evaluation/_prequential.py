"""Test-then-train evaluation of a stream learner."""

from __future__ import annotations

import contextlib
import itertools
import warnings
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.base import BaseEstimator, clone, is_classifier
from sklearn.exceptions import UndefinedMetricWarning
from sklearn.metrics import get_scorer
from sklearn.multioutput import MultiOutputClassifier
from sklearn.pipeline import Pipeline

from sklip._common import formats
from sklip._common.arrays import to_dense
from sklip._common.formats import State, Upgrade, Versioned, damaged, public
from sklip._common.inputs import check_n_rows, take_rows
from sklip._common.params import check_int, invalid_parameter
from sklip._common.plotting import get_axes
from sklip._common.progress import progress_bar
from sklip.evaluation._replay import Predictions, Scorer, response_method

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_CURVE_POINTS = 100
_ROW_BY_ROW_BATCH = 4096

Chunk = tuple[Any, np.ndarray]
# A chunk's responses, or None before any learning, and its targets.
TestedChunk = tuple[Any, np.ndarray]


class _Record:
    """Format 1 pickled a result's predictions under this name, in this module."""


def _record_to_dict(state: State) -> None:
    state["_record"] = dict(vars(state["_record"]))


@public("sklip.evaluation")
@dataclass(frozen=True, eq=False)
class PrequentialResult(Versioned):
    """The outcome of :func:`prequential_score`. ``float(result)`` is its score.

    Attributes
    ----------
    score : float
        The score of all predictions together.
    n_samples : int
        The number of rows scored. Rows that came before any learning are left out.
    estimator : estimator
        A clone of the estimator that has learned the whole stream.
    window : int or None
        The number of rows behind each point of the curve; None for all so far.

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> from sklearn.naive_bayes import MultinomialNB
    >>> from sklip.evaluation import prequential_score
    >>> X, y = load_digits(return_X_y=True)
    >>> result = prequential_score(MultinomialNB(), X, y, chunk_size=100, window=200)
    >>> result.n_samples, int(result.curve_samples[-1])
    (1697, 1797)
    """

    score: float
    n_samples: int
    estimator: BaseEstimator
    window: int | None
    _record: Predictions = field(repr=False)

    _unstamped = 1
    _upgrades = {1: Upgrade(step=_record_to_dict)}

    def _pack(self, state: State) -> None:
        state["_record"] = dict(vars(self._record))

    def _unpack(self, state: State) -> None:
        record = formats.load_fields(Predictions, state["_record"])
        kept = record.responses
        arrays = [record.targets, *(kept if isinstance(kept, list) else [kept])]
        if any(len(array) != self.n_samples for array in arrays):
            raise damaged(type(self).__name__, "it lacks some of its predictions")
        vars(self)["_record"] = record  # The dataclass is frozen.

    def __float__(self) -> float:
        return self.score

    @cached_property
    def curve_samples(self) -> np.ndarray:
        """Up to 100 evenly spaced positions in the stream, in rows."""
        ends = np.linspace(0, self.n_samples, _CURVE_POINTS + 1)[1:]
        return np.unique(np.ceil(ends).astype(int)) + self._record.n_unscored

    @cached_property
    def curve_scores(self) -> np.ndarray:
        """The score at each of `curve_samples`; NaN where it is undefined."""
        scores = np.full(len(self.curve_samples), np.nan)
        for i, end in enumerate(self.curve_samples - self._record.n_unscored):
            rows = slice(0 if self.window is None else max(0, end - self.window), end)
            # The whole stream could be scored, so an error means an absent class.
            with warnings.catch_warnings(), contextlib.suppress(ValueError):
                warnings.simplefilter("ignore", UndefinedMetricWarning)
                scores[i] = self._record.score(self.estimator, rows)
        return scores

    def plot(self, ax: Axes | None = None, **kwargs: Any) -> Axes:
        """Draw the learning curve.

        Parameters
        ----------
        ax : matplotlib Axes, default=None
            Where to draw; by default a new figure.
        **kwargs : dict
            Passed to `ax.plot`, for example `label`.

        Returns
        -------
        ax : matplotlib Axes
            The axes drawn on.
        """
        ax = get_axes(ax)
        ax.plot(self.curve_samples, self.curve_scores, **kwargs)
        span = "so far" if self.window is None else f"on the last {self.window:,} rows"
        ax.set(xlabel="Rows seen", ylabel=f"Score {span}")
        return ax


@public("sklip.evaluation")
def prequential_score(
    estimator: BaseEstimator,
    X: Any,
    y: ArrayLike | None = None,
    *,
    scoring: str | Scorer | None = None,
    classes: ArrayLike | None = None,
    chunk_size: int = 1000,
    window: int | None = None,
    delay: int = 0,
    verbose: bool | int = False,
) -> PrequentialResult:
    """Score a stream learner by predicting each chunk before it learns from it.

    Predictions and targets are kept, though not `X`, so metrics such as AUC and F1 are
    exact over the stream, and are not averages over chunks.

    Parameters
    ----------
    estimator : estimator
        Anything with `partial_fit`. A clone is trained.
    X : array-like of shape (n_samples, n_features), or iterable of (X, y)
        The rows in stream order or, without `y`, a source of chunks, read once.
    y : array-like of shape (n_samples,) or (n_samples, n_outputs), default=None
        The target.
    scoring : str or callable, default=None
        Any scikit-learn scorer; by default accuracy or R². A callable
        ``scorer(estimator, X, y)`` may call one prediction method, and may use `X` for
        nothing else.
    classes : array-like, default=None
        All classes. Needed only for an iterable of chunks with plain classes.
    chunk_size : int, default=1000
        The most rows predicted before learning; longer chunks are cut. With 1 and no
        `delay`, an estimator's own `test_then_train` method is used if it has one, as
        sklip's trees do, which avoids a Python call for each row. A pipeline fits its
        transformers on the first rows learned; with small chunks, pass frozen ones.
    window : int, default=None
        Score each point of the curve on this many latest rows, not on all so far.
    delay : int, default=0
        A row's target arrives only after this many further rows have been predicted.
    verbose : bool, default=False
        Show a progress bar.

    Returns
    -------
    result : PrequentialResult
        The score, the learning curve and the trained estimator.

    Examples
    --------
    >>> from sklearn.datasets import make_classification
    >>> from sklip import SGTClassifier
    >>> from sklip.evaluation import prequential_score
    >>> X, y = make_classification(n_samples=5000, random_state=0)
    >>> model = SGTClassifier(random_state=0)
    >>> prequential_score(model, X, y, scoring="roc_auc", chunk_size=1).score > 0.8
    True
    """
    if not hasattr(estimator, "partial_fit"):
        raise TypeError(
            f"{type(estimator).__name__} has no partial_fit. For a pipeline, use "
            "sklip.IncrementalPipeline."
        )
    model = clone(estimator)
    scorer = _get_scorer(scoring, model)
    window = None if window is None else check_int("window", window, 1)
    chunk_size = check_int("chunk_size", chunk_size, 1)
    delay = check_int("delay", delay, 0)
    in_one_call = chunk_size == 1 and delay == 0 and hasattr(model, "test_then_train")

    chunks = _iter_chunks(X, y, _ROW_BY_ROW_BATCH if in_one_call else chunk_size)
    first = next(chunks, None)
    if first is None:
        raise ValueError("The stream has no rows.")
    chunks = itertools.chain([first], chunks)
    params = _class_params(model, classes, y, first[1])
    method = response_method(scorer, model, first[1], params.get("classes"))
    if in_one_call:
        tested = _test_each_row(model, chunks, method, params)
    else:
        tested = _test_each_chunk(model, chunks, method, params, delay)

    total = None if y is None else _n_rows(X)
    record = _collect(tested, scorer, method, verbose, total)
    score = record.score(model, slice(None))
    return PrequentialResult(score, len(record.targets), model, window, record)


def _get_scorer(scoring: str | Scorer | None, model: BaseEstimator) -> Scorer:
    if scoring is None:
        scoring = "accuracy" if is_classifier(model) else "r2"
    if not isinstance(scoring, str) and not callable(scoring):
        raise invalid_parameter("scoring", "a scorer, its name or None", scoring)
    return get_scorer(scoring)


def _class_params(
    model: BaseEstimator, classes: ArrayLike | None, y: Any, first_y: np.ndarray
) -> dict[str, Any]:
    """Return the arguments that the first `partial_fit` needs besides the data."""
    if not is_classifier(model):
        return {}
    if classes is not None:
        return {"classes": classes}
    if first_y.ndim == 2 and first_y.shape[1] > 1:
        last = model[-1] if isinstance(model, Pipeline) else model
        if isinstance(last, MultiOutputClassifier):
            return {"classes": [np.arange(2)] * first_y.shape[1]}
        return {"classes": np.arange(first_y.shape[1])}
    if y is None:
        raise ValueError("Pass classes, since chunks do not tell them in advance.")
    return {"classes": np.unique(to_dense(y))}


def _n_rows(X: Any) -> int:
    """Return the number of rows of an array, frame, sparse matrix or list."""
    return X.shape[0] if hasattr(X, "shape") else len(X)


def _cut(chunk: Chunk, start: int, stop: int | None) -> Chunk:
    """Return some rows of a chunk."""
    X, y = chunk
    return take_rows(X, slice(start, stop)), y[start:stop]


def _iter_chunks(X: Any, y: Any, size: int) -> Iterator[Chunk]:
    """Yield at most `size` rows at a time; `X` yields (X, y) pairs if `y` is None."""
    if y is None and (hasattr(X, "shape") or not isinstance(X, Iterable)):
        raise ValueError("Pass both X and y, or an iterable of (X, y) chunks as X.")
    for pair in X if y is None else [(X, y)]:
        if not isinstance(pair, tuple | list) or len(pair) != 2:
            raise ValueError(
                f"Without y, X must yield (X, y) pairs, not {type(pair).__name__}."
            )
        rows = pair[0].tocsr() if sparse.issparse(pair[0]) else pair[0]
        target = to_dense(pair[1])
        check_n_rows(len(target), _n_rows(rows))
        for start in range(0, len(target), size):
            yield _cut((rows, target), start, start + size)


def _test_each_chunk(
    model: BaseEstimator,
    chunks: Iterable[Chunk],
    method: str,
    params: dict[str, Any],
    delay: int,
) -> Iterator[TestedChunk]:
    waiting: deque[Chunk] = deque()
    n_seen = n_learned = 0

    def learn_up_to(position: int) -> None:
        nonlocal n_learned
        while n_learned < position:
            chunk, n_due = waiting.popleft(), position - n_learned
            if len(chunk[1]) > n_due:
                waiting.appendleft(_cut(chunk, n_due, None))
                chunk = _cut(chunk, 0, n_due)
            model.partial_fit(*chunk, **({} if n_learned else params))
            n_learned += len(chunk[1])

    for X, y in chunks:
        yield getattr(model, method)(X) if n_learned else None, y
        waiting.append((X, y))
        n_seen += len(y)
        learn_up_to(n_seen - delay)
    learn_up_to(n_seen)


def _test_each_row(
    model: BaseEstimator, chunks: Iterable[Chunk], method: str, params: dict[str, Any]
) -> Iterator[TestedChunk]:
    for i, (X, y) in enumerate(chunks):
        responses = model.test_then_train(X, y, response_method=method, **params)
        if i == 0:  # As with any other estimator, the first row is not scored.
            yield None, y[:1]
            responses, y = responses[1:], y[1:]
        if len(y):
            yield responses, y


def _collect(
    tested: Iterable[TestedChunk],
    scorer: Scorer,
    method: str,
    verbose: bool | int,
    total: int | None,
) -> Predictions:
    responses, targets, n_unscored = [], [], 0
    with progress_bar(verbose, total, "test then train", "row") as bar:
        for response, y in tested:
            if response is None:
                n_unscored += len(y)
            else:
                responses.append(response)
                targets.append(y.copy())  # A view would keep the user's whole chunk.
            bar.update(len(y))
    if not targets:
        raise ValueError(
            f"All {n_unscored} rows came before the first could be learned, so none "
            "was scored. Lower chunk_size or delay."
        )
    joined: np.ndarray | list[np.ndarray]
    if isinstance(responses[0], list):  # One array a label, as MultiOutputClassifier.
        joined = [np.concatenate(parts) for parts in zip(*responses, strict=True)]
    else:
        joined = np.concatenate(responses)
    return Predictions(scorer, method, joined, np.concatenate(targets), n_unscored)
