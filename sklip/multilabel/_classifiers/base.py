"""What the neighbour classifiers share: validation, the search and the decision."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
from joblib import Memory
from numpy.typing import ArrayLike, DTypeLike
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError
from sklearn.utils import Tags, get_tags
from sklearn.utils.validation import check_is_fitted, check_non_negative
from sklearn.utils.validation import check_memory as check_cache

from sklip._base.arrays import Matrix, fastest_layout, row_blocks, to_csr, to_dense
from sklip._base.decision import THRESHOLD, best_f1_labels, cardinality_cut
from sklip._base.estimator import SklipEstimator, transactional
from sklip._base.locks import reads, writes
from sklip._base.memory import check_memory
from sklip._base.params import (
    BOOL,
    InstanceOf,
    Int,
    Rules,
    check_param,
    invalid_parameter,
)
from sklip._base.plain import Axes, check_axes, damaged
from sklip._base.saving import State
from sklip._base.warning import warn_user
from sklip._input import labels as targets
from sklip._input.columns import has_no_rows
from sklip._input.groups import check_groups
from sklip._input.inputs import require_y
from sklip._input.row_hashes import column_agreement, row_ids
from sklip._input.tables import read_numbers
from sklip._input.targets import SklipClassifierMixin, read_y
from sklip.multilabel._classifiers import held_out
from sklip.multilabel._classifiers.rows import Rows, read_input
from sklip.multilabel._classifiers.votes import Voters
from sklip.multilabel._embeddings.cells import UNKNOWN, label_cells
from sklip.multilabel._embeddings.estimator import having
from sklip.multilabel._search.graph import Graph, using_faiss
from sklip.multilabel._search.metrics import METRIC, Metric, resolve_metric
from sklip.multilabel._search.search import Queries, Search, group_sizes

_MARGIN = 1e-15  # keeps probabilities off 0 and 1, where the log loss is infinite
_ALGORITHMS = ("brute", "hnsw")
_FEW_NEIGHBORS = 10
_HELD_OUT_ROWS = 20_000
_SLOW_ROWS = 300_000  # from which a search of all rows among all takes many minutes


class NeighborClassifier(SklipClassifierMixin, SklipEstimator):
    """Base of the classifiers that judge a row by its nearest training rows.

    A subclass counts `_votes`, a matrix of queries by labels, and turns them into
    probabilities in `_label_proba`. If it `_learns_from_votes`, then `_learn` gets
    those of a sample of the training rows, each held out. A copy of a row is stored,
    but neither votes nor is learnt from: it only adds to `_label_weights`.
    """

    n_neighbors: int | str
    algorithm: str
    metric: Metric
    metric_params: Mapping[str, Any] | None
    threshold: float | str
    embedding: BaseEstimator | None
    memory: str | Memory | None
    n_jobs: int | None
    _label_weights: np.ndarray | None
    _oob_search: Search | None = None

    _parameter_rules: ClassVar[Rules] = {
        "n_neighbors": [Int(1)],
        "algorithm": _ALGORITHMS,
        "metric": METRIC,
        "metric_params": [None, InstanceOf(Mapping, "a dict")],
        "threshold": THRESHOLD,
        "embedding": [None, having("transform", "a transformer")],
        "memory": [None, InstanceOf(str, "a path"), having("cache", "a joblib.Memory")],
    }
    _fitted_keys: ClassVar[Axes] = {
        "_search": ("rows", "features"),
        "_labels": ("rows", "labels"),
        "_known_from": ("labels",),
        "classes_": ("labels",),
        "_rows": (),
        "_label_weights": ("labels",),
        "embedding_": (),
        "n_neighbors_": (),
    }
    _saved_types: ClassVar[Mapping[str, Any]] = {"_search": Search, "_rows": Rows}
    _unsaved_keys: ClassVar[Collection[str]] = ("_voters",)
    # Tables learnt with a row left out suit a query only if it has as many neighbours.
    _same_k_in_fit = False
    _advice_for_raw_tables = (
        "For text, times or gaps, set embedding=JaccardEmbedding()."
    )

    def _votes(self, queries: Queries, k: int) -> Matrix:
        raise NotImplementedError

    def _learn(self, votes: Any, labels: sparse.csr_array) -> None:
        raise NotImplementedError

    def _label_proba(self, votes: Any) -> np.ndarray:
        raise NotImplementedError

    def _learns_from_votes(self) -> bool:
        return True

    def _wanted_neighbors(self) -> int:
        return int(self.n_neighbors)

    def _most_held_out(self, n_rows: int) -> int:
        """Return how many of `n_rows` rows are held out. More would add only time."""
        return min(n_rows, _HELD_OUT_ROWS)

    def _window(self, n_rows: int) -> int:
        """Return how many of `n_rows` rows are kept."""
        return n_rows

    @writes
    @transactional
    def fit(self, X: ArrayLike, y: ArrayLike, groups: ArrayLike | None = None) -> Self:
        """Store the training rows, and learn what the classifier needs from them.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The training rows: any input that `embedding` takes, if there is one. For
            ``metric="precomputed"``, their distances, of shape (n_samples, n_samples).
        y : {array-like, sparse matrix} of shape (n_samples, n_labels) or (n_samples,)
            A 0/1 label matrix, in which NaN means unknown, or classes.
        groups : array-like of shape (n_samples,), default=None
            Each row's group, such as its author. Rows of one group are held out
            together, so that the probabilities suit new groups.

        Returns
        -------
        self : object
            The fitted classifier.
        """
        return self._fit(X, y, groups, classes=None, streaming=False)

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
        return self._answer(queries, self._predict_proba, float, is_matrix=True)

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
        is_matrix = targets.is_multilabel(self.classes_)
        return self._answer(queries, self._predict, self.classes_.dtype, is_matrix)

    @reads
    def kneighbors(
        self,
        X: ArrayLike | None = None,
        n_neighbors: int | None = None,
        return_distance: bool = True,
    ) -> tuple[np.ndarray, np.ndarray] | np.ndarray:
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
        search = self._chosen_search()
        queries = Queries.held_out(search) if X is None else self._queries(X)
        if search.groups is not None:  # Here, no row is hidden.
            queries = queries._replace(search=replace(search, groups=None))
        k = check_param("n_neighbors", n_neighbors, None, Int(1)) or self.n_neighbors_
        return_distance = check_param("return_distance", return_distance, BOOL)
        available = self._search.n_points - (X is None)
        _warn_if_too_few(k, available)
        k = min(k, available)
        check_search_memory(queries.size, k)
        distances, indices = queries.nearest(k, self.n_jobs)
        return (distances, indices) if return_distance else indices

    def _fit(self, X: Any, y: Any, groups: Any, classes: Any, streaming: bool) -> Self:
        """Learn from the rows of `fit`, or of the first call to `partial_fit`."""
        self._check_params()
        self._forget_fit()
        if self.embedding is None:
            points = self._read(X, self.metric, reset=True)
            n_rows = points.shape[0]
        else:
            require_y(y)
            n_rows = held_out.check_raw_rows(self, X)
        y, unknown = read_y(self, y, reset=True, is_whole=not streaming)
        y = targets.check_labels(y, n_rows)
        is_trainable = held_out.is_trainable(self.embedding)
        if n_rows < 2 and (is_trainable or not streaming):
            raise ValueError(f"Neighbours need 2 rows or more; got {n_rows} sample.")
        if streaming:
            self.classes_ = targets.stream_classes(y, classes, None)
        else:
            self.classes_ = targets.find_classes(y)
        y = targets.encode_labels(y, self.classes_)
        self._labels = label_cells(y, unknown, len(self.classes_))
        self._known_from = np.zeros(len(self.classes_), np.int64)
        if unknown is not None:
            y = self._labels if sparse.issparse(y) else self._labels.toarray()
        groups = check_groups(groups, n_rows)
        if is_trainable:
            ids, points = read_input(X)
            self._rows = Rows(ids, groups, float(column_agreement(points).prod()))
        else:
            if self.embedding is not None:
                points = held_out.check_points(self.embedding.transform(X))
            # Without its copies, a row of a sparse graph would lack neighbours.
            is_graph = self.metric == "precomputed" and sparse.issparse(points)
            ids = np.arange(n_rows) if is_graph else row_ids(points)
            self._rows = Rows(ids, groups)
        n_kept = self._window(n_rows)
        kept_groups = self._rows.last(n_kept).search_groups(
            points, self._labels, self._known_from
        )
        n_voters, largest = group_sizes(kept_groups, n_kept)
        if groups is not None and n_voters == largest:
            raise ValueError("Holding rows out needs at least 2 groups; got 1.")
        self.n_neighbors_ = self._usable_neighbors(kept_groups, n_kept)
        self._check_size(streaming)

        self.embedding_ = embedding = self._prepare()
        if is_trainable:
            fit = check_cache(self.memory).cache(held_out.fit_embedding)
            self.embedding_, points = fit(embedding, X, y, groups)
        self._learn_rows(points, X, y)
        has_oob = is_trainable and held_out.out_of_bag(self.embedding_) is not None
        if has_oob and self.embedding_.method == "kernel" and not self._oob_search:
            del self.embedding_.oob_embedding_  # It is as large as the stored points.
        return self

    def _prepare(self) -> Any:
        """Do what must precede the fit of the embedding, and return the embedding."""
        return self.embedding

    def _learn_rows(self, points: Matrix, X: Any, y: Matrix) -> None:
        self._store(points)
        most = self._most_held_out(points.shape[0])
        rows = held_out.sample_rows(self._search, 0, most)
        votes = self._held_out_votes(X, y, rows) if self._needs_votes() else None
        self._calibrate(votes, rows)

    def _store(self, points: Matrix, graph: Graph | None = None) -> None:
        """Set up the search among `points`. A `graph` has the first of them."""
        metric, params = resolve_metric(self.metric, self.metric_params, points)
        groups = self._rows.search_groups(points, self._labels, self._known_from)
        if self.algorithm == "brute":
            points = fastest_layout(points) if metric == "euclidean" else points
        elif sparse.issparse(points):
            raise ValueError(
                "algorithm='hnsw' needs dense rows, but these are sparse or mostly "
                "zero. Set embedding=JaccardEmbedding('kernel'), or algorithm='brute'."
            )
        graph = Graph.of(points, graph) if self.algorithm == "hnsw" else None
        self._search = Search(points, metric, params, groups, graph)
        self._voters = Voters(self._labels, self._known_from, self._search.is_copy())

    def _held_out_votes(self, X: Any, y: Matrix, sample: np.ndarray) -> Matrix:
        fitted = self._search, self.n_neighbors_, self.embedding_
        given = X, y, self._rows, sample, check_cache(self.memory)
        return held_out.held_out_votes(self._votes, *fitted, *given)

    def _calibrate(self, votes: Any, rows: np.ndarray) -> None:
        """Learn from the `votes` for these held-out `rows`, if needed."""
        self._label_weights, search = None, self._search
        if search.n_voters < search.n_points:
            as_odds = targets.is_multilabel(self.classes_)
            self._label_weights = self._voters.copy_weights(as_odds)
            kept = np.flatnonzero(~search.is_copy()[rows])
            votes, rows = None if votes is None else votes[kept], rows[kept]
        labels = self._voters.cells(rows)
        self._learn(votes, labels)
        self.__dict__.pop("threshold_", None)
        if self._needs_cut():
            blocks = (
                self._proba(votes[block])[to_dense(labels[block]) != UNKNOWN]
                for block in row_blocks(*labels.shape)
            )
            self.threshold_ = cardinality_cut(blocks, (labels == 1).nnz)

    def _needs_cut(self) -> bool:
        return self.threshold == "cardinality" and targets.is_multilabel(self.classes_)

    def _needs_votes(self) -> bool:
        return self._learns_from_votes() or self._needs_cut()

    def _usable_neighbors(self, groups: np.ndarray | None, n_rows: int) -> int:
        n_voters, largest = group_sizes(groups, n_rows)
        return min(self._wanted_neighbors(), n_voters - largest * self._same_k_in_fit)

    def _check_params(self) -> None:
        self._checked_params()
        if self.embedding is not None and self.metric == "precomputed":
            raise ValueError("metric='precomputed' cannot be used with an embedding.")
        if self.algorithm == "hnsw":
            if self.metric != "euclidean":
                expected = "'euclidean' for algorithm='hnsw'"
                raise invalid_parameter("metric", expected, self.metric)
            with using_faiss():  # Its absence must not show only after a long fit.
                pass

    def _check_size(self, streaming: bool) -> None:
        wanted, n_kept = self._wanted_neighbors(), self._window(self._labels.shape[0])
        available = self.n_neighbors_
        if streaming:  # More rows will come, as far as the window lets them.
            available = self._window(wanted + 1) - self._same_k_in_fit
        enough = _FEW_NEIGHBORS if self.n_neighbors == "auto" else wanted
        _warn_if_too_few(enough, available)
        if not self._needs_votes():
            return
        check_search_memory(n_rows := self._most_held_out(n_kept), self.n_neighbors_)
        if n_rows >= _SLOW_ROWS and self.algorithm == "brute":
            warn_user(
                f"A number for smoothing holds out each of {n_rows:,} rows, for "
                "many minutes. Use smoothing='auto', max_samples or algorithm='hnsw'."
            )

    def _read(self, X: ArrayLike, metric: Metric, reset: bool) -> Matrix:
        """Return the rows of `X` as the search takes them, embedded if need be."""
        if not reset and self.embedding_ is not None:
            if has_no_rows(self, X):
                return self._search.points[:0]
            return held_out.check_points(self.embedding_.transform(X))
        allow_nan = metric == "nan_euclidean"
        points = read_numbers(
            self, X, reset=reset, dtype=np.float64, copy=reset, allow_nan=allow_nan
        )
        if metric == "precomputed" and points.shape[0]:
            check_non_negative(points, "precomputed distances")
            if reset and points.shape[0] != points.shape[1]:
                raise ValueError(
                    "metric='precomputed' needs a square matrix of distances in fit, "
                    f"but X has shape {points.shape}."
                )
        return to_csr(points) if sparse.issparse(points) else points

    def _queries(self, X: ArrayLike) -> Queries:
        check_is_fitted(self)
        search = self._chosen_search()
        return Queries.new(search, self._read(X, search.metric, False))

    def _chosen_search(self) -> Search:
        """Return the search. A model with a graph can be set to do without it."""
        is_exact = check_param("algorithm", self.algorithm, *_ALGORITHMS) == "brute"
        return self._search.exact if is_exact and self._search.graph else self._search

    def _answer(
        self, queries: Queries, method: Callable, dtype: DTypeLike, is_matrix: bool
    ) -> np.ndarray:
        """Return what `method` gives for the queries, a block at a time."""
        n_rows, n_labels = queries.size, len(self.classes_)
        if is_matrix:
            n_bytes = n_rows * n_labels * np.dtype(dtype).itemsize
            what = f"Predictions for {n_rows:,} rows and {n_labels:,} labels"
            check_memory(n_bytes, what, "Predict in batches.")
        result = np.empty((n_rows, n_labels) if is_matrix else n_rows, dtype)
        for rows in row_blocks(n_rows, n_labels + self.n_neighbors_):
            result[rows] = method(queries.take(rows))
        return result

    def _proba(self, votes: Matrix) -> np.ndarray:
        proba = self._label_proba(votes)
        is_multilabel = targets.is_multilabel(self.classes_)
        if (weights := self._label_weights) is not None:  # Bayes' rule for a new prior.
            scale = proba * weights + (1 - proba) if is_multilabel else weights.max()
            proba = proba * weights / scale
        proba = proba.clip(_MARGIN, 1 - _MARGIN)
        if not is_multilabel:
            proba /= proba.sum(axis=1, keepdims=True)
        return proba

    def _predict_proba(self, queries: Queries) -> np.ndarray:
        return self._proba(self._votes(queries, self.n_neighbors_))

    def _predict(self, queries: Queries) -> np.ndarray:
        return self._decide(self._predict_proba(queries))

    def _decide(self, proba: np.ndarray) -> np.ndarray:
        if not targets.is_multilabel(self.classes_):
            return self.classes_[proba.argmax(axis=1)]
        rule = check_param("threshold", self.threshold, *THRESHOLD)
        if rule == "f1":
            return best_f1_labels(proba)
        if rule == "cardinality" and not hasattr(self, "threshold_"):
            raise NotFittedError(
                "threshold='cardinality' is worked out by fit. Call fit again."
            )
        return proba >= (self.threshold_ if rule == "cardinality" else rule)

    def _unpack(self, state: State) -> None:
        known = {"features": state["n_features_in_"]} if self.embedding_ is None else {}
        check_axes(type(self), state, self._fitted_keys, **known)
        if len(self._rows.ids) != self._search.n_points:
            raise damaged(type(self).__name__, "its hashes do not fit its rows")
        self._voters = Voters(self._labels, self._known_from, self._search.is_copy())

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        inputs = tags.input_tags
        inputs.pairwise = inputs.positive_only = self.metric == "precomputed"
        inputs.sparse, inputs.allow_nan = True, self.metric == "nan_euclidean"
        if isinstance(self.embedding, BaseEstimator):
            taken = get_tags(self.embedding).input_tags
            inputs.sparse, inputs.allow_nan = taken.sparse, taken.allow_nan
        inputs.sparse &= self.algorithm != "hnsw" or self.embedding is not None
        return tags


def check_search_memory(n_rows: int, k: int) -> None:
    what = f"{k:,} neighbours for each of {n_rows:,} rows"
    check_memory(32 * k * n_rows, what, "Lower n_neighbors, or pass fewer rows.")


def _warn_if_too_few(n_neighbors: int, available: int) -> None:
    if n_neighbors > available:
        warn_user(
            f"n_neighbors is {n_neighbors}, but a row can have only {available} "
            f"neighbours here. Using {available}."
        )
