"""The benchmarks' public data sets, from a folder of Parquet files or from OpenML.

A folder holds `<name>.parquet`, at any depth. The class or value is the column
`target`; a multi-label set has a 0/1 column `label:<name>` for each label instead.
Nominal features are categories.
"""

import gzip
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.datasets import fetch_openml

# Each group maps a set's name to its OpenML id, or to None if it is not known there.
GROUPS: dict[str, dict[str, int | None]] = {
    "numeric": {
        "letter": 6, "pendigits": 32, "satimage": 182, "segment": 36, "spambase": 44,
        "twonorm": 1507, "ringnorm": 1496, "vehicle": 54, "vowel": 307, "waveform": 60,
        "pima": 37,
    },
    "mixed": {
        "adult": 1590, "bank_marketing": 1461, "churn": 40701, "phishing": 4534,
        "ann_thyroid": 40497, "hypothyroid": 57, "eeg_eye_state": 1471,
    },
    "noisy": dict.fromkeys(
        ["credit", "attrition", "telco_churn", "hpc_jobs", "cells", "remote_work"]
    ),
    "regression": {
        "california_housing": 537, "elevators": 216, "fried": 564,
        "bike_sharing": 42712,
    },
    "stream": {"electricity": 151, "covertype": 1596},
    "multilabel": {
        "yeast": 40597, "enron": 40590, "medical": None, "emotions": 40589,
        "genbase": None, "scene": 40595, "birds": 40588, "cal500": None,
        "bibtex": None,
    },
}  # fmt: skip

# Columns that identify a row or its source, and are not features.
IDENTIFIERS = {
    "vowel": ["Train_or_Test", "Speaker_Number", "Sex"],
    "churn": ["phone_number"],
}
TRUE, FALSE = {"1", "true", "yes"}, {"0", "false", "no"}
DEBIAN_FASHION_MNIST = Path("/usr/share/datasets/fashion-mnist")


class Unavailable(FileNotFoundError):
    """A data set, or a peer, that a section needs is not on this machine."""


def is_on_openml(name: str) -> bool:
    """Tell whether a set can be had without a folder."""
    return all(sets.get(name, True) for sets in GROUPS.values())


def load(name: str, folder: Path | None) -> tuple[pd.DataFrame, np.ndarray]:
    """Return features as a frame, and class codes, real values or a label matrix."""
    fetches = folder is None and is_on_openml(name)
    X, y = _fetch(name) if fetches else _read(name, folder)
    if y.ndim == 2:
        return X, y.to_numpy(np.uint8)
    if name in GROUPS["regression"]:
        return X, y.to_numpy(np.float64)
    return X, np.unique(y.to_numpy(str), return_inverse=True)[1]


def read_frame(name: str, folder: Path | None) -> pd.DataFrame:
    """Return a Parquet file of the folder as it is, such as the raw "flights"."""
    path = folder and next(folder.rglob(f"{name}.parquet"), None)
    if path is None:
        raise Unavailable(f"Pass --data a folder that holds {name}.parquet.")
    return pd.read_parquet(path)


def _read(
    name: str, folder: Path | None
) -> tuple[pd.DataFrame, pd.DataFrame | pd.Series]:
    frame = read_frame(name, folder)
    target = [column for column in frame if column.startswith("label:")] or "target"
    return frame.drop(columns=target), frame[target]


def _fetch(name: str) -> tuple[pd.DataFrame, pd.DataFrame | pd.Series]:
    group = next(group for group, sets in GROUPS.items() if name in sets)
    key = GROUPS[group][name]
    # Under pandas 3, the default parser fails on labels declared as {FALSE, TRUE}.
    parser = "liac-arff" if group == "multilabel" else "auto"
    X, y = fetch_openml(data_id=key, as_frame=True, return_X_y=True, parser=parser)
    X = X.drop(columns=IDENTIFIERS.get(name, []), errors="ignore")
    if group == "multilabel":
        if y is None or y.ndim != 2:
            raise ValueError(f"OpenML's {key!r} has no label matrix; pass --data.")
        y = y.apply(_indicator)
    if group in ("multilabel", "stream"):
        X = X.apply(_indicator)
    return X, y


def _indicator(column: pd.Series) -> pd.Series:
    """Return a yes/no category as 0/1, and any other column as it is."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        words = column.astype(str).str.lower()
        if set(words) <= TRUE | FALSE:
            return words.isin(TRUE).astype(np.uint8)
    return column


def load_fashion_mnist() -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Return X_train, y_train, X_test, y_test; images are (n, 1, 28, 28) in [-1, 1].

    They come from Debian's `dataset-fashion-mnist` if it is installed, or from OpenML.
    """
    if DEBIAN_FASHION_MNIST.is_dir():
        pixels, y = _read_idx("images-idx3", 16), _read_idx("labels-idx1", 8)
    else:
        pixels, y = fetch_openml(data_id=40996, as_frame=False, return_X_y=True)
    X = pixels.reshape(-1, 1, 28, 28).astype(np.float32) / 127.5 - 1
    y = y.astype(np.int64)
    return X[:-10_000], y[:-10_000], X[-10_000:], y[-10_000:]


def _read_idx(kind: str, header_bytes: int) -> np.ndarray:
    paths = [DEBIAN_FASHION_MNIST / f"{p}-{kind}-ubyte.gz" for p in ("train", "t10k")]
    data = b"".join(gzip.decompress(p.read_bytes())[header_bytes:] for p in paths)
    return np.frombuffer(data, np.uint8)
