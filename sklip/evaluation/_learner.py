"""The estimator under test: what it is told to learn, and what it answered."""

from collections.abc import Iterator, Sequence
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from sklearn.base import BaseEstimator, is_classifier
from sklearn.multioutput import MultiOutputClassifier

from sklip._base.estimator import SklipEstimator
from sklip._base.ranking import inner_model
from sklip._input.frames import unboxed
from sklip._input.labels import check_labels
from sklip.evaluation._chunks import Chunk, is_matrix, weight_params
from sklip.evaluation._replay import Response, rows_of

# What a model is taken to have answered for a class that it did not know yet. Metrics
# refuse an infinite score.
_UNKNOWN_CLASS = {
    "predict_proba": 0.0,
    "predict_log_proba": -np.inf,
    "decision_function": float(np.finfo(np.float32).min),
}


def _classes_in(chunk: Chunk) -> np.ndarray:
    """Return the class of each row that has weight."""
    y = chunk.y[chunk.weight > 0].ravel()
    return check_labels(y, len(y)) if len(y) else y


def first_classes(
    model: BaseEstimator, first: Chunk, rest: Iterator[Chunk], is_whole: bool
) -> tuple[Any, list[Chunk]]:
    """Return `classes` for a new classifier, and the chunks read to find them.

    From a source of chunks these are the first two, and the rest join as they come.
    """
    if is_matrix(first.y):
        n_labels = first.y.shape[1]
        if isinstance(inner_model(model), MultiOutputClassifier):
            return [np.arange(2)] * n_labels, [first]
        return np.arange(n_labels), [first]
    if is_whole:
        return np.unique(_classes_in(first)), [first]
    if not isinstance(inner_model(model), SklipEstimator):
        raise ValueError("Pass classes, since chunks do not tell them in advance.")
    ahead, seen = [first], dict.fromkeys(_classes_in(first).tolist())
    while len(seen) < 2 and (chunk := next(rest, None)) is not None:
        ahead.append(chunk)
        seen |= dict.fromkeys(_classes_in(chunk).tolist())
    return np.unique(list(seen)[:2]), ahead


