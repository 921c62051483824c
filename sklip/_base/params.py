"""Rules for parameters, with scikit-learn's wording for the errors.

A class lists what each parameter may be. Text, numbers and None stand for themselves:

    _parameter_rules = {"max_depth": [None, Int(1)], "solver": ["adam", "sgd"]}
"""

import math
import numbers
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

#: For each parameter, its alternatives: each a `Rule` or an allowed value.
Rules = Mapping[str, Sequence[Any]]


class InvalidParameterError(ValueError, TypeError):
    """A parameter of the wrong type or value. It is both errors, as in scikit-learn."""


def invalid_parameter(name: str, expected: str, value: object) -> InvalidParameterError:
    """Return the error that says what `name` must be."""
    return InvalidParameterError(
        f"The {name!r} parameter must be {expected}. Got {value!r} instead."
    )


class Rule(NamedTuple):
    """A kind of value: its description, its test, and its conversion to plain data."""

    text: str
    accepts: Callable[[Any], Any]
    convert: Callable[[Any], Any] = lambda value: value


def _is_number(value: object, kind: type = numbers.Real) -> bool:
    return isinstance(value, kind) and not isinstance(value, bool)


def Int(low: float = -math.inf, high: float = math.inf) -> Rule:
    """An int from `low` to `high` inclusive."""
    left = "(-inf" if low == -math.inf else f"[{low}"
    right = "inf)" if high == math.inf else f"{high}]"
    return Rule(
        f"an int in the range {left}, {right}",
        lambda value: _is_number(value, numbers.Integral) and low <= value <= high,
        int,
    )


def Real(
    low: float = -math.inf,
    high: float = math.inf,
    closed: Literal["left", "right", "both", "neither"] = "neither",
) -> Rule:
    """A number between `low` and `high`, or at a `closed` end, even an infinite one."""
    with_low, with_high = closed in ("left", "both"), closed in ("right", "both")
    ends = [low] * with_low + [high] * with_high
    span = f"{'[' if with_low else '('}{low:g}, {high:g}{']' if with_high else ')'}"
    return Rule(
        f"a number in the range {span}",
        lambda value: _is_number(value) and (low < value < high or value in ends),
        float,
    )


def ListOf(*alternatives: Any, fewest: int = 1) -> Rule:
    """A sequence or array of `fewest` items or more, which becomes a tuple."""

    def accepts(value: Any) -> bool:
        is_listed = isinstance(value, Collection) and np.iterable(value)
        if not is_listed or isinstance(value, str | Mapping) or len(value) < fewest:
            return False
        return all(_match(item, alternatives) for item in value)

    return Rule(
        f"a {'non-empty ' * (fewest > 0)}sequence, each item {_describe(alternatives)}",
        accepts,
        lambda value: tuple(check_param("", item, *alternatives) for item in value),
    )


def InstanceOf(kind: Any, text: str) -> Rule:
    """An instance of `kind`, which `text` names."""
    return Rule(text, lambda value: isinstance(value, kind))


BOOL = Rule("True or False", lambda value: isinstance(value, bool | np.bool_), bool)
CALLABLE = Rule("a callable", callable)
#: For a parameter that can only be checked against the data, where it is used.
CHECKED_WITH_DATA = [Rule("anything", lambda value: True)]
VERBOSE = [InstanceOf(numbers.Integral | np.bool_, "a boolean or an int")]
N_JOBS = [None, Rule("an int other than 0", lambda n: Int().accepts(n) and n, int)]
RANDOM_STATE = [
    None,
    Int(0, 2**32 - 1),
    InstanceOf(np.random.Generator | np.random.RandomState, "a NumPy generator"),
]


def _match(value: object, alternatives: Collection[Any]) -> list[Any]:
    """Return a list of the converted `value`, or an empty one if nothing allows it."""
    for one in alternatives:
        if isinstance(one, Rule):
            if one.accepts(value):
                return [one.convert(value)]
        elif (value is None or isinstance(value, str) or _is_number(value)) and (
            one == value
        ):
            return [one]
    return []


def _describe(alternatives: Collection[Any]) -> str:
    texts = [one.text if isinstance(one, Rule) else repr(one) for one in alternatives]
    if len(texts) > 1 and not any(isinstance(one, Rule) for one in alternatives):
        return f"one of {', '.join(texts)}"
    return " or ".join(filter(None, [", ".join(texts[:-1]), texts[-1]]))


def check_param(name: str, value: object, *alternatives: Any) -> Any:
    """Return `value` as converted by the first alternative that allows it."""
    if not (matched := _match(value, alternatives)):
        raise invalid_parameter(name, _describe(alternatives), value)
    return matched[0]


def check_params(rules: Rules, values: Mapping[str, Any]) -> dict[str, Any]:
    """Return, checked and converted, those `values` that have rules."""
    names = (name for name in rules if name in values)
    return {name: check_param(name, values[name], *rules[name]) for name in names}
