"""Seeded streams, and losses, for the tests of the trees."""

import numpy as np
import pandas as pd
from scipy.special import expit

LOSSES = ["squared_error", "absolute_error", "huber", "quantile", "poisson", "gamma"]


def classes(n, n_classes=2, seed=0, width=4):
    """Return rows whose class is a noisy function of the first two features."""
    rng = np.random.default_rng(seed)
    X = rng.random((n, width))
    score = (X[:, 0] + X[:, 1]) / 2 + 0.03 * rng.normal(size=n)
    return X, np.digitize(score, np.linspace(0.2, 0.8, n_classes + 1)[1:-1])


def values(n, seed=0, width=4):
    rng = np.random.default_rng(seed)
    X = rng.random((n, width))
    return X, 4 * X[:, 0] + 2 * (X[:, 1] > 0.5) + 0.3 * rng.normal(size=n)


def costs(n, loss):
    """Return rows, their mean cost, and costs; under "tweedie" half of those are 0."""
    rng = np.random.default_rng(0)
    X = rng.uniform(-1, 1, size=(n, 3))
    mean = np.exp(X[:, 0] + (X[:, 1] > 0))
    y = rng.gamma(4, mean / 4)
    return X, mean, y if loss == "gamma" else 2 * y * rng.integers(2, size=n)


def feed(model, X, y, cuts, **kwargs):
    """Feed chunks of one size, or those that end at the positions `cuts`."""
    cuts = range(cuts, len(y), cuts) if isinstance(cuts, int) else cuts
    if hasattr(model, "predict_proba"):
        kwargs.setdefault("classes", np.unique(y))
    for first, stop in zip([0, *cuts], [*cuts, len(y)], strict=True):
        model.partial_fit(X[first:stop], y[first:stop], **kwargs)
    return model


class Squared:
    def gradient(self, y, raw):
        return raw - y

    def hessian(self, y, raw):
        return np.ones_like(raw)


class Logistic:
    def gradient(self, y, raw):
        return expit(raw) - y

    def hessian(self, y, raw):
        return expit(raw) * (1 - expit(raw))


def colours(n, seed=0):
    rng = np.random.default_rng(seed)
    colour = rng.choice(["red", "green", "blue", "grey"], n)
    frame = pd.DataFrame({"size": rng.random(n), "colour": colour})
    return frame, np.isin(colour, ["red", "blue"])


class NotBelow(Squared):
    def __init__(self, least):
        self.least = least

    def gradient(self, y, raw):
        return np.where(y < self.least, np.nan, raw - y)
