"""The linear model of every column, and its cache of categories."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from sklip.streams._additive import Additive
from sklip.streams._scaling import Scaling
from sklip.streams._targets import Targets
from tests.streams.tools import LOSSES, gradient_and_hessian, random_targets


def outputs(X, categorical, targets, loss):
    """Return the mean's and the model's outputs, for `X` that is scaled already."""
    (n_rows, width), n_outputs = X.shape, targets.y.shape[1]
    features = Scaling.fit(np.arange(0), np.zeros((1, 0)), [])
    model = Additive.start(width, n_outputs).with_categories()
    task, out = (targets, loss, np.ones(n_outputs)), np.empty((2, n_rows, n_outputs))
    model.respond(X, X, features, categorical, *task, out)
    return out


def diagonal_filter(X, targets, loss):
    """Yield each row's outputs. The last column is one of three categories."""
    coef, variance = np.zeros((3, X.shape[1] + 3)), np.ones((3, X.shape[1] + 3))
    seen, lengths = np.zeros(3, bool), []
    for x, is_learned in zip(X, targets.is_learned, strict=True):
        n, is_own = len(lengths), np.arange(3) == x[-1]
        w = targets.weight[:n, 0] * (1 - 1e-5) ** np.arange(n)[::-1]
        base, floor = w @ targets.y[:n] / (w.sum() or 1), 0.5 / (n + 1)
        if loss != LOSSES["squared"]:
            rest = 1 if loss == LOSSES["softmax"] else 1 - base + floor
            base = np.log((base + floor) / rest)
        z = np.r_[1, np.nan_to_num(x[:-1]), seen & is_own]
        yield base, (raw := base + coef @ z)
        if is_learned:
            lengths.append(z @ z)
            seen |= is_own
        if is_learned and n:
            g, H = gradient_and_hessian(loss, raw, targets.y[n])
            h = targets.weight[n] * np.maximum(np.diag(H), 0.01)[:, None]
            prior, u = 0.3 / np.sqrt(np.mean(lengths)), variance * z
            gain = prior / (1 + h * prior * (u @ z)[:, None])
            coef -= gain * targets.weight[n] * g[:, None] * u
            variance -= gain * h * u**2


@pytest.mark.parametrize("loss", LOSSES.values(), ids=LOSSES)
def test_it_equals_a_plain_diagonal_filter(loss):
    rng = np.random.default_rng(0)
    X = np.c_[rng.normal(size=(90, 2)), rng.integers(3, size=90)]
    X[rng.random(X.shape) < 0.1] = np.nan
    targets = random_targets(loss, len(X), rng)
    expected = np.array(list(diagonal_filter(X, targets, loss))).swapaxes(0, 1)
    assert_allclose(outputs(X, [2], targets, loss), expected, atol=1e-9)


def test_a_wide_table_is_learned_alike_dense_and_sparse_in_any_unit():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(3000, 100)) * (rng.random((3000, 100)) < 0.2)
    y = X @ rng.normal(size=(100, 1))
    task = [], Targets.all(y, np.ones_like(y)), LOSSES["squared"]
    found = outputs(X, *task)
    assert_array_equal(outputs(sparse.csr_array(X), *task), found)
    assert_allclose(outputs(X * np.logspace(-9, 9, 100), *task), found, atol=1e-6)
    assert np.mean((found[1] - y)[-500:] ** 2) < 0.2 * y.var()


def test_ids_that_never_recur_do_not_evict_those_that_do():
    rng, n_rows = np.random.default_rng(0), 100_000
    recurs = rng.random(n_rows) < 0.05
    ids = np.where(recurs, rng.integers(20, size=n_rows), 20 + np.arange(n_rows))
    y = (recurs * (-1.0) ** ids)[:, None]
    targets = Targets.all(y, np.ones_like(y))
    found = outputs(1.0 * ids[:, None], [0], targets, LOSSES["squared"])[1]
    assert np.abs(found - y)[recurs][-1000:].max() < 0.1
