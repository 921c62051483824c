"""What the neighbour classifiers share: validation, the search and the decision."""

from collections.abc import Iterator, Mapping
from typing import Any, ClassVar, Self

import numpy as np
from joblib import Memory
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.utils import Tags, get_tags
from sklearn.utils.validation import check_is_fitted, check_non_negative
from sklearn.utils.validation import check_memory as check_cache

from sklip._base.arrays import (
    Matrix,
    fastest_layout,
    label_matrix,
    row_blocks,
    stack_rows,
    to_csr,
)
from sklip._base.decision import best_f1_labels, cardinality_cut, check_threshold
from sklip._base.estimator import SklipEstimator, transactional
from sklip._base.locks import reads, writes
from sklip._base.params import check_bool, check_int, check_n_jobs, invalid_parameter
from sklip._base.saving import Axes, State, check_axes
from sklip._input.columns import has_no_rows
from sklip._input.inputs import require_y
from sklip._input.labels import (
    check_labels,
    decode_labels,
    encode_labels,
    find_classes,
    is_multilabel,
    stream_classes,
)
from sklip._input.tables import read_numbers
from sklip._input.targets import SklipClassifierMixin, prepare_y
from sklip.multilabel._held_out import (
    check_points,
    check_raw_rows,
    cross_fit,
    fit_embedding,
    out_of_bag,
)
from sklip.multilabel._limits import (
    allocate_predictions,
    check_search_memory,
    warn_if_slow,
    warn_if_too_few,
)
from sklip.multilabel._metrics import Metric, resolve_metric
from sklip.multilabel._search import Neighbors, Queries, Search

# What a search found out, as dense or sparse arrays with a row for each query.
Evidence = tuple[Any, ...]

_MARGIN = 1e-15  # keeps probabilities off 0 and 1, where the log loss is infinite
_FEW_NEIGHBORS = 10


