"""The names and number of a table's columns, and tables that must hold numbers only.

`validate_data` is not used, since each scikit-learn is blind to some frames' names: 1.6
to those of polars, and 1.9 to those of an Arrow record batch.
"""

import math
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn.utils import check_array

from sklip._input import frames
from sklip._input.inputs import count_rows

_SHOWN_NAMES = 5


class InvalidColumnError(ValueError, TypeError):
    """A column that cannot be read. scikit-learn raises either error for one."""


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
        warnings.warn(
            f"{table} does not have valid {kind} names, but {owner} was fitted with "
            f"{kind} names",
            stacklevel=3,
        )
    elif names is not None and kind == "feature":  # Format 1 kept no label names.
        warnings.warn(
            f"X has feature names, but {owner} was fitted without feature names",
            stacklevel=3,
        )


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


def check_numbers(
    estimator: Any, X: Any, *, reset: bool, dtype: Any, **options: Any
) -> Any:
    """Return `X` as a matrix of `dtype`, and record or check its names and width.

    It takes the place of `validate_data`; `options` go to `check_array`. An error names
    the column at fault. A fitted estimator may be asked about no rows.
    """
    if not reset and has_no_rows(estimator, X):
        dtype = dtype[0] if isinstance(dtype, list) else dtype
        return np.empty((0, estimator.n_features_in_), dtype)
    X = frames.for_numpy(X)
    check_feature_names(estimator, X, reset=reset)
    options |= {"dtype": dtype, "estimator": estimator, "input_name": "X"}
    for name, kind in frames.time_columns(X):  # NumPy would cast some of them silently.
        raise InvalidColumnError(
            f"Column {name!r} of X has dtype {kind}, and {type(estimator).__name__} "
            "takes only numbers. Turn it into numbers, or leave it out."
        )
    try:
        matrix = _plain_matrix(X, options)
        matrix = check_array(X, **options) if matrix is None else matrix
    except (TypeError, ValueError):
        _name_the_refused_column(X, options)
        raise
    check_width(estimator, matrix.shape[1], reset=reset)
    return matrix


def _plain_matrix(X: Any, options: dict[str, Any]) -> np.ndarray | None:
    """Cast an array that has nothing wrong. `check_array` shows in a small chunk."""
    is_plain = type(X) is np.ndarray and X.ndim == 2 and X.dtype.kind == "f" and X.size
    if not is_plain or isinstance(options["dtype"], list) or options.get("copy"):
        return None
    matrix = np.asarray(X, options["dtype"], options.get("order"))
    with np.errstate(over="ignore", invalid="ignore"):
        return matrix if np.isfinite(matrix.sum()) else None


def _name_the_refused_column(X: Any, options: dict[str, Any]) -> None:
    options = options | {"ensure_min_samples": 0, "ensure_min_features": 0}
    for name, values in _named_columns(X):
        try:
            check_array(values[:, None], **options)
        except (TypeError, ValueError) as error:
            message = f"Column {name!r} of X is refused: {error}"
            if any(isinstance(value, str | bytes) for value in values.tolist()):
                message += ". Encode text first, for example with OneHotEncoder."
            raise InvalidColumnError(message) from None


def _named_columns(X: Any) -> Iterator[tuple[Any, np.ndarray]]:
    if (frame := frames.as_frame(X)) is not None:
        columns = map(frames.column_values, frames.split_columns(frame))
        yield from zip(frames.column_names(frame) or (), columns, strict=True)
    elif isinstance(X, np.ndarray | list | tuple):
        array = np.asarray(X, dtype=getattr(X, "dtype", object))
        yield from enumerate(array.T if array.ndim == 2 else ())
