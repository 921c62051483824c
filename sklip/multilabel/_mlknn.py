"""Multi-label k nearest neighbours."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from joblib import Memory
from scipy import sparse
from sklearn.base import BaseEstimator

from sklip._common.formats import State, damaged, public
from sklip.multilabel._base import Evidence, NeighborClassifier
from sklip.multilabel._held_out import out_of_bag
from sklip.multilabel._metrics import Metric
from sklip.multilabel._mlknn_tables import smooth_tables
from sklip.multilabel._search import Queries, Search
from sklip.multilabel._votes import (
    check_smoothing,
    count_votes,
    label_prior,
    label_totals,
)


@public("sklip")
class MLkNN(NeighborClassifier):
    """Bayes' rule on the number of neighbours that have each label.

    For each label, MLkNN (Zhang and Zhou, 2007) learns how often rows with and without
    it have 0, 1, ..., k neighbours with it. A training row is never its own neighbour.
    With an `embedding`, these counts come from out-of-bag or cross-fitted embeddings,
    which gives better probabilities than the same two steps in a `Pipeline`.

    Forests embed the training rows almost on their targets, where k neighbours are
    nearly always unanimous. So if the embedding has an `oob_embedding_`, the k nearest
    rows in that vote too, which makes 2k votes.

    Parameters
    ----------
    n_neighbors : int, default=10
        The number of neighbours.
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
    smoothing : float or "auto", default="auto"
        The count added to each cell of the tables. It must be positive. "auto" is the
        published 1 or, with an `embedding`, draws each label's table towards a logistic
        curve that is fitted on all labels.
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
    threshold_ : float
        The cut that ``threshold="cardinality"`` found.
    n_features_in_ : int
        The number of features seen in `fit`.
    feature_names_in_ : ndarray of shape (`n_features_in_`,)
        Their names, if `X` had string column names.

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

    _fitted_keys = NeighborClassifier._fitted_keys | {
        "prior_": ("labels",),
        "likelihood_": ("labels",),
    }
    _unsaved_keys = ("_search", "_oob_search")
    _same_k_in_fit = True

    def __init__(
        self,
        n_neighbors: int = 10,
        *,
        metric: Metric = "euclidean",
        metric_params: Mapping[str, Any] | None = None,
        threshold: float | str = 0.5,
        embedding: BaseEstimator | None = None,
        smoothing: float | str = "auto",
        memory: str | Memory | None = None,
        n_jobs: int | None = None,
    ):
        self.n_neighbors = n_neighbors
        self.metric = metric
        self.metric_params = metric_params
        self.threshold = threshold
        self.embedding = embedding
        self.smoothing = smoothing
        self.memory = memory
        self.n_jobs = n_jobs

    def _prepare(self) -> None:
        self._pseudo_count()

    def _pseudo_count(self) -> float:
        return check_smoothing(self.smoothing, 1.0, allow_zero=False)

    def _build_search(self) -> None:
        super()._build_search()
        self._oob_search = None
        if (points := out_of_bag(self.embedding_)) is not None:
            self._oob_search = Search(points, self._metric, self._metric_params)

    def _gather(self, queries: Queries, k: int) -> Evidence:
        voters = super()._gather(queries, k)[1]
        if self._oob_search is not None:
            others = super()._gather(queries._replace(search=self._oob_search), k)[1]
            voters = np.hstack([voters, others])
        return (voters,)

    def _learn(self, evidence: Evidence) -> None:
        votes = count_votes(self._labels, evidence[0])
        n_rows, k = evidence[0].shape
        of_all = _histograms(votes, n_rows, k)
        of_on = _histograms(votes * self._labels, label_totals(self._labels), k)
        counts = np.stack([of_all - of_on, of_on], axis=1)
        self.prior_ = label_prior(self._labels, self._pseudo_count())
        if self.smoothing == "auto" and self.embedding is not None:
            table = smooth_tables(counts, self.prior_)
            self.prior_ = table[:, 1].sum(axis=1) / table.sum(axis=(1, 2))
        else:
            table = counts + self._pseudo_count()
        self.likelihood_ = table / table.sum(axis=2, keepdims=True)

    def _label_proba(self, evidence: Evidence) -> np.ndarray:
        off = (1 - self.prior_[:, None]) * self.likelihood_[:, 0]
        on = self.prior_[:, None] * self.likelihood_[:, 1]
        posterior = on / (on + off)
        votes = count_votes(self._labels, evidence[0]).tocoo()
        proba = np.tile(posterior[:, 0], (votes.shape[0], 1))
        proba[votes.row, votes.col] = posterior[votes.col, votes.data]
        return proba

    def _unpack(self, state: State) -> None:
        super()._unpack(state)
        oob, name = self._oob_search, type(self).__name__
        if oob is not None and oob.points.shape != self._points.shape:
            raise damaged(name, "its embedding has other rows")
        n_votes = self.n_neighbors_ * (1 if oob is None else 2)
        if self.likelihood_.shape[1:] != (2, n_votes + 1):
            raise damaged(name, f"likelihood_ is no table for {n_votes} votes")


def _histograms(
    votes: sparse.csr_array, n_rows: int | np.ndarray, k: int
) -> np.ndarray:
    """Return how many of each label's `n_rows` rows have 0, 1, ..., k votes for it."""
    n_labels = votes.shape[1]
    cells = votes.indices.astype(np.int64) * (k + 1) + votes.data
    counts = np.bincount(cells, minlength=n_labels * (k + 1)).reshape(n_labels, k + 1)
    counts[:, 0] = n_rows - counts[:, 1:].sum(axis=1)
    return counts
