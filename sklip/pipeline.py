"""A pipeline that learns from a stream."""

import contextlib
import copy
import functools
import itertools
import warnings
from collections.abc import Iterator, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn import get_config
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils.metadata_routing import (
    MetadataRequest,
    MetadataRouter,
    process_routing,
)
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from sklip._base.estimator import SklipEstimator, is_fitted
from sklip._base.params import BOOL, CHECKED_WITH_DATA, check_param
from sklip._base.saving import public
from sklip._base.steps import can_update, updatable_parts, update, warn_of_hidden_parts
from sklip._input.chunks import is_empty_chunk
from sklip._input.clipping import FRAGILE_SCALERS, clip_outliers
from sklip._input.columns import has_no_rows
from sklip._input.outliers import OutlierDetector

__all__ = ["IncrementalPipeline"]

ByStep = dict[str, dict[str, Any]]


def _last_step_streams(pipeline: "IncrementalPipeline") -> bool:
    return hasattr(pipeline.steps[-1][1], "partial_fit")


def _also_for_no_rows(name: str) -> Any:
    """Return a method of `Pipeline` that also takes no rows, as transformers do not."""

    @available_if(lambda self: hasattr(super(IncrementalPipeline, self), name))
    @functools.wraps(getattr(Pipeline, name))
    def method(self: "IncrementalPipeline", X: Any, **params: Any) -> Any:
        if has_no_rows(self, X):
            check_is_fitted(last := self.steps[-1][1])
            if isinstance(last, SklipEstimator):
                return getattr(last, name)([], **params)
            if name == "transform" and hasattr(last, "get_feature_names_out"):
                return np.empty((0, len(last.get_feature_names_out())))
            if hasattr(last, "n_features_in_"):
                # One row shows the shape of the output, though it lacks feature names.
                with warnings.catch_warnings(action="ignore", category=UserWarning):
                    return getattr(last, name)(np.zeros((1, last.n_features_in_)))[:0]
        return getattr(super(IncrementalPipeline, self), name)(X, **params)

    return method


