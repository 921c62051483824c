"""Class weights, and classes that join a stream."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from torch import nn

from tests.nets._core.models import NETS, X, fixed, small


@pytest.mark.parametrize("as_matrix", [False, True])
def test_class_weights_give_the_weighted_base_rate(as_matrix):
    rare = (np.arange(100) < 20).astype(int)
    target = np.c_[rare, rare] if as_matrix else rare
    model = small(class_weight={0: 1, 1: 8}, max_epochs=40, learning_rate=0.1)
    blank = np.zeros((100, 1))
    found = model.set_params(batch_norm=False, batch_size=100).fit(blank, target)
    assert_allclose(found.predict_proba(blank)[:, 1], 160 / 240, atol=0.03)


@pytest.mark.parametrize("name", [n for n in NETS if not n.endswith("Regressor")])
def test_a_longer_list_of_classes_adds_them_and_keeps_what_was_learned(name):
    rng = np.random.default_rng(0)
    codes = np.arange(600) % 5
    rows, names = (
        4 * np.eye(5)[codes] + rng.normal(size=(600, 5)) / 2,
        np.array([*"abcde"]),
    )
    labels, is_old = names[codes], codes % 2 == 1
    model = fixed(name, batch_size=32)
    for _ in range(4):
        model.partial_fit(rows[is_old], labels[is_old], classes=["b", "d"])
    before = model.predict_proba(rows)
    with pytest.raises(ValueError, match="'z'.*not in classes"):
        model.partial_fit(rows[:1], ["z"], classes=names)
    assert_array_equal(model.predict_proba(rows), before)
    model.partial_fit(rows[:1], ["b"], classes=names, sample_weight=[0])
    after = model.predict_proba(rows)[:, [1, 3]]
    assert_allclose(after / after.sum(axis=1, keepdims=True), before, atol=1e-6)
    loaded = pickle.loads(pickle.dumps(model))
    for _ in range(10):
        model.partial_fit(rows, labels), loaded.partial_fit(rows, labels)
    assert_array_equal(loaded.predict_proba(rows), model.predict_proba(rows))
    assert model.score(rows, labels) > 0.9


def test_a_module_of_fixed_width_refuses_more_classes():
    model = fixed("LCCNetClassifier", module=nn.Linear(6, 2))
    model.partial_fit(X, np.arange(200) % 2, classes=[0, 1])
    with pytest.raises(ValueError, match="one logit for each of the 3 classes"):
        model.partial_fit(X, np.arange(200) % 3, classes=[0, 1, 2])
    assert model.predict_proba(X).shape == (200, 2)
