"""The CIFAR-10 benchmark, on stand-in files and narrow nets."""

import pickle
from functools import partial
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from sklip.nets import VGG, WideResNet

NAMES = [*(f"data_batch_{i}" for i in range(1, 6)), "test_batch"]
PIXELS = np.random.default_rng(0).integers(256, size=(2, 3072), dtype=np.uint8)


@pytest.fixture
def bench(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "examples" / "benchmarks")
    return import_module("bench_images")


def write_binary(folder):
    for name in NAMES:
        np.column_stack([np.uint8([3, 7]), PIXELS]).tofile(folder / f"{name}.bin")


def write_pickles(folder):
    for name in NAMES:
        (folder / name).write_bytes(pickle.dumps({b"data": PIXELS, b"labels": [3, 7]}))


@pytest.mark.parametrize("write", [write_binary, write_pickles])
def test_both_forms_are_read(bench, tmp_path, write):
    with pytest.raises(FileNotFoundError, match="data_batch_1"):
        bench.read_cifar(tmp_path, NAMES)
    (tmp_path / "batches").mkdir()
    write(tmp_path / "batches")
    X, y = bench.read_cifar(tmp_path, NAMES[:2])
    assert y.tolist() == [3, 7, 3, 7]
    green = PIXELS[1, 1024 + 32 * 5 + 9]  # row 5, column 9
    assert X[1, 1, 5, 9] == pytest.approx(green / 127.5 - 1, abs=1e-6)


def test_both_nets_train_under_every_regulariser(bench, tmp_path, monkeypatch):
    write_binary(tmp_path)
    vgg = partial(VGG, channels=[(2,), (2,)], hidden_layer_sizes=(4,))
    monkeypatch.setitem(bench.MODULES, "VGG-19", vgg)
    monkeypatch.setitem(
        bench.MODULES, "WideResNet 16-10", partial(WideResNet, depth=10, width=1)
    )
    extra = SimpleNamespace(cifar=tmp_path, rows=8, epochs=None)
    table = bench.cifar10(SimpleNamespace(extra=extra, full=False))
    assert [row[0] for row in table.rows] == 5 * ["VGG-19"] + 5 * ["WideResNet 16-10"]
    assert {row[3].split()[0] for row in table.rows} <= {"0.00", "50.00", "100.00"}


def test_limits_are_tuned_on_held_out_rows(bench, monkeypatch):
    vgg = partial(VGG, channels=[(2,)], hidden_layer_sizes=(4,))
    monkeypatch.setitem(bench.MODULES, "VGG-19", vgg)
    monkeypatch.setattr(bench, "GAINS", (1e-6, 10))
    y = np.arange(40) % 2
    X = (y - 0.5)[:, None, None, None] * np.ones((1, 1, 2, 2))
    recipe = {"max_epochs": 6, "learning_rate": 0.1, "batch_size": 16, "verbose": False}
    rows = bench.compare_regularisers("VGG-19", recipe, (X, y), (X, y), tune=True)
    assert rows[-1][1:4] == ["MaxGain", 10, "100.00 ± 0.00"]
