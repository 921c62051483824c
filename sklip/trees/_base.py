"""What the tree classifier and regressor share: input, saving and inspection."""

import operator
import warnings
from typing import Any, Self

import numpy as np
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from sklip._common.inputs import Seed, draw_seed
from sklip._common.params import check_int, check_n_jobs, invalid_parameter
from sklip._common.progress import progress_bar
from sklip._common.state import SklipEstimator
from sklip._common.tables import (
    Table,
    Vocabulary,
    blank_columns,
    encode_first,
    encode_more,
)
from sklip._forest import Threads
from sklip.trees._booster import Rows
from sklip.trees._epochs import Epochs, auto_epochs
from sklip.trees._settings import FIXED, Settings
from sklip.trees._stream import Stream


class BaseSGT(SklipEstimator):
    """A subclass checks its targets and hands over `Rows`; outputs come back raw."""

    categorical_features: Any
    max_epochs: int | str
    n_jobs: int | None
    random_state: Seed
    verbose: bool | int

    _stream: Stream
    # The parameters as last checked: checking them again would dominate a small call.
    _checked: tuple[dict[str, Any], Settings | None]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_stream")

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        state.pop("_checked", None)
        if "_stream" in state:
            state["_stream"] = self._stream.state()
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "_stream" in state:
            self._stream = Stream.from_state(state["_stream"])
            self._checked = {}, None

    @property
    def n_nodes_(self) -> int:
        """The number of nodes in all trees together."""
        return self._fitted().booster.forest.n_nodes

    @property
    def memory_mb_(self) -> float:
        """The megabytes that trees, their statistics and waiting rows now take."""
        return self._fitted().nbytes / 1e6

    @property
    def feature_importances_(self) -> np.ndarray:
        """Each feature's share of the loss that splits have saved."""
        gains = self._fitted().booster.forest.gains
        return gains / (gains.sum() or 1.0)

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
        table = self._encode_more(X, learn=False)[0]
        return forest.route(forest.bins.rank_categories(table)).T.astype(np.intp)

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
        self._fitted().shed()
        return self

    def _fitted(self) -> Stream:
        if not self.__sklearn_is_fitted__():
            check_is_fitted(self)
        return self._stream

    def _encode(self, X: Any, *, reset: bool) -> tuple[Table, Vocabulary]:
        """Encode rows to learn from."""
        if not reset:
            return self._encode_more(X, learn=True)
        self._forget_fit()
        return encode_first(self, X, self.categorical_features)

    def _encode_more(self, X: Any, *, learn: bool) -> tuple[Table, Vocabulary]:
        stream = self._stream
        return encode_more(self, X, stream.vocabulary, learn=learn, blank=stream.blank)

    def _threads(self) -> Threads:
        return Threads(check_n_jobs(self.n_jobs))

    def _check_parameters(self, task: str, n_columns: int) -> Settings:
        params = self.get_params(deep=False)
        settings = Settings.check(params, task, n_columns)
        if not (isinstance(self.max_epochs, str) and self.max_epochs == "auto"):
            check_int("max_epochs", self.max_epochs, 1)
        if not isinstance(self.verbose, int | np.integer | np.bool_):
            raise invalid_parameter("verbose", "a boolean or an int", self.verbose)
        self._checked = params, settings
        return settings

    def _start(
        self, X: Table, vocabulary: Vocabulary, task: str, n_columns: int
    ) -> None:
        settings = self._check_parameters(task, n_columns)
        self._stream = Stream(settings, vocabulary, draw_seed(self.random_state), X)
        if isinstance(self.categorical_features, str):
            self._stream.blank = blank_columns(X, range(X.shape[1]))

    def _fit(
        self, rows: Rows, vocabulary: Vocabulary, task: str, n_columns: int
    ) -> None:
        self._start(rows.X, vocabulary, task, n_columns)
        stream, counted = self._stream, rows.counted()
        _require_weight(rows)
        rows = rows if len(counted) == rows.size else rows.take(counted)
        auto = self.max_epochs == "auto"
        self.n_iter_ = auto_epochs(rows.size) if auto else int(self.max_epochs)
        bar = progress_bar(self.verbose, None, type(self).__name__, "row")
        with bar, self._threads() as threads:
            plan = stream.settings, list(vocabulary), self.n_iter_, stream.seed
            stream.adopt(Epochs(*plan, threads, bar).fit(rows))
        stream.shed()

    def _learn(
        self,
        rows: Rows,
        vocabulary: Vocabulary,
        task: str,
        n_columns: int,
        *,
        respond: bool = False,
    ) -> np.ndarray:
        """Learn a chunk; if `respond`, return the raw outputs from before each row."""
        if not self.__sklearn_is_fitted__():
            _require_weight(rows)
            self._start(rows.X, vocabulary, task, n_columns)
        threads, stream = self._threads(), self._stream
        settings = self._current_settings(task, n_columns)
        before = np.zeros((settings.objective.n_outputs, rows.size * respond))
        with threads:
            stream.learn(
                rows, vocabulary, settings, threads, before if respond else None
            )
        if stream.n_pending < rows.size and (shortage := stream.shortage()):
            warnings.warn(shortage, UserWarning, stacklevel=4)
        return before

    def _current_settings(self, task: str, n_columns: int) -> Settings:
        """Return the stream's settings, or new ones if a parameter has been set."""
        old, (params, settings) = self._stream.settings, self._checked
        now = map(vars(self).get, params)
        if settings is old and all(map(operator.is_, now, params.values())):
            return old
        new = self._check_parameters(task, n_columns)
        changed = [name for name in FIXED if getattr(old, name) != getattr(new, name)]
        if old.loss != new.loss and str in (type(old.loss), type(new.loss)):
            changed.append("loss")
        if changed:
            raise ValueError(
                f"{' and '.join(changed)} cannot change in the middle of a stream. "
                "Call fit, or clone the estimator, to start again."
            )
        return new

    def _raw(self, X: Any) -> np.ndarray:
        """Return raw outputs of shape (n_outputs, n_samples)."""
        stream = self._fitted()
        table = self._encode_more(X, learn=False)[0]
        with self._threads() as threads:
            return stream.predict(table, threads)


def _require_weight(rows: Rows) -> None:
    if not rows.weight.any():
        raise ValueError(
            "The first rows must have at least one weight that is not zero."
        )
