"""The choice of a device, and what runs on a GPU."""

import pickle
from functools import partial
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from torch import nn

from sklip import LCCNetClassifier
from sklip.nets import VGG, ConvNet
from sklip.nets._constrained.trainer import ConstrainedNet
from tests.discovery import feed, response, sample
from tests.nets._core.models import NETS, fixed
from tests.pretend_gpu import PretendGPU


def test_a_convolutional_net_predicts_on_a_gpu_as_on_a_cpu(cuda):
    X = np.random.default_rng(0).normal(size=(40, 3, 6, 6)).astype(np.float32)
    module = partial(ConvNet, channels=(16,), hidden_layer_sizes=())
    model = LCCNetClassifier(module, max_epochs=1, device="cuda", random_state=0)
    logits = model.fit(X, np.arange(40) % 3).decision_function(X)
    exact = model.module_.cpu().double()(torch.tensor(X).double()).detach().numpy()
    assert_allclose(logits, exact, atol=1e-5)
    assert torch.backends.cudnn.allow_tf32


@pytest.mark.parametrize("name", [n for n in NETS if not n.endswith("CV")])
def test_every_net_learns_on_a_gpu_from_tensors_there_and_moves_back(name, cuda):
    on_cpu, model = (fixed(name, device=device) for device in ("cpu", "cuda"))
    X, y = sample(model)
    weights = np.linspace(0.5, 2, len(y))
    tensors = [torch.tensor(one, device="cuda") for one in (X, y, weights)]
    on_cpu.fit(X, y, weights), model.fit(*tensors)
    model = pickle.loads(pickle.dumps(model))
    feed(on_cpu, X, y), feed(model, *tensors[:2])
    assert all(one.is_cuda for one in model.module_.parameters())
    assert model.score(*tensors) == pytest.approx(on_cpu.score(X, y, weights), abs=0.05)
    # A tree's split may turn on the last bit.
    difference = np.abs(response(model, tensors[0]) - response(on_cpu, X))
    assert np.median(difference) < (0.05 if name.startswith("SGT") else 0.005)
    feed(model.set_params(device="cpu"), X, y)
    assert all(one.is_cpu for one in model.module_.parameters())


@pytest.fixture
def _gpu_by_default(cuda):
    torch.set_default_device("cuda")
    yield
    torch.set_default_device(None)


CONVOLUTIONAL = {
    "module": partial(ConvNet, channels=(3,)),
    "input_shape": (1, 5),
    "flip": True,
}


@pytest.mark.usefixtures("_gpu_by_default")
@pytest.mark.parametrize("device", ["cpu", "cuda"])
@pytest.mark.parametrize("name", NETS)
def test_every_net_works_where_a_gpu_is_the_default_device(name, device):
    options = {"calibrate": True, "early_stopping": True, "spectral_decay": 0.01}
    models = [fixed(name, device=device, **options, **CONVOLUTIONAL) for _ in range(2)]
    X, y = sample(models[0])
    loaded = [pickle.loads(pickle.dumps(model.fit(X, y))) for model in models]
    first, second = (response(feed(model, X, y), X) for model in loaded)
    assert np.median(np.abs(first - second)) < 0.005
    assert next(loaded[0].module_.parameters()).device.type == device


@pytest.mark.parametrize(
    ("name", "params", "expected"),
    [
        ("LCCMLPClassifier", {"hidden_layer_sizes": (100, 100)}, "cpu"),
        ("MaxGainMLPRegressor", {"hidden_layer_sizes": (400, 400)}, "cuda"),
        ("LCCNetClassifier", CONVOLUTIONAL, "cuda"),
        ("SGTNetwork", {"hidden_layer_sizes": (400, 400)}, "cpu"),
        ("SVMUpdateMLPClassifier", {"hidden_layer_sizes": (400, 400)}, "cpu"),
    ],
)
def test_auto_takes_a_gpu_only_for_enough_work(name, params, expected, cuda):
    model = fixed(name, **params)
    loaded = pickle.loads(pickle.dumps(feed(model, *sample(model, 20))))
    assert model.net_.device.type == loaded.net_.device.type == expected


@pytest.mark.parametrize("name", NETS)
def test_a_small_net_never_starts_cuda(name, monkeypatch):
    for kind in torch.optim.Adam, torch.optim.AdamW:  # These ask about graph capture.
        monkeypatch.setattr(kind, "step", lambda self: torch.cuda.init())
    model = fixed(name, dropout=0.1)
    X, y = sample(model, 40)
    with PretendGPU() as gpu:
        gpu.fork()
        feed(pickle.loads(pickle.dumps(model.fit(X, y))), X, y).predict(X)
    assert not gpu.starts


