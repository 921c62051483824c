"""The choice of a device, and what runs on a GPU."""

from functools import partial

import numpy as np
import torch
from numpy.testing import assert_allclose

from sklip import LCCNetClassifier
from sklip.nets import ConvNet


def test_a_convolutional_net_predicts_on_a_gpu_as_on_a_cpu(cuda):
    X = np.random.default_rng(0).normal(size=(40, 3, 6, 6)).astype(np.float32)
    module = partial(ConvNet, channels=(16,), hidden_layer_sizes=())
    model = LCCNetClassifier(module, max_epochs=1, device="cuda", random_state=0)
    logits = model.fit(X, np.arange(40) % 3).decision_function(X)
    exact = model.module_.cpu().double()(torch.tensor(X).double()).detach().numpy()
    assert_allclose(logits, exact, atol=1e-5)
    assert torch.backends.cudnn.allow_tf32
