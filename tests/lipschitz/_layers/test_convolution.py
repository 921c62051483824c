"""Norms of convolutions, against explicit matrices."""

import numpy as np
import pytest
from torch import nn

from sklip.lipschitz import lipschitz_bound
from sklip.lipschitz._layers import convolution
from tests.lipschitz.reference import (
    NORMS,
    explicit_matrix,
    random_convolution,
    randomise,
)

pytestmark = pytest.mark.filterwarnings("ignore:Using padding='same'")


@pytest.mark.parametrize("explicit_side", [0, 768], ids=["fourier", "explicit"])
def test_random_convolutions_are_bounded(explicit_side, monkeypatch):
    monkeypatch.setattr(convolution, "_MAX_EXPLICIT_SIDE", explicit_side)
    rng = np.random.default_rng(explicit_side)
    for _ in range(60):
        layer, shape = random_convolution(rng)
        matrix = explicit_matrix(layer, shape)
        for norm in NORMS:
            truth = np.linalg.norm(matrix, norm)
            assert lipschitz_bound(layer, shape, norm) >= truth, (layer, shape, norm)


@pytest.mark.parametrize(
    ("layer", "shape"),
    [
        (nn.Conv1d(2, 3, 3, padding=1), (2, 48)),
        (nn.Conv1d(2, 3, 5, stride=2, padding=2), (2, 48)),
        (nn.Conv1d(4, 2, 3, stride=3, dilation=2, groups=2), (4, 60)),
        (nn.Conv2d(2, 2, 3, stride=2, padding=1), (2, 16, 16)),
        (nn.ConvTranspose1d(2, 3, 4, stride=2, padding=1), (2, 32)),
    ],
    ids=str,
)
def test_convolutions_are_tight_at_any_stride(layer, shape, monkeypatch):
    monkeypatch.setattr(convolution, "_MAX_EXPLICIT_SIDE", 0)
    matrix = explicit_matrix(randomise(layer), shape)
    for norm in NORMS:
        ratio = lipschitz_bound(layer, shape, norm) / np.linalg.norm(matrix, norm)
        assert 1 <= ratio < (1.04 if norm == 2 else 1 + 1e-9)