class Learner:
    """Passes chunks to `model`, and keeps its answers to each of `methods`.

    `classes` goes to a model that is not fitted yet. Unless `has_all_classes`, a class
    that the model does not know is added when its first row is learned.
    """

    def __init__(
        self,
        model: BaseEstimator,
        methods: Sequence[str],
        classes: Any,
        is_fitted: bool,
        has_all_classes: bool,
    ) -> None:
        self.model, self.methods, self.classes = model, tuple(methods), classes
        self.is_fitted = is_fitted
        self._has_all_classes = has_all_classes or not is_classifier(model)
        # A warm start may be given a longer list, and must then keep to it.
        self._keeps_to_list = is_fitted and classes is not None
        self._takes_frames = isinstance(inner_model(model), SklipEstimator)
        # For each call: the classes that the model knew, and each method's answer.
        self._answers: list[tuple[Any, Sequence[Response]]] = []

    def respond(self, chunk: Chunk) -> None:
        """Keep the answers to some rows, unless nothing has been learned yet."""
        if self.is_fitted:
            self._keep([getattr(self.model, name)(chunk.X) for name in self.methods])

    def learn(self, chunk: Chunk) -> None:
        """Call `partial_fit` on the rows that have weight."""
        if chunk.weight.any():
            chunk = chunk if chunk.weight.all() else chunk[np.flatnonzero(chunk.weight)]
            params = self._class_params(chunk) | weight_params(chunk.weight)
            y = self._with_names(chunk, unboxed(chunk.y))
            self.model.partial_fit(chunk.X, y, **params)
            self.is_fitted = True

    def test_then_train(self, chunk: Chunk, asked: np.ndarray) -> None:
        """Learn row by row, and keep the answers from just before the `asked` rows."""
        # A new class is announced with its first row, and no earlier.
        while len(late := self._new_class_rows(chunk)):
            i = late[0]
            self._in_one_call(chunk[:i], asked[:i])
            if asked[i]:
                self.respond(chunk[i : i + 1])
            self.learn(chunk[i : i + 1])
            chunk, asked = chunk[i + 1 :], asked[i + 1 :]
        self._in_one_call(chunk, asked)

    def _in_one_call(self, chunk: Chunk, asked: np.ndarray) -> None:
        counts = chunk.weight > 0
        if not counts.any():
            if asked.any():
                self.respond(chunk[np.flatnonzero(asked)])
            return
        first, y = int(counts.argmax()), chunk.y
        if not counts.all():  # Rows of weight 0 may lack a target, so they borrow one.
            y = y[np.where(counts, np.arange(len(y)), first)]
        params = self._class_params(chunk) | weight_params(chunk.weight)
        is_one = len(self.methods) == 1
        params["response_method"] = self.methods[0] if is_one else self.methods
        y = self._with_names(chunk, unboxed(y))
        answers = self.model.test_then_train(chunk.X, y, **params)
        if not self.is_fitted:
            asked, self.is_fitted = asked & (np.arange(len(chunk)) > first), True
        if asked.any():
            self._keep([rows_of(a, asked) for a in ([answers] if is_one else answers)])

    def _new_class_rows(self, chunk: Chunk) -> np.ndarray:
        """Return the positions of the rows to learn whose class is not known yet."""
        if self._has_all_classes or is_matrix(chunk.y):
            return np.empty(0, np.intp)
        known = self.model.classes_ if self.is_fitted else self.classes
        rows = np.flatnonzero(chunk.weight)
        return rows[~np.isin(chunk.y[rows].ravel(), known)]

    def _class_params(self, chunk: Chunk) -> dict[str, Any]:
        """Return `classes` for the first call, and for one that brings a new class."""
        if not self.is_fitted and (self._has_all_classes or is_matrix(chunk.y)):
            return {} if self.classes is None else {"classes": self.classes}
        if self.is_fitted and not len(self._new_class_rows(chunk)):
            return {}
        known = self.model.classes_ if self.is_fitted else self.classes
        new = list(self.classes) if self._keeps_to_list else _classes_in(chunk)
        return {"classes": np.union1d(known, new)}

    def _with_names(self, chunk: Chunk, y: np.ndarray) -> Any:
        """Return `y` under its column names, for estimators that keep them."""
        if chunk.y_frame is None or not self._takes_frames:
            return y
        frame = nw.from_native(chunk.y_frame, eager_only=True)
        named = nw.from_numpy(y, frame.columns, backend=frame.implementation)
        return named.to_native()

    def _keep(self, answers: Sequence[Response]) -> None:
        classes = None if self._has_all_classes else self.model.classes_
        self._answers.append((classes, answers))

    def responses(self) -> dict[str, Response]:
        """Return each method's answers to the stream, for the classes at its end."""
        joined: dict[str, Response] = {}
        for i, method in enumerate(self.methods if self._answers else ()):
            parts = [self._widen(a[i], known, method) for known, a in self._answers]
            if isinstance(parts[0], list):
                joined[method] = list(map(np.concatenate, zip(*parts, strict=True)))
            else:
                joined[method] = np.concatenate(parts)
        return joined

    def _widen(self, answer: Any, known: Any, method: str) -> Any:
        """Give an answer from when there were fewer classes a column for each."""
        if known is None or method == "predict":
            return answer
        if len(classes := self.model.classes_) == len(known):
            return answer
        if answer.ndim == 1:  # With two classes, this was the second's lead.
            answer = np.column_stack([np.zeros(len(answer)), answer])
        wide = np.full((len(answer), len(classes)), _UNKNOWN_CLASS[method])
        wide[:, (known[:, None] == classes).argmax(axis=1)] = answer
        return wide
