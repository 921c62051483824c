"""What the stacking classifier and regressor share: parameters, engine and weights."""

from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import clone
from sklearn.utils.validation import check_is_fitted

from sklip._base.estimator import SklipEstimator
from sklip._base.params import CHECKED_WITH_DATA, Int, invalid_parameter
from sklip._base.progress import progress_bar
from sklip._input.intervals import Intervals
from sklip._input.schema import Schema
from sklip._input.tables import read_table
from sklip._sgt.forest.threads import Threads, check_n_jobs
from sklip._sgt.samples import Chunk
from sklip._sgt.settings import Settings
from sklip._sgt.stream import Stream
from sklip.streams._experts import KINDS
from sklip.streams._fitting import fit_stack
from sklip.streams._stack import Stack

# The trees have these parameters too, and each may be set on either.
_SHARED = ("categorical_features", "class_weight")


def _is_default(value: object) -> bool:
    return value is None or (isinstance(value, str) and value == "from_dtype")


class BaseStack(SklipEstimator):
    """Holds a `Stack`. A mixin from the trees adds the methods that fit and predict."""

    trees: Any

    _stack: Stack
    _saved_types = {"_stack": Stack}
    _parameter_rules = {"window": [Int(16)], "categorical_features": CHECKED_WITH_DATA}
    #: What ``trees=None`` stands for. It is never fitted.
    _default_trees: ClassVar[Any]

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_stack")

    def set_params(self, **params: Any) -> Self:
        """Set parameters of the stack or, as in ``trees__max_depth``, of its trees.

        Parameters
        ----------
        **params : dict
            The new values. If `trees` is None, the default trees take its place.

        Returns
        -------
        self : estimator
            This estimator.
        """
        is_nested = any(name.startswith("trees__") for name in params)
        if is_nested and params.get("trees", self.trees) is None:
            params["trees"] = clone(self._default_trees)
        return super().set_params(**params)

    @property
    def trees_(self) -> Any:
        """The fitted trees. Read them, but do not train them."""
        stream = self._fitted().trees
        trees = clone(self._default_trees if self.trees is None else self.trees)
        params = self._tree_params()
        shared = params.keys() & {*_SHARED, "random_state"}
        trees.set_params(**{name: params[name] for name in shared})
        fitted = {k: v for k, v in vars(self).items() if k.endswith("_")}
        vars(trees).update(fitted, _stream=stream)
        return trees

    @property
    def n_samples_seen_(self) -> int:
        """The number of rows learned."""
        return self._fitted().trees.n_rows

    @property
    def drift_points_(self) -> np.ndarray:
        """The numbers of rows learned at which the trees detected a change."""
        return np.array(self._fitted().trees.drift_points, dtype=np.int64)

    @property
    def expert_names_(self) -> np.ndarray:
        """The name of each expert."""
        self._fitted()
        return np.array(list(KINDS), dtype=object)

    @property
    def expert_weights_(self) -> np.ndarray:
        """The weight of each expert in predicting the next row."""
        return self._fitted().weights[0]

    @property
    def later_expert_weights_(self) -> np.ndarray:
        """The weight of each expert in predicting rows that come much later."""
        return self._fitted().weights[1]

    @property
    def _stream(self) -> Stream:
        return self._stack.trees

    @property
    def _intervals(self) -> Intervals | None:
        return self._stack.intervals

    def _fitted(self) -> Stack:
        if not self.__sklearn_is_fitted__():
            check_is_fitted(self)
        return self._stack

    def _tree_params(self) -> dict[str, Any]:
        own = self._checked_params()
        trees = self._default_trees if self.trees is None else self.trees
        params = dict(trees._checked_params())
        if not isinstance(params["loss"], str):
            expected = "a tree estimator with a built-in loss, which all experts share"
            raise invalid_parameter("trees", expected, trees)
        for name in own.keys() & _SHARED:
            if _is_default(params[name]):
                params[name] = own[name]
            elif not _is_default(own[name]):
                raise ValueError(
                    f"Set {name} on the stack or on its trees, not on both."
                )
        if own["random_state"] is not None:
            params["random_state"] = own["random_state"]
        return params

    def _fit(
        self, chunk: Chunk, params: dict[str, Any], groups: np.ndarray | None
    ) -> None:
        window = self._checked_params()["window"]
        bar = progress_bar(params["verbose"], None, type(self).__name__, "row")
        with bar, Threads(params["n_jobs"]) as threads:
            plan = window, params["max_epochs"], threads, bar
            self._stack = fit_stack(chunk, groups, *plan)

    def _partial_fit(self, chunk: Chunk, n_jobs: int | None, respond: bool) -> Any:
        window = self._checked_params()["window"]
        if not self.__sklearn_is_fitted__():
            self._stack = Stack.start(chunk.settings, chunk.schema, window)
        with Threads(n_jobs) as threads:  # The combiners always need the responses.
            return self._stack.partial_fit(chunk, window, threads).T

    def _add_classes(self, places: np.ndarray, n_classes: int) -> None:
        self._stack = self._stack.with_classes(places, n_classes)

    def _add_columns(self, settings: Settings, schema: Schema) -> None:
        self._stack = self._stack.widened(settings, schema)

    def _raw_predict(self, X: Any) -> np.ndarray:
        table, _ = read_table(self, X, self._fitted().trees.schema, learn=False)
        with Threads(check_n_jobs(getattr(self.trees, "n_jobs", None))) as threads:
            return self._stack.predict(table, threads).T
