"""The training loop: streams, failures and interrupts."""

import _thread
import pickle

import pytest
import torch
from numpy.testing import assert_array_equal
from sklearn.model_selection import GridSearchCV
from skorch.callbacks import (
    Callback,
)

from sklip import (
    MaxGainMLPClassifier,
)
from tests.discovery import feed, quick
from tests.nets._core.models import X, small, y


def test_a_stream_of_single_rows_learns_and_keeps_a_bounded_history():
    model = small(hidden_layer_sizes=(8,), norm=1, max_norm=10, learning_rate=0.01)
    signs = (X[:, 0] > 0).astype(int)
    for i in range(120):
        model.partial_fit(X[[i]], signs[[i]], classes=[0, 1])
    assert model.score(X[120:], signs[120:]) > 0.8
    assert (model.n_iter_, len(model.net_.history)) == (120, 100)
    assert model.net_.history[-1, "lr"] == pytest.approx(0.01 * (16 / 120) ** 0.5)


def test_a_chunk_that_overflows_leaves_the_stream_as_it_was():
    model, untouched = (small(dropout=0.1, max_norm=2).fit(X, y) for _ in range(2))
    with pytest.raises(ValueError, match="NaN or infinite.*StandardScaler"):
        model.partial_fit(X * 1e30, y)
    both = [one.partial_fit(X, y).predict_proba(X) for one in (model, untouched)]
    assert_array_equal(*both)


def test_fit_works_inside_no_grad():
    with torch.no_grad():
        inside = small().fit(X, y)
    assert_array_equal(inside.predict_proba(X), small().fit(X, y).predict_proba(X))


class Interrupt(Callback):
    def on_epoch_end(self, net, **kwargs):
        _thread.interrupt_main()


def test_ctrl_c_is_not_swallowed():
    model = small(MaxGainMLPClassifier, callbacks=[Interrupt()])
    with pytest.raises(KeyboardInterrupt):
        GridSearchCV(model, {"max_gain": [2, 3]}, cv=2).fit(X, y)


@pytest.mark.parametrize(
    "name", ["LCCMLPClassifier", "SGTNetwork", "SVMUpdateMLPClassifier"]
)
def test_a_net_trains_by_itself_as_its_estimator_set_it_up(name):
    model = feed(quick(name, batch_size=50, max_batch_size=50, encode=False), X, y)
    for one in (pickle.loads(pickle.dumps(model)), model):
        net = pickle.loads(pickle.dumps(one.net_))
        history = net.partial_fit(X, y, epochs=5).history
        assert history[:, "train_batch_count"] == [4] * 6
        assert history[-1, "train_loss"] < history[0, "train_loss"]
