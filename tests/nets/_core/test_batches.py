"""Minibatches and held-out rows."""

import numpy as np
import pytest
import torch
from scipy import sparse

from sklip.nets._core.batches import ArrayDataset
from tests.nets._core.models import X, small, y


@pytest.mark.parametrize("n_rows", [1, 7, 100, 101, 299])
def test_batches_hold_each_row_once_and_are_even(n_rows):
    ids = np.arange(n_rows)
    rows = ArrayDataset(ids[:, None].astype(np.float32), ids, ids.astype(np.float32))
    batches = list(rows.batches(100, np.random.default_rng(0)))
    sizes = [len(targets) for _, targets in batches]
    assert max(sizes) <= min(100, min(sizes) + 1)
    assert sorted(torch.cat([targets for _, targets in batches]).tolist()) == list(ids)
    for batch in batches:
        assert batch[0][:, 0].tolist() == batch[1].tolist() == batch.weights.tolist()


def test_held_out_rows_keep_the_class_shares():
    classes = np.repeat([0, 1, 2], [700, 200, 100])
    rows = ArrayDataset(np.arange(1000)[:, None], classes)
    train, held = rows.split(0.1, np.random.default_rng(0))
    assert np.bincount(held.y).tolist() == [70, 20, 10]
    assert sorted([*train.X[:, 0], *held.X[:, 0]]) == list(range(1000))


def test_sparse_rows_are_densified_a_batch_at_a_time(monkeypatch):
    heights, toarray = [], sparse.csr_array.toarray

    def spy(matrix):
        heights.append(matrix.shape[0])
        return toarray(matrix)

    monkeypatch.setattr(sparse.csr_array, "toarray", spy)
    small(batch_size=20).fit(sparse.csr_array(X), y)
    assert max(heights) == 20


@pytest.mark.parametrize("is_matrix", [False, True])
def test_the_only_row_of_a_class_or_label_is_not_held_out(is_matrix):
    codes = np.r_[np.arange(8), np.full(32, 8)]
    y = np.eye(9, dtype=np.uint8)[codes] if is_matrix else codes
    rows = ArrayDataset(codes[:, None].astype(np.float32), y)
    train, held = rows.split(0.5, np.random.default_rng(0))
    assert set(held.X[:, 0]) == {8}
    assert len(train) + len(held) == 40
