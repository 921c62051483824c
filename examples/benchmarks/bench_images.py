"""Convolutional nets with batch norm, alone and under LCC and MaxGain.

By default Fashion-MNIST runs on a subset that takes about ten minutes on two cores, and
CIFAR-10 on a sample that only shows that everything trains. --full runs the published
recipes on all the images, which takes a GPU.
"""

import pickle
import time
from functools import partial
from pathlib import Path

import _data
import numpy as np
from _harness import Table, main
from torch import nn

from sklip import LCCNetClassifier, MaxGainNetClassifier
from sklip.lipschitz import layer_bounds
from sklip.nets import VGG, ConvNet, WideResNet

RECIPES = {
    "ConvNet": {"learning_rate": 1e-4, "max_epochs": 60, "schedule": {50: 0.1}},
    "VGG-19": {
        "learning_rate": 1e-4,
        "max_epochs": 140,
        "schedule": {100: 0.1, 120: 0.1},
    },
    "WideResNet 16-10": {
        "solver": "sgd",
        "learning_rate": 0.1,
        "max_epochs": 200,
        "schedule": {60: 0.2, 120: 0.2, 160: 0.2},
    },
}
MODULES = {"ConvNet": ConvNet, "VGG-19": VGG, "WideResNet 16-10": WideResNet}
KINDS = {
    "linear": nn.Linear,
    "conv": nn.Conv2d,
    "batch_norm": (nn.BatchNorm1d, nn.BatchNorm2d),
}
NORMS = {"LCC, norm 1": 1, "LCC, norm 2": 2, "LCC, norm infinity": np.inf}
# In the order of the rows: batch norm alone, the three norms, MaxGain.
PUBLISHED = {
    "ConvNet": ("92.54", "93.06", "92.62", "92.87", ""),
    "VGG-19": ("90.43", "92.48", "92.57", "91.64", "91.76 (its baseline: 90.80)"),
    "WideResNet 16-10": ("95.13", "95.34", "95.32", "95.82", ""),
}
HEADER = ["Net", "Regulariser", "Limit", "Accuracy, %", "Published, %", "Fit, s"]
SHARES, GAINS = (0.75, 0.5, 0.25), (2, 3, 5)
N_TUNING_ROWS = 10_000


def limits_below(model, input_shape, norm, share):
    """Return `share` of the largest norm that each kind of layer has in `model`."""
    bounds = layer_bounds(model.module_, input_shape, norm)
    layers = dict(model.module_.named_modules())
    return {
        kind: share
        * max(b for n, b in bounds.items() if isinstance(layers.get(n), types))
        for kind, types in KINDS.items()
    }


def timed_fit(model, X, y):
    start = time.perf_counter()
    return model.fit(X, y), time.perf_counter() - start


