"""Multi-label k nearest neighbours."""

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np
from joblib import Memory
from scipy import sparse
from sklearn.base import BaseEstimator

from sklip._base.arrays import Matrix, to_dense
from sklip._base.params import Int, Real, Rules
from sklip._base.plain import damaged
from sklip._base.saving import State, public
from sklip.multilabel._classifiers import mlknn_tables as tables
from sklip.multilabel._classifiers.held_out import is_kernel_embedding, out_of_bag
from sklip.multilabel._classifiers.incremental import IncrementalNeighbors
from sklip.multilabel._classifiers.votes import MAX_SMOOTHING, WEIGHTS
from sklip.multilabel._search.graph import Graph
from sklip.multilabel._search.metrics import Metric
from sklip.multilabel._search.search import Search


@public("sklip")
class MLkNN(IncrementalNeighbors):
    """Bayes' rule on the number of neighbours that have each label.

    For each label, MLkNN (Zhang and Zhou, 2007) learns how often rows with and without
    it have 0, 1, ..., k neighbours with it. A training row is never its own neighbour.
    With an `embedding`, these counts come from held-out embeddings of the rows.
    If it has an `oob_embedding_`, and the votes are uniform and the search exact, the k
    nearest rows in that vote too. See :doc:`/guides/multilabel_methods`.

    Parameters
    ----------
    n_neighbors : int or "auto", default="auto"
        The number of neighbours. "auto" is the published 10, or 50 for Gaussian votes.
    algorithm : {"brute", "hnsw"}, default="brute"
        An exact search, or an approximate one for many dense rows, which needs faiss.
    metric : str or callable, default="euclidean"
        Any metric of :func:`~sklearn.metrics.pairwise_distances`, or "precomputed".
    metric_params : dict, default=None
        The metric's keyword arguments, such as ``{"p": 3}`` for "minkowski".
    threshold : float, "f1" or "cardinality", default=0.5
        Predict the labels whose probability reaches this number; or those that maximise
        the row's expected F1; or use the cut that gives held-out training rows as many
        labels as they have. Plain classes ignore it.
    embedding : transformer, default=None
        Search in the output of a clone of this, such as a :class:`JaccardEmbedding`.
    weights : {"auto", "uniform", "distance", "gaussian"}, default="auto"
        The weights of the votes, as in :class:`BRkNN`. They are scaled to add up to k,
        and the tables are interpolated between whole numbers of votes. "auto" is
        "gaussian" with a kernel embedding, and otherwise the published "uniform".
    smoothing : float or "auto", default="auto"
        The count added to each cell of the tables. It must be positive. "auto" is the
        published 1 or, with an `embedding`, weighted votes, unknown cells or more than
        20,000 rows, draws each label's table towards a logistic curve that is fitted on
        all labels. Of so many rows it counts a sample, and a number counts all.
    max_samples : int, default=None
        Keep only this many of the latest rows. None keeps them all.
    memory : str or joblib.Memory, default=None
        Where to cache fitted embeddings, so that a grid search fits each only once.
    n_jobs : int, default=None
        The number of threads. The embedding has its own `n_jobs`.

    Attributes
    ----------
    prior_ : ndarray of shape (n_labels,)
        Each label's probability before looking at the neighbours.
    likelihood_ : ndarray of shape (n_labels, 2, n_votes + 1)
        ``likelihood_[l, v, j]`` is the probability that j neighbours have label l, for
        a row without it (v = 0) or with it (v = 1). `n_votes` is `n_neighbors_`, or
        twice that with out-of-bag votes.
    classes_ : ndarray of shape (n_labels, 2) or (n_classes,)
        ``[0, 1]`` for each label, or the classes.
    embedding_ : transformer or None
        The fitted embedding.
    n_neighbors_ : int
        `n_neighbors`, or fewer if there are too few training rows.
    n_samples_seen_ : int
        The number of rows so far, with those that have left the window.
    threshold_ : float
        The cut that ``threshold="cardinality"`` found.
    n_features_in_ : int
        The number of features seen in `fit`.
    feature_names_in_ : ndarray of shape (`n_features_in_`,)
        Their names, if `X` had string column names.
    label_names_in_ : ndarray of shape (n_labels,)
        The labels' names, if `y` was a frame with text or ids for column names.

    Examples
    --------
    >>> from sklip import MLkNN
    >>> X = [[0.0], [0.1], [0.2], [0.3], [1.0], [1.1], [1.2], [1.3]]
    >>> y = [[1, 0, 1]] * 4 + [[0, 1, 1]] * 4
    >>> model = MLkNN(n_neighbors=3).fit(X, y)
    >>> model.predict([[0.15], [1.15]])
    array([[1, 0, 1],
           [0, 1, 1]])
    >>> model.predict_proba([[0.15]]).round(2)
    array([[0.83, 0.17, 0.96]])
    """

    _parameter_rules: ClassVar[Rules] = {
        "n_neighbors": ["auto", Int(1)],
        "weights": ["auto", *WEIGHTS],
        "smoothing": ["auto", Real(1 / MAX_SMOOTHING, MAX_SMOOTHING, closed="both")],
    }
    _fitted_keys = IncrementalNeighbors._fitted_keys | {
        "prior_": ("labels",),
        "likelihood_": ("labels",),
    }
    _unsaved_keys = ("_oob_search", "_table")
    _same_k_in_fit = True

    def __init__(
        self,
        n_neighbors: int | str = "auto",
        *,
        algorithm: str = "brute",
        metric: Metric = "euclidean",
        metric_params: Mapping[str, Any] | None = None,
        threshold: float | str = 0.5,
        embedding: BaseEstimator | None = None,
        weights: str = "auto",
        smoothing: float | str = "auto",
        max_samples: int | None = None,
        memory: str | Memory | None = None,
        n_jobs: int | None = None,
    ):
        self.n_neighbors = n_neighbors
        self.algorithm = algorithm
        self.metric = metric
        self.metric_params = metric_params
        self.threshold = threshold
        self.embedding = embedding
        self.weights = weights
        self.smoothing = smoothing
        self.max_samples = max_samples
        self.memory = memory
        self.n_jobs = n_jobs

    def _wanted_weights(self) -> str:
        if self.weights != "auto":
            return self.weights
        return "gaussian" if is_kernel_embedding(self.embedding) else "uniform"

    def _wanted_neighbors(self) -> int:
        if self.n_neighbors != "auto":
            return int(self.n_neighbors)
        return 50 if self._wanted_weights() == "gaussian" else 10

    def _most_held_out(self, n_rows: int) -> int:
        if self.smoothing == "auto":
            return super()._most_held_out(n_rows)
        return self._labels.shape[0]  # Labels share nothing, so a rare one needs all.

    def _store(self, points: Matrix, graph: Graph | None = None) -> None:
        super()._store(points, graph)
        self._oob_search = self._search_out_of_bag()

    def _refuse_changes(self) -> None:
        super()._refuse_changes()
        is_switched = (self.algorithm == "hnsw") != bool(self._search.graph)
        if is_switched and self._out_of_bag() is not None:
            raise ValueError(
                "algorithm cannot change between calls to partial_fit, because the "
                "out-of-bag rows vote only under 'brute'. Set it back, or call fit."
            )

    def _out_of_bag(self) -> np.ndarray | None:
        return out_of_bag(self.embedding_) if self._weights == "uniform" else None

    def _search_out_of_bag(self) -> Search | None:
        if (held_out := self._out_of_bag()) is None or self._search.graph:
            return None
        if len(held_out) != self._n_first:
            raise damaged(type(self).__name__, "its embedding has other rows")
        first = self._n_first_kept()
        later = to_dense(self._search.points[first:])  # The embedding never saw these.
        points = np.vstack([held_out[self._n_first - first :], later])
        return self._search.among(points, self._search.groups)

    def _searches(self, main: Search) -> list[Search]:
        return [main] if self._oob_search is None else [main, self._oob_search]

    def _n_votes(self) -> int:
        return self.n_neighbors_ * len(self._searches(self._search))

    def _learn(self, votes: sparse.csr_array, labels: sparse.csr_array) -> None:
        counts = tables.count_cells(votes, labels, self._n_votes())
        pseudo_count = 1.0 if self.smoothing == "auto" else float(self.smoothing)
        self.prior_ = self._voters.prior(pseudo_count)
        is_published = self.embedding is None and self._weights == "uniform"
        is_partial = self._voters.has_gaps or labels.shape[0] != self._search.n_voters
        if self.smoothing == "auto" and (is_partial or not is_published):
            table = tables.smooth_tables(counts, self.prior_)
            self.prior_ = table[:, 1].sum(axis=1) / table.sum(axis=(1, 2))
        else:
            table = counts + pseudo_count
        self.likelihood_ = table / table.sum(axis=2, keepdims=True)
        self._table = tables.bayes_table(self.prior_, self.likelihood_)

    def _label_proba(self, votes: sparse.csr_array) -> np.ndarray:
        return tables.posterior(votes, self._table)

    def _unpack(self, state: State) -> None:
        self._oob_search = self._search_out_of_bag()
        super()._unpack(state)
        if self.likelihood_.shape[1:] != (2, self._n_votes() + 1):
            cause = f"likelihood_ is no table for {self._n_votes()} votes"
            raise damaged(type(self).__name__, cause)
        self._table = tables.bayes_table(self.prior_, self.likelihood_)
