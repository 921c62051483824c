"""Bounds, radii and attacks on a GPU give what they give on a CPU."""

import copy
import pickle

import numpy as np
import pytest
import torch
from sklearn.datasets import load_digits, load_iris
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from torch import nn

from sklip import LCCMLPClassifier, LCCNetClassifier
from sklip.lipschitz import layer_bounds, lipschitz_bound, lipschitz_lower_bound
from sklip.lipschitz._bounds import differentiable_copy
from sklip.nets import certified_radius, minimum_adversarial_noise
from tests.lipschitz.reference import Lambda, randomise, small_net
from tests.pretend_gpu import PretendGPU

X, y = load_iris(return_X_y=True)
QUICK = {"max_norm": 3, "max_epochs": 2, "random_state": 0, "device": "cpu"}


def on_gpu(model):
    model = copy.deepcopy(model)
    (model[-1] if hasattr(model, "steps") else model).set_params(device="cuda")
    return pickle.loads(pickle.dumps(model))


@pytest.fixture(params=["cpu", "cuda"])
def default_device(request, cuda):
    with torch.device(request.param):
        yield


def test_bounds_under_any_default_device(default_device):
    with torch.device("cpu"):
        layers = [nn.AvgPool1d(3, 1, 1), nn.Upsample(6, mode="linear"), nn.LeakyReLU()]
        last = [nn.PReLU(), nn.Linear(2, 2), Lambda(lambda x: x / 2)]
        module = nn.Sequential(*layers, small_net(), randomise(nn.Sequential(*last)))

    def everything(module):
        lower = lipschitz_lower_bound(module, (2, 6), max_iter=2)
        return [
            lower,
            lipschitz_bound(module, (2, 6)),
            *layer_bounds(module, (2, 6)).values(),
        ]

    with torch.device("cpu"):
        expected = everything(module)
    for copy_of_it in (module, copy.deepcopy(module).cuda()):
        np.testing.assert_allclose(everything(copy_of_it), expected, rtol=1e-6)


@pytest.mark.parametrize("features", [None, [2]])
def test_radii_and_attacks_under_any_default_device(default_device, features):
    rows = np.where(np.eye(4, dtype=bool), np.nan, X[::40])

    def both(model):
        size = minimum_adversarial_noise(model, rows, features=features, max_iter=2)
        return certified_radius(model, rows, features=features), size

    with torch.device("cpu"):
        steps = [SimpleImputer(), StandardScaler(), LCCMLPClassifier((4,), **QUICK)]
        model = make_pipeline(*steps).fit(X, y)
        expected = both(model)
    np.testing.assert_allclose(both(on_gpu(model)), expected, rtol=1e-5)
    np.testing.assert_allclose(both(model), expected, rtol=1e-5)


def test_an_attack_on_convolutions_carries_over_to_a_cpu(cuda):
    digits = load_digits(n_class=2)
    images, module = digits.images[:40] / 17, [nn.Conv2d(1, 3, 3), nn.ReLU()]
    module = nn.Sequential(*module, nn.Flatten(), nn.Linear(108, 2))
    model = LCCNetClassifier(randomise(module), input_shape=(1, 8, 8), **QUICK)
    there = on_gpu(model.fit(images, digits.target[:40]))
    _, noise = minimum_adversarial_noise(there, images, max_iter=2, return_noise=True)
    assert (model.predict(images + noise) != model.predict(images)).all()
    np.testing.assert_allclose(
        there.certified_radius(images), model.certified_radius(images), rtol=1e-4
    )


def test_searches_wait_for_the_gpu_a_few_times():
    with PretendGPU() as gpu:
        model = on_gpu(LCCMLPClassifier((4,), **QUICK).fit(X, y))
        before = gpu.n_waits
        minimum_adversarial_noise(model, X[::20], max_iter=5)
        attack = gpu.n_waits - before
        lipschitz_lower_bound(model.module_, X, max_iter=5)
        assert max(attack, gpu.n_waits - before - attack) <= 10, gpu.waits


def test_recurrent_layers_allow_cudnn_a_backward_pass():
    layer, x = nn.GRU(2, 3, num_layers=2, dropout=0.5).eval(), torch.ones(4, 1, 2)
    duplicate = differentiable_copy(nn.Sequential(layer))
    assert duplicate[0].training
    assert not layer.training
    torch.testing.assert_close(duplicate(x), layer(x))
