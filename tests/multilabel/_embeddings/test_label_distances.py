"""Distances between label sets, against SciPy's."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist

from sklip._base.arrays import label_matrix
from sklip.multilabel._embeddings import label_distances
from sklip.multilabel._embeddings.label_distances import LabelSets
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
