"""Torch's modes, generators and threads, and Adam's bare step."""

import pickle
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache, partial

import pytest
import torch
from numpy.testing import assert_array_equal
from sklearn.base import is_classifier

from sklip import nets
from sklip.lipschitz import lipschitz_lower_bound
from sklip.nets._core.runtime import bare_adam_step
from tests.discovery import feed, quick, response, sample
from tests.nets._core.models import NETS, X, fixed, small, y


@contextmanager
def setting(read, write, value):
    found = read()
    write(value)
    try:
        yield
        assert read() == value
    finally:
        write(found)


MODES = {
    "autocast": partial(torch.autocast, "cpu"),
    "no_grad": torch.no_grad,
    "inference": torch.inference_mode,
    "float64": partial(
        setting, torch.get_default_dtype, torch.set_default_dtype, torch.float64
    ),
    "bfloat16_products": partial(
        setting,
        torch.get_float32_matmul_precision,
        torch.set_float32_matmul_precision,
        "medium",
    ),
}


def use(name):
    """Return a net, and what comes of each thing that can be done with it."""
    options = {"calibrate": True, "max_epochs": 2, "hidden_layer_sizes": (32,)}
    if name.endswith("NetClassifier"):
        options |= {
            "module": partial(nets.ConvNet, channels=(3,)),
            "input_shape": (1, 5),
        }
    model = (quick if name.endswith("CV") else fixed)(name, **options)
    X, y = sample(model, 60)
    model = feed(pickle.loads(pickle.dumps(model.fit(X, y))), X, y)
    found = [response(model, X)]
    if name.startswith("SGT"):
        return model, found
    if hasattr(model, "lipschitz_bound"):
        found.append(model.lipschitz_bound())
    found.append(
        lipschitz_lower_bound(
            model.module_, X[:2].reshape(2, *model.net_.input_shape), max_iter=2
        )
    )
    found += nets.export_module(model).state_dict().values()
    if is_classifier(model):
        found.append(nets.certified_radius(model, X[:3]))
        found.append(nets.certified_radius(model, X[:3], features=[0]))
        found.append(nets.certified_accuracy(model, X, y, radius=0.1))
        found.append(nets.minimum_adversarial_noise(model, X[:3], max_iter=3))
    return model, found


used_outside = cache(use)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("name", NETS)
def test_the_callers_torch_modes_change_no_result(name, mode):
    with MODES[mode]():
        model, found = use(name)
    for one, expected in zip(found, used_outside(name)[1], strict=True):
        assert_array_equal(one, expected, strict=True)
    assert not any(one.is_inference() for one in model.module_.parameters())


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
