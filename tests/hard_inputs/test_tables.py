"""Raw tables, with categories, times and types that change between chunks."""

import numpy as np
import pandas as pd
from numpy.testing import assert_array_equal
from sklearn.base import clone

from tests.discovery import RAW_TABLES, feed, response
from tests.hard_inputs.tools import each, setup


@each(RAW_TABLES)
def test_categories_are_matched_by_value(name):
    model, X, y = setup(name, 1200)
    words = np.array(["a", "b", "c", "d", "e"])[X[:, 0].astype(int)]
    frame = pd.DataFrame({"word": words, "number": X[:, 1]})
    plain, recoded = clone(model), clone(model)
    for rows, order in [(slice(600), "abcde"), (slice(600, None), "zedcba")]:
        feed(plain, frame[rows], y[rows])
        dtype = pd.CategoricalDtype(list(order))
        feed(recoded, frame[rows].astype({"word": dtype}), y[rows])
    assert_array_equal(response(recoded, frame), response(plain, frame))
    new = pd.DataFrame({"word": ["unseen", None], "number": 1.0})
    assert_array_equal(*response(plain, new))
