import numpy as np
import pandas as pd
import polars as pl
import pytest

from sklip._base.memory import check_memory
from sklip._base.params import check_bool, check_int, check_option, check_real
from sklip._input.inputs import check_sample_weight, draw_seed, take_rows
from tests.limits import capped_memory, refused


@pytest.mark.parametrize(
    ("check", "value", "limits"),
    [
        (check_int, True, (0,)),
        (check_int, 1.0, (0,)),
        (check_int, 4, (0, 3)),
        (check_real, np.nan, ()),
        (check_real, np.inf, (0,)),
        (check_real, 0, (0,)),
        (check_real, "1", ()),
        (check_bool, 1, ()),
        (check_option, True, ((1, 2),)),
        (check_option, np.ones(2), ((1, 2),)),
    ],
)
def test_a_bad_parameter_is_named(check, value, limits):
    with pytest.raises(ValueError, match="The 'size' parameter must be"):
        check("size", value, *limits)


def test_closed_ends_and_numpy_numbers_pass():
    assert check_real("p", np.inf, 1, closed="both") == np.inf
    assert check_int("n", np.int8(3), 3, 3) == 3
    assert check_option("norm", 2.0, (1, 2)) == 2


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
