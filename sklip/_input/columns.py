"""The names and number of a table's columns.

`validate_data` is not used, since each scikit-learn is blind to some frames' names: 1.6
to those of polars, and 1.9 to those of an Arrow record batch.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from sklip._base.warning import warn_user
from sklip._input import frames
from sklip._input.inputs import count_rows

_SHOWN_NAMES = 5


class InvalidColumnError(ValueError, TypeError):
    """A column that cannot be read. scikit-learn raises either error for one."""


@contextmanager
def naming_column(name: str | int) -> Iterator[None]:
    """Report a value of an unusable type as an error in the column of this name."""
    try:
        yield
    except (TypeError, OverflowError) as error:
        raise unreadable(name, error) from error


def unreadable(name: str | int, error: Exception) -> InvalidColumnError:
    return InvalidColumnError(
        f"Column {name!r} of X cannot be read: {error}. Each value in this argument "
        "must be a string, a number or a time."
    )


def are_names(kind: str, names: list[Any] | None) -> bool:
    """Tell whether a frame's columns are named: by strings, as in scikit-learn.

    Labels may have integer ids too, unless those are just their positions.
    """
    if kind == "label" and names and _are_ids(names):
        return names != list(range(len(names)))
    return bool(names and all(isinstance(name, str) for name in names))


def _are_ids(names: list[Any] | None) -> bool:
    return bool(names and all(type(name) is int for name in names))


def check_names(
    estimator: Any, kind: str, names: list[Any] | None, *, reset: bool
) -> None:
    """Record or check `<kind>_names_in_`, for the kind "feature" or "label".

    The wording is scikit-learn's.
    """
    key = f"{kind}_names_in_"
    # Ids that were recorded may come back sorted, and then look like positions.
    had_ids = not reset and _are_ids(list(getattr(estimator, key, ())[:1]))
    if not (are_names(kind, names) or (had_ids and _are_ids(names))):
        names = None
    if reset:
        vars(estimator).pop(key, None)
        if names is not None:
            setattr(estimator, key, np.array(names, dtype=object))
        return
    fitted, owner = getattr(estimator, key, None), type(estimator).__name__
    table = "X" if kind == "feature" else "y"
    if fitted is not None and names is not None:
        if names != fitted.tolist():
            raise ValueError(_describe_mismatch(kind, fitted.tolist(), names))
    elif fitted is not None:
        warn_user(
            f"{table} does not have valid {kind} names, but {owner} was fitted with "
            f"{kind} names"
        )
    elif names is not None and kind == "feature":
        warn_user(f"X has feature names, but {owner} was fitted without feature names")


def _describe_mismatch(kind: str, fitted: list[Any], names: list[Any]) -> str:
    lines, title = [], f"{kind.title()} names"
    for heading, odd in [
        ("unseen at fit time", sorted({*names} - {*fitted})),
        ("seen at fit time, yet now missing", sorted({*fitted} - {*names})),
    ]:
        if odd:
            shown = odd[:_SHOWN_NAMES] + ["..."] * (len(odd) > _SHOWN_NAMES)
            lines += [f"{title} {heading}:", *(f"- {name}" for name in shown)]
    lines = lines or [f"{title} must be in the same order as they were in fit."]
    first = f"The {kind} names should match those that were passed during fit."
    return "\n".join([first, *lines, ""])


def check_feature_names(estimator: Any, X: Any, *, reset: bool) -> None:
    """Record or check `feature_names_in_`, for `X` of any kind."""
    names = frames.column_names(X)
    if len({isinstance(name, str) for name in names or ()}) > 1:
        raise TypeError(
            "Feature names are only supported if all input features have string names, "
            "but only some of X's are. Use X.columns = X.columns.astype(str)."
        )
    check_names(estimator, "feature", names, reset=reset)


def check_width(estimator: Any, width: int, *, reset: bool) -> None:
    """Record or check `n_features_in_`."""
    if reset:
        estimator.n_features_in_ = width
    elif width != getattr(estimator, "n_features_in_", width):
        raise ValueError(
            f"X has {width} features, but {type(estimator).__name__} is expecting "
            f"{estimator.n_features_in_} features as input."
        )


def has_no_rows(estimator: Any, X: Any) -> bool:
    """Tell whether `X` is empty. If it is, any columns that it has must be right."""
    if count_rows(X) != 0:
        return False
    shape = getattr(X, "shape", ())
    if len(shape) > 1 and all(shape[1:]) and hasattr(estimator, "n_features_in_"):
        check_feature_names(estimator, X, reset=False)
        check_width(estimator, math.prod(shape[1:]), reset=False)
    return True
