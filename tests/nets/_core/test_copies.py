"""Copies of a row, and rows of one group, are never held out from each other."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from torch.utils.data import Subset, TensorDataset

from sklip import LCCNetClassifier
from sklip.nets._core import ArrayDataset
from tests.discovery import quick, response
from tests.nets._core.models import NETS, X, small, y


@pytest.mark.parametrize("name", NETS)
def test_copies_are_learned_as_weights(name):
    counts = 1 + np.arange(len(y)) % 2 * 2
    # An encoder takes its medians before the copies are found.
    copied = quick(name, encode=False, n_bags=2).fit(
        X.repeat(counts, axis=0), y.repeat(counts)
    )
    weighted = quick(name, encode=False, n_bags=2).fit(X, y, counts / 2)
    assert_allclose(response(copied, X), response(weighted, X), atol=1e-6)


def test_copies_in_a_dataset_are_found():
    pairs = TensorDataset(torch.tensor(X), torch.tensor(y))
    copied = small(LCCNetClassifier).fit(Subset(pairs, np.arange(200).repeat(4)))
    plain = small(LCCNetClassifier).fit(X, y)
    assert_array_equal(copied.predict_proba(X), plain.predict_proba(X))


@pytest.mark.parametrize("name", NETS)
def test_no_split_parts_a_group(name, monkeypatch):
    groups, splits, split = np.arange(200) // 5, [], ArrayDataset.split

    def recorded(self, *args):
        splits.append(split(self, *args))
        return splits[-1]

    monkeypatch.setattr(ArrayDataset, "split", recorded)
    model = quick(name, early_stopping=True, n_bags=1, max_epochs=1)
    model.fit(np.c_[groups / 40, X], y, np.arange(200) > 2, groups=groups)
    assert splits
    for train, held_out in splits:
        assert not set(train.X[:, 0]) & set(held_out.X[:, 0])
    with pytest.raises(ValueError, match="groups has shape"):
        model.fit(X, y, groups=groups[1:])
