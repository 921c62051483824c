"""How unknown cells and late labels are read from `y`."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse

from sklip._base.arrays import to_dense
from sklip._input.targets import (
    SklipClassifierMixin,
    SklipRegressorMixin,
    add_labels,
    read_y,
)

ROWS = [[1, None], [None, 0], [0, 1]]
FLOATS = np.array(ROWS, float)
FORMS = {
    "floats": FLOATS,
    "lists": ROWS,
    "sparse": sparse.coo_matrix(FLOATS),
    "pandas": pd.DataFrame(ROWS, dtype="Int8"),
    "booleans": pd.DataFrame(FLOATS).astype("boolean"),
    "polars": pl.DataFrame(ROWS, orient="row"),
    "polars booleans": pl.DataFrame(ROWS, orient="row").cast(pl.Boolean),
}


@pytest.mark.parametrize("form", FORMS)
def test_each_kind_of_gap_is_an_unknown_cell(form):
    y, unknown = read_y(SimpleNamespace(), FORMS[form], reset=True, is_whole=True)
    assert y.dtype.kind in "biuf"
    assert to_dense(y).tolist() == [[1, 0], [0, 0], [0, 1]]
    assert np.array_equal(to_dense(unknown), np.isnan(FLOATS))


@pytest.mark.parametrize("form", ["floats", "sparse"])
def test_a_column_that_is_known_only_at_weight_zero_is_never_known(form):
    with pytest.raises(ValueError, match="Column 1 of y is never known"):
        read_y(SimpleNamespace(), FORMS[form], [1, 0, 0], reset=True, is_whole=True)


def test_late_labels_go_by_name_or_at_the_end():
    model = SimpleNamespace(classes_=np.tile([0, 1], (2, 1)))
    assert add_labels(model, np.zeros((1, 2))) is None
    assert add_labels(model, [[0, 0, 1]]).tolist() == [0, 1]
    model.label_names_in_ = np.array([*"abc"], object)
    with pytest.raises(ValueError, match="pass a frame that names them all"):
        add_labels(model, np.zeros((1, 4)))
    assert add_labels(model, pd.DataFrame(columns=[*"cdab"])).tolist() == [2, 3, 0]
    assert model.label_names_in_.tolist() == [*"cdab"]
    assert model.classes_.tolist() == [[0, 1]] * 4


def test_scores_leave_out_unknown_cells():
    model, nan = SimpleNamespace(predict=np.array), np.nan
    y = [[1, nan], [nan, nan], [0, 1], [nan, 0]]
    assert SklipClassifierMixin.score(model, [[1, 1]] * 4, y, [1, 5, 1, 2]) == 1 / 4
    y = [[0, 0], [2, nan], [nan, 4]]
    assert (
        SklipRegressorMixin.score(model, [[0, 1], [1, 9], [9, 4]], y)
        == (1 / 2 + 7 / 8) / 2
    )
