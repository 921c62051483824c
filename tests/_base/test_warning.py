"""A net's warning points at the user's line."""

import pytest
from sklearn.pipeline import make_pipeline

from sklip import SGTClassifier
from tests.nets._core.models import X, small, y


@pytest.mark.parametrize("wrap", [lambda model: model, make_pipeline])
def test_a_warning_names_the_file_that_called_fit(wrap):
    with pytest.warns(UserWarning, match="feature scaling") as caught:
        wrap(small(max_epochs=1)).fit(1e6 * X, y)
    assert {one.filename for one in caught} == {__file__}


def test_the_reader_warns_at_the_users_line():
    rows = [{"day": f"2024-01-{day:02}"} for day in range(1, 21)]
    with pytest.warns(UserWarning, match="'soon' is not one") as caught:
        SGTClassifier().partial_fit([*rows, {"day": "soon"}], [0, 1, 1] * 7, [0, 1])
    assert {one.filename for one in caught} == {__file__}
