"""What the nets ask of a GPU, and their time there beside the CPU and stock skorch.

`make gpu` runs this after the tests that take a GPU. It needs no data.
"""

import sys
from functools import partial
from pathlib import Path

import numpy as np
import torch
from _harness import Table, main, spread
from _lipschitz_speed import interleaved_seconds, stock_skorch
from skorch.callbacks import Callback

from sklip import (
    LCCMLPClassifier,
    LCCNetClassifier,
    MaxGainMLPClassifier,
    MaxGainNetClassifier,
    SGTNetwork,
    SVMUpdateMLPClassifier,
)
from sklip.nets import MLP, VGG, ConvNet

sys.path.append(str(Path(__file__).resolve().parents[2]))
from tests.pretend_gpu import PretendGPU

N_CLASSES = 10
#: A net's recipe, and the shape of its inputs.
NETS = {
    "MLP, 2 x 100": (MLP, (16,)),
    "MLP, 3 x 1024": (partial(MLP, hidden_layer_sizes=(1024,) * 3), (784,)),
    "ConvNet": (ConvNet, (1, 28, 28)),
    "VGG-19": (VGG, (3, 32, 32)),
}
LIMITS = {
    "No limit": partial(LCCNetClassifier, max_norm=None),
    "LCC": partial(LCCNetClassifier, max_norm=4.0, norm=2),
    "MaxGain": partial(MaxGainNetClassifier, max_gain=3.0),
}


def random_rows(n_rows, shape):
    X = np.random.default_rng(0).uniform(-1, 1, (n_rows, *shape))
    return X.astype(np.float32), np.arange(n_rows) % N_CLASSES


class Counted(Exception):
    """Carries the operations of a step out of a fit that need not finish."""


class CountStep(Callback):
    """Counts the third step: the first two set up the optimiser and the projection."""

    def __init__(self, gpu):
        self.gpu, self.totals = gpu, []

    def on_batch_begin(self, net, **kwargs):
        self.totals.append(self.gpu.kernels)
        if len(self.totals) == 4:
            raise Counted(self.totals[3] - self.totals[2])


def count_step(model, shape):
    with PretendGPU(count_kernels=True) as gpu:
        model.set_params(device="cuda", batch_size=4, callbacks=[CountStep(gpu)])
        try:
            model.fit(*random_rows(20, shape))
        except Counted as counted:
            return counted.args[0]


def operations(options):
    limits = LIMITS | {"LCC, norm 1": partial(LIMITS["LCC"], norm=1)}
    rows = []
    for name in "MLP, 2 x 100", "ConvNet", "VGG-19":
        module, shape = NETS[name]
        free, *others = (count_step(make(module), shape) for make in limits.values())
        rows.append([name, free, *(f"{n} ({n / free:.2f} x)" for n in others)])
    method = (
        "Calls of torch operators in one training step on the stand-in GPU, views "
        "aside. An operator on a list of tensors counts once, though it may start a "
        "kernel for each. Limits are in norm 2 unless the column says otherwise."
    )
    return Table(["Net", *limits], rows, method)


def waits(options):
    X, y = random_rows(1000, (16,))
    rows = []
    for model in (
        LCCMLPClassifier(max_norm=4.0),
        MaxGainMLPClassifier(max_gain=3.0),
        SGTNetwork(),
        SVMUpdateMLPClassifier(),
    ):
        model.set_params(device="cuda", batch_size=100, random_state=0)
        with PretendGPU() as gpu:
            model.partial_fit(X, y, classes=range(N_CLASSES))
            rows.append([type(model).__name__])
            for call in partial(model.partial_fit, X, y), partial(model.predict, X):
                gpu.waits.clear()
                call()
                rows[-1].append(gpu.n_waits)
    method = "Times that the host waits for the stand-in GPU in a call on 1,000 rows."
    return Table(["Net", "partial_fit, 10 steps", "predict"], rows, method)


def fit_and_wait(model, X, y):
    model.fit(X, y)
    if model.device == "cuda":
        torch.cuda.synchronize()


def speed(options):
    has_gpu = torch.cuda.is_available()
    # The steps in a fit of each of NETS, on each device.
    plans = {"cpu": (200, 20, 3, 0)}
    if has_gpu:
        plans = {"cpu": (1000, 100, 30, 10), "cuda": (1000, 1000, 500, 500)}
    rows = []
    for i, (name, (module, shape)) in enumerate(NETS.items()):
        for device, plan in plans.items():
            if not (n_steps := plan[i]):
                continue
            X, y = random_rows(100 * min(n_steps, 100), shape)
            n_epochs = max(n_steps // 100, 1)
            recipe = {"batch_size": 100, "max_epochs": n_epochs, "device": device}
            models = [stock_skorch(module(shape, N_CLASSES), **recipe)]
            models += [make(module, **recipe) for make in LIMITS.values()]
            for model in models:
                fit_and_wait(model, X[:100], y[:100])
            fits = [partial(fit_and_wait, model, X, y) for model in models]
            times = interleaved_seconds(fits, 5 if options.full else 2) / n_steps
            cells = [spread(own, scale=1000) for own in times]
            rows.append([name, device, n_steps, *cells])
    found = torch.cuda.get_device_name() if has_gpu else "none was found"
    method = (
        "Milliseconds a step, from whole fits with Adam on batches of 100 random rows, "
        f"LCC's exact projection included. GPU: {found}."
    )
    return Table(["Net", "Device", "Steps", "Stock skorch", *LIMITS], rows, method)


if __name__ == "__main__":
    main("gpu", [operations, waits, speed])
