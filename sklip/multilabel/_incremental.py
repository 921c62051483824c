"""What MLkNN and BRkNN share: weighted votes, `partial_fit` and a window of rows."""

import inspect
from collections.abc import Mapping
from typing import Any, ClassVar, Self

import joblib
import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.frozen import FrozenEstimator
from sklearn.utils import assert_all_finite

from sklip._base.arrays import Matrix, label_matrix, stack_rows
from sklip._base.estimator import transactional
from sklip._base.locks import writes
from sklip._base.params import check_int
from sklip._base.saving import Axes, State, Upgrade, Upgrades, damaged
from sklip._input.chunks import is_empty_chunk
from sklip._input.labels import (
    check_labels,
    encode_labels,
    moved_classes,
    stream_classes,
)
from sklip._input.targets import prepare_y
from sklip.multilabel._base import Evidence, NeighborClassifier
from sklip.multilabel._limits import check_search_memory
from sklip.multilabel._metrics import resolve_metric
from sklip.multilabel._neighbor_lists import BLANK, blank_lists, update_lists
from sklip.multilabel._search import Neighbors, Queries, Search


def _count_the_rows(state: State) -> None:
    if "_points" in state:
        n_rows = state["n_samples_seen_"] = state["_points"].shape[0]
        state["_n_first"] = 0 if state["embedding_"] is None else n_rows
        state["_smoothing"] = state["smoothing"]
        state.setdefault("_weights", "uniform")
        state |= dict.fromkeys(("_first_votes", "_distances", "_indices"))


