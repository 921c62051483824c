"""Torch's generators and threads, and Adam's bare step."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from numpy.testing import assert_array_equal

from sklip.nets._core.runtime import bare_adam_step
from tests.nets._core.models import X, small, y


def test_fits_in_threads_match_fits_alone_and_leave_torch_as_found():
    def fit(seed):
        return small(dropout=0.3, random_state=seed).fit(X, y).predict_proba(X)

    original = torch.get_num_threads()
    torch.set_num_threads(2)
    try:
        state = torch.get_rng_state()
        with ThreadPoolExecutor(3) as pool:
            together = list(pool.map(fit, range(3)))
        assert_array_equal(together, [fit(seed) for seed in range(3)])
        assert torch.equal(torch.get_rng_state(), state)
        with ThreadPoolExecutor(1) as pool:
            assert pool.submit(torch.get_num_threads).result() == 2
        assert torch.get_num_threads() == 2
    finally:
        torch.set_num_threads(original)


@pytest.mark.parametrize("kind", [torch.optim.Adam, torch.optim.AdamW])
def test_the_bare_step_equals_the_optimisers_own(kind):
    weights = [torch.arange(5.0, requires_grad=True) for _ in range(2)]
    for weight, step in zip(weights, (bare_adam_step, kind.step), strict=True):
        optimizer = kind([weight], lr=0.1, weight_decay=0.5, fused=True)
        for _ in range(3):
            weight.grad = weight.detach().cos()
            step(optimizer)
    assert torch.equal(*weights)
