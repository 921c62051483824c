"""A torch Dataset serves wherever the array of its inputs does."""

import pytest
import torch
from numpy.testing import assert_array_equal
from sklearn.datasets import load_iris
from torch.utils.data import DataLoader, Subset, TensorDataset

from sklip import LCCNetClassifier
from sklip.nets import certified_radius, minimum_adversarial_noise

X, y = load_iris(return_X_y=True)
PAIRS = TensorDataset(torch.tensor(X), torch.tensor(y))
SMALL = {"hidden_layer_sizes": (4,), "max_epochs": 2, "random_state": 0}


def test_certificates_and_attacks_see_its_own_dtype():
    model = LCCNetClassifier(**SMALL).fit(PAIRS)
    assert_array_equal(certified_radius(model, PAIRS), certified_radius(model, X))
    few = Subset(PAIRS, range(3))
    assert_array_equal(model.certified_radius(few), model.certified_radius(X[:3]))
    found, expected = (
        minimum_adversarial_noise(model, rows, max_iter=2, return_noise=True)[1]
        for rows in (few, X[:3])
    )
    assert_array_equal(found, expected)


def test_a_loader_is_refused_by_name():
    with pytest.raises(TypeError, match=r"DataLoader. Pass its \.dataset"):
        LCCNetClassifier(**SMALL).fit(DataLoader(PAIRS))
