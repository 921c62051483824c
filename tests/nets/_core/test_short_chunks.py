"""A row of a short chunk counts as much as one of a full batch, and no more."""

import copy
import pickle

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_digits
from torch import nn
from torch.nn.utils import parameters_to_vector

from sklip import LCCMLPClassifier, LCCMLPRegressor
from sklip.nets._core.batch_norm import running_statistics
from tests.nets._core.models import X, small, y


def test_single_rows_add_up_to_the_gradient_step_of_their_batch():
    model = small(solver="sgd", batch_norm=False, max_norm=None, batch_size=32)
    model.partial_fit(np.tile(X, (3, 1)), np.tile(y, 3), [0, 1, 2])
    model.set_params(learning_rate=1e-3)
    moves = []
    for size in 32, 1:
        twin = copy.deepcopy(model)
        twin.net_.optimizer_.param_groups[0].update(momentum=0, nesterov=False)
        for first in range(0, 32, size):
            twin.partial_fit(X[first : first + size], y[first : first + size])
        new, old = (parameters_to_vector(m.module_.parameters()) for m in (twin, model))
        moves.append((new - old).detach())
    assert (moves[0] - moves[1]).norm() < 0.02 * moves[0].norm()


def test_single_rows_keep_the_running_statistics_true():
    layer = nn.BatchNorm1d(2)
    for row in np.random.default_rng(0).normal([5, -3], [2, 0.5], (2000, 1, 2)):
        with running_statistics(layer, 1 / 32):
            layer(torch.tensor(row, dtype=torch.float32))
    assert layer.training
    assert_allclose(layer.running_mean, [5, -3], rtol=0.05)
    assert_allclose(layer.running_var.sqrt(), [2, 0.5], rtol=0.15)


@pytest.mark.parametrize(("size", "n_rows"), [(1, 50), (10, 200), (200, 200)])
def test_chunks_do_not_undo_a_fit_with_batch_norm(size, n_rows):
    X, y = load_digits(return_X_y=True)
    order = np.random.default_rng(0).permutation(len(y))
    X, y = X[order] / 16, y[order]
    model = LCCMLPClassifier(max_norm=4, max_epochs=8, random_state=0)
    before = model.fit(X[:800], y[:800]).score(X[1000:], y[1000:])
    for first in range(800, 800 + n_rows, size):
        model.partial_fit(X[first : first + size], y[first : first + size])
    assert model.score(X[1000:], y[1000:]) > before - 0.01


def test_a_new_level_is_reached_in_64_rows_also_across_a_pickle():
    model = small(LCCMLPRegressor, max_epochs=1)
    rows = np.random.default_rng(0).normal(size=(5000, 3))
    model.fit(rows, 230 + rows[:, 0])
    for level in 0, 230:
        twin = model
        for i, chunk in enumerate(np.split(rows[:80], 10)):
            twin = pickle.loads(pickle.dumps(model)) if i <= 4 else twin
            for one in model, twin:
                one.partial_fit(chunk, level + chunk[:, 0])
        assert model.predict(rows).mean() == pytest.approx(level, abs=15)
        assert_array_equal(model.predict(rows), twin.predict(rows))