class IncrementalNeighbors(NeighborClassifier):
    """Base of the classifiers whose evidence is a tally of votes, and that stream.

    They learn from the votes that each stored row gets when it is held out. An
    embedding has seen the labels of the `_n_first` rows of the first call, so those
    keep the `_first_votes` that they got then. Any other row is held out by leaving it
    out of its own search, and `_distances` and `_indices` keep its neighbours current.
    """

    weights: str
    smoothing: float | str
    max_samples: int | None
    _first_votes: sparse.csr_array | None
    _distances: np.ndarray | None
    _indices: np.ndarray | None

    _fitted_keys: ClassVar[Axes] = NeighborClassifier._fitted_keys | {
        "n_samples_seen_": (),
        "_n_first": (),
        "_weights": (),
        "_smoothing": (),
        "_first_votes": ("first rows", "labels"),
        "_distances": ("searches", "later rows", "depth"),
        "_indices": ("searches", "later rows", "depth"),
    }
    _upgrades: ClassVar[Upgrades] = {1: Upgrade({"max_samples": None}, _count_the_rows)}

    def _resolve_weights(self) -> str:
        raise NotImplementedError

    def _searches(self, main: Search) -> list[Search]:
        """Return the searches whose neighbours vote."""
        return [main]

    def _tally(self, found: list[Neighbors]) -> Evidence:
        """Return the evidence in what each search found, with the votes first."""
        raise NotImplementedError

    def _gather(self, queries: Queries, k: int) -> Evidence:
        each = (queries._replace(search=one) for one in self._searches(queries.search))
        return self._tally([one.require(k).nearest(k, self.n_jobs) for one in each])

    @writes
    @transactional
    def partial_fit(
        self, X: ArrayLike, y: ArrayLike, classes: ArrayLike | None = None
    ) -> Self:
        """Store a chunk of rows, and bring what was learnt up to date.

        Without an embedding, the model is that of one `fit` on all the rows so far. An
        embedding learns from the first call, and then stays fixed.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The rows: any input that `embedding` takes, if there is one.
        y : {array-like, sparse matrix} of shape (n_samples, n_labels) or (n_samples,)
            A 0/1 label matrix, or classes.
        classes : array-like, default=None
            All the classes, on the first call. A later call may add to them. A label
            matrix needs none.

        Returns
        -------
        self : object
            The updated classifier.
        """
        if is_empty_chunk(self, X, y):
            return self
        if "precomputed" in (self.metric, getattr(self, "_metric", None)):
            raise ValueError(
                "partial_fit cannot use metric='precomputed', since it would need each "
                "stored row's distance to the new ones. Pass the features, or use fit."
            )
        if not hasattr(self, "classes_"):
            return self._start(X, y, classes, streaming=True)
        self._check_params()
        self._refuse_changes()
        if self.embedding_ is None:
            points = self._check_points(X, self.metric, reset=False)
        else:
            points = self._queries(X).points
        checked = check_labels(prepare_y(self, y, reset=False), points.shape[0])
        self._add_classes(stream_classes(checked, classes, self.classes_, grow=True))
        labels = label_matrix(encode_labels(checked, self.classes_), len(self.classes_))
        labels = stack_rows([self._labels, labels])
        self._advance(_append(self._points, points), labels, points.shape[0])
        return self

    def _check_params(self) -> None:
        super()._check_params()
        self._resolve_weights()
        if self.max_samples is not None:
            check_int("max_samples", self.max_samples, 2)
            if self.metric == "precomputed":
                raise ValueError(
                    "max_samples cannot be used with metric='precomputed'."
                )

    def _refuse_changes(self) -> None:
        changed = {"embedding": not _is_same(self.embedding, self.embedding_)}
        if self._n_first:  # Their votes cannot be counted again.
            k = min(
                self._wanted_neighbors(), self._labels.shape[0] - self._same_k_in_fit
            )
            metric = resolve_metric(self.metric, self.metric_params, self._points)
            changed |= {
                "n_neighbors": k != self.n_neighbors_,
                "weights": self._resolve_weights() != self._weights,
                "metric or metric_params": not self._has_metric(*metric),
            }
        for name in filter(changed.get, changed):
            raise ValueError(
                f"{name} cannot change between calls to partial_fit, because an "
                "embedding learns from the first call only. Set it back, or call fit."
            )
        if self._metric == "nan_euclidean" and self.metric != "nan_euclidean":
            assert_all_finite(self._points, input_name="X of an earlier call")

    def _has_metric(self, metric: object, params: Mapping[str, Any]) -> bool:
        return metric == self._metric and _is_same(params, self._metric_params)

    def _add_classes(self, classes: np.ndarray) -> None:
        if (places := moved_classes(self.classes_, classes)) is not None:
            move = label_matrix(places, len(classes))
            self.classes_, self._labels = classes, self._labels @ move
            if self._first_votes is not None:
                self._first_votes = self._first_votes @ move

    def _window(self, n_rows: int) -> int:
        return min(n_rows, self.max_samples or n_rows)

    def _n_first_kept(self) -> int:
        """Return how many of the stored rows an embedding learnt from."""
        n_dropped = self.n_samples_seen_ - self._labels.shape[0]
        return max(self._n_first - n_dropped, 0)

    def _learn_rows(self, points: Matrix, X: ArrayLike, y: Matrix) -> None:
        n_rows = self.n_samples_seen_ = points.shape[0]
        self._n_first = n_rows if self._trains_embedding() else 0
        self._first_votes = self._distances = self._indices = None
        self._weights, self._smoothing = self._resolve_weights(), self.smoothing
        if self._n_first and self._needs_evidence():
            self._store_points(points)
            self._first_votes = self._held_out_evidence(X, y)[0]
        self.n_samples_seen_ = 0
        self._advance(points, self._labels, n_rows)

    def _advance(self, points: Matrix, labels: sparse.csr_array, n_new: int) -> None:
        """Keep the window of these rows, the last `n_new` of them new, and learn."""
        before = vars(self).copy()
        n_dropped = points.shape[0] - self._window(points.shape[0])
        if n_dropped:
            points, labels = points[n_dropped:].copy(), labels[n_dropped:]
        self.n_samples_seen_ += n_new
        self._weights, self._smoothing = self._resolve_weights(), self.smoothing
        self._store_labels(labels)
        self._store_points(points)
        if self._distances is not None and not self._has_metric(
            before["_metric"], before["_metric_params"]
        ):
            self._distances = self._indices = None
        # Too few rows had limited the number of votes, or the window now does.
        has_same_k = self.n_neighbors_ == before["n_neighbors_"]
        first, n_rows = self._n_first_kept(), labels.shape[0]
        if self._first_votes is not None:
            keeps = first and has_same_k
            self._first_votes = self._first_votes[-first:] if keeps else None

        self.__dict__.pop("threshold_", None)
        if not self._needs_evidence():
            self._distances = self._indices = None
            return
        parts = [] if self._first_votes is None else [self._first_votes]
        if first < n_rows:
            parts.append(self._later_votes(first, min(n_new, n_rows), n_dropped))
        votes = stack_rows(parts)
        if 2 * votes.shape[0] < n_rows and has_same_k and self._can_keep(before):
            # Format 1 lacks the first votes. Its tables stand until later rows prevail.
            learnt = ("prior_", "smoothing_", "likelihood_", "threshold_")
            self.__dict__.update({key: before[key] for key in learnt if key in before})
        else:
            self._learn_from((votes,), labels[-votes.shape[0] :])

    def _can_keep(self, before: State) -> bool:
        return (
            self.smoothing == before["_smoothing"]
            and len(self.classes_) == len(before["prior_"])
            and self._needs_cut() == ("threshold_" in before)
        )

    def _later_votes(self, first: int, n_new: int, n_dropped: int) -> sparse.csr_array:
        """Update the neighbours of the rows from `first` on, and return their votes."""
        k = min(self.n_neighbors_, self._search.n_points - 1)
        if self._metric == "precomputed":  # No chunk can follow, so no lists are kept.
            return self._gather(Queries.leave_one_out(self._search, self._points), k)[0]
        depth = max(k, 1) * (1 if self.max_samples is None else 2)
        check_search_memory(self._search.n_points, depth)
        lists = []
        for i, search in enumerate(self._searches(self._search)):
            old = blank_lists(0, depth)
            if self._distances is not None and self._indices is not None:
                old = self._distances[i], self._indices[i]
            lists.append(
                update_lists(
                    old, search, first, n_new, n_dropped, k, depth, self.n_jobs
                )
            )
        self._distances, self._indices = map(np.stack, zip(*lists, strict=True))
        distances = self._distances[..., :k]
        if self._search.ranks_squares:
            distances = np.sqrt(distances)
        return self._tally(list(zip(distances, self._indices[..., :k], strict=True)))[0]

    def _unpack(self, state: State) -> None:
        super()._unpack(state)
        name = type(self).__name__
        n_rows, first = self._search.n_points, self._n_first_kept()
        if self._first_votes is not None and self._first_votes.shape[0] != first:
            raise damaged(name, "its votes do not fit its rows")
        if self._indices is not None and (
            self._indices.shape[:2]
            != (len(self._searches(self._search)), n_rows - first)
            or not BLANK <= self._indices.min() <= self._indices.max() < n_rows
        ):
            raise damaged(name, "its neighbours do not fit its rows")


