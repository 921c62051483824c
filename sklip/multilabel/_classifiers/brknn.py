"""Binary relevance k nearest neighbours."""

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np
from joblib import Memory
from scipy import sparse
from sklearn.base import BaseEstimator

from sklip._base.decision import mark_likeliest
from sklip._base.params import Rules, check_param
from sklip._base.saving import public
from sklip._input.labels import is_multilabel
from sklip.multilabel._classifiers.incremental import IncrementalNeighbors
from sklip.multilabel._classifiers.shares import (
    SMOOTHING,
    SMOOTHING_KEYS,
    fit_smoothing,
    smooth,
)
from sklip.multilabel._classifiers.votes import WEIGHTS
from sklip.multilabel._search.metrics import Metric
from sklip.multilabel._search.search import Neighbors, Queries

_VARIANTS = (None, "a", "b")


@public("sklip")
class BRkNN(IncrementalNeighbors):
    """The share of neighbours that have each label.

    This is one kNN vote for each label, from a single search, with the two variants of
    Spyromitros, Tsoumakas and Vlahavas (2008).

    Parameters
    ----------
    n_neighbors : int, default=10
        The number of neighbours.
    algorithm, metric, metric_params, threshold, embedding
        As for :class:`MLkNN`.
    weights : {"uniform", "distance", "gaussian"}, default="uniform"
        "distance" weights a vote by 1 / distance. Neighbours at distance 0 then share
        the whole vote. "gaussian" weights it by exp(-8 distance²), which suits a
        :class:`JaccardEmbedding` and other rows of about unit length.
    variant : {None, "a", "b"}, default=None
        "a" predicts the likeliest label where `threshold` picks none. "b" ignores
        `threshold`, and predicts as many of the likeliest labels as the neighbours have
        on average, with halves rounded up.
    smoothing : float or "auto", default="auto"
        The weight, in neighbours, of one more vote that gives each label its overall
        frequency. "auto" is the weight for each label that minimises the log loss of
        held-out training rows. A number spares the search for their neighbours.
    max_samples, memory, n_jobs
        As for :class:`MLkNN`.

    Attributes
    ----------
    prior_ : ndarray of shape (n_labels,)
        Each label's smoothed frequency in the training set.
    smoothing_ : ndarray of shape (n_labels,)
        The smoothing that each label got.
    classes_, embedding_, n_neighbors_, n_samples_seen_, threshold_
        As for :class:`MLkNN`.
    n_features_in_, feature_names_in_, label_names_in_
        As for :class:`MLkNN`.

    Examples
    --------
    >>> from sklip import BRkNN
    >>> X = [[0.0], [0.1], [0.2], [0.3], [1.0], [1.1], [1.2], [1.3]]
    >>> y = [[1, 0, 1]] * 4 + [[0, 1, 1]] * 4
    >>> model = BRkNN(n_neighbors=3, weights="distance", variant="a").fit(X, y)
    >>> model.predict([[0.15], [1.15]])
    array([[1, 0, 1],
           [0, 1, 1]])
    """

    _parameter_rules: ClassVar[Rules] = {
        "weights": WEIGHTS,
        "variant": _VARIANTS,
        "smoothing": SMOOTHING,
    }
    _fitted_keys = IncrementalNeighbors._fitted_keys | SMOOTHING_KEYS

    def __init__(
        self,
        n_neighbors: int = 10,
        *,
        algorithm: str = "brute",
        metric: Metric = "euclidean",
        metric_params: Mapping[str, Any] | None = None,
        threshold: float | str = 0.5,
        embedding: BaseEstimator | None = None,
        weights: str = "uniform",
        variant: str | None = None,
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
        self.variant = variant
        self.smoothing = smoothing
        self.max_samples = max_samples
        self.memory = memory
        self.n_jobs = n_jobs

    def _tally(self, found: list[Neighbors]) -> sparse.csr_array:
        shares = super()._tally(found).astype(np.float64)
        # SciPy's `/` would multiply by a rounded 1 / k.
        shares.data /= found[0].indices.shape[1]
        return shares

    def _learns_from_votes(self) -> bool:
        return self.smoothing == "auto"

    def _learn(self, shares: Any, labels: sparse.csr_array) -> None:
        self.prior_ = self._voters.prior()
        self.smoothing_ = fit_smoothing(
            self.smoothing, self.n_neighbors_, self.prior_, shares, labels
        )

    def _label_proba(self, shares: Any) -> np.ndarray:
        return smooth(shares, self.prior_, self.smoothing_ / self.n_neighbors_)

    def _predict(self, queries: Queries) -> np.ndarray:
        variant = check_param("variant", self.variant, *_VARIANTS)
        if variant is None or not is_multilabel(self.classes_):
            return super()._predict(queries)
        found = queries.nearest(self.n_neighbors_, self.n_jobs)
        proba = self._proba(self._tally([found]))
        if variant == "b":
            sizes = self._voters.count(found.indices).sum(axis=1) / self.n_neighbors_
            return mark_likeliest(proba, (sizes + 0.5).astype(int))
        chosen = self._decide(proba)
        chosen[np.arange(len(proba)), proba.argmax(axis=1)] = True
        return chosen
