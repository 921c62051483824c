"""An SGT network's derivatives, its schedule, its early stopping and its rollback."""

import pickle

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV
from skorch.callbacks import Callback, Checkpoint, LRScheduler

from sklip import SGTNetworkRegressor
from sklip._sgt.forest.layer import LayerForest
from sklip.nets import MLP
from sklip.nets._core.losses import WeightedLoss
from sklip.nets._sgt.trainer import input_curvature, output_curvature
from tests.nets._sgt.models import frame, small


def test_one_bag_learns_all_rows():
    history = small().fit(*frame(1000)).net_.history
    assert ["valid_loss" in epoch for epoch in history] == [False] * 8
    assert sum(history[-1, "batches", :, "train_batch_size"]) == 1000


@pytest.mark.parametrize("n_bags", [1, 3])
def test_trees_get_each_rows_weighted_derivatives(n_bags, monkeypatch):
    seen = []
    monkeypatch.setattr(
        LayerForest, "learn", lambda _, batch, g, h, *others: seen.append((g, h))
    )
    model = small(SGTNetworkRegressor, hidden_layer_sizes=(), second_order=True)
    model.set_params(learning_rate=1e-12, dropout=0, n_bags=n_bags)
    X, y, weights = (
        np.array([[0.0], [1.0]]),
        np.array([-1.0, 1.0]),
        np.array([0.5, 1.5]),
    )
    model.partial_fit(X, y, sample_weight=weights)
    w = model.module_.head[0].weight.detach().numpy()[..., :12].reshape(-1, 1)
    outputs = model.module_.each_bag(torch.tensor(X)).detach().reshape(n_bags, 2)
    targets = (y - model.target_mean_) / model.target_scale_
    residuals = outputs.numpy().repeat(12, axis=0) - targets
    g, h = seen[0]
    order = np.argsort(h[0])
    assert_allclose(h[:, order], np.outer(w**2, weights), rtol=1e-4)
    assert_allclose(g[:, order], w * weights * residuals, rtol=1e-4)


def test_early_stopping_restores_the_best_trees_and_weights():
    class Record(Callback):
        def on_epoch_end(self, net, dataset_valid, **kwargs):
            held_out[:] = dataset_valid.X, dataset_valid.y

    rng, held_out = np.random.default_rng(0), []
    X, y = rng.normal(size=(400, 8)), rng.integers(2, size=400)
    model = small(early_stopping=True, n_iter_no_change=3, callbacks=[Record()])
    model.set_params(max_epochs=40, dropout=0, weight_decay=0, delta=0.2).fit(X, y)
    losses = model.net_.history[:, "valid_loss"]
    assert model.n_iter_ == len(losses) < 40
    final = log_loss(held_out[1], model.predict_proba(held_out[0]))
    assert final == pytest.approx(min(losses), rel=1e-5)


def test_a_checkpoint_gets_held_out_rows_in_every_epoch(tmp_path):
    checkpoint = Checkpoint(dirname=str(tmp_path), f_pickle="net.pkl")
    model = small(max_epochs=4, callbacks=[checkpoint]).fit(*frame(300))
    assert ["valid_loss" in epoch for epoch in model.net_.history] == [True] * 4
    saved = pickle.loads((tmp_path / "net.pkl").read_bytes())
    assert_array_equal(saved.module_.trees.n_leaves_, model.module_.trees.n_leaves_)


def test_a_callback_that_does_nothing_changes_nothing():
    X, y = frame(300)
    plain, watched = (small(callbacks=c).fit(X, y) for c in (None, [Callback()]))
    assert_array_equal(plain.predict_proba(X), watched.predict_proba(X))


def test_a_scheduler_takes_over_the_heads_rate():
    halving = LRScheduler("StepLR", step_size=1, gamma=0.5)
    model = small(max_epochs=4, learning_rate=0.16, callbacks=[halving]).fit(
        *frame(300)
    )
    assert model.net_.optimizer_.param_groups[0]["lr"] == pytest.approx(0.01)


def test_an_interrupted_chunk_leaves_predictions_as_they_were():
    class Interrupt(Callback):
        def on_epoch_end(self, net, **kwargs):
            if len(net.history) == 2 and pending:
                raise pending.pop()

    pending, (X, y) = [KeyboardInterrupt], frame(600)
    model = small(callbacks=[Interrupt()])
    model.partial_fit(X.assign(word=np.nan), y, classes=[False, True])
    before = model.predict_proba(X)
    with pytest.raises(KeyboardInterrupt):
        model.partial_fit(X, ~y)
    assert_array_equal(model.predict_proba(X), before)
    assert not np.allclose(model.partial_fit(X, y).predict_proba(X), before)


def test_ctrl_c_while_the_trees_learn_passes_through_autograd(monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(LayerForest, "learn", interrupt)
    with pytest.raises(KeyboardInterrupt):
        GridSearchCV(small(), {"n_estimators": [2]}, cv=2).fit(*frame(100))


@pytest.mark.parametrize(
    ("kind", "hidden", "n_outputs"),
    [("labels", (), 3), ("values", (), 2), ("values", (1, 1), 1), ("labels", (1,), 3)],
)
def test_second_derivatives_match_autograd_where_no_mixed_ones_arise(
    kind, hidden, n_outputs
):
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        head = MLP(4, n_outputs, hidden, batch_norm=False).double()
        for layer in head[2:-1:2]:
            layer.weight.data.abs_()
        X, y = torch.randn(8, 4).double(), torch.rand(8, n_outputs).round().double()
    loss = WeightedLoss(kind)
    hessian = torch.autograd.functional.hessian(lambda X: 8 * loss(head(X), y), X)
    expected = hessian.reshape(32, 32).diagonal().reshape(8, 4)
    assert expected.any()
    assert expected.all() == (not hidden)  # Some rows meet an inactive ReLU.
    with torch.no_grad():
        assert_allclose(
            input_curvature(head, X, output_curvature(head(X), kind)), expected
        )


def test_softmax_curvature_matches_autograd():
    logits, y = torch.tensor([[0.3, -1.0, 2.0]]).double(), torch.tensor([1])
    loss = WeightedLoss("classes")
    hessian = torch.autograd.functional.hessian(lambda z: loss(z, y), logits)
    assert_allclose(output_curvature(logits, "classes")[0], hessian[0, :, 0].diagonal())
