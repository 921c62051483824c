"""Instance-based logistic regression."""

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np
from joblib import Memory
from scipy import sparse
from scipy.special import expit, logit
from sklearn.base import BaseEstimator
from sklearn.linear_model import LogisticRegression

from sklip._base.arrays import in_threads
from sklip._base.memory import check_memory
from sklip._base.params import Real, Rules
from sklip._base.saving import public
from sklip.multilabel._classifiers.base import NeighborClassifier
from sklip.multilabel._embeddings.cells import UNKNOWN
from sklip.multilabel._search.metrics import Metric
from sklip.multilabel._search.search import Queries


@public("sklip")
class IBLR(NeighborClassifier):
    """Logistic regression on the neighbours' shares of all labels.

    Each label has a regression of its own, which can learn that other labels among the
    neighbours speak for or against it (Cheng and Hüllermeier, 2009). It is fitted on
    held-out shares, in the same way as the tables of :class:`MLkNN`.

    Parameters
    ----------
    n_neighbors : int, default=10
        The number of neighbours.
    algorithm, metric, metric_params, threshold, embedding
        As for :class:`MLkNN`.
    C : float, default=3.0
        The inverse strength of the regressions' L2 penalty, as in
        :class:`~sklearn.linear_model.LogisticRegression`. ``np.inf`` means none.
    memory, n_jobs
        As for :class:`MLkNN`.

    Attributes
    ----------
    coef_ : ndarray of shape (n_labels, n_labels)
        ``coef_[l, m]`` is the effect of label m's share on the log odds of label l.
    intercept_ : ndarray of shape (n_labels,)
        The log odds when no neighbour has any label.
    classes_, embedding_, n_neighbors_, threshold_
        As for :class:`MLkNN`.
    n_features_in_, feature_names_in_, label_names_in_
        As for :class:`MLkNN`.

    Examples
    --------
    >>> from sklip import IBLR
    >>> X = [[0.0], [0.1], [0.2], [0.3], [1.0], [1.1], [1.2], [1.3]]
    >>> y = [[1, 0, 1]] * 4 + [[0, 1, 1]] * 4
    >>> model = IBLR(n_neighbors=3).fit(X, y)
    >>> model.predict([[0.15], [1.15]])
    array([[1, 0, 1],
           [0, 1, 1]])
    """

    _parameter_rules: ClassVar[Rules] = {"C": [Real(0, closed="right")]}
    _fitted_keys = NeighborClassifier._fitted_keys | {
        "coef_": ("labels", "labels"),
        "intercept_": ("labels",),
    }
    _same_k_in_fit = True

    def __init__(
        self,
        n_neighbors: int = 10,
        *,
        algorithm: str = "brute",
        metric: Metric = "euclidean",
        metric_params: Mapping[str, Any] | None = None,
        threshold: float | str = 0.5,
        embedding: BaseEstimator | None = None,
        C: float = 3.0,
        memory: str | Memory | None = None,
        n_jobs: int | None = None,
    ):
        self.n_neighbors = n_neighbors
        self.algorithm = algorithm
        self.metric = metric
        self.metric_params = metric_params
        self.threshold = threshold
        self.embedding = embedding
        self.C = C
        self.memory = memory
        self.n_jobs = n_jobs

    def _check_size(self, streaming: bool) -> None:
        super()._check_size(streaming)
        n_labels = self._labels.shape[1]
        check_memory(
            16 * n_labels**2,
            f"The coefficients for {n_labels:,} labels",
            "Use MLkNN or BRkNN, which need no table of label pairs.",
        )

    def _votes(self, queries: Queries, k: int) -> sparse.csr_array:
        return self._voters.count(queries.nearest(k, self.n_jobs).indices) / k

    def _learn(self, shares: sparse.csr_array, labels: sparse.csr_array) -> None:
        columns, prior = labels.tocsc(), self._voters.prior()

        def regress(label: int) -> tuple[np.ndarray, float]:
            target = columns[:, [label]].toarray().ravel()
            known = target != UNKNOWN
            if len(np.unique(target[known])) < 2:
                return np.zeros(len(prior)), logit(prior[label])
            # The default tolerance is on the mean loss, and stops early on rare labels.
            model = LogisticRegression(C=self.C, tol=1e-6, max_iter=10_000)
            model.fit(shares if known.all() else shares[known], target[known])
            return model.coef_[0], model.intercept_[0]

        fits = in_threads(regress, range(len(prior)), self.n_jobs)
        self.coef_, self.intercept_ = map(np.array, zip(*fits, strict=True))

    def _label_proba(self, shares: sparse.csr_array) -> np.ndarray:
        return expit(shares @ self.coef_.T + self.intercept_)