@pytest.mark.parametrize("device", ["auto", "cuda", "cuda:0"])
def test_a_forked_child_uses_the_cpu_unless_told_to_learn_on_the_gpu(device):
    model = fixed("LCCNetClassifier", device=device, **CONVOLUTIONAL)
    X, y = sample(model, 40)
    with PretendGPU() as gpu:
        saved, expected = pickle.dumps(model.fit(X, y)), response(model, X)
        gpu.fork()
        loaded = pickle.loads(saved)
        assert_allclose(response(loaded, X), expected, atol=1e-5)
        if device == "auto":
            assert loaded.fit(X, y).net_.device.type == "cpu"
        else:
            with pytest.raises(ValueError, match="not available.*forked"):
                loaded.fit(X, y)


class Recurrent(nn.Module):
    def __init__(self, n_outputs):
        super().__init__()
        self.rnn = nn.GRU(1, 4, num_layers=2, dropout=0.5, batch_first=True)
        self.last = nn.Linear(4, n_outputs)

    def forward(self, x):
        return self.last(self.rnn(x[..., None])[0][:, -1])


def recurrent(**params):
    options = {"module": Recurrent, "hidden_layer_sizes": None, "device": "cuda"}
    return fixed("LCCNetClassifier", **options | params)


@pytest.mark.filterwarnings("ignore:PyTorch was compiled without cuDNN")
def test_cudnn_rebuilds_its_dropout_state_once_an_epoch():
    model = recurrent(batch_size=5)
    with PretendGPU() as gpu:
        model.fit(*sample(model, 40))
    in_forward = [n for line, n in gpu.waits.items() if "test_devices" in line]
    assert in_forward == [model.n_iter_]


@pytest.mark.filterwarnings("ignore:PyTorch was compiled without cuDNN")
def test_a_gpus_draws_follow_the_seed_differ_by_epoch_and_resume(monkeypatch):
    draws, forward = [], Recurrent.forward

    def drawing(self, x):
        if self.training:
            generator = torch.cuda.default_generators[0]
            draws.append(float(torch.rand((), generator=generator, device="cpu")))
        return forward(self, x)

    def run(seed, save):
        draws.clear()
        model = recurrent(random_state=seed, batch_size=20, max_epochs=2)
        X, y = sample(model, 40)
        model.fit(X, y)
        feed(pickle.loads(pickle.dumps(model)) if save else model, X, y)
        return list(draws)

    monkeypatch.setattr(Recurrent, "forward", drawing)
    with PretendGPU():
        state = torch.cuda.default_generators[0].get_state()
        first, resumed, other = run(0, False), run(0, True), run(1, False)
        assert_array_equal(torch.cuda.default_generators[0].get_state(), state)
    assert first == resumed
    assert len({*first, *other}) == 2 * len(first) >= 12


# The trees and the small SVM are on the CPU, so their steps must wait.
WAITS_A_STEP = {"SGTNetwork": 1, "SGTNetworkRegressor": 1, "SVMUpdateMLPClassifier": 3}


@pytest.mark.parametrize("name", NETS)
def test_a_chunk_waits_a_few_times_and_a_prediction_once(name):
    model = fixed(name, device="cuda", batch_size=15, **CONVOLUTIONAL)
    X, y = sample(model)
    with PretendGPU() as gpu:
        feed(model, X, y)
        gpu.waits.clear()
        n_steps = feed(model, X, y).net_.history[-1, "train_batch_count"]
        assert gpu.n_waits <= 5 + n_steps * WAITS_A_STEP.get(name, 0), gpu.waits
        gpu.waits.clear()
        model.predict(X)
        assert gpu.n_waits <= (3 if name.startswith("SGT") else 1), gpu.waits


def operations_a_step(model, X):
    counts = []
    for n_steps in 2, 3:
        model.set_params(batch_size=8, max_epochs=1, device="cuda")
        with PretendGPU(count_kernels=True) as gpu:
            model.fit(X[: 8 * n_steps], np.arange(8 * n_steps) % 3)
        counts.append(gpu.kernels)
    return counts[1] - counts[0]


def test_a_limit_adds_at_most_half_to_the_operations_of_a_step_of_vgg19(monkeypatch):
    # The check after a fit may read every batch, but is no part of a step.
    monkeypatch.setattr(ConstrainedNet, "warn_if_one_class", Mock())
    channels = [(2,) * n for n in (2, 2, 4, 4, 4)]
    module = partial(VGG, channels=channels, hidden_layer_sizes=(4, 4))
    X = np.random.default_rng(0).normal(size=(24, 1, 4, 4))
    options = {"module": module, "hidden_layer_sizes": None}
    free = operations_a_step(fixed("LCCNetClassifier", max_norm=None, **options), X)
    for name in "LCCNetClassifier", "MaxGainNetClassifier":
        assert free < operations_a_step(fixed(name, **options), X) <= 1.5 * free