@public("sklip")
class IncrementalPipeline(Pipeline, SklipEstimator):
    """A :class:`~sklearn.pipeline.Pipeline` with `partial_fit`.

    The transformers learn from the first chunk and then stay fixed, because a scaler
    that kept moving would invalidate the thresholds and weights learned after it. So
    make the first chunk large enough to stand for the stream, or wrap a transformer
    that is already fitted in :class:`~sklearn.frozen.FrozenEstimator`.

    While a `StandardScaler`, `MinMaxScaler` or `MaxAbsScaler` learns, a lone outlier
    is clipped to the range of its column's other values. A value that keeps coming is
    taken as it is.

    Parameters
    ----------
    steps : list of (str, estimator)
        Transformers, then a last step that has `partial_fit`.
    update_transformers : bool, default=False
        Keep training, on every chunk, the transformers that have `partial_fit`, also
        inside a `Pipeline`, `ColumnTransformer` or `FeatureUnion`.
    transform_input, memory, verbose
        As in `Pipeline`. They apply to `fit` only.

    Attributes
    ----------
    named_steps, classes_, n_features_in_, feature_names_in_
        As in `Pipeline`.
    label_names_in_ : ndarray of shape (n_outputs,)
        The names of the labels or targets, if the last step recorded them.

    Examples
    --------
    >>> from sklearn.datasets import make_classification
    >>> from sklearn.linear_model import SGDClassifier
    >>> from sklearn.preprocessing import StandardScaler
    >>> from sklip import IncrementalPipeline
    >>> X, y = make_classification(n_samples=3000, random_state=0)
    >>> steps = [("scale", StandardScaler()), ("sgd", SGDClassifier())]
    >>> pipe = IncrementalPipeline(steps)
    >>> for start in range(0, 3000, 500):
    ...     rows = slice(start, start + 500)
    ...     pipe = pipe.partial_fit(X[rows], y[rows], classes=[0, 1])
    >>> int(pipe["scale"].n_samples_seen_)
    500
    """

    _parameter_rules = {
        "update_transformers": [BOOL],
        # `Pipeline` checks these itself.
        **dict.fromkeys(["steps", "transform_input", "memory"], CHECKED_WITH_DATA),
    }
    steps: list[tuple[str, Any]]
    _outliers: OutlierDetector | None = None
    _saved_types = {"_outliers": OutlierDetector | None}

    def __init__(
        self,
        steps: list[tuple[str, Any]],
        *,
        update_transformers: bool = False,
        transform_input: list[str] | None = None,
        memory: Any = None,
        verbose: bool = False,
    ) -> None:
        super().__init__(
            steps, transform_input=transform_input, memory=memory, verbose=verbose
        )
        self.update_transformers = update_transformers

    def fit(self, X: Any, y: ArrayLike | None = None, **params: Any) -> Self:
        """Fit every step afresh, as `Pipeline` does.

        If a step fails, the transformers are put back as they were.

        Parameters
        ----------
        X, y, **params
            As for `Pipeline.fit`.

        Returns
        -------
        self : object
            The fitted pipeline.
        """
        updates = self._checked_params()["update_transformers"]
        steps, outliers = list(self.steps), None
        if self._has_outlier_sensitive_scaler():
            X, outliers = clip_outliers(X, None, is_stream=updates)
        try:
            with _restored_on_error([step for _, step in self._transformers()]):
                super().fit(X, y, **params)
        except BaseException:
            self.steps = steps  # With `memory`, Pipeline swaps in fitted clones.
            raise
        self._outliers = outliers
        return self

    @available_if(_last_step_streams)
    def partial_fit(
        self,
        X: Any,
        y: ArrayLike | None = None,
        classes: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
        **params: Any,
    ) -> Self:
        """Transform a chunk and pass it to the last step's `partial_fit`.

        A chunk that a step rejects leaves the transformers as they were, and one of no
        rows changes nothing.

        Parameters
        ----------
        X : array-like
            A chunk of input for the first step.
        y : array-like, default=None
            Its target.
        classes : array-like, default=None
            All classes, for a classifier's first chunk.
        sample_weight : array-like of shape (n_samples,), default=None
            Weights for the last step or, with metadata routing, for the steps that
            request them.
        **params : dict
            Further arguments, each named ``step__argument``, or metadata to route.
            A step that has set no request for `partial_fit` gets what its `fit` would.

        Returns
        -------
        self : object
            The updated pipeline.
        """
        # The only parameter in use here. Checking all would slow small chunks.
        updates = check_param("update_transformers", self.update_transformers, BOOL)
        if is_empty_chunk(self, X, y):
            return self
        last_name, last = self.steps[-1]
        is_first, outliers = not is_fitted(last), None
        if (is_first or updates) and self._has_outlier_sensitive_scaler():
            before = None if is_first else self._outliers
            X, outliers = clip_outliers(X, before, is_stream=updates)
        fitting, transforming = self._route(sample_weight, params)
        if classes is not None:
            fitting[last_name]["classes"] = classes
        transformers = self._transformers()
        # Copying a trained last step for each chunk would cost more than training it.
        changed = [*(step for _, step in transformers), last] if is_first else []
        if updates and not is_first:
            for _, step in transformers:
                warn_of_hidden_parts(step)
                changed += updatable_parts(step)
        with _restored_on_error(changed):
            for name, step in transformers:
                if is_first and hasattr(step, "fit_transform"):
                    X = step.fit_transform(X, y, **transforming[name] | fitting[name])
                    continue
                if is_first:
                    step.fit(X, y, **fitting[name])
                elif updates:
                    step = update(step, X, y, fitting[name])
                X = step.transform(X, **transforming[name])
            last.partial_fit(X, y, **fitting[last_name])
        self._outliers = outliers
        return self

    predict = _also_for_no_rows("predict")
    predict_proba = _also_for_no_rows("predict_proba")
    predict_log_proba = _also_for_no_rows("predict_log_proba")
    decision_function = _also_for_no_rows("decision_function")
    transform = _also_for_no_rows("transform")

    @property
    def label_names_in_(self) -> np.ndarray:
        """The names of the labels or targets, if the last step recorded them."""
        return self.steps[-1][1].label_names_in_

    def __getitem__(self, ind: int | str | slice) -> Any:
        """Return a step, or for a slice a pipeline with the same options."""
        part = super().__getitem__(ind)
        if isinstance(ind, slice):
            part.update_transformers = self.update_transformers
            part.transform_input = self.transform_input
        return part

    def get_metadata_routing(self) -> MetadataRouter:
        """Return the routing of `Pipeline`, and that of `partial_fit`."""
        routing, steps = super().get_metadata_routing(), dict(self.steps)
        for name, (mapping, requests) in routing:
            step, callee = steps[name], "partial_fit"
            if not can_update(step):
                callee = "fit_transform" if hasattr(step, "fit_transform") else "fit"
            elif isinstance(requests, MetadataRequest):
                for param, alias in [*requests.partial_fit.requests.items()]:
                    if alias is None:
                        alias = requests.fit.requests.get(param)
                        requests.partial_fit.add_request(param=param, alias=alias)
            mapping.add(caller="partial_fit", callee=callee)
            if name != self.steps[-1][0]:
                mapping.add(caller="partial_fit", callee="transform")
        return routing

    def _transformers(self) -> list[tuple[str, Any]]:
        return [
            (name, step)
            for name, step in self.steps[:-1]
            if step is not None and step != "passthrough"
        ]

    def _has_outlier_sensitive_scaler(self) -> bool:
        steps = [step for _, step in self._transformers()]
        inner = (s.get_params().values() for s in steps if hasattr(s, "get_params"))
        parts = list(itertools.chain(steps, *inner))
        frozen = [part.estimator for part in parts if isinstance(part, FrozenEstimator)]
        scalers = [part for part in parts if isinstance(part, FRAGILE_SCALERS)]
        return bool({*map(id, scalers)} - {*map(id, frozen)})

    def _route(
        self, sample_weight: Any, params: dict[str, Any]
    ) -> tuple[ByStep, ByStep]:
        """Return each step's arguments for learning, and those for transforming."""
        names = [name for name, _ in self.steps]
        if len(set(names)) < len(names):
            raise ValueError(f"Names provided are not unique: {names}")
        fitting: ByStep = {name: {} for name in names}
        transforming: ByStep = {name: {} for name in names}
        metadata = {} if sample_weight is None else {"sample_weight": sample_weight}
        is_routed = get_config()["enable_metadata_routing"]
        for key, value in params.items():
            name, _, argument = key.partition("__")
            if name in fitting and argument:
                fitting[name][argument] = value
            elif is_routed:
                metadata[key] = value
            else:
                raise ValueError(
                    f"partial_fit got {key!r}. Name a step's argument as "
                    f"step__argument, where step is one of {names}."
                )
        if not (is_routed and metadata):
            fitting[names[-1]] |= metadata
            return fitting, transforming
        for name, calls in process_routing(self, "partial_fit", **metadata).items():
            for callee, given in calls.items():
                (transforming if callee == "transform" else fitting)[name] |= given
        return fitting, transforming


@contextlib.contextmanager
def _restored_on_error(steps: Sequence[Any]) -> Iterator[None]:
    """Undo what the block does to `steps` if it raises, keeping the same objects."""
    backups = copy.deepcopy(steps)
    try:
        yield
    except BaseException:
        for step, backup in zip(steps, backups, strict=True):
            if step is not backup:
                step.__dict__ = backup.__dict__
        raise
