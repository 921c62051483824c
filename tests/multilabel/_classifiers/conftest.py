import pytest

from tests.multilabel.reference import make_data


@pytest.fixture(params=[False, True], ids=["real", "tied"])
def data(request):
    X, y = make_data(70, binary=request.param)
    return X[:50], y[:50], X[48:]
