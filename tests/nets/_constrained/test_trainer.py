"""The recipe of a fit: schedules, the last projection, and augmentation."""

import itertools
import pickle

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from skorch.callbacks import Callback

from sklip import (
    LCCMLPClassifier,
    MaxGainMLPClassifier,
)
from sklip.nets._constrained.trainer import crop_and_flip
from tests.nets._constrained.reference import SMALL, X, norms, y

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def test_the_limit_holds_after_a_callback_has_changed_the_final_weights():
    class Inflate(Callback):
        def on_train_end(self, net, **kwargs):
            net.module_[0].weight.detach().mul_(3)

    model = LCCMLPClassifier(max_norm=1.2, callbacks=[Inflate()], **SMALL)
    assert max(norms(model.fit(X, y).module_, 2)) <= 1.2
    assert max(norms(model.partial_fit(X, y).module_, 2)) <= 1.2


@pytest.mark.parametrize(
    ("schedule", "factors"),
    [
        ("constant", [1, 1, 1, 1]),
        ("cosine", [1, (2 + 2**0.5) / 4, 0.5, (2 - 2**0.5) / 4]),
        ({1: 0.1, 3: 0.5}, [1, 0.1, 0.1, 0.05]),
    ],
)
def test_schedules(schedule, factors):
    model = LCCMLPClassifier(schedule=schedule, learning_rate=0.02, **SMALL).fit(X, y)
    assert_allclose(model.net_.history[:, "lr"], np.multiply(factors, 0.02))


@needs_gpu
@pytest.mark.parametrize("kind", [LCCMLPClassifier, MaxGainMLPClassifier])
def test_no_step_waits_for_a_gpu_and_the_model_loads_on_a_cpu(kind):
    class ForbidSynchronising(Callback):
        def on_batch_begin(self, net, **kwargs):
            torch.cuda.set_sync_debug_mode(
                "error" if len(net.history) > 1 else "default"
            )

        def on_batch_end(self, net, **kwargs):
            torch.cuda.set_sync_debug_mode("default")

    model = kind(dropout=0.1, callbacks=[ForbidSynchronising()], **SMALL).fit(X, y)
    assert next(model.module_.parameters()).is_cuda
    loaded = pickle.loads(pickle.dumps(model.set_params(callbacks=None, device="cpu")))
    assert_allclose(loaded.predict_proba(X), model.predict_proba(X), atol=1e-6)


@pytest.mark.parametrize("flip", [False, True])
def test_augmentation_gives_every_crop_and_mirror_and_nothing_else(flip):
    image = np.arange(1.0, 25).reshape(2, 3, 4)
    padded = np.pad(image, [(0, 0), (1, 1), (1, 1)])
    expected = {
        padded[:, i : i + 3, j : j + 4][..., ::step].tobytes()
        for i, j, step in itertools.product(range(3), range(3), (1, -1)[: 1 + flip])
    }
    batch = torch.tensor(image).expand(300, 2, 3, 4)
    found = crop_and_flip(batch, 1, flip, np.random.default_rng(0))
    assert {one.numpy().tobytes() for one in found} == expected
