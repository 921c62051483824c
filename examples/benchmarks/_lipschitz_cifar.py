"""VGG-19 and WideResNet 16-10 on CIFAR-10, from the folder that --cifar names.

With --full the published recipes run on all the images, which takes a GPU. Without it,
one epoch on a small sample shows that everything trains.
"""

import pickle
import time

import numpy as np
from _harness import Table

from sklip import LCCNetClassifier, MaxGainNetClassifier
from sklip.nets import VGG, WideResNet

RECIPES = {
    "VGG-19": {
        "module": VGG,
        "learning_rate": 1e-4,
        "max_epochs": 140,
        "schedule": {100: 0.1, 120: 0.1},
    },
    "WideResNet 16-10": {
        "module": WideResNet,
        "solver": "sgd",
        "learning_rate": 0.1,
        "max_epochs": 200,
        "schedule": {60: 0.2, 120: 0.2, 160: 0.2},
    },
}
REGULARISERS = {
    "Batch norm alone": (LCCNetClassifier, {"max_norm": None}),
    "LCC, norm 2": (LCCNetClassifier, {}),
    "MaxGain": (MaxGainNetClassifier, {}),
}
# Gouk, Frank, Pfahringer and Cree, with limits tuned for each net.
PUBLISHED = {"VGG-19": (90.43, 92.57, 91.76), "WideResNet 16-10": (95.13, 95.32, "")}


def read_batch(folder, name):
    """Return one batch file's images in [-1, 1], channels first, and their classes."""
    binary = next(folder.rglob(f"{name}.bin"), None)
    pickled = next(folder.rglob(name), None)
    if binary is not None:
        records = np.fromfile(binary, np.uint8).reshape(-1, 1 + 3 * 32 * 32)
        pixels, y = records[:, 1:], records[:, 0]
    elif pickled is not None:
        batch = pickle.loads(pickled.read_bytes(), encoding="bytes")
        pixels, y = batch[b"data"], np.array(batch[b"labels"])
    else:
        raise FileNotFoundError(f"There is no {name} or {name}.bin under {folder}.")
    return pixels.reshape(-1, 3, 32, 32).astype(np.float32) / 127.5 - 1, y


def cifar(options):
    folder = options.extra.cifar
    if folder is None:
        print("Skipped: --cifar names no folder.")
        return []
    batches = [read_batch(folder, f"data_batch_{i}") for i in range(1, 6)]
    n_rows = None if options.full else 200
    X, y = (np.concatenate(parts)[:n_rows] for parts in zip(*batches, strict=True))
    X_test, y_test = (part[:n_rows] for part in read_batch(folder, "test_batch"))
    shared = {"crop_padding": 4, "flip": True, "random_state": 0}
    shared |= {"verbose": True} if options.full else {"max_epochs": 1}
    rows = []
    for net, recipe in RECIPES.items():
        for name, figure in zip(REGULARISERS, PUBLISHED[net], strict=True):
            kind, limit = REGULARISERS[name]
            start = time.perf_counter()
            model = kind(**recipe | shared | limit).fit(X, y)
            elapsed = f"{time.perf_counter() - start:.0f}"
            score = f"{100 * model.score(X_test, y_test):.2f}"
            rows.append([net, name, score, figure, elapsed])
    length = "the published schedules" if options.full else "one epoch"
    method = (
        f"One run each of {length} on {len(X):,} images, with crops, flips and default "
        "limits. The published figures, by Gouk, Frank, Pfahringer and Cree, are for "
        "tuned limits."
    )
    header = ["Net", "Regulariser", "Accuracy, %", "Published, %", "Seconds"]
    return Table(header, rows, method)
