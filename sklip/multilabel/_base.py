"""What the neighbour classifiers share: validation, the search and the decision."""

import warnings
from collections.abc import Iterator, Mapping
from typing import Any, ClassVar, Self

import numpy as np
from joblib import Memory
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils import Tags, get_tags
from sklearn.utils.validation import check_is_fitted, check_non_negative, validate_data
from sklearn.utils.validation import check_memory as check_cache

from sklip._common.arrays import (
    Matrix,
    fastest_layout,
    label_matrix,
    row_blocks,
    to_csr,
)
from sklip._common.decision import best_f1_labels, cardinality_cut, check_threshold
from sklip._common.formats import Axes, State, check_axes
from sklip._common.inputs import check_memory, require_y
from sklip._common.labels import (
    check_labels,
    decode_labels,
    encode_labels,
    find_classes,
    is_multilabel,
)
from sklip._common.params import check_bool, check_int, check_n_jobs, invalid_parameter
from sklip._common.state import SklipEstimator, transactional
from sklip.multilabel._held_out import (
    check_points,
    cross_fit,
    fit_embedding,
    out_of_bag,
)
from sklip.multilabel._metrics import Metric, resolve_metric
from sklip.multilabel._search import Neighbors, Queries, Search

# What a search found out, as arrays with a row for each query.
Evidence = tuple[np.ndarray, ...]

_MARGIN = 1e-15  # keeps probabilities off 0 and 1, where the log loss is infinite


