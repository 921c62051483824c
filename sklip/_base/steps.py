"""Training the fitted steps of a pipeline further, also inside composite steps."""

import copy
from collections.abc import Iterator
from typing import Any

from sklearn import get_config
from sklearn.compose import ColumnTransformer
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import FeatureUnion, Pipeline
from sklearn.utils.metadata_routing import get_routing_for_object

from sklip._base.warning import warn_user

# Where each composite keeps the tuples that start with a name and a fitted part.
_PARTS = {
    Pipeline: "steps",
    FeatureUnion: "transformer_list",
    ColumnTransformer: "transformers_",
}


def can_update(step: Any) -> bool:
    """Tell whether `step` itself learns from chunks."""
    # FrozenEstimator forwards partial_fit to what it wraps.
    return hasattr(step, "partial_fit") and not isinstance(step, FrozenEstimator)


def _parts_key(step: Any) -> str | None:
    return next((key for cls, key in _PARTS.items() if isinstance(step, cls)), None)


def _innermost_parts(step: Any) -> Iterator[Any]:
    if hasattr(step, "partial_fit") or not (key := _parts_key(step)):
        yield step
    else:
        for _, part, *_ in getattr(step, key):
            yield from _innermost_parts(part)


def updatable_parts(step: Any) -> list[Any]:
    """Return the estimators that `update` trains."""
    return list(filter(can_update, _innermost_parts(step)))


def warn_of_hidden_parts(step: Any) -> None:
    """Warn of estimators that could learn from chunks, where `update` cannot reach."""
    for part in _innermost_parts(step):
        if hasattr(part, "partial_fit") or not hasattr(part, "get_params"):
            continue
        if hidden := [name for name, p in part.get_params().items() if can_update(p)]:
            warn_user(
                f"update_transformers cannot reach {hidden[0]!r} inside "
                f"{type(part).__name__}, so it stays as the first chunk left it."
            )


def update(step: Any, X: Any, y: Any, params: dict[str, Any]) -> Any:
    """Train `step` or its parts on a chunk, and return what is to transform it."""
    if can_update(step):
        step.partial_fit(X, y, **params)
        return step
    if not (key := _parts_key(step)) or not updatable_parts(step):
        return step
    # The composite alone knows what each part is to see. So a copy of it transforms
    # the chunk, through parts that first learn from it.
    stand_in, parts = copy.copy(step), []
    for name, part, *columns in getattr(step, key):
        if updatable_parts(part):
            part = _Learning(part, y, _params_of_part(step, name, params))
        parts.append((name, part, *columns))
    setattr(stand_in, key, parts)
    stand_in.n_jobs = None  # Other processes would train copies.
    return stand_in


def _params_of_part(
    composite: Any, name: str, params: dict[str, Any]
) -> dict[str, Any]:
    """Return the arguments that the `fit` of `composite` would pass to a part."""
    if params and get_config()["enable_metadata_routing"]:
        router = get_routing_for_object(composite)
        routed = router.route_params(caller="fit_transform", params=params)[name]
        return {**routed.get("fit", {}), **routed.get("fit_transform", {})}
    if isinstance(composite, FeatureUnion):
        return params
    prefix = f"{name}__"
    return {k[len(prefix) :]: v for k, v in params.items() if k.startswith(prefix)}


class _Learning:
    """Stands for a transformer, and updates it with whatever it transforms."""

    def __init__(self, step: Any, y: Any, params: dict[str, Any]) -> None:
        self._step, self._y, self._params = step, y, params

    def __getattr__(self, name: str) -> Any:
        return getattr(self._step, name)

    def __sklearn_is_fitted__(self) -> bool:
        return True

    def transform(self, X: Any, **params: Any) -> Any:
        return update(self._step, X, self._y, self._params).transform(X, **params)
