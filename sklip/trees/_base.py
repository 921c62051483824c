"""What the tree classifier and regressor share: input, saving and inspection."""

import operator
import warnings
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from sklip._base.estimator import SklipEstimator
from sklip._base.locks import reads, writes
from sklip._base.params import check_int, check_n_jobs, check_verbose
from sklip._base.progress import progress_bar
from sklip._base.saving import State, Upgrade
from sklip._input.inputs import Seed, draw_seed
from sklip._input.schema import Schema
from sklip._input.tables import Table, read_table
from sklip._sgt.epochs import Epochs, auto_epochs
from sklip._sgt.forest import Threads
from sklip._sgt.samples import Samples
from sklip._sgt.settings import Settings, check_parameters
from sklip._sgt.stream import Stream
from sklip.trees._upgrades import from_format_1


class BaseSGT(SklipEstimator):
    """A subclass checks its targets and hands over `Samples`; outputs come back raw."""

    categorical_features: Any
    max_epochs: int | str
    n_jobs: int | None
    random_state: Seed
    verbose: bool | int

    _stream: Stream
    # The parameters as last checked: checking them again would dominate a small call.
    _checked: tuple[dict[str, Any], Settings | None] = {}, None
    _unsaved_keys = ("_checked",)
    _upgrades = {1: Upgrade(added={"horizon": 1}, step=from_format_1)}

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_stream")

    @reads
    def _pack(self, state: State) -> None:
        if "_stream" in state:
            state["_stream"] = state["_stream"].state()

    def _unpack(self, state: State) -> None:
        self._stream = Stream.from_state(state["_stream"])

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

    def _fitted(self) -> Stream:
        if not self.__sklearn_is_fitted__():
            check_is_fitted(self)
        return self._stream

    def _task(self) -> tuple[str, int]:
        """Return the `task` and `n_columns` of `Settings`."""
        raise NotImplementedError

    def _read(
        self, X: Any, weights: Any = None, *, reset: bool, is_whole: bool = False
    ) -> tuple[Table, Schema]:
        """Encode rows to learn from: a chunk, or a whole training set."""
        if reset:
            self._forget_fit()
        schema = None if reset else self._stream.schema
        return read_table(
            self, X, schema, learn=True, weights=weights, is_whole=is_whole
        )

    def _check_parameters(self, params: dict[str, Any]) -> dict[str, Any]:
        checked = check_parameters(params, self._task()[0] == "regression")
        if not (isinstance(self.max_epochs, str) and self.max_epochs == "auto"):
            check_int("max_epochs", self.max_epochs, 1)
        check_verbose(self.verbose)
        return checked

    def _start(self, rows: Samples, schema: Schema) -> Stream:
        checked = self._check_parameters(params := self.get_params(deep=False))
        if not rows.weight.any():
            raise ValueError(
                "The first rows must have at least one weight that is not zero."
            )
        given = *self._task(), schema.n_features, sparse.issparse(rows.X)
        settings = Settings(*given, draw_seed(self.random_state), **checked)
        settings.check_size()
        self._stream, self._checked = Stream(settings, schema), (params, settings)
        return self._stream

    def _fit(self, rows: Samples, schema: Schema) -> None:
        stream, weighted = self._start(rows, schema), rows.weighted()
        rows = rows if len(weighted) == rows.size else rows.take(weighted)
        auto = self.max_epochs == "auto"
        self.n_iter_ = auto_epochs(rows.size) if auto else int(self.max_epochs)
        bar = progress_bar(self.verbose, None, type(self).__name__, "row")
        with bar, Threads(check_n_jobs(self.n_jobs)) as threads:
            plan = stream.settings, schema.categorical, self.n_iter_
            stream.fit(rows, Epochs(*plan, threads, bar))

    def _learn(self, rows: Samples, schema: Schema, *, respond: bool = False) -> Any:
        """Learn a chunk; if `respond`, return the raw outputs from before each row.

        Their shape is (2, n_outputs, n_rows): what `predict` would have used, and the
        same with the offsets that are trusted for the next row.
        """
        is_fitted = self.__sklearn_is_fitted__()
        stream = self._stream if is_fitted else self._start(rows, schema)
        settings = self._current_settings()
        before = np.zeros((2, settings.n_outputs, rows.size)) if respond else None
        with Threads(check_n_jobs(self.n_jobs)) as threads:
            stream.learn(rows, schema, settings, threads, before)
        trees = stream.champion if stream.n_pending < rows.size else None  # if grown
        if trees and (shortage := trees.forest.shortage(settings.tree_bytes)):
            warnings.warn(shortage, UserWarning, stacklevel=4)
        return before

    def _test_then_train(self, rows: Samples, schema: Schema) -> np.ndarray:
        """Learn a chunk, and return the raw outputs that suit each next row."""
        before = self._learn(rows, schema, respond=True)
        if rows.weight.min() > 0:
            return before[1]
        return np.where(rows.weight.any(axis=1), before[1], before[0])

    def _current_settings(self) -> Settings:
        """Return the stream's settings, or new ones if a parameter has been set."""
        old, (params, settings) = self._stream.settings, self._checked
        now = map(vars(self).get, params)
        if settings is old and all(map(operator.is_, now, params.values())):
            return old
        params = self.get_params(deep=False)
        self._checked = params, (new := old.updated(self._check_parameters(params)))
        return new

    def _raw_predict(self, X: Any) -> np.ndarray:
        """Return raw outputs of shape (n_outputs, n_samples)."""
        stream = self._fitted()
        table, _ = read_table(self, X, stream.schema, learn=False)
        with Threads(check_n_jobs(self.n_jobs)) as threads:
            return stream.predict(table, threads)
