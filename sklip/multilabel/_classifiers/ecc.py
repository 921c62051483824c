"""Ensembles of k-nearest-neighbour classifier chains."""

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np
from joblib import Memory
from scipy import sparse
from sklearn.base import BaseEstimator

from sklip._base.estimator import seeded_clone
from sklip._base.params import Int, Rules
from sklip._base.plain import damaged
from sklip._base.saving import State, public
from sklip._input.inputs import Seed, draw_seed
from sklip.multilabel._classifiers.base import NeighborClassifier
from sklip.multilabel._classifiers.chains import are_chains, draw_chains, run_chains
from sklip.multilabel._classifiers.held_out import is_trainable
from sklip.multilabel._classifiers.shares import (
    SMOOTHING,
    SMOOTHING_KEYS,
    fit_smoothing,
    smooth,
)
from sklip.multilabel._search.metrics import Metric
from sklip.multilabel._search.search import Queries


@public("sklip")
class ECCkNN(NeighborClassifier):
    """An ensemble of classifier chains whose links are kNN votes.

    Each chain has a bootstrap sample and a random order of the labels (Read et al.,
    2011). A link votes on one label, with the distance
    ``sqrt(feature distance ** 2 + mismatches)``, where the mismatches are between a
    training row's earlier labels and the chain's own predictions. A tied vote predicts
    the label. A label's probability is the smoothed share of chains for it.

    A mismatch counts as much as a squared distance of 1, so the features' scale
    matters. That of a :class:`JaccardEmbedding` suits it.

    Parameters
    ----------
    n_neighbors : int, default=10
        The number of neighbours in each link's vote.
    algorithm, metric, metric_params, threshold, embedding
        As for :class:`MLkNN`.
    n_estimators : int, default=50
        The number of chains.
    smoothing : float or "auto", default="auto"
        As for :class:`BRkNN`, but counted in chains.
    random_state : int, generator or None, default=None
        Seeds the samples and orders, and `embedding` if its own seed is None.
    memory, n_jobs
        As for :class:`MLkNN`.

    Attributes
    ----------
    orders_ : ndarray of shape (n_estimators, n_labels)
        Each chain's labels, first link first.
    sample_counts_ : ndarray of shape (n_estimators, n_samples)
        How often each chain's bootstrap sample holds each training row.
    prior_ : ndarray of shape (n_labels,)
        Each label's smoothed frequency in the training set.
    smoothing_ : ndarray of shape (n_labels,)
        The smoothing that each label got.
    classes_, embedding_, n_neighbors_, threshold_
        As for :class:`MLkNN`.
    n_features_in_, feature_names_in_, label_names_in_
        As for :class:`MLkNN`.

    Examples
    --------
    >>> from sklip import ECCkNN
    >>> X = [[0.0], [0.1], [0.2], [0.3], [1.0], [1.1], [1.2], [1.3]]
    >>> y = [[1, 0, 1]] * 4 + [[0, 1, 1]] * 4
    >>> model = ECCkNN(n_neighbors=3, random_state=0).fit(X, y)
    >>> model.predict([[0.15], [1.15]])
    array([[1, 0, 1],
           [0, 1, 1]])
    """

    _parameter_rules: ClassVar[Rules] = {
        "n_estimators": [Int(1, 100_000)],
        "smoothing": SMOOTHING,
    }
    _fitted_keys = NeighborClassifier._fitted_keys | {
        **SMOOTHING_KEYS,
        "orders_": ("chains", "labels"),
        "sample_counts_": ("chains", "rows"),
    }

    def __init__(
        self,
        n_neighbors: int = 10,
        *,
        algorithm: str = "brute",
        metric: Metric = "euclidean",
        metric_params: Mapping[str, Any] | None = None,
        threshold: float | str = 0.5,
        embedding: BaseEstimator | None = None,
        n_estimators: int = 50,
        smoothing: float | str = "auto",
        random_state: Seed = None,
        memory: str | Memory | None = None,
        n_jobs: int | None = None,
    ):
        self.n_neighbors = n_neighbors
        self.algorithm = algorithm
        self.metric = metric
        self.metric_params = metric_params
        self.threshold = threshold
        self.embedding = embedding
        self.n_estimators = n_estimators
        self.smoothing = smoothing
        self.random_state = random_state
        self.memory = memory
        self.n_jobs = n_jobs

    def _prepare(self) -> Any:
        rng = np.random.default_rng(draw_seed(self.random_state))
        chains = draw_chains(int(self.n_estimators), self._labels, rng)
        self.orders_, self.sample_counts_ = chains
        if self.random_state is None or not is_trainable(self.embedding):
            return self.embedding
        return seeded_clone(self.embedding, draw_seed(self.random_state))

    def _votes(self, queries: Queries, k: int) -> np.ndarray:
        chains = self.orders_, self.sample_counts_
        counts = run_chains(queries, self._labels, *chains, k, self.n_jobs)
        return counts / len(self.orders_)

    def _learns_from_votes(self) -> bool:
        return self.smoothing == "auto"

    def _learn(self, shares: Any, labels: sparse.csr_array) -> None:
        self.prior_ = self._voters.prior()
        self.smoothing_ = fit_smoothing(
            self.smoothing, len(self.orders_), self.prior_, shares, labels
        )

    def _label_proba(self, shares: Any) -> np.ndarray:
        return smooth(shares, self.prior_, self.smoothing_ / len(self.orders_))

    def _unpack(self, state: State) -> None:
        super()._unpack(state)
        if not are_chains(self.orders_, self.sample_counts_):
            raise damaged(type(self).__name__, "its chains do not fit its rows")
