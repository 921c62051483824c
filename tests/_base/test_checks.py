import re

import numpy as np
import pandas as pd
import polars as pl
import pytest

from sklip._base.estimator import SklipEstimator
from sklip._base.memory import check_memory
from sklip._base.params import BOOL, Int, ListOf, Real, check_param
from sklip._input.inputs import check_sample_weight, draw_seed, take_rows
from tests.limits import capped_memory, refused


@pytest.mark.parametrize(
    ("value", "allowed", "expected"),
    [
        (True, [Int(0)], "an int in the range [0, inf)"),
        (1.0, [Int(0)], "an int"),
        (4, ["auto", None, Int(0, 3)], "'auto', None or an int in the range [0, 3]"),
        (np.nan, [Real()], "a number"),
        (np.inf, [Real(0, closed="left")], "a number in the range [0, inf)"),
        (0, [Real(0)], "a number in the range (0, inf)"),
        ("1", [Real()], "a number"),
        (1, [BOOL], "True or False"),
        (True, [1, 2], "one of 1, 2"),
        (np.ones(2), [1, 2], "one of 1, 2"),
        ([], [ListOf(Int(1))], "a non-empty sequence"),
        ([3, 0], [ListOf(Int(1))], "a non-empty sequence, each item an int"),
    ],
)
def test_a_bad_parameter_is_named(value, allowed, expected):
    message = re.escape(f"The 'size' parameter must be {expected}")
    with pytest.raises(ValueError, match=message):
        check_param("size", value, *allowed)


def test_closed_ends_and_numpy_numbers_pass_as_plain_values():
    assert check_param("p", np.inf, Real(1, closed="both")) == np.inf
    assert repr(check_param("n", np.arange(3, 5), ListOf(Int(3, 4)))) == "(3, 4)"
    assert repr(check_param("norm", 2.0, 1, 2)) == "2"


def test_parameters_are_checked_again_once_set_or_changed_in_place():
    class Model(SklipEstimator):
        _parameter_rules = {"sizes": [ListOf(Int(1))]}

        def __init__(self, sizes):
            self.sizes = sizes

    model = Model([1])
    assert model._checked_params() is model._checked_params()
    model.sizes.append(2)
    assert model._checked_params() == {"sizes": (1, 2)}
    with pytest.raises(ValueError, match="'sizes'"):
        model.set_params(sizes=[0])._checked_params()


@pytest.mark.parametrize(
    ("weights", "message"),
    [([1, -1], "negative"), ([0, 0], "zero"), ([1], "shape"), ([1, np.nan], "NaN")],
)
def test_bad_weights(weights, message):
    with pytest.raises(ValueError, match=message):
        check_sample_weight(weights, 2)


def test_seeds():
    assert draw_seed(np.random.RandomState(1)) == draw_seed(np.random.RandomState(1))
    assert len({draw_seed(None) for _ in range(5)}) > 1
    with pytest.raises(ValueError, match="random_state"):
        draw_seed(-1)


def test_too_much_memory_gives_the_size_and_the_limit():
    with pytest.raises(MemoryError, match="A kernel would take 1,048,576.0 GiB.*limit"):
        check_memory(2**50, "A kernel", "Use fewer rows.")
    with pytest.raises(MemoryError, match=r"more than 2\*\*80 bytes"):
        check_memory(10**400, "A kernel", "Use fewer rows.")


def test_a_cap_on_the_process_is_the_limit():
    with refused(r"300.0 MiB, and the limit on this machine is (19\d|200)\.", 200):
        check_memory(300 * 2**20, "A kernel", "Use fewer rows.")
    with capped_memory(200):
        check_memory(150 * 2**20, "A kernel", "Use fewer rows.")
        with pytest.raises(MemoryError):
            np.empty(300 * 2**20, np.uint8)


@pytest.mark.parametrize(
    "form",
    [np.array, np.ndarray.tolist, pl.DataFrame, lambda X: pd.DataFrame(X, [2, 1, 0])],
)
def test_rows_are_taken_by_position(form):
    X = np.arange(6).reshape(3, 2)
    for rows in (slice(1, None), np.array([2, 0])):
        np.testing.assert_array_equal(take_rows(form(X), rows), X[rows])
