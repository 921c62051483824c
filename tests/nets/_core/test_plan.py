"""The loop follows its plan: rows, steps, rates and the stopping rule."""

import numpy as np
import pytest
import torch
from skorch.callbacks import Callback

from sklip.nets._core import ArrayDataset, BagStopping, Plan, Stopping
from tests.nets._core.models import X, small, y

ROWS = ArrayDataset(X.astype(np.float32), y)


def test_a_small_gain_is_kept_but_not_waited_for():
    rule, found = Stopping(2, tol=0.1), []
    for epoch, loss in enumerate((3, 4, 2, 1.95, 2)):
        stops = rule.update(np.array(loss), lambda member, epoch=epoch: epoch)
        found.append((rule.best_weights[0], stops))
    assert found == [(0, False), (0, False), (2, False), (3, False), (3, True)]


def test_each_member_of_a_batch_stops_as_it_would_alone():
    losses = np.array([[3, 4, 5, 1, 1], [5, 4, 3, 4, 4]], dtype=float).T
    rule = Stopping(2)
    stops = [rule.update(row, lambda m, e=e: (m, e)) for e, row in enumerate(losses)]
    assert stops == [False] * 4 + [True]
    assert rule.best_weights == {0: (0, 0), 1: (1, 2)}


@pytest.mark.parametrize(("baseline", "kept"), [(11, 4), (1, 1)])
def test_bags_may_give_back_a_little_of_their_gain(baseline, kept):
    rule, losses = BagStopping(4, baseline), [3, 1, 2, 3, 2, 3]
    stops = [rule.update(np.array(v), lambda _, e=e: e) for e, v in enumerate(losses)]
    assert (rule.best_weights[0], stops) == (kept, [False] * 5 + [kept == 1])


def test_each_step_gets_its_rate_and_an_epoch_may_take_several_passes():
    rates, after = [], []

    class Rates(Callback):
        def on_grad_computed(self, net, **kwargs):
            rates.append(net.optimizer_.param_groups[0]["lr"])

    net = small(learning_rate=0.01, batch_size=100).fit(X, y).net_
    net.callbacks_ = [("rates", Rates())]
    options = {"steps_per_epoch": 3, "after_step": lambda: after.append(len(rates))}
    net.run(Plan(ROWS, None, 2, lambda epoch, step, n: epoch + step / n, **options))
    assert rates == pytest.approx([0.01 * (i // 3 + i / 6) for i in range(6)])
    assert after == [1, 2, 3, 4, 5, 6]


def test_a_run_ends_at_its_best_epoch():
    net = small(max_epochs=1, max_norm=None).fit(X, y).net_
    train, held_out = ROWS.split(0.3, np.random.default_rng(0))
    held_out.y = (held_out.y + 1) % 3  # So that learning raises the loss.
    net.run(Plan(train, held_out, 3, stopping=(rule := Stopping(np.inf))))
    assert net.history[3, "valid_loss"] > rule.best_loss[0]
    assert torch.equal(net.module_[0].weight, rule.best_weights[0]["0.weight"])
