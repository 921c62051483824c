"""The fixtures on disk, and the script that writes those of the current format.

Run ``python -m tests.saved.files`` when a format is closed. It never replaces a file:
what a released sklip saved must keep loading as it is. A format's folder holds:

- ``NAME.pkl.gz``, an estimator, and ``NAME.npz``, rows with its outputs for them;
- ``later/NAME.npy``, its outputs after more training;
- ``parts/``, other objects, each with the arrays that using it must give.
"""

import gzip
import io
import pickle
from pathlib import Path

import numpy as np
import torch

from sklip._base.saving import FORMAT_VERSION
from tests.saved.cases import after_more_training, cases, train
from tests.saved.parts import PARTS

FOLDER = Path(__file__).parent


def save(obj, folder, name):
    buffer = io.BytesIO()
    (torch.save if name.endswith("state_dict") else pickle.dump)(obj, buffer)
    (folder / f"{name}.pkl.gz").write_bytes(gzip.compress(buffer.getvalue(), mtime=0))


def load(folder, name):
    buffer = io.BytesIO(gzip.decompress((folder / f"{name}.pkl.gz").read_bytes()))
    return (torch.load if name.endswith("state_dict") else pickle.load)(buffer)


def write_estimators(folder):
    (folder / "later").mkdir(parents=True, exist_ok=True)
    for name, model, options in cases():
        rows, later = folder / f"{name}.npz", folder / "later" / f"{name}.npy"
        if not rows.exists():
            np.savez_compressed(rows, **train(model, **options))
            save(model, folder, name)
        if hasattr(model, "partial_fit") and not later.exists():
            np.save(later, after_more_training(load(folder, name), np.load(rows)))


def write_parts(folder):
    folder.mkdir(parents=True, exist_ok=True)
    for name, (make, use) in PARTS.items():
        if not (folder / f"{name}.npz").exists():
            save(make(), folder, name)
            np.savez_compressed(folder / f"{name}.npz", *use(load(folder, name)))


if __name__ == "__main__":
    write_estimators(FOLDER / f"format_{FORMAT_VERSION}")
    write_parts(FOLDER / f"format_{FORMAT_VERSION}" / "parts")
