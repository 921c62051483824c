"""Distances between label sets, against SciPy's."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist

from sklip._base.arrays import label_matrix
from sklip.multilabel._embeddings import label_distances
from sklip.multilabel._embeddings.cells import label_cells
from sklip.multilabel._embeddings.label_distances import LabelSets
from sklip.multilabel._embeddings.loss import pair_loss
from tests.multilabel.reference import jaccard


@pytest.mark.parametrize("max_table", [0, 2048])
@pytest.mark.parametrize("metric", ["jaccard", "dice", "cityblock", jaccard])
def test_label_distances(monkeypatch, metric, max_table):
    monkeypatch.setattr(label_distances, "_MAX_TABLE_SETS", max_table)
    monkeypatch.setattr(label_distances, "_SCALE_SETS", 1)
    y = np.array([[0, 0, 0], [1, 0, 0], [0, 0, 0], [1, 1, 0], [0, 1, 1], [1, 1, 0]])
    sets = LabelSets(label_matrix(y), metric)
    expected = np.nan_to_num(cdist(y, y, jaccard if metric == "jaccard" else metric))
    # Without a table, the sample of one set shows no distance above 1.
    expected = np.minimum(expected / (max(1, expected.max()) if max_table else 1), 1)
    assert_allclose(sets.distances(sets.codes, sets.codes), expected)


def test_sets_are_compared_on_the_labels_that_both_know():
    rng = np.random.default_rng(0)
    unknown = rng.random((40, 5)) < 0.3
    y = (rng.random((40, 5)) < 0.3) & ~unknown
    sets = LabelSets(label_cells(y, unknown), "jaccard")
    found = sets.distances(sets.codes, sets.codes)
    for i, j in np.ndindex(found.shape):
        both = ~(unknown[i] | unknown[j])
        is_telling = both.all() or y[[i, j]][:, both].any()
        expected = jaccard(y[i, both], y[j, both]) if is_telling else np.nan
        assert found[i, j] == pytest.approx(expected, nan_ok=True)
    points = rng.normal(size=(40, 2)) / 3
    losses, gradient = pair_loss(points, points, np.full((40, 40), np.nan), np.ones(40))
    assert not np.c_[losses, gradient].any()
