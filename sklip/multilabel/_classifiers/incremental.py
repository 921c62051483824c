"""What MLkNN and BRkNN share: weighted votes, `partial_fit` and a window of rows."""

import inspect
from collections.abc import Mapping
from itertools import zip_longest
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
from sklip._base.params import Int, Rules
from sklip._base.plain import Axes, damaged
from sklip._base.saving import State
from sklip._input import labels as targets
from sklip._input.chunks import is_empty_chunk
from sklip._input.row_hashes import row_ids
from sklip._input.targets import prepare_y
from sklip.multilabel._classifiers.base import NeighborClassifier, check_search_memory
from sklip.multilabel._classifiers.held_out import is_trainable
from sklip.multilabel._classifiers.rows import read_input
from sklip.multilabel._classifiers.votes import count_votes, vote_weights
from sklip.multilabel._search.lists import BLANK, update_lists
from sklip.multilabel._search.metrics import resolve_metric
from sklip.multilabel._search.search import Neighbors, Queries, Search, group_sizes

_FEW_ENTRIES = 2**18  # Lists so short cost less than asking for the memory limit.


class IncrementalNeighbors(NeighborClassifier):
    """Base of the classifiers that add up their neighbours' votes, and that stream.

    They learn from the votes that each stored row gets when it is held out. An
    embedding has seen the labels of the `_n_first` rows of the first call, so those
    keep the `_first_votes` that they got then. Any other row is held out by leaving it
    out of its own search, and `_lists` keeps its neighbours in each search current.
    """

    weights: str
    smoothing: float | str
    max_samples: int | None
    _first_votes: sparse.csr_array | None
    _lists: list[Neighbors]
    _learnt_with: tuple[Any, ...]

    _parameter_rules: ClassVar[Rules] = {"max_samples": [None, Int(2)]}
    _fitted_keys: ClassVar[Axes] = NeighborClassifier._fitted_keys | {
        "n_samples_seen_": (),
        "_n_first": (),
        "_weights": (),
        "_learnt_with": (),
        "_first_votes": ("first rows", "labels"),
        "_lists": (),
    }
    _saved_types: ClassVar[Mapping[str, Any]] = {"_lists": list[Neighbors]}

    def _wanted_weights(self) -> str:
        return self.weights

    def _searches(self, main: Search) -> list[Search]:
        """Return the searches whose neighbours vote."""
        return [main]

    def _votes(self, queries: Queries, k: int) -> sparse.csr_array:
        each = (queries._replace(search=one) for one in self._searches(queries.search))
        return self._tally([one.nearest(k, self.n_jobs) for one in each])

    def _tally(self, found: list[Neighbors]) -> sparse.csr_array:
        distances, voters = map(np.hstack, zip(*found, strict=True))
        return count_votes(self._labels, voters, vote_weights(self._weights, distances))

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
        search = getattr(self, "_search", None)
        if self.metric == "precomputed" or (search and search.metric == "precomputed"):
            raise ValueError(
                "partial_fit cannot use metric='precomputed', since it would need each "
                "stored row's distance to the new ones. Pass the features, or use fit."
            )
        if search is None:
            return self._fit(X, y, None, classes, streaming=True)
        self._check_params()
        self._refuse_changes()
        points = self._read(X, self.metric, reset=False)
        y = targets.check_labels(prepare_y(self, y, reset=False), points.shape[0])
        self._add_classes(targets.stream_classes(y, classes, self.classes_, grow=True))
        y = label_matrix(targets.encode_labels(y, self.classes_), len(self.classes_))
        self._labels = stack_rows([self._labels, y])
        self.n_samples_seen_ += points.shape[0]
        self._weights = self._wanted_weights()
        ids = row_ids(points) if self._rows.chance is None else read_input(X)[0]
        self._rows = self._rows.extended(ids)
        n_dropped = self._store_window(_append(search.points, points))
        k = self._usable_neighbors(self._search.groups, self._search.n_points)
        if k != self.n_neighbors_:
            # Too few rows had limited the number of votes, or the window now does.
            self.n_neighbors_, self._first_votes = k, None
        was_copy = search.is_copy()[n_dropped:]
        has_same_voters = (self._search.is_copy()[: len(was_copy)] == was_copy).all()
        if not (has_same_voters and self._has_metric(search.metric, search.params)):
            self._lists = []
        self._update(points.shape[0], n_dropped)
        return self

    def _learn_rows(self, points: Matrix, X: Any, y: Matrix) -> None:
        n_rows = self.n_samples_seen_ = points.shape[0]
        self._n_first = n_rows if is_trainable(self.embedding) else 0
        self._weights = self._wanted_weights()
        self._first_votes, self._lists, self._learnt_with = None, [], ()
        if self._n_first and self._needs_votes():
            self._store(points)
            self._first_votes = self._held_out_votes(X, y)
        self._update(n_rows, self._store_window(points))

    def _window(self, n_rows: int) -> int:
        return min(n_rows, int(self.max_samples or n_rows))

    def _store_window(self, points: Matrix) -> int:
        """Store the latest of these rows, and return how many are dropped."""
        if n_dropped := points.shape[0] - self._window(points.shape[0]):
            points, self._labels = points[n_dropped:].copy(), self._labels[n_dropped:]
            self._rows = self._rows.last(points.shape[0])
        self._store(points)
        if self._first_votes is not None:
            first = self._n_first_kept()
            self._first_votes = self._first_votes[-first:] if first else None
        return n_dropped

    def _n_first_kept(self) -> int:
        """Return how many of the stored rows an embedding learnt from."""
        return max(self._n_first - (self.n_samples_seen_ - self._search.n_points), 0)

    def _update(self, n_new: int, n_dropped: int) -> None:
        """Learn from the stored rows' held-out votes, after some came and went."""
        first, n_rows = self._n_first_kept(), self._search.n_points
        votes, labels = None, self._labels
        if self._needs_votes():
            parts = [] if self._first_votes is None else [self._first_votes]
            if first < n_rows:
                parts.append(self._later_votes(first, min(n_new, n_rows), n_dropped))
            votes = stack_rows(parts)
            if votes.shape[0] < n_rows:
                labels = labels[-votes.shape[0] :]
        else:
            self._lists = []
        # The first call's rows lack votes if none were needed then, or k has changed.
        # While they are the majority, only new settings justify learning from the rest.
        now = self.n_neighbors_, self.smoothing, len(self.classes_), self._needs_cut()
        if 2 * labels.shape[0] >= n_rows or now != self._learnt_with:
            self._learnt_with = now
            self._calibrate(votes, labels)

    def _later_votes(self, first: int, n_new: int, n_dropped: int) -> sparse.csr_array:
        """Update the neighbours of the rows from `first` on, and return their votes."""
        main = self._search
        n_voters, largest = group_sizes(main.groups, main.n_points)
        k = min(self.n_neighbors_, n_voters - largest)
        if main.metric == "precomputed":  # No chunk can follow, so no lists are kept.
            return self._votes(Queries.held_out(main), k)
        depth = max(k, 1) * (1 if self.max_samples is None else 2)
        if main.n_points * depth > _FEW_ENTRIES:
            check_search_memory(main.n_points, depth)
        self._lists = [
            update_lists(old, search, first, n_new, n_dropped, k, depth, self.n_jobs)
            for old, search in zip_longest(self._lists, self._searches(main))
        ]
        found = (one.part(np.s_[:, :k]) for one in self._lists)
        return self._tally([Neighbors(main.distances(keys), i) for keys, i in found])

    def _add_classes(self, classes: np.ndarray) -> None:
        if (places := targets.moved_classes(self.classes_, classes)) is not None:
            move = label_matrix(places, len(classes))
            self.classes_, self._labels = classes, self._labels @ move
            if self._first_votes is not None:
                self._first_votes = self._first_votes @ move

    def _check_params(self) -> None:
        super()._check_params()
        if self.max_samples is not None and self.metric == "precomputed":
            raise ValueError("max_samples cannot be used with metric='precomputed'.")

    def _refuse_changes(self) -> None:
        search = self._search
        changed = {"embedding": not _is_same(self.embedding, self.embedding_)}
        if self._n_first:  # Their votes cannot be counted again.
            k = self._usable_neighbors(search.groups, search.n_points)
            metric = resolve_metric(self.metric, self.metric_params, search.points)
            changed |= {
                "n_neighbors": k != self.n_neighbors_,
                "weights": self._wanted_weights() != self._weights,
                "metric or metric_params": not self._has_metric(*metric),
            }
        if names := [name for name, differs in changed.items() if differs]:
            raise ValueError(
                f"{names[0]} cannot change between calls to partial_fit, because an "
                "embedding learns from the first call only. Set it back, or call fit."
            )
        if search.metric == "nan_euclidean" and self.metric != "nan_euclidean":
            assert_all_finite(search.points, input_name="X of an earlier call")

    def _has_metric(self, metric: object, params: Mapping[str, Any]) -> bool:
        return metric == self._search.metric and _is_same(params, self._search.params)

    def _unpack(self, state: State) -> None:
        super()._unpack(state)
        n_rows, first = self._search.n_points, self._n_first_kept()
        if self._first_votes is not None and self._first_votes.shape[0] != first:
            raise damaged(type(self).__name__, "its votes do not fit its rows")
        if len(self._lists) not in (0, len(self._searches(self._search))) or any(
            len(rows) != n_rows - first or rows.min() < BLANK or rows.max() >= n_rows
            for _, rows in self._lists
        ):
            raise damaged(type(self).__name__, "its neighbours do not fit its rows")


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
