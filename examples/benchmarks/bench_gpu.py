"""What the nets ask of a GPU, and their time there beside the CPU and stock skorch.

`make gpu` runs this after the tests that take a GPU. It needs no data.
"""

import itertools
import sys
from functools import partial
from pathlib import Path

import numpy as np
import torch
from _harness import Table, main, spread
from _lipschitz_speed import clock, stock_skorch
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
#: A net's recipe, the shape of its inputs, and the steps to time on a CPU and a GPU.
NETS = {
    "MLP, 2 x 100": (MLP, (16,), 500, 1000),
    "MLP, 3 x 1024": (partial(MLP, hidden_layer_sizes=(1024,) * 3), (784,), 13, 1000),
    "ConvNet": (ConvNet, (1, 28, 28), 5, 500),
    "VGG-19": (VGG, (3, 32, 32), 10, 500),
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
        module, shape, *_ = NETS[name]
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


def time_fit(make, recipe, shape, device, n_steps):
    """Return the seconds of a step after the first two, and of what follows the last.

    A hook on the module reads the clock, since a callback would slow sklip's loop.
    """
    passes, stamps = itertools.count(1), []

    def stamp(module, inputs):
        if module.training and next(passes) in (3, n_steps):
            stamps.append(clock(device))

    def build():
        module = recipe(shape, N_CLASSES)
        module.register_forward_pre_hook(stamp)
        return module

    model = make(build, batch_size=100, max_epochs=-(-n_steps // 100), device=device)
    model.fit(*random_rows(100 * min(n_steps, 100), shape))
    return (stamps[1] - stamps[0]) / (n_steps - 3), clock(device) - stamps[1]


def speed(options):
    has_gpu, rows = torch.cuda.is_available(), []
    makers = {"Stock skorch": stock_skorch} | LIMITS
    for name, (recipe, shape, *steps) in NETS.items():
        if name == "VGG-19" and not has_gpu:
            continue
        for device, n_steps in zip(["cpu", "cuda"][: 1 + has_gpu], steps, strict=False):
            times = {label: [] for label in makers}
            for _ in range(5 if options.full else 2):
                for label, make in makers.items():
                    times[label].append(time_fit(make, recipe, shape, device, n_steps))
            cells = [spread([t for t, _ in own], scale=1000) for own in times.values()]
            rows.append([name, device, *cells, spread([t for _, t in times["LCC"]])])
    header = ["Net", "Device", *makers, "LCC's ending, s"]
    method = (
        "Milliseconds a step, with Adam on batches of 100 random rows. LCC's ending is "
        "its last step and the exact projection, which runs on the CPU. "
    )
    if not has_gpu:
        print(Table(header, rows, method + "No GPU was found, so no table is written."))
        return []
    return Table(header, rows, f"{method}GPU: {torch.cuda.get_device_name()}.")


if __name__ == "__main__":
    main("gpu", [operations, waits, speed])