def _append(stored: Matrix, new: Matrix) -> Matrix:
    """Return the rows of both: dense only if `new` is, and few values are zero."""
    rows = stack_rows([stored, new])
    if isinstance(new, np.ndarray) and not isinstance(rows, np.ndarray):
        return rows.toarray() if rows.nnz > np.prod(rows.shape) / 2 else rows
    return rows


def _is_same(one: Any, other: Any) -> bool:
    """Tell whether two parameters are equal, where one may be a fitted clone."""
    if one is other or type(one) is not type(other):
        return one is other
    if isinstance(one, FrozenEstimator):
        return joblib.hash(one) == joblib.hash(other)
    if inspect.isroutine(one) or inspect.isclass(one):
        return one == other
    if hasattr(one, "get_params"):
        one, other = one.get_params(deep=False), other.get_params(deep=False)
    if isinstance(one, Mapping):
        one, other = list(one.items()), list(other.items())
    if isinstance(one, list | tuple):
        return len(one) == len(other) and all(map(_is_same, one, other))
    if type(one).__eq__ is object.__eq__:
        return True  # A clone holds a copy of a generator, say, which never equals it.
    are_both_nan = isinstance(one, float) and np.isnan([one, other]).all()
    return bool(are_both_nan or np.array_equal(one, other))
