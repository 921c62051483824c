"""Checks of single parameters, with scikit-learn's wording for the errors."""

import math
from collections.abc import Collection
from numbers import Integral, Real
from typing import Literal, TypeVar

import numpy as np

T = TypeVar("T")


class InvalidParameterError(ValueError, TypeError):
    """A parameter of the wrong type or value. It is both errors, as in scikit-learn."""


def invalid_parameter(name: str, expected: str, value: object) -> InvalidParameterError:
    """Return the error that says what `name` must be."""
    return InvalidParameterError(
        f"The {name!r} parameter must be {expected}. Got {value!r} instead."
    )


def check_int(
    name: str, value: object, low: int | None = None, high: int | None = None
) -> int:
    """Return `value` as an int, if it is one between `low` and `high` inclusive."""
    if isinstance(value, Integral) and not isinstance(value, bool):
        number = int(value)
        if (low is None or number >= low) and (high is None or number <= high):
            return number
    left = "(-inf" if low is None else f"[{low}"
    right = "inf)" if high is None else f"{high}]"
    raise invalid_parameter(name, f"an int in the range {left}, {right}", value)


def check_real(
    name: str,
    value: object,
    low: float = -math.inf,
    high: float = math.inf,
    *,
    closed: Literal["left", "right", "both", "neither"] = "neither",
) -> float:
    """Return `value` as a float, if it lies between `low` and `high`.

    `closed` names the ends that are allowed; infinity passes only at such an end.
    """
    with_low, with_high = closed in ("left", "both"), closed in ("right", "both")
    if isinstance(value, Real) and not isinstance(value, bool):
        x = float(value)
        if low < x < high or (with_low and x == low) or (with_high and x == high):
            return x
    span = f"{'[' if with_low else '('}{low:g}, {high:g}{']' if with_high else ')'}"
    raise invalid_parameter(name, f"a number in the range {span}", value)


def check_n_jobs(n_jobs: object) -> int | None:
    """Return `n_jobs`, if joblib can read it."""
    if n_jobs is None:
        return None
    count = check_int("n_jobs", n_jobs)
    if count == 0:
        raise invalid_parameter("n_jobs", "None or an int other than 0", n_jobs)
    return count


def check_bool(name: str, value: object) -> bool:
    """Return `value`, if it is a Python or NumPy boolean."""
    if isinstance(value, bool | np.bool_):
        return bool(value)
    raise invalid_parameter(name, "True or False", value)


def check_option(name: str, value: object, options: Collection[T]) -> T:
    """Return the member of `options` (strings, numbers or None) that equals `value`."""
    if value is None or (isinstance(value, str | Real) and not isinstance(value, bool)):
        for option in options:
            if option == value:
                return option
    raise invalid_parameter(name, f"one of {', '.join(map(repr, options))}", value)


def check_verbose(verbose: object) -> bool:
    """Tell whether `verbose`, a boolean or an int, asks for a progress bar."""
    if not isinstance(verbose, Integral | np.bool_):
        raise invalid_parameter("verbose", "a boolean or an int", verbose)
    return bool(verbose)


def is_auto(name: str, value: object, otherwise: str = " or a number") -> bool:
    """Tell whether a parameter is "auto", and refuse any other text."""
    if isinstance(value, str) and value != "auto":
        raise invalid_parameter(name, f"'auto'{otherwise}", value)
    return isinstance(value, str)
