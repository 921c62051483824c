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

from sklip._base.arrays import Matrix, stack_rows, to_csr, to_dense
from sklip._base.estimator import transactional
from sklip._base.locks import writes
from sklip._base.params import Int, Rules
from sklip._base.plain import Axes, damaged
from sklip._base.saving import State
from sklip._input import labels as targets
from sklip._input.chunks import is_empty_chunk
from sklip._input.row_hashes import row_ids
from sklip._input.targets import add_labels, read_y
from sklip.multilabel._classifiers.base import NeighborClassifier, check_search_memory
from sklip.multilabel._classifiers.held_out import is_trainable, sample_rows
from sklip.multilabel._classifiers.rows import read_input
from sklip.multilabel._classifiers.votes import vote_weights
from sklip.multilabel._embeddings.cells import label_cells
from sklip.multilabel._search.graph import Graph
from sklip.multilabel._search.lists import BLANK, update_lists
from sklip.multilabel._search.metrics import resolve_metric, single
from sklip.multilabel._search.search import Neighbors, Queries, Search

_FEW_ENTRIES = 2**18  # Lists so short cost less than asking for the memory limit.
# The first votes are saved. Labels share their curves, so fewer rows will do.
_FIRST_ROWS, _FIRST_SHARE = 2500, 0.1