class NeighborClassifier(ClassifierMixin, SklipEstimator):
    """Base of the classifiers that judge a row by its nearest training rows.

    A subclass checks its own parameters in `_prepare`, and turns the evidence of
    `_gather` into probabilities in `_label_proba`. If it `_learns`, then `_learn` gets
    the evidence for every training row, held out.
    """

    n_neighbors: int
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

    def _learn(self, evidence: Evidence) -> None:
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
        self._check_shared_params()
        self._forget_fit()
        memory = check_cache(self.memory)
        if self.embedding is None:
            points = self._check_points(X, reset=True)
            codes = self._store_labels(y, points.shape[0])
            embedding = self.embedding_ = None
        else:
            require_y(y)
            validate_data(self, X, skip_check_array=True)
            codes = self._store_labels(y, _check_raw_rows(X))
            embedding = self._embedding_to_fit()
            self.embedding_, points = memory.cache(fit_embedding)(embedding, X, codes)
        self._store_points(points)

        needs_cut = self.threshold == "cardinality" and is_multilabel(self.classes_)
        if self._learns() or needs_cut:
            evidence = self._held_out_evidence(embedding, X, codes, memory)
            if self._learns():
                self._learn(evidence)
            if needs_cut:
                blocks = (
                    self._proba(tuple(array[rows] for array in evidence))
                    for rows in row_blocks(*self._labels.shape)
                )
                self.threshold_ = cardinality_cut(blocks, self._labels.nnz)
        return self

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
        result = self._allocate(queries.size, np.dtype(np.float64))
        for rows, proba, _ in self._in_blocks(queries):
            result[rows] = proba
        return result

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
            return decode_labels(np.concatenate(codes), self.classes_)
        result = self._allocate(queries.size, self.classes_.dtype)
        for rows, proba, evidence in self._in_blocks(queries):
            result[rows] = self._choose_labels(proba, evidence)
        return result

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
            The training rows. Of equally near ones, the lower index comes first.
        """
        check_is_fitted(self)
        if X is None:
            queries = Queries.leave_one_out(self._search, self._points)
        else:
            queries = self._queries(X)
        wanted = self.n_neighbors_ if n_neighbors is None else n_neighbors
        n_rows = self._search.n_points
        k = _limit_neighbors(wanted, n_rows - 1 if X is None else n_rows)
        check_memory(
            32 * k * queries.size,
            f"{k:,} neighbours for each of {queries.size:,} rows",
            "Ask for fewer, or pass the rows in batches.",
        )
        found = queries.require(k).nearest(k, self.n_jobs)
        return found if check_bool("return_distance", return_distance) else found[1]

    def _check_shared_params(self) -> None:
        check_int("n_neighbors", self.n_neighbors, 1)
        check_threshold(self.threshold)
        check_n_jobs(self.n_jobs)
        if self.embedding is None:
            return
        if isinstance(self.embedding, type) or not hasattr(self.embedding, "transform"):
            expected = "a transformer, such as JaccardEmbedding(), or None"
            raise invalid_parameter("embedding", expected, self.embedding)
        if self.metric == "precomputed":
            raise ValueError("metric='precomputed' cannot be used with an embedding.")

    def _check_points(self, X: ArrayLike, reset: bool) -> Matrix:
        metric = self.metric if reset else self._metric
        points = validate_data(
            self,
            X,
            reset=reset,
            accept_sparse="csr",
            dtype=np.float64,
            order="C",
            copy=reset,
            ensure_all_finite="allow-nan" if metric == "nan_euclidean" else True,
        )
        if metric == "precomputed":
            check_non_negative(points, "precomputed distances")
            if reset and points.shape[0] != points.shape[1]:
                raise ValueError(
                    "metric='precomputed' needs a square matrix of distances in fit, "
                    f"but X has shape {points.shape}."
                )
        return to_csr(points) if sparse.issparse(points) else points

    def _store_labels(self, y: ArrayLike, n_samples: int) -> Matrix:
        labels = check_labels(y, n_samples)
        if n_samples < 2:
            raise ValueError(f"Neighbours need 2 rows or more; got {n_samples} sample.")
        self.classes_ = find_classes(labels)
        codes = encode_labels(labels, self.classes_)
        self._labels = label_matrix(codes)
        available = n_samples - 1 if self._same_k_in_fit else n_samples
        self.n_neighbors_ = _limit_neighbors(self.n_neighbors, available)
        self._prepare()
        return codes

    def _store_points(self, points: Matrix) -> None:
        self._metric, self._metric_params = resolve_metric(
            self.metric, self.metric_params, points
        )
        self._points = fastest_layout(points) if self._metric == "euclidean" else points
        self._build_search()

    def _build_search(self) -> None:
        self._search = Search(self._points, self._metric, self._metric_params)

    def _held_out_evidence(
        self, embedding: BaseEstimator, X: ArrayLike, y: Matrix, memory: Memory
    ) -> Evidence:
        k = min(self.n_neighbors_, self._search.n_points - 1)
        points = self._points if embedding is None else out_of_bag(self.embedding_)
        if points is not None:
            return self._gather(Queries.leave_one_out(self._search, points), k)
        rows, parts = [], []
        for fold, queries in cross_fit(embedding, X, y, self._search, k, memory):
            rows.append(fold)
            parts.append(self._gather(queries, k))
        order = np.concatenate(rows).argsort()
        return tuple(np.concatenate(part)[order] for part in zip(*parts, strict=True))

    def _queries(self, X: ArrayLike) -> Queries:
        check_is_fitted(self)
        if self.embedding_ is None:
            return Queries.new(self._search, self._check_points(X, reset=False))
        return Queries.new(self._search, check_points(self.embedding_.transform(X)))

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

    def _allocate(self, n_rows: int, dtype: np.dtype) -> np.ndarray:
        n_labels = len(self.classes_)
        check_memory(
            n_rows * n_labels * dtype.itemsize,
            f"Predictions for {n_rows:,} rows and {n_labels:,} labels",
            "Predict in batches of rows.",
        )
        return np.empty((n_rows, n_labels), dtype)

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


def _check_raw_rows(X: Any) -> int:
    """Return the number of rows of an embedding's input, which may be of any kind."""
    if isinstance(X, np.ndarray) and np.iscomplexobj(X):
        raise ValueError(f"Complex data not supported: X has dtype {X.dtype}.")
    shape = X.shape if hasattr(X, "shape") else np.asarray(X, dtype=object).shape
    if not shape:
        raise ValueError(f"X must be a sequence of rows; got {type(X).__name__}.")
    return shape[0]


def _limit_neighbors(n_neighbors: int, available: int) -> int:
    if check_int("n_neighbors", n_neighbors, 1) > available:
        warnings.warn(
            f"n_neighbors is {n_neighbors}, but a row can have only {available} "
            f"neighbours here. Using {available}.",
            stacklevel=3,
        )
    return min(int(n_neighbors), available)
