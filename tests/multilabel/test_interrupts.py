"""Ctrl-C must arrive as KeyboardInterrupt: a grid search swallows any Exception."""

import signal

import pytest

from sklip import ECCkNN, JaccardEmbedding, MLkNN
from tests.multilabel.reference import make_data


@pytest.fixture
def press_ctrl_c_after():
    if not hasattr(signal, "setitimer"):
        pytest.skip("needs interval timers")
    handler = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    yield lambda seconds: signal.setitimer(signal.ITIMER_VIRTUAL, seconds)
    signal.setitimer(signal.ITIMER_VIRTUAL, 0)
    signal.signal(signal.SIGVTALRM, handler)


@pytest.mark.parametrize(
    "model",
    [
        MLkNN(200),
        MLkNN(200, metric="manhattan"),
        ECCkNN(threshold="cardinality"),
        JaccardEmbedding("linear", 2),
        JaccardEmbedding(n_components=2, n_estimators=1),
    ],
)
def test_an_interrupted_fit_says_so_and_keeps_the_model(model, press_ctrl_c_after):
    X, y = make_data(2500, n_features=30, n_labels=30)
    before = vars(model.fit(X[:201], y[:201, :2])).copy()

    def fit_for(seconds):
        press_ctrl_c_after(seconds)
        model.fit(X, y)

    for milliseconds in range(2, 32, 3):
        with pytest.raises(KeyboardInterrupt):
            fit_for(milliseconds / 1000)
        assert all(getattr(model, name) is value for name, value in before.items())
