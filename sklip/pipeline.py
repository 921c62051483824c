"""A pipeline that learns from a stream."""

import contextlib
import copy
from collections.abc import Iterator, Sequence
from typing import Any, Self

from numpy.typing import ArrayLike
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from sklip._common.formats import public
from sklip._common.params import check_bool
from sklip._common.state import SklipEstimator

__all__ = ["IncrementalPipeline"]


def _last_step_streams(pipeline: "IncrementalPipeline") -> bool:
    return hasattr(pipeline.steps[-1][1], "partial_fit")


@public("sklip")
class IncrementalPipeline(Pipeline, SklipEstimator):
    """A :class:`~sklearn.pipeline.Pipeline` with `partial_fit`.

    The transformers learn from the first chunk and then stay fixed, because a scaler
    that kept moving would invalidate the thresholds and weights learned after it. So
    make the first chunk large enough to stand for the stream, or wrap a transformer
    that is already fitted in :class:`~sklearn.frozen.FrozenEstimator`.

    Parameters
    ----------
    steps : list of (str, estimator)
        Transformers, then a last step that has `partial_fit`.
    update_transformers : bool, default=False
        Keep training, on every chunk, the transformers that have `partial_fit`.
    transform_input : list of str, default=None
        As in `Pipeline`. It applies to `fit` only.
    memory : str or joblib.Memory, default=None
        As in `Pipeline`. It applies to `fit` only.
    verbose : bool, default=False
        As in `Pipeline`. It applies to `fit` only.

    Attributes
    ----------
    named_steps : Bunch
        The steps by name.
    classes_ : ndarray
        The last step's classes, if it is a classifier.
    n_features_in_ : int
        The number of features that the first step saw.
    feature_names_in_ : ndarray of shape (`n_features_in_`,)
        Their names, if the first step recorded them.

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

    steps: list[tuple[str, Any]]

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
        X : array-like
            Input for the first step.
        y : array-like, default=None
            The target.
        **params : dict
            As for `Pipeline.fit`.

        Returns
        -------
        self : object
            The fitted pipeline.
        """
        check_bool("update_transformers", self.update_transformers)
        steps = list(self.steps)
        try:
            with _restored_on_error([step for _, step in self._transformers()]):
                return super().fit(X, y, **params)
        except BaseException:
            self.steps = steps  # With `memory`, Pipeline swaps in fitted clones.
            raise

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

        A chunk that a step rejects leaves the transformers as they were.

        Parameters
        ----------
        X : array-like
            A chunk of input for the first step.
        y : array-like, default=None
            Its target.
        classes : array-like, default=None
            All classes, for a classifier's first chunk.
        sample_weight : array-like of shape (n_samples,), default=None
            Weights for the last step.
        **params : dict
            Further arguments, each named ``step__argument``.

        Returns
        -------
        self : object
            The updated pipeline.
        """
        update = check_bool("update_transformers", self.update_transformers)
        last_name, last = self.steps[-1]
        routed = self._params_by_step(params)
        given = {"classes": classes, "sample_weight": sample_weight}
        routed[last_name] |= {k: v for k, v in given.items() if v is not None}
        is_first = not _is_fitted(last)
        learning = {
            name: step
            for name, step in self._transformers()
            if is_first or (update and _can_update(step))
        }
        # Copying a trained last step for each chunk would cost more than training it.
        changed = [*learning.values(), last] if is_first else [*learning.values()]
        with _restored_on_error(changed):
            for name, step in self._transformers():
                if is_first and hasattr(step, "fit_transform"):
                    X = step.fit_transform(X, y, **routed[name])
                    continue
                if name in learning:
                    (step.fit if is_first else step.partial_fit)(X, y, **routed[name])
                X = step.transform(X)
            last.partial_fit(X, y, **routed[last_name])
        return self

    def _transformers(self) -> list[tuple[str, Any]]:
        return [
            (name, step)
            for name, step in self.steps[:-1]
            if step is not None and step != "passthrough"
        ]

    def _params_by_step(self, params: dict[str, Any]) -> dict[str, dict[str, Any]]:
        routed: dict[str, dict[str, Any]] = {name: {} for name, _ in self.steps}
        if len(routed) < len(self.steps):
            names = [name for name, _ in self.steps]
            raise ValueError(f"Names provided are not unique: {names}")
        for key, value in params.items():
            name, _, argument = key.partition("__")
            if name not in routed or not argument:
                raise ValueError(
                    f"partial_fit got {key!r}. Name a step's argument as "
                    f"step__argument, where step is one of {list(routed)}."
                )
            routed[name][argument] = value
        return routed


def _can_update(step: Any) -> bool:
    # FrozenEstimator forwards partial_fit to what it wraps.
    return hasattr(step, "partial_fit") and not isinstance(step, FrozenEstimator)


def _is_fitted(step: Any) -> bool:
    try:
        check_is_fitted(step)
    except NotFittedError:
        return False
    return True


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
