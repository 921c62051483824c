"""Adam's bare step."""

import pytest
import torch

from sklip.nets._core.adam import bare_adam_step


@pytest.mark.parametrize("kind", [torch.optim.Adam, torch.optim.AdamW])
def test_the_bare_step_equals_the_optimisers_own(kind):
    weights = [torch.arange(5.0, requires_grad=True) for _ in range(2)]
    for weight, step in zip(weights, (bare_adam_step, kind.step), strict=True):
        optimizer = kind([weight], lr=0.1, weight_decay=0.5, fused=True)
        for _ in range(3):
            weight.grad = weight.detach().cos()
            step(optimizer)
    assert torch.equal(*weights)
