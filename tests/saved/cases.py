"""The estimators that are saved in each format, and what is recorded of them."""

from functools import partial

import numpy as np
import pandas as pd
from sklearn.base import is_regressor
from sklearn.linear_model import Ridge
from sklearn.preprocessing import StandardScaler

import sklip
from sklip.nets import ConvNet
from tests.discovery import ESTIMATORS, feed, quick, response


def as_input(X, is_mixed):
    """Return `X`, or a frame of it with a column of strings and one with gaps."""
    if not is_mixed:
        return X
    frame = pd.DataFrame(X).add_prefix("x")
    return frame.assign(x0=frame["x0"].astype(str), x1=frame["x1"].where(X[:, 2] != 0))


def fixed_rows(n_samples, n_features=5, seed=0):
    """Return rows and a signal from the one generator that NumPy never changes."""
    rng = np.random.RandomState(seed)
    X = rng.randint(-2, 3, size=(n_samples, n_features)).astype(np.float32)
    return X, X[:, 0] + X[:, 1] + 0.1 * rng.normal(size=n_samples)


def drifted(X, signal):
    return np.where(X[:, 3] > 0, -signal, signal)


def as_target(model, signal):
    return signal if is_regressor(model) else np.digitize(signal, [-0.8, 0.8])


def cases():
    """Yield a name, an estimator, and how its data is given."""
    for name in ESTIMATORS:
        # A scikit-learn forest would tie the file to one version of that library.
        model = quick(name, regressor=Ridge(), hidden_layer_sizes=(6,))
        if getattr(model, "batch_norm", None) == "auto":
            model.batch_norm = True  # The layers must not hang on a search's rounding.
        yield name, model, {}
    linear = quick("JaccardEmbedding", method="linear", regressor=None)
    labels = {"labels": True}
    yield "JaccardEmbedding-linear", linear, labels
    yield "MLkNN-embedding", quick("MLkNN", embedding=linear), labels
    kernel = quick("JaccardEmbedding", method="kernel", regressor=None)
    yield "JaccardEmbedding-kernel", kernel, labels
    yield "MLkNN-kernel", quick("MLkNN", embedding=kernel), labels | {"n_streamed": 80}
    window = quick("BRkNN", threshold="cardinality", max_samples=50)
    yield "BRkNN-window", window, labels | {"n_streamed": 80}
    yield "ECCkNN-labels", quick("ECCkNN", threshold="f1"), labels
    yield "LCCMLPClassifier-l2", quick("LCCMLPClassifier", batch_norm=True), labels
    searching = quick("LCCMLPClassifierCV", max_norms="auto", batch_norm=False)
    yield "LCCMLPClassifierCV-auto", searching, {}
    yield "PACBayesSVC-linear", quick("PACBayesSVC", kernel="linear"), {}
    scaled = quick("PACBayesSVC", transformer=StandardScaler())
    yield "PACBayesSVC-transformer", scaled, {}

    stream = {"mixed": True, "n_streamed": 1500}
    tracking = quick("SGTClassifier", n_estimators=2, drift=True)
    yield "SGTClassifier-stream", tracking, stream
    yield "SGTRegressor-stream", quick("SGTRegressor", loss="quantile"), stream
    yield "SGTNetwork-stream", quick("SGTNetwork", hidden_layer_sizes=(6,)), stream
    yield "SGTClassifier-warm-up", quick("SGTClassifier"), stream | {"n_streamed": 300}
    # Saved between a drift alarm and the challenger's win.
    drifting = quick("SGTClassifier", drift=True)
    options = stream | {"n_streamed": 3700, "drifts_at": 3000}
    yield "SGTClassifier-challenger", drifting, options
    for name in ("StreamStackingClassifier", "StreamStackingRegressor"):
        yield f"{name}-stream", quick(name), stream
    curved = quick("SGTNetwork", hidden_layer_sizes=(6,), second_order=True)
    yield "SGTNetwork-labels", curved, labels

    # Saved before its first rows are enough to settle their geometry.
    young = quick("CertifiedMLPClassifier", hidden_layer_sizes=(6,))
    yield "CertifiedMLPClassifier-stream", young, {"n_streamed": 100}

    # Limits that bind, so that a lost projection shows.
    tight = {"norm": 2, "max_norm": 1.0, "max_gain": 1.0}
    yield "LCCMLPClassifier-tight", quick("LCCMLPClassifier", **tight), {}
    dropping = quick("LCCMLPRegressor", dropout=0.2, spectral_decay=0.01, **tight)
    dropping.set_params(solver="sgd")
    yield "LCCMLPRegressor-stream", dropping, {"n_streamed": 500}
    calibrated = quick("MaxGainMLPClassifier", batch_norm=False, calibrate=True)
    yield "MaxGainMLPClassifier-calibrated", calibrated.set_params(max_gain=1), {}
    images = {"input_shape": (1, 4, 4), "hidden_layer_sizes": (4,)}
    convnet = partial(ConvNet, channels=(2, 3))
    for name, model in (
        (
            "LCCNetClassifier-conv",
            quick("LCCNetClassifier", module=convnet, flip=True, **tight),
        ),
        (
            "MaxGainNetClassifier-conv",
            quick("MaxGainNetClassifier", module=convnet, **tight),
        ),
    ):
        yield name, model.set_params(**images), {"n_features": 16}
    yield "MLkNN-hnsw", quick("MLkNN", algorithm="hnsw"), labels
    for name in "LCCMLPRegressor", "CertifiedMLPClassifier", "PACBayesSVC":
        yield f"{name}-raw", quick(name, hidden_layer_sizes=(6,)), {"mixed": True}
    yield from default_cases()
    yield from unit_cases()


