"""What the stacking classifier and regressor share: parameters, input and saving."""

import functools
from typing import Any, ClassVar

import numpy as np
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from sklip._base.estimator import SklipEstimator, transactional
from sklip._base.interrupts import InterruptGuard
from sklip._base.locks import reads
from sklip._base.params import check_int, invalid_parameter
from sklip._base.saving import State
from sklip._input.inputs import Seed, draw_seed
from sklip._input.labels import moved_classes
from sklip._input.schema import Schema
from sklip.streams import _trees
from sklip.streams._experts import KINDS
from sklip.streams._fitting import fit_stack
from sklip.streams._stack import Stack, check_window
from sklip.streams._trees import Estimator, Samples

DEFAULT_TREES: dict[str, Any] = {"n_estimators": 10, "drift": True}
_SMALLEST_WINDOW = 16


@functools.cache
def _parameter_names(kind: type) -> list[str]:
    """Return what `get_params` lists, which would dominate a call on one row."""
    return [name for name in kind().get_params(deep=False) if name != "random_state"]


def _is_default(value: object) -> bool:
    return value is None or (isinstance(value, str) and value == "from_dtype")


class BaseStack(SklipEstimator):
    """A subclass names its trees, and passes on the arguments of `partial_fit`."""

    trees: Any
    window: int
    random_state: Seed

    _stack: Stack
    _fitted_keys = ("_stack",)
    #: Trees with the default settings. They are never fitted.
    _default_trees: ClassVar[Estimator]
    #: Parameters that the trees have too, and that may be set on either.
    _shared_parameters: ClassVar[tuple[str, ...]]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_stack")

    @reads
    def _pack(self, state: State) -> None:
        if "_stack" in state:
            state["_stack"] = self._stack.state()

    def _unpack(self, state: State) -> None:
        self._stack = Stack.from_state(state["_stack"])

    @property
    def trees_(self) -> Any:
        """The fitted trees. Read them, but do not train them."""
        return self._fitted().trees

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
    def n_features_in_(self) -> int:
        return self.trees_.n_features_in_

    @property
    def feature_names_in_(self) -> np.ndarray:
        return self.trees_.feature_names_in_

    @property
    def label_names_in_(self) -> np.ndarray:
        return self.trees_.label_names_in_

    def _fitted(self) -> Stack:
        if not self.__sklearn_is_fitted__():
            check_is_fitted(self)
        return self._stack

    def _tree_parameters(self) -> dict[str, Any]:
        """Return the trees' parameters, but for the seed."""
        trees = self.trees
        kind: Any = type(self._default_trees)
        if trees is not None and not isinstance(trees, kind):
            raise invalid_parameter("trees", f"an {kind.__name__} or None", trees)
        trees = self._default_trees if trees is None else trees
        params = {name: getattr(trees, name) for name in _parameter_names(kind)}
        for name in self._shared_parameters:
            if _is_default(params[name]):
                params[name] = getattr(self, name)
            elif not _is_default(getattr(self, name)):
                raise ValueError(
                    f"Set {name} on the stack or on its trees, not on both."
                )
        return params

    def _new_trees(self) -> Estimator:
        params = self._tree_parameters()
        seed = self.random_state
        if seed is None and self.trees is not None:
            seed = self.trees.random_state
        return type(self._default_trees)(**params, random_state=draw_seed(seed))

    def _window(self) -> int:
        return check_int("window", self.window, _SMALLEST_WINDOW)

    def _fit(self, *given: Any) -> None:
        trees, window = self._new_trees(), self._window()
        rows, schema = _trees.read_samples(trees, *given, streaming=False)
        self._stack = fit_stack(
            trees, rows, schema, window, draw_seed(trees.random_state)
        )

    def _learn(self, *given: Any) -> np.ndarray:
        """Learn a chunk, and return the raw outputs from just before each row."""
        with InterruptGuard() as guard:
            if self.__sklearn_is_fitted__():
                stack = self._stack
                rows, schema = _accept(stack.trees, self, given, guard)
            else:
                trees, window = self._new_trees(), self._window()
                rows, schema = _trees.read_samples(trees, *given, streaming=True)
                stack = Stack.start(trees, window)
            raw = stack.learn(rows, schema, guard)
        self._stack = stack
        return raw

    def _raw_predict(self, X: Any) -> np.ndarray:
        stack = self._fitted()
        return stack.predict(*_trees.read_rows(stack.trees, X))

    def _respond(self, raw: np.ndarray, method: str) -> np.ndarray:
        return _trees.respond(self._stack.trees, raw, method)


@transactional
def _accept(
    trees: Estimator, model: BaseStack, given: tuple[Any, ...], guard: InterruptGuard
) -> tuple[Samples, Schema]:
    """Take on a chunk's parameters and classes, or refuse it and change nothing."""
    stack, known = model._stack, getattr(trees, "classes_", None)
    trees.__dict__.update(model._tree_parameters())
    rows, schema = _trees.read_samples(trees, *given, streaming=True)
    _trees.find_loss(trees)
    moved = None if known is None else moved_classes(known, trees.classes_)
    if (window := model._window()) != stack.experts.window or moved is not None:
        check_window(window, trees.n_features_in_, _trees.count_outputs(trees))
    guard.hold()
    stack.experts.window = window
    if moved is not None:
        stack.add_classes(moved)
    return rows, schema