def compare_regularisers(net, recipe, train, test, tune):
    """Return a row for each regulariser; `tune` chooses limits on the last rows."""
    X, y = train
    n_held_out = min(N_TUNING_ROWS, len(X) // 5) if tune else 0
    cut, n_candidates = len(X) - n_held_out, None if tune else 1
    recipe = {"module": MODULES[net], "random_state": 0, "verbose": tune} | recipe

    def best(candidates):
        fits = [
            (name, *timed_fit(model, X[:cut], y[:cut])) for name, model in candidates
        ]
        return max(fits, key=lambda fit: tune and fit[1].score(X[cut:], y[cut:]))

    results = {
        "Batch norm alone": best([("", LCCNetClassifier(max_norm=None, **recipe))])
    }
    alone = results["Batch norm alone"][1]
    for name, norm in NORMS.items():
        below = partial(limits_below, alone, X.shape[1:], norm)
        results[name] = best(
            (
                f"{share:.0%}",
                LCCNetClassifier(norm=norm, max_norm=below(share), **recipe),
            )
            for share in SHARES[:n_candidates]
        )
    results["MaxGain"] = best(
        (gain, MaxGainNetClassifier(max_gain=gain, **recipe))
        for gain in GAINS[:n_candidates]
    )
    rows = []
    for (name, fit), published in zip(results.items(), PUBLISHED[net], strict=True):
        limit, model, seconds = fit
        score = model.score(*test)
        error = np.sqrt(score * (1 - score) / len(test[1]))
        accuracy = f"{100 * score:.2f} ± {100 * error:.2f}"
        rows.append([net, name, limit, accuracy, published, f"{seconds:.0f}"])
    return rows


def method(training, n_test, tuned):
    choice = "chosen on held-out training images" if tuned else "not tuned"
    return (
        f"One run each of {training}; ± is the standard error over {n_test:,} test "
        "images. An LCC limit is a share of the largest norm that each kind of layer "
        f"reaches with batch norm alone. The limits are {choice}. The published "
        "figures, by Gouk, Frank, Pfahringer and Cree, are for the whole training set, "
        "the full recipe and tuned limits."
    )


def fashion_mnist(options):
    X, y, X_test, y_test = _data.load_fashion_mnist()
    n_rows, n_epochs = options.extra.rows or 8000, options.extra.epochs or 5
    test = X_test[: options.extra.rows], y_test[: options.extra.rows]
    if options.full:
        recipe, train = RECIPES["ConvNet"], (X, y)
        training = "the published recipe"
    else:
        recipe, train = {"max_epochs": n_epochs}, (X[:n_rows], y[:n_rows])
        training = f"{n_epochs} epochs on the first {n_rows:,} training images"
    rows = compare_regularisers("ConvNet", recipe, train, test, options.full)
    return Table(HEADER, rows, method(training, len(test[1]), options.full))


def read_cifar(folder, names):
    """Return the batches' images in [-1, 1], channels first, and their classes."""
    pixels, labels = [], []
    for name in names:
        if binary := next(folder.rglob(f"{name}.bin"), None):
            records = np.fromfile(binary, np.uint8).reshape(-1, 1 + 3 * 32 * 32)
            batch = {b"data": records[:, 1:], b"labels": records[:, 0]}
        elif pickled := next(folder.rglob(name), None):
            batch = pickle.loads(pickled.read_bytes(), encoding="bytes")
        else:
            raise FileNotFoundError(f"There is no {name} or {name}.bin under {folder}.")
        pixels.append(batch[b"data"])
        labels.append(batch[b"labels"])
    images = np.concatenate(pixels).reshape(-1, 3, 32, 32).astype(np.float32)
    return images / 127.5 - 1, np.concatenate(labels).astype(np.int64)


def cifar10(options):
    folder = options.extra.cifar
    if folder is None:
        print("CIFAR-10 is skipped: give its folder with --cifar.")
        return []
    n_rows = None if options.full else options.extra.rows or 100
    train, test = (
        [part[:n_rows] for part in read_cifar(folder, names)]
        for names in ([f"data_batch_{i}" for i in range(1, 6)], ["test_batch"])
    )
    changes = {"crop_padding": 4, "flip": True}
    training = "the published recipes"
    if not options.full:
        changes["max_epochs"] = options.extra.epochs or 1
        training += f", cut to {changes['max_epochs']} epoch(s) on {n_rows:,} images"
    rows = []
    for net in ("VGG-19", "WideResNet 16-10"):
        rows += compare_regularisers(
            net, RECIPES[net] | changes, train, test, options.full
        )
    return Table(HEADER, rows, method(training, len(test[1]), options.full))


def add_arguments(parser):
    add = parser.add_argument
    add(
        "--cifar",
        type=Path,
        help="a folder with CIFAR-10, in its binary or Python form",
    )
    add("--rows", type=int, help="training and test images to use, without --full")
    add("--epochs", type=int, help="epochs to train for, without --full")


if __name__ == "__main__":
    main("images", [fashion_mnist, cifar10], add_arguments)
