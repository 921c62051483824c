import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import approx_fprime

from sklip._base.arrays import label_matrix
from sklip.multilabel._embeddings.label_distances import LabelSets
from sklip.multilabel._embeddings.loss import adam_step, pair_loss
from tests.multilabel.reference import make_data, mean_loss


def test_weighted_sets_give_the_loss_and_gradient_of_all_rows():
    _, y = make_data(14, n_labels=3)
    sets = LabelSets(label_matrix(y), "jaccard")
    every = np.arange(len(sets.shares))
    assert len(every) < len(y)
    vectors = np.random.default_rng(0).normal(0, 0.4, (len(every), 2))
    losses, gradient = pair_loss(
        vectors, vectors, sets.distances(every, every), sets.shares
    )

    def of_rows(flat):
        return mean_loss(flat.reshape(-1, 2)[sets.codes], y)

    assert losses @ sets.shares == pytest.approx(of_rows(vectors))
    expected = approx_fprime(vectors.ravel(), of_rows)
    assert_allclose((2 * sets.shares[:, None] * gradient).ravel(), expected, atol=1e-5)


def test_adam_follows_its_equations():
    gradients = np.random.default_rng(0).normal(size=(5, 3))
    values, mean, square = np.zeros((3, 3))
    expected = m = v = 0
    for t, g in enumerate(gradients, 1):
        adam_step(values, g, mean, square, t, 0.1)
        m, v = 0.9 * m + 0.1 * g, 0.999 * v + 0.001 * g**2
        expected -= 0.1 * m / (1 - 0.9**t) / (np.sqrt(v / (1 - 0.999**t)) + 1e-8)
    assert_allclose(values, expected)
