"""MLkNN against its definition."""

import pytest
from numpy.testing import assert_allclose, assert_array_equal

from sklip import MLkNN
from tests.multilabel import reference


@pytest.mark.parametrize(("k", "s"), [(1, 1.0), (10, 1.0), (4, 0.3)])
def test_mlknn(data, k, s):
    X, y, queries = data
    model = MLkNN(k, smoothing=s, threshold=0.3).fit(X, y)
    expected = reference.mlknn(X, y, queries, k, s)
    assert_allclose(model.predict_proba(queries), expected)
    assert_array_equal(model.predict(queries), expected >= 0.3)
