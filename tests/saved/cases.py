"""The saved models of each format, and the script that writes the current format's.

Run ``python -m tests.saved.cases`` once for a new format, and for a new estimator. It
never replaces a file: what a released sklip saved must keep loading as it is.
"""

import gzip
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.linear_model import Ridge

import sklip
from sklip._common.state import FORMAT_VERSION
from tests.discovery import feed, quick, response, sample

FOLDER = Path(__file__).parent


def as_input(X, is_mixed):
    """Return `X`, or a frame of it with a column of strings and one with gaps."""
    if not is_mixed:
        return X
    frame = pd.DataFrame(X).add_prefix("x")
    return frame.assign(x0=frame["x0"].astype(str), x1=frame["x1"].where(X[:, 2] != 0))


def cases():
    """Yield a name, an estimator, and how its data is given."""
    for name in sklip.__all__:
        # A scikit-learn forest would tie the file to one version of that library.
        yield name, quick(name, regressor=Ridge(), hidden_layer_sizes=(6,)), {}
    linear = quick("JaccardEmbedding", method="linear", regressor=None)
    yield "JaccardEmbedding-linear", linear, {"labels": True}
    yield "MLkNN-embedding", quick("MLkNN", embedding=linear), {"labels": True}
    yield "ECCkNN-labels", quick("ECCkNN", threshold="f1"), {"labels": True}
    yield "LCCMLPClassifier-l2", quick("LCCMLPClassifier", norm=2), {"labels": True}
    yield "PACBayesSVC-linear", quick("PACBayesSVC", kernel="linear"), {}
    stream = {"mixed": True, "stream": True}
    yield (
        "SGTClassifier-stream",
        quick("SGTClassifier", n_estimators=2, drift=True),
        stream,
    )
    yield "SGTRegressor-stream", quick("SGTRegressor", loss="quantile"), stream
    yield "SGTNetwork-stream", quick("SGTNetwork", hidden_layer_sizes=(6,)), stream


def record(model, labels=False, mixed=False, stream=False):
    """Train `model`; return its pickle, and rows with the outputs expected for them."""
    X, y = sample(model, 1500 if stream else 80)
    y = (X[:, :3] > 0).astype(int) if labels else y
    if stream:
        feed(model, as_input(X, mixed), y)
    else:
        model.fit(as_input(X, mixed), y)
    X, y = X[:20] + (0 if mixed else 0.25), y[:20]
    expected = response(model, as_input(X, mixed))
    return pickle.dumps(model), {"X": X, "y": y, "expected": expected, "mixed": mixed}


if __name__ == "__main__":
    folder = FOLDER / f"format_{FORMAT_VERSION}"
    folder.mkdir(exist_ok=True)
    for name, model, options in cases():
        if not (folder / f"{name}.npz").exists():
            data, arrays = record(model, **options)
            (folder / f"{name}.pkl.gz").write_bytes(gzip.compress(data, mtime=0))
            np.savez_compressed(folder / f"{name}.npz", **arrays)