def default_cases():
    """Yield what most users save: default parameters, after `fit` or some chunks."""
    for name in "LCCMLPClassifier", "MaxGainMLPRegressor", "SGTClassifier":
        small = {} if "SGT" in name else {"hidden_layer_sizes": (6,)}
        yield f"{name}-default", getattr(sklip, name)(random_state=0, **small), {}
    for name in "StreamStackingClassifier", "StreamStackingRegressor":
        make = partial(getattr(sklip, name), random_state=0)
        yield f"{name}-default", make(), {"mixed": True}
        yield f"{name}-warm-up", make(), {"n_streamed": 300}
    yield (
        "StreamStackingClassifier-labels",
        quick("StreamStackingClassifier"),
        {
            "labels": True,
            "n_streamed": 1200,
        },
    )
    yield "SGTClassifier-labels", quick("SGTClassifier"), {"labels": True}
    yield "LCCMLPClassifier-stream", quick("LCCMLPClassifier"), {"n_streamed": 200}
    yield "LCCMLPClassifierCV-stream", quick("LCCMLPClassifierCV"), {"n_streamed": 200}


def unit_cases():
    """Yield the parameters whose unit or meaning a later format could mistake."""
    stream = {"n_streamed": 1500}
    trees = quick("SGTClassifier", n_estimators=2, max_features=1, max_memory_mb=1)
    yield "SGTClassifier-units", trees, stream
    stack = quick("StreamStackingRegressor").set_params(trees__max_features=1)
    yield "StreamStackingRegressor-units", stack, stream
    small = {"hidden_layer_sizes": (6,), "weight_decay": 0.1}
    network = quick("SGTNetwork", max_features=2, max_memory_mb=1, **small)
    yield "SGTNetwork-units", network, stream
    for name in "LCCMLPClassifier", "SVMUpdateMLPClassifier":
        yield f"{name}-decay", quick(name, max_norm=4.0, **small), {}


def train(model, labels=False, mixed=False, n_streamed=0, drifts_at=None, **shape):
    """Train `model`, and return rows with the outputs expected for them."""
    X, signal = fixed_rows(n_streamed or 80, **shape)
    if drifts_at:
        signal[drifts_at:] = drifted(X, signal)[drifts_at:]
    y = (X[:, :3] > 0).astype(int) if labels else as_target(model, signal)
    if n_streamed:
        feed(model, as_input(X, mixed), y)
    else:
        model.fit(as_input(X, mixed), y)
    X, y = X[:20] + (0 if mixed else 0.25), y[:20]
    expected = response(model, as_input(X, mixed))
    return {"X": X, "y": y, "expected": expected, "mixed": mixed}


def after_more_training(model, saved):
    """Stream three more chunks, and return the outputs on the `saved` rows after each.

    The concept has drifted, so that whatever the model remembers shows in the result.
    """
    is_tree = "SGT" in repr(model) or "Stack" in repr(model)
    size, outputs = 400 if is_tree else 64, []
    for seed in (1, 2, 3):
        X, signal = fixed_rows(size, saved["X"].shape[1], seed)
        is_matrix = saved["y"].ndim == 2
        y = (
            (X[:, :3] < 0).astype(int)
            if is_matrix
            else as_target(model, drifted(X, signal))
        )
        model.partial_fit(as_input(X, saved["mixed"]), y)
        outputs.append(response(model, as_input(saved["X"], saved["mixed"])))
    return np.array(outputs)