class NeighborClassifier(SklipClassifierMixin, SklipEstimator):
    """Base of the classifiers that judge a row by its nearest training rows.

    A subclass checks its own parameters in `_prepare`, and turns the evidence of
    `_gather` into probabilities in `_label_proba`. If it `_learns`, then `_learn` gets
    the evidence for every training row, held out.
    """

    n_neighbors: int | str
    metric: Metric
    metric_params: Mapping[str, Any] | None
    threshold: float | str
    embedding: BaseEstimator | None
    memory: str | Memory | None
    n_jobs: int | None

    _fitted_keys: ClassVar[Axes] = {
        "_points": ("rows", "features"),
        "_labels": ("rows", "labels"),
        "classes_": ("labels",),
        "embedding_": (),
        "n_neighbors_": (),
        "_metric": (),
        "_metric_params": (),
    }
    _unsaved_keys: ClassVar[tuple[str, ...]] = ("_search",)
    # Tables learnt with a row left out suit a query only if it has as many neighbours.
    _same_k_in_fit = False

    def _prepare(self) -> None:
        raise NotImplementedError

    def _gather(self, queries: Queries, k: int) -> Evidence:
        return queries.require(k).nearest(k, self.n_jobs)

    def _learns(self) -> bool:
        return True

    def _learn(self, evidence: Evidence, labels: sparse.csr_array) -> None:
        raise NotImplementedError

    def _label_proba(self, evidence: Evidence) -> np.ndarray:
        raise NotImplementedError

    def _choose_labels(self, proba: np.ndarray, evidence: Evidence) -> np.ndarray:
        rule = check_threshold(self.threshold)
        if rule == "f1":
            return best_f1_labels(proba)
        if rule == "cardinality" and not hasattr(self, "threshold_"):
            raise NotFittedError(
                "threshold='cardinality' is worked out by fit. Call fit again."
            )
        return proba >= (self.threshold_ if rule == "cardinality" else rule)

    def _embedding_to_fit(self) -> BaseEstimator:
        return self.embedding

    def _wanted_neighbors(self) -> int:
        return check_int("n_neighbors", self.n_neighbors, 1)

    def _window(self, n_rows: int) -> int:
        """Return how many of `n_rows` rows are kept."""
        return n_rows

    @writes
    @transactional
    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Store the training rows, and learn what the classifier needs from them.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The training rows: any input that `embedding` takes, if there is one. For
            ``metric="precomputed"``, their distances, of shape (n_samples, n_samples).
        y : {array-like, sparse matrix} of shape (n_samples, n_labels) or (n_samples,)
            A 0/1 label matrix, or classes.

        Returns
        -------
        self : object
            The fitted classifier.
        """
        return self._start(X, y, classes=None, streaming=False)

    @reads
    def predict_proba(self, X: ArrayLike) -> np.ndarray:
        """Return the probability of each label or class.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The rows or, for "precomputed", their distances to the training rows.

        Returns
        -------
        proba : ndarray of shape (n_samples, n_labels) or (n_samples, n_classes)
            Strictly between 0 and 1. For classes, each row adds up to 1.
        """
        queries = self._queries(X)
        result = allocate_predictions(queries.size, len(self.classes_), np.dtype(float))
        for rows, proba, _ in self._in_blocks(queries):
            result[rows] = proba
        return result

    @reads
    def predict(self, X: ArrayLike) -> np.ndarray:
        """Return the label sets that `threshold` picks, or the likeliest classes.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The rows or, for "precomputed", their distances to the training rows.

        Returns
        -------
        y : ndarray of shape (n_samples, n_labels) or (n_samples,)
            A 0/1 matrix or classes, in the dtype of the training `y`.
        """
        queries = self._queries(X)
        if not is_multilabel(self.classes_):
            codes = [proba.argmax(axis=1) for _, proba, _ in self._in_blocks(queries)]
            return decode_labels(
                np.concatenate([np.empty(0, int), *codes]), self.classes_
            )
        result = allocate_predictions(
            queries.size, len(self.classes_), self.classes_.dtype
        )
        for rows, proba, evidence in self._in_blocks(queries):
            result[rows] = self._choose_labels(proba, evidence)
        return result

    @reads
    def kneighbors(
        self,
        X: ArrayLike | None = None,
        n_neighbors: int | None = None,
        return_distance: bool = True,
    ) -> Neighbors | np.ndarray:
        """Find the nearest training rows, in the embedding if there is one.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features), default=None
            The rows. None means the training rows, each left out of its own search.
        n_neighbors : int, default=None
            How many to find. None means `n_neighbors_`.
        return_distance : bool, default=True
            Whether to return the distances too.

        Returns
        -------
        distances : ndarray of shape (n_samples, n_neighbors)
            In rising order. Only if `return_distance` is true.
        indices : ndarray of shape (n_samples, n_neighbors)
            The training rows, counted from the oldest that is kept. Of equally near
            ones, the lower index comes first.
        """
        check_is_fitted(self)
        if X is None:
            queries = Queries.leave_one_out(self._search, self._points)
        else:
            queries = self._queries(X)
        k = self.n_neighbors_
        if n_neighbors is not None:
            k = check_int("n_neighbors", n_neighbors, 1)
        available = self._search.n_points - (X is None)
        warn_if_too_few(k, available)
        k = min(k, available)
        check_search_memory(queries.size, k)
        found = queries.require(k).nearest(k, self.n_jobs)
        return found if check_bool("return_distance", return_distance) else found[1]

    def _start(self, X: Any, y: Any, classes: Any, streaming: bool) -> Self:
        """Learn from the rows of `fit`, or of the first call to `partial_fit`."""
        self._check_params()
        self._forget_fit()
        if self.embedding is None:
            points = self._check_points(X, self.metric, reset=True)
            n_rows = points.shape[0]
        else:
            require_y(y)
            n_rows = check_raw_rows(self, X)
        checked = check_labels(prepare_y(self, y, reset=True), n_rows)
        if n_rows < 2 and (not streaming or self._trains_embedding()):
            raise ValueError(f"Neighbours need 2 rows or more; got {n_rows} sample.")
        self.classes_ = (
            stream_classes(checked, classes, None)
            if streaming
            else find_classes(checked)
        )
        codes = encode_labels(checked, self.classes_)
        self._store_labels(label_matrix(codes, len(self.classes_)))
        self._check_size(n_rows, streaming)
        self.embedding_ = self.embedding
        if self._trains_embedding():
            fit = check_cache(self.memory).cache(fit_embedding)
            self.embedding_, points = fit(self._embedding_to_fit(), X, codes)
        elif self.embedding is not None:
            points = check_points(self.embedding.transform(X))
        self._learn_rows(points, X, codes)
        return self

    def _trains_embedding(self) -> bool:
        return not (
            self.embedding is None or isinstance(self.embedding, FrozenEstimator)
        )

    def _learn_rows(self, points: Matrix, X: ArrayLike, y: Matrix) -> None:
        self._store_points(points)
        if self._needs_evidence():
            self._learn_from(self._held_out_evidence(X, y), self._labels)

    def _needs_cut(self) -> bool:
        return self.threshold == "cardinality" and is_multilabel(self.classes_)

    def _needs_evidence(self) -> bool:
        return self._learns() or self._needs_cut()

    def _learn_from(self, evidence: Evidence, labels: sparse.csr_array) -> None:
        """Learn from the evidence for held-out rows, which have `labels`."""
        if self._learns():
            self._learn(evidence, labels)
        if self._needs_cut():
            blocks = (
                self._proba(tuple(array[rows] for array in evidence))
                for rows in row_blocks(*labels.shape)
            )
            self.threshold_ = cardinality_cut(blocks, labels.nnz)

    def _check_size(self, n_rows: int, streaming: bool) -> None:
        wanted, n_kept = self._wanted_neighbors(), self._window(n_rows)
        # A stream will bring more rows, as far as the window lets it.
        available = self._window(wanted + 1) if streaming else n_kept
        enough = _FEW_NEIGHBORS if self.n_neighbors == "auto" else wanted
        warn_if_too_few(enough, available - self._same_k_in_fit)
        if self._needs_evidence():
            check_search_memory(n_kept, self.n_neighbors_)
            warn_if_slow(n_kept)

    def _check_params(self) -> None:
        self._wanted_neighbors()
        check_cache(self.memory)
        check_threshold(self.threshold)
        check_n_jobs(self.n_jobs)
        if self.embedding is None:
            return
        if isinstance(self.embedding, type) or not hasattr(self.embedding, "transform"):
            expected = "a transformer, such as JaccardEmbedding(), or None"
            raise invalid_parameter("embedding", expected, self.embedding)
        if self.metric == "precomputed":
            raise ValueError("metric='precomputed' cannot be used with an embedding.")

    def _check_points(self, X: ArrayLike, metric: Metric, reset: bool) -> Matrix:
        points = read_numbers(
            self,
            X,
            reset=reset,
            dtype=np.float64,
            copy=reset,
            allow_nan=metric == "nan_euclidean",
        )
        if metric == "precomputed" and points.shape[0]:
            check_non_negative(points, "precomputed distances")
            if reset and points.shape[0] != points.shape[1]:
                raise ValueError(
                    "metric='precomputed' needs a square matrix of distances in fit, "
                    f"but X has shape {points.shape}."
                )
        return to_csr(points) if sparse.issparse(points) else points

    def _store_labels(self, labels: sparse.csr_array) -> None:
        self._labels = labels
        available = self._window(labels.shape[0]) - self._same_k_in_fit
        self.n_neighbors_ = min(self._wanted_neighbors(), available)
        self._prepare()

    def _store_points(self, points: Matrix) -> None:
        self._metric, self._metric_params = resolve_metric(
            self.metric, self.metric_params, points
        )
        self._points = fastest_layout(points) if self._metric == "euclidean" else points
        self._build_search()

    def _build_search(self) -> None:
        self._search = Search(self._points, self._metric, self._metric_params)

    def _held_out_evidence(self, X: ArrayLike, y: Matrix) -> Evidence:
        k = min(self.n_neighbors_, self._search.n_points - 1)
        points = (
            out_of_bag(self.embedding_) if self._trains_embedding() else self._points
        )
        if points is not None:
            return self._gather(Queries.leave_one_out(self._search, points), k)
        embedding, memory = self._embedding_to_fit(), check_cache(self.memory)
        rows, parts = [], []
        for fold, queries in cross_fit(embedding, X, y, self._search, k, memory):
            rows.append(fold)
            parts.append(self._gather(queries, k))
        order = np.concatenate(rows).argsort()
        return tuple(stack_rows(part)[order] for part in zip(*parts, strict=True))

    def _queries(self, X: ArrayLike) -> Queries:
        check_is_fitted(self)
        if self.embedding_ is None:
            points = self._check_points(X, self._metric, reset=False)
        elif has_no_rows(self, X):
            points = self._points[:0]
        else:
            points = check_points(self.embedding_.transform(X))
        return Queries.new(self._search, points)

    def _in_blocks(
        self, queries: Queries
    ) -> Iterator[tuple[slice, np.ndarray, Evidence]]:
        for rows in row_blocks(queries.size, len(self.classes_) + self.n_neighbors_):
            evidence = self._gather(queries.take(rows), self.n_neighbors_)
            yield rows, self._proba(evidence), evidence

    def _proba(self, evidence: Evidence) -> np.ndarray:
        proba = self._label_proba(evidence).clip(_MARGIN, 1 - _MARGIN)
        if not is_multilabel(self.classes_):
            proba /= proba.sum(axis=1, keepdims=True)
        return proba

    def _unpack(self, state: State) -> None:
        known = {"features": state["n_features_in_"]} if self.embedding_ is None else {}
        check_axes(self, self._fitted_keys, **known)
        self._build_search()

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        inputs = tags.input_tags
        inputs.pairwise = inputs.positive_only = self.metric == "precomputed"
        inputs.sparse, inputs.allow_nan = True, self.metric == "nan_euclidean"
        if isinstance(self.embedding, BaseEstimator):
            taken = get_tags(self.embedding).input_tags
            inputs.sparse, inputs.allow_nan = taken.sparse, taken.allow_nan
        return tags
