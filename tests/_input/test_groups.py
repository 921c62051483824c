import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

from sklip._input.groups import check_groups, find_copies, fold_groups


def together(codes):
    return codes[:, None] == codes


@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("is_discrete", [False, True])
def test_copies_are_found_in_any_order(layout, is_discrete):
    rng = np.random.default_rng(0)
    X = (
        rng.integers(5, size=(100, 7)) * 1.0
        if is_discrete
        else rng.normal(size=(100, 2))
    )
    X[3, 0], y, source = np.nan, rng.integers(2, size=(100, 3)), rng.choice(100, 300)
    assert find_copies(layout(X), layout(y)) is None
    found = find_copies(layout(X[source]), layout(y[source]))
    assert_array_equal(together(found), together(source))


def test_rows_that_merely_coincide_are_no_copies():
    rng = np.random.default_rng(0)
    flags = rng.integers(2, size=(2000, 6)) * 1.0
    assert find_copies(flags, flags[:, 0]) is None
    replicates = rng.normal(size=(100, 5)).repeat(3, axis=0)
    assert find_copies(replicates, rng.normal(size=300)) is None
    some_empty = rng.normal(size=(300, 5)) * (np.arange(300) > 90)[:, None]
    assert find_copies(some_empty, np.zeros(300)) is None


@pytest.mark.parametrize("strict", [False, True])
def test_many_copies_of_a_few_narrow_rows_are_found(strict):
    rng, source = np.random.default_rng(0), np.arange(25).repeat(40)
    X, y = rng.normal(size=(25, 2)), rng.integers(2, size=25)
    assert_array_equal(find_copies(X[source], y[source], strict=strict), 40 * source)


@pytest.mark.parametrize(("n_levels", "n_columns"), [(2, 12), (3, 8), (4, 6), (50, 1)])
def test_one_hot_rows_are_no_proof_of_copies(n_levels, n_columns):
    codes = np.random.default_rng(0).integers(n_levels, size=(3000, n_columns))
    X = np.eye(n_levels)[codes].reshape(3000, -1)
    assert find_copies(X, codes[:, 0] % 2, strict=True) is None


def test_groups_that_share_a_copy_are_joined():
    X, groups = np.random.default_rng(0).normal(size=(40, 6)), np.arange(40) // 4
    X[39] = X[0]
    assert_array_equal(together(fold_groups(X, X[:, 0], groups)), together(groups % 9))
    X[::4] = X[0]
    assert fold_groups(X, X[:, 0], groups) is groups


def test_groups_of_any_type():
    names = ["b", "a", "b"]
    for groups in (
        names,
        pd.Series(names, dtype="category"),
        pl.Series(names),
        [7, "7", 7],
    ):
        assert check_groups(groups, 3).tolist() == [0, 1, 0]
    with pytest.raises(ValueError, match="groups has shape"):
        check_groups(names, 4)
    with pytest.raises(ValueError, match="groups holds a missing value"):
        check_groups(["a", np.nan], 2)
