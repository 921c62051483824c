"""The codes and the bags of an MLP, against interpolation and plain layers."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

from sklip.nets._core import BaggedMLP, Codes

rng = np.random.default_rng(0)
ROWS = np.c_[rng.normal(size=(200, 2)), rng.integers(3, size=(200, 2))].astype("f4")
ROWS[:, 1] = 0.5


def random_codes(n_bags):
    codes = Codes(4, 3, 2, n_bags).requires_grad_(False)
    codes.place_knots(ROWS)
    for one in codes.parameters():
        one.copy_(torch.tensor(rng.normal(size=one.shape)))
    return codes


def test_codes_interpolate_their_knots_and_are_centred():
    codes, rows = random_codes(2), 3 * ROWS + 0.1
    assert codes.knots.diff().min() >= 0.02
    outputs = codes(torch.tensor(rows))
    assert_allclose(outputs[..., :4], rows * codes.scales()[:, None].numpy(), rtol=1e-6)
    for bag, column, code in np.ndindex(2, 3, 2):
        values = codes.knot_values()[bag, column, :, code]
        expected = np.interp(rows[:, column], codes.knots[column], values)
        assert_allclose(outputs[bag, :, 4 + 2 * column + code], expected, atol=1e-5)
    assert_allclose(codes(torch.tensor(ROWS))[..., 4:].mean(dim=1), 0, atol=1e-5)


@pytest.mark.parametrize("n_bags", [1, 3])
@pytest.mark.parametrize("is_coded", [False, True])
def test_the_output_is_the_mean_of_plain_bags(n_bags, is_coded):
    codes, x = random_codes(n_bags) if is_coded else None, torch.tensor(ROWS)
    module = BaggedMLP(4, 2, (5, 6), n_bags=n_bags, codes=codes, dropout=0.5).eval()
    inputs = (codes(x) if is_coded else x).expand(n_bags, -1, -1)
    each = torch.stack([module.bag(i)(inputs[i]) for i in range(n_bags)])
    torch.testing.assert_close(module(x), each.mean(dim=0))
