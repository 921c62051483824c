"""Whether a row follows the last one."""

import numpy as np
import pytest
from scipy.special import expit

from sklip.streams._gate import Gate


def trained(rows, is_categorical):
    """Return the gate's mean answer for next rows, and for rows far ahead."""
    rows, kinds = rows.astype(np.float32), np.array(is_categorical)
    gate = Gate.start(len(kinds))
    points, learns = rows.T.copy(), np.ones(2000, bool)
    following = gate.respond(points, 0, rows[:2000], kinds, learns)
    ahead = gate.respond(points, 2000, rows[2500:], kinds, ~learns[:500])
    return expit(following[1000:]).mean(), expit(ahead).mean()


@pytest.mark.parametrize("is_categorical", [False, True])
def test_a_column_that_runs_on_gives_the_next_row_away(is_categorical):
    rng = np.random.default_rng(0)
    clue = np.arange(3000) // 20 if is_categorical else np.linspace(0, 10, 3000)
    rows = np.c_[clue, rng.normal(size=3000)]
    following, ahead = trained(rows, [is_categorical, False])
    assert following > 0.8
    assert ahead < 0.1


def test_independent_rows_lean_to_the_next_row():
    rows = np.random.default_rng(0).normal(size=(3000, 3))
    assert trained(rows, [False] * 3) == pytest.approx((0.88, 0.88), abs=0.05)
