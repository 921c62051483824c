import numpy as np
import pytest

from sklip._input.folds import assign_folds, hold_out, split_folds


@pytest.mark.parametrize("seed", range(5))
def test_each_class_is_shared_out_evenly(seed):
    rng = np.random.default_rng(seed)
    y = rng.choice(4, 203, p=[0.6, 0.25, 0.1, 0.05])
    folds = assign_folds(len(y), 5, rng, y)
    counts = np.array([np.bincount(folds[y == c], minlength=5) for c in range(4)])
    assert np.ptp(counts, axis=1).max() <= 1
    train, held = hold_out(len(y), 0.2, rng, y)
    assert sorted([*train, *held]) == list(range(len(y)))
    assert np.abs(np.bincount(y[held], minlength=4) - 0.2 * np.bincount(y)).max() <= 1.1


@pytest.mark.parametrize("seed", range(5))
def test_a_group_is_never_on_both_sides(seed):
    rng = np.random.default_rng(seed)
    groups, y = 7 * rng.integers(40, size=300), rng.integers(2, size=300)
    splits = split_folds(assign_folds(300, 4, rng, y, groups))
    for train, held in *splits, hold_out(300, 0.25, rng, y, groups):
        assert not set(groups[train]) & set(groups[held])
        assert 55 <= len(held) <= 95


def test_the_only_row_of_a_class_is_not_held_out():
    y = np.array([0, 0, 0, 0, 1, 2, 2, 2, 2])
    assert 4 in hold_out(9, 0.34, np.random.default_rng(0), y)[0]


def test_one_row_or_group_cannot_be_split():
    with pytest.raises(ValueError, match="1 sample"):
        hold_out(1, 0.5, np.random.default_rng(0))
    with pytest.raises(ValueError, match="2 groups"):
        hold_out(3, 0.5, np.random.default_rng(0), groups=np.zeros(3, int))
