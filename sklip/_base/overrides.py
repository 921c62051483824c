"""Tells whether an estimator still predicts as its library wrote it."""

from typing import Any

from sklearn.feature_selection import SelectorMixin

_LIBRARIES = ("sklearn", "sklip")
# FrozenEstimator only forwards these, so its class does not list them.
_PREDICTING = {"predict", "predict_proba", "decision_function", "transform"}
# Methods that no prediction goes through, and the hooks that a selector and a search
# leave to their subclasses. If one is renamed, its subclasses are refused.
_HARMLESS = {
    *("fit", "partial_fit", "fit_transform", "fit_predict", "inverse_transform"),
    *("get_params", "set_params", "set_output", "get_metadata_routing"),
    *("score", "certified_radius", "lipschitz_bound", "gains"),
    *(*SelectorMixin.__abstractmethods__, "_run_search"),
}


class UnknownModelError(TypeError, ValueError):
    """A model that sklip cannot analyse, for its type or for an attribute."""


def _is_from_library(cls: type) -> bool:
    return cls.__module__.partition(".")[0] in _LIBRARIES


def library_class(estimator: object) -> type:
    """Return the class of scikit-learn or sklip that `estimator` derives from."""
    return next(filter(_is_from_library, type(estimator).__mro__), object)


def overridden_method(estimator: object) -> str | None:
    """Return a method that a subclass or the instance replaces, if it may predict.

    A prediction runs through private methods too, so all count but the harmless ones.
    """
    classes = type(estimator).__mro__
    inherited = _PREDICTING.union(
        ["__getattribute__"],
        (
            name
            for cls in filter(_is_from_library, classes)
            for name, member in vars(cls).items()
            if hasattr(member, "__get__") and not _is_harmless(name)
        ),
    )
    own: list[Any] = [getattr(estimator, "__dict__", {})]
    own += [vars(cls) for cls in classes[:-1] if not _is_from_library(cls)]
    return min(
        inherited.intersection(name for names in own for name in names), default=None
    )


def _is_harmless(name: str) -> bool:
    # scikit-learn gives every subclass its own `set_fit_request` and the like.
    return name in _HARMLESS or name.startswith("__") or name.endswith("_request")


def check_not_overridden(estimator: object) -> None:
    """Raise if `estimator` may predict otherwise than its library's class does."""
    if name := overridden_method(estimator):
        raise UnknownModelError(
            f"{type(estimator).__name__} overrides {name!r} of "
            f"{library_class(estimator).__name__}, so sklip cannot tell how it "
            "predicts. Pass the plain estimator. For a threshold other than one half, "
            "wrap it in FixedThresholdClassifier."
        )
