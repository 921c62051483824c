"""The loop follows its plan: rows, steps, rates and the stopping rule."""

import numpy as np
import pytest
import torch
from skorch.callbacks import Callback

from sklip.nets._core import ArrayDataset, BagStopping, Plan, Stopping, WeightAverage
from tests.nets._core.models import X, small, y

ROWS = ArrayDataset(X.astype(np.float32), y)


def test_a_small_gain_is_kept_but_not_waited_for():
    rule, found = Stopping(2, tol=0.1), []
    for epoch, loss in enumerate((3, 4, 2, 1.95, 2)):
        stops = rule.update(loss, lambda epoch=epoch: epoch)
        found.append((rule.best_weights, stops))
    assert found == [(0, False), (0, False), (2, False), (3, False), (3, True)]


@pytest.mark.parametrize(("baseline", "kept"), [(11, 4), (1, 1)])
def test_bags_may_give_back_a_little_of_their_gain(baseline, kept):
    rule, losses = BagStopping(4, baseline), [3, 1, 2, 3, 2, 3]
    stops = [rule.update(v, lambda e=e: e) for e, v in enumerate(losses)]
    assert (rule.best_weights, stops) == (kept, [False] * 5 + [kept == 1])


def test_each_step_gets_its_rate():
    rates = []

    class Rates(Callback):
        def on_grad_computed(self, net, **kwargs):
            rates.append(net.optimizer_.param_groups[0]["lr"])

    net = small(learning_rate=0.01, batch_size=100).fit(X, y).net_
    net.callbacks_ = [("rates", Rates())]
    net.run(Plan(ROWS, None, 2, lambda epoch, step, n: epoch + step / n))
    assert rates == pytest.approx([0.01 * (i // 2 + i / 4) for i in range(4)])


def test_the_module_holds_the_average_between_epochs_and_steps_go_on_unchanged():
    layer, average = torch.nn.Linear(1, 1, bias=False), WeightAverage()
    layer.weight.data.zero_()
    path, expected = [], 0.0
    for _ in range(3):
        for _ in average.around(layer, iter(range(100))):
            path.append(layer.weight.data.add_(1).item())
            expected += max(4 / (len(path) + 3), 0.02) * (len(path) - expected)
        assert layer.weight.item() == pytest.approx(expected, rel=1e-4)
    assert path == pytest.approx(range(1, 301))


def test_a_run_ends_at_its_best_epoch():
    net = small(max_epochs=1, max_norm=np.inf).fit(X, y).net_
    train, held_out = ROWS.split(0.3, np.random.default_rng(0))
    held_out.y = (held_out.y + 1) % 3  # So that learning raises the loss.
    net.run(Plan(train, held_out, 3, stopping=(rule := Stopping(np.inf))))
    assert net.history[3, "valid_loss"] > rule.best_loss
    assert torch.equal(net.module_[0].weight, rule.best_weights["0.weight"])