class IncrementalNeighbors(NeighborClassifier):
    """Base of the classifiers that add up their neighbours' votes, and that stream.

    They learn from the votes that stored rows get when they are held out. An embedding
    has seen the labels of the `_n_first` rows of the first call, so the `_first_rows`
    keep the `_first_votes` that they got then. Any other row is held out by leaving it
    out of its own search, and `_lists` keeps the `_listed` rows' neighbours current.
    """

    weights: str
    smoothing: float | str
    max_samples: int | None
    _first_votes: sparse.csr_array | None
    _first_rows: np.ndarray
    _lists: list[Neighbors]
    _listed: np.ndarray
    _learnt_with: tuple[Any, ...]

    _parameter_rules: ClassVar[Rules] = {"max_samples": [None, Int(2)]}
    _fitted_keys: ClassVar[Axes] = NeighborClassifier._fitted_keys | {
        "n_samples_seen_": (),
        "_n_first": (),
        "_weights": (),
        "_learnt_with": (),
        "_first_votes": ("first rows", "labels"),
        "_first_rows": ("first rows",),
        "_lists": (),
        "_listed": (),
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
        return self._voters.count(voters, vote_weights(self._weights, distances))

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
            A 0/1 label matrix, in which NaN means unknown, or classes. It may have new
            labels, by name in a frame or else at the end, unknown in the earlier rows.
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
        points = to_dense(points) if search.graph else points
        self._move_labels(add_labels(self, y), known_from=search.n_points)
        y, unknown = read_y(self, y, reset=False)
        y, before = targets.check_labels(y, points.shape[0]), self.classes_
        self.classes_ = targets.stream_classes(y, classes, before, grow=True)
        self._move_labels(targets.moved_classes(before, self.classes_), known_from=0)
        y = targets.encode_labels(y, self.classes_)
        cells = label_cells(y, unknown, len(self.classes_))
        self._labels = stack_rows([self._labels, cells])
        self.n_samples_seen_ += points.shape[0]
        self._weights = self._wanted_weights()
        ids = row_ids(points) if self._rows.chance is None else read_input(X)[0]
        self._rows = self._rows.extended(ids)
        n_dropped = self._store_window(_append(search.points, points), search.graph)
        k = self._usable_neighbors(self._search.groups, self._search.n_points)
        if k != self.n_neighbors_:
            # Too few rows had limited the number of votes, or the window now does.
            self.n_neighbors_, self._first_votes = k, None
        was_copy = search.is_copy()[n_dropped:]
        has_same_voters = (self._search.is_copy()[: len(was_copy)] == was_copy).all()
        if self._search.largest_group > 1 and self._rows.groups is None:
            has_same_voters = False  # A new row may have joined an old one's group.
        if not (has_same_voters and self._has_metric(search.metric, search.params)):
            self._lists = []
        self._update(points.shape[0], n_dropped)
        return self

    def _learn_rows(self, points: Matrix, X: Any, y: Matrix) -> None:
        n_rows = self.n_samples_seen_ = points.shape[0]
        self._n_first = n_rows if is_trainable(self.embedding) else 0
        self._weights = self._wanted_weights()
        self._first_votes, self._lists, self._learnt_with = None, [], ()
        self._first_rows = self._listed = np.arange(0)
        graph = None
        if self._n_first and self._needs_votes():
            self._store(points)
            n_kept, graph = self._window(n_rows), self._search.graph
            most = max(_FIRST_ROWS, int(_FIRST_SHARE * n_kept))
            rows = sample_rows(self._search, n_rows - n_kept, self._most_held_out(most))
            self._first_rows, votes = rows, self._held_out_votes(X, y, rows)
            self._first_votes = single(votes)
        self._update(n_rows, self._store_window(points, graph))

    def _window(self, n_rows: int) -> int:
        return min(n_rows, int(self.max_samples or n_rows))

    def _store_window(self, points: Matrix, graph: Graph | None) -> int:
        """Store the latest of these rows, and return how many are dropped."""
        if n_dropped := points.shape[0] - self._window(points.shape[0]):
            points, self._labels = points[n_dropped:].copy(), self._labels[n_dropped:]
            self._rows = self._rows.last(points.shape[0])
            self._known_from = (self._known_from - n_dropped).clip(0)
        self._store(points, graph)
        if self._first_votes is not None and n_dropped:
            start = self._first_rows.searchsorted(n_dropped)
            self._first_rows = self._first_rows[start:] - n_dropped
            votes = self._first_votes[start:]
            self._first_votes = votes if self._n_first_kept() else None
        return n_dropped

    def _n_first_kept(self) -> int:
        """Return how many of the stored rows an embedding learnt from."""
        return max(self._n_first - (self.n_samples_seen_ - self._search.n_points), 0)

    def _update(self, n_new: int, n_dropped: int) -> None:
        """Learn from the stored rows' held-out votes, after some came and went."""
        first, n_rows = self._n_first_kept(), self._search.n_points
        votes, rows, needs_votes = None, np.arange(0), self._needs_votes()
        if not needs_votes:
            self._lists = []
        elif self._first_votes is not None:
            votes, rows = self._first_votes.astype(np.float64), self._first_rows
        is_missing = needs_votes and votes is None and 2 * first > n_rows
        if needs_votes and first < n_rows:
            later = self._later_votes(first, min(n_new, n_rows), n_dropped)
            votes = later if votes is None else stack_rows([votes, later])
            rows = np.r_[rows, self._listed]
        # The first call's rows lack votes if none were needed then, or k has changed.
        # While they are the majority, only new settings justify learning from the rest.
        now = self.n_neighbors_, self.smoothing, len(self.classes_), self._needs_cut()
        if not is_missing or now != self._learnt_with:
            self._learnt_with = now
            self._calibrate(votes, rows)

    def _later_votes(self, first: int, n_new: int, n_dropped: int) -> sparse.csr_array:
        """Choose `_listed` rows from `first` on, and return their votes."""
        main, before = self._search, self._listed
        k = min(self.n_neighbors_, main.n_voters - main.largest_group)
        most = self._most_held_out(main.n_points)
        start = self.n_samples_seen_ - main.n_points
        rows = self._listed = sample_rows(main, first, most, start)
        if main.metric == "precomputed":  # No chunk can follow, so no lists are kept.
            return self._votes(Queries.held_out(main).take(rows), k)
        depth = max(k, 1) * (1 if self.max_samples is None else 2)
        if len(rows) * depth > _FEW_ENTRIES:
            check_search_memory(len(rows), depth)
        change = n_new, n_dropped, k, depth, self.n_jobs
        self._lists = [
            update_lists(old, before, search, rows, *change)
            for old, search in zip_longest(self._lists, self._searches(main))
        ]
        found = (one.part(np.s_[:, :k]) for one in self._lists)
        return self._tally([Neighbors(main.distances(keys), i) for keys, i in found])

    def _move_labels(self, places: np.ndarray | None, known_from: int) -> None:
        """Put the labels so far at these `places` among `classes_`, if some are new."""
        if places is None:
            return
        move = label_cells(places, None, len(self.classes_))
        self._labels, before = to_csr(self._labels @ move), self._known_from
        self._known_from = np.full(len(self.classes_), known_from, np.int64)
        self._known_from[places] = before
        if self._first_votes is not None:
            self._first_votes = self._first_votes @ move

    def _check_params(self) -> None:
        super()._check_params()
        if self.max_samples is not None and self.metric == "precomputed":
            raise ValueError("max_samples cannot be used with metric='precomputed'.")
        if self.max_samples is not None and self.algorithm == "hnsw":
            raise ValueError(
                "max_samples cannot be used with algorithm='hnsw', whose graph cannot "
                "drop rows. A window bounds the time of algorithm='brute'."
            )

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
        n_rows = self._search.n_points
        if len(self._lists) not in (0, len(self._searches(self._search))) or any(
            len(rows) != len(self._listed) or rows.min() < BLANK or rows.max() >= n_rows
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
