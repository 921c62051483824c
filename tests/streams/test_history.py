"""The record of the weights."""

import numpy as np

from sklip.streams._history import History


def test_a_long_stream_keeps_a_bounded_even_record():
    history = History.start(1)
    for n_rows in range(512, 3000 * 512, 512):
        history = history.extended(n_rows, np.full((2, 1), n_rows))
    assert 256 <= len(history.n_rows) <= 512
    assert set(np.diff(history.n_rows)) == {8 * 512}
    assert (history.weights[:, 0, 0] == history.n_rows).all()
