"""The combiner against explicit Newton steps, and the mix against probabilities."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit, softmax

from sklip.streams._combiner import Combiner, mix
from sklip.streams._targets import Targets
from tests.streams.tools import LOSSES, gradient_and_hessian, random_targets


def newton(outputs, examples, targets, loss, shrinkage):
    """Yield each row's combined outputs, for a memory of 30 rows."""
    a, A, n = np.eye(4)[0], np.zeros((4, 4)), 0
    for i, is_learned in enumerate(targets.is_learned):
        yield a @ outputs[:, i]
        if is_learned:
            F, w = examples[:, n], targets.weight[n, 0]
            g, H = gradient_and_hessian(loss, a @ F, targets.y[n])
            penalty = shrinkage * np.diag(np.diag(w * F @ H @ F.T))
            A = (1 - 1 / 30) * A + w * F @ H @ F.T + penalty
            a = a - np.linalg.solve(A + 20 * np.eye(4), w * F @ g + penalty @ a)
            n += 1


@pytest.mark.parametrize("shrinkage", [0.0, 0.1])
@pytest.mark.parametrize("name", ["softmax", "logistic"])
def test_it_takes_newton_steps(name, shrinkage):
    rng, loss = np.random.default_rng(0), LOSSES[name]
    targets = random_targets(loss, 100, rng)
    outputs, examples = (rng.normal(size=(4, n, 3)) for n in (100, len(targets.y)))
    given = outputs, examples, targets, loss
    found = Combiner.start(loss, 3, 4, 30.0, shrinkage).respond(*given)
    assert_allclose(found, list(newton(*given, shrinkage)), atol=1e-7)


@pytest.mark.parametrize("unit", [1e-30, 1.0, 1e30])
def test_each_real_target_finds_its_least_squares_weights(unit):
    rng, loss = np.random.default_rng(0), LOSSES["squared"]
    outputs, best = rng.normal(size=(3, 4000, 2)), [[0.2, 0.9, -0.1], [0, 0, 1]]
    y = np.einsum("eik,ke->ik", outputs, best) + 0.3 * rng.normal(size=(4000, 2))
    outputs, y = unit * (outputs + 50), np.ascontiguousarray(unit * (y + 50))
    combiner = Combiner.start(loss, 2, 3, 2000.0, 0.0)
    combiner.respond(outputs, outputs, Targets.all(y, np.ones((4000, 1))), loss)
    assert_allclose(combiner.coef[:, 1:], np.array(best)[:, 1:], atol=0.02)
    assert_allclose(combiner.weights(loss), np.mean(best, axis=0), atol=0.02)


@pytest.mark.parametrize("name", LOSSES)
def test_the_mix_is_one_of_probabilities_or_means(name):
    rng = np.random.default_rng(0)
    (first, second), logits = 5 * rng.normal(size=(2, 20, 3)), rng.normal(size=20)
    mean = {"softmax": lambda raw: softmax(raw, axis=1), "logistic": expit}.get(
        name, np.copy
    )
    expected = expit(logits)[:, None] * mean(first) + expit(-logits)[:, None] * mean(
        second
    )
    mix(LOSSES[name].kind, logits, first, second)
    assert_allclose(mean(first), expected)
