"""What the tree classifier and regressor share: parameters, engine and inspection."""

import math
from typing import Any, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from sklip._base.estimator import SklipEstimator
from sklip._base.locks import reads, writes
from sklip._base.params import BOOL, CHECKED_WITH_DATA, Int, Real, Rule
from sklip._base.progress import progress_bar
from sklip._input.bags import N_BAGS
from sklip._input.intervals import Intervals
from sklip._input.schema import Schema
from sklip._input.tables import read_table
from sklip._sgt.extending import widened, with_classes
from sklip._sgt.fitting import Fitting, fitted_intervals
from sklip._sgt.forest.records import MAX_BINS
from sklip._sgt.forest.threads import Threads, check_n_jobs
from sklip._sgt.losses import Loss
from sklip._sgt.partitions import Partitions
from sklip._sgt.samples import Chunk
from sklip._sgt.settings import Settings
from sklip._sgt.stream import Stream

USER_LOSS = Rule(
    "an object with the methods gradient(y, raw) and hessian(y, raw)",
    lambda loss: isinstance(loss, Loss) and not isinstance(loss, type),
)
# The engine takes None for "auto", and infinity for no limit.
_AUTO = Rule("'auto'", lambda v: isinstance(v, str) and v == "auto", lambda _: None)
_NO_LIMIT = Rule("None", lambda value: value is None, lambda _: math.inf)
_FASTEST = 1e6  # A step is taken before it is cut back, and must not swamp the value.


class BaseSGT(SklipEstimator):
    """Holds a `Stream`. A mixin from `_core` adds the methods that fit and predict."""

    n_jobs: int | None

    _stream: Stream
    _fits_partitions = True
    _saved_types = {"_stream": Stream}
    _parameter_rules = {
        "n_estimators": [_AUTO, Int(1)],
        "n_bags": [_AUTO, *N_BAGS[1:]],
        "learning_rate": [_AUTO, Real(0, _FASTEST, closed="right")],
        "max_features": [_AUTO, Int(1), Real(0, 1, closed="right")],
        "splitter": ["auto", "best", "random"],
        "grace_period": [Int(1, 2**62)],
        "delta": [_AUTO, Real(0, 1)],
        "l2_regularization": [Real(0, closed="left")],
        "split_cost": [_AUTO, Real(0, closed="left")],
        "max_bins": [_AUTO, Int(2, MAX_BINS)],
        "binning": ["quantile", "uniform"],
        "categorical_features": CHECKED_WITH_DATA,
        "categorical_split": ["subset", "multiway"],
        "max_depth": [None, Int(1)],
        "max_memory_mb": [_NO_LIMIT, Real(0, closed="right")],
        "max_epochs": [_AUTO, Int(1)],
        "drift": [BOOL],
        "horizon": [Int(1, 2**62)],
    }

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_stream")

    @property
    def n_iter_(self) -> int:
        """The passes that `fit` made."""
        if not (n_epochs := self._fitted().n_epochs):
            raise AttributeError("n_iter_ exists only after fit.")
        return n_epochs

    @property
    def n_samples_seen_(self) -> int:
        """The number of rows learned."""
        return self._fitted().n_rows

    @property
    def drift_points_(self) -> np.ndarray:
        """The numbers of rows learned at which a change was detected."""
        return np.array(self._fitted().drift_points, dtype=np.int64)

    @property
    @reads
    def n_nodes_(self) -> int:
        """The number of nodes in all trees together."""
        return self._fitted().booster.forest.n_nodes

    @property
    @reads
    def memory_mb_(self) -> float:
        """The megabytes that trees, their statistics and waiting rows now take."""
        return self._fitted().nbytes / 1e6

    @property
    @reads
    def feature_importances_(self) -> np.ndarray:
        """Each feature's share of the loss that splits have saved."""
        return self._fitted().booster.forest.importances

    @reads
    def apply(self, X: Any) -> np.ndarray:
        """Return the leaf that each row reaches in each tree.

        Parameters
        ----------
        X : {array-like, sparse matrix, data frame} of shape (n_samples, n_features)
            The rows.

        Returns
        -------
        leaves : ndarray of shape (n_samples, n_trees)
            Node numbers, unique across trees, as :func:`~sklip.trees.export_text` shows
            them. With K outputs, column ``m * K + k`` is member m's tree for output k.
        """
        forest = self._fitted().booster.forest
        table, _ = read_table(self, X, self._stream.schema, learn=False)
        if not table.shape[0]:
            return np.empty((0, forest.n_trees), np.intp)
        return forest.route(forest.bins.rank_categories(table)).T.astype(np.intp)

    @writes
    def drop_statistics(self) -> Self:
        """Free what only learning needs, to deploy a small model.

        Predictions stay the same. Learning may go on, but leaves gather their
        statistics afresh, and rows that waited for a block to fill are lost. `fit`
        ends with this step.

        Returns
        -------
        self : estimator
            This estimator.
        """
        self._fitted().drop_statistics()
        return self

    @property
    def _intervals(self) -> Intervals | None:
        return self._stream.predictor()[1]

    def _fitted(self) -> Stream:
        if not self.__sklearn_is_fitted__():
            check_is_fitted(self)
        return self._stream

    def _tree_params(self) -> dict[str, Any]:
        return self._checked_params()

    def _fit(
        self,
        chunk: Chunk,
        params: dict[str, Any],
        groups: np.ndarray | None,
        table: Partitions | None = None,
    ) -> None:
        rows, groups = (chunk.rows, None) if table else chunk.rows.distinct(groups)
        self._stream = stream = Stream.start(chunk.settings, chunk.schema)
        stream.n_rows = table.size if table else len(chunk.rows.weighted())
        has_intervals = chunk.settings.task == "regression"
        bar = progress_bar(params["verbose"], None, type(self).__name__, "row")
        with bar, Threads(params["n_jobs"]) as threads:
            plan = params["max_epochs"], threads, bar, table
            held_out = Fitting(stream, rows, groups, *plan).run(int(has_intervals))
            if has_intervals:
                held, raw = rows.take(held_out.rows), np.hstack(held_out.raw)
                stream.intervals = fitted_intervals(
                    stream, held, raw.T, lambda X: stream.predict(X, threads).T
                )

    def _partial_fit(self, chunk: Chunk, n_jobs: int | None, respond: bool) -> Any:
        rows, schema, settings = chunk
        if not self.__sklearn_is_fitted__():
            self._stream = Stream.start(settings, schema)
        before = np.zeros((2, settings.n_outputs, rows.size)) if respond else None
        with Threads(n_jobs) as threads:
            self._stream.partial_fit(chunk, threads, before)
        if before is None:
            return None
        if rows.weight.min() > 0:
            return before[1]
        return np.where(rows.weight.any(axis=1), before[1], before[0])

    def _add_classes(self, places: np.ndarray, n_classes: int) -> None:
        self._stream = with_classes(self._stream, places, n_classes)

    def _add_columns(self, settings: Settings, schema: Schema) -> None:
        self._stream = widened(self._stream, settings, schema)

    def _raw_predict(self, X: Any) -> np.ndarray:
        stream = self._fitted()
        table, _ = read_table(self, X, stream.schema, learn=False)
        with Threads(check_n_jobs(self.n_jobs)) as threads:
            return stream.predict(table, threads)
