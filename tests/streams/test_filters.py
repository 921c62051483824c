"""The linear filters against the textbook's matrices."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from sklip.streams._filters import PROCESS_NOISE, Filters
from sklip.streams._scaling import Scaling
from tests.streams.tools import LOSSES, gradient_and_hessian, random_targets


def table(rng, n_rows=80):
    """Return a number, a number with gaps and a category, and their design matrix."""
    Z = np.c_[rng.normal(size=(n_rows, 2)), rng.integers(3, size=n_rows)]
    Z[::4, 1] = Z[::7, 2] = np.nan
    indicators = np.c_[np.isnan(Z[:, 1]), Z[:, 2:] == np.arange(3)]
    return Z, np.c_[np.ones(n_rows), np.nan_to_num(Z[:, :2]), indicators]


def information_filter(design, targets, loss, noise):
    """Yield each row's outputs. The covariance comes from inverting the information."""
    coef, P = np.zeros((3, design.shape[1])), np.eye(design.shape[1])
    learned = zip(targets.y, targets.weight[:, 0], strict=True)
    for z, is_learned in zip(design, targets.is_learned, strict=True):
        yield coef @ z
        if is_learned:
            y, w = next(learned)
            g, H = gradient_and_hessian(loss, coef @ z, y)
            h = max(np.trace(H) / (2 if loss == LOSSES["softmax"] else 3), 0.02)
            P = np.linalg.inv(np.linalg.inv(P) + w * h * np.outer(z, z))
            coef = coef - w * np.outer(g, P @ z)
            P = P + noise * np.diag(np.diag(P) < 1 - 1e-12)


@pytest.mark.parametrize("loss", LOSSES.values(), ids=LOSSES)
def test_the_filters_equal_an_information_filter(loss):
    rng = np.random.default_rng(0)
    (Z, design), targets = table(rng), random_targets(loss, 80, rng)
    filters = Filters.start(Scaling.fit(np.arange(3), Z, [2]), Z, 3)
    filters.respond(Z, targets, loss, np.ones(3), found := np.empty((3, 80, 3)))
    for outputs, noise in zip(found, PROCESS_NOISE, strict=True):
        expected = list(information_filter(design, targets, loss, noise))
        assert_allclose(outputs, expected, atol=1e-9)


def test_what_is_known_of_a_term_outlasts_a_new_choice_of_columns():
    rng = np.random.default_rng(0)
    Z, loss = rng.normal(size=(50, 2)), LOSSES["squared"]
    old, new = (
        Filters.start(Scaling.fit(np.array(columns), Z, []), Z, 3)
        for columns in ([4, 7], [7, 9])
    )
    old.respond(
        Z, random_targets(loss, 50, rng), loss, np.ones(3), np.empty((3, 50, 3))
    )
    new = new.resumed(old)
    assert_allclose(new.coef, old.coef[..., [0, 2, 0]] * [1, 1, 0])
    assert_allclose(new.covariance[:, :2, :2], old.covariance[:, ::2, ::2])
    assert_allclose(new.covariance[:, 2], [[0, 0, 1]] * 3)
