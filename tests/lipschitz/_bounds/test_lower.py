"""The search for the steepest slope."""

import numpy as np
import pytest
from torch import nn

from sklip.lipschitz import (
    lipschitz_lower_bound,
)
from tests.lipschitz.reference import (
    NORMS,
    Lambda,
    explicit_matrix,
    randomise,
)


@pytest.mark.parametrize("norm", NORMS)
def test_lower_bound_is_exact_for_a_linear_map(norm):
    layer = randomise(nn.Linear(6, 4))
    truth = np.linalg.norm(explicit_matrix(layer, (6,)), norm)
    found = lipschitz_lower_bound(layer, np.ones((1, 6)), norm, max_iter=0)
    assert truth * (1 - 1e-9) <= found <= truth


def test_lower_bound_climbs_from_the_data():
    X = [[-2.0], [3.0]]
    assert lipschitz_lower_bound(nn.Sigmoid(), X, max_iter=0) < 0.11
    assert 0.249 < lipschitz_lower_bound(nn.Sigmoid(), X) <= 0.25


def test_lower_bound_with_many_outputs_and_a_float32_forward():
    layer = randomise(nn.Conv1d(2, 8, 3))
    net = Lambda(lambda x, layer: layer(x.float()), layer)
    truth = np.linalg.norm(explicit_matrix(layer, (2, 20)), 2)
    assert 0.97 * truth < lipschitz_lower_bound(net, (2, 20), max_iter=20) <= truth


def test_lower_bound_ignores_false_slopes_on_kinks():
    zero = Lambda(lambda x: x.relu() - (-x).relu() - x)
    assert lipschitz_lower_bound(zero, np.zeros((4, 2))) == 0


@pytest.mark.parametrize("X", [np.ones(3), np.ones((0, 3)), [[np.nan]]])
def test_lower_bound_refuses_bad_rows(X):
    with pytest.raises(ValueError, match="finite numbers"):
        lipschitz_lower_bound(nn.ReLU(), X)


def test_lower_bound_names_a_wrong_shape():
    with pytest.raises(ValueError, match=r"shape \(5,\)"):
        lipschitz_lower_bound(nn.Linear(4, 3), np.ones((2, 5)))
