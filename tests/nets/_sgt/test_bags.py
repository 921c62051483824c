"""The bags of an SGT network."""

import pickle

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.metrics import log_loss
from skorch.callbacks import Callback, EpochScoring

from sklip import SGTNetwork, SGTNetworkRegressor
from sklip.nets import MLP
from tests.nets._sgt.models import frame, small

NOISE = np.random.default_rng(0).normal(size=(300, 8))
COINS = np.random.default_rng(1).integers(2, size=300)


def fit_and_rows(model, *args, **kwargs):
    """Fit `model`, and return its training rows and its out-of-bag rows."""

    class Record(Callback):
        def on_epoch_end(self, net, dataset_train, dataset_valid, **kwargs):
            rows[:] = dataset_train, dataset_valid

    rows = []
    model.set_params(callbacks=[Record()]).fit(*args, **kwargs)
    return rows


def test_auto_gives_bags_to_a_fit_and_fewer_to_a_large_one():
    model = small(n_bags="auto", n_estimators=2, max_epochs=1, batch_size=5000)
    assert (
        clone(model).fit(np.arange(40_000)[:, None], [0, 1] * 20_000).module_.n_bags
        == 2
    )
    assert clone(model).partial_fit(*frame(99), classes=[0, 1]).module_.n_bags == 1
    assert model.fit(*frame(99)).partial_fit(*frame(99)).module_.n_bags == 6
    with pytest.raises(ValueError, match="n_bags cannot change.*6.*now 2"):
        model.set_params(n_bags=2).partial_fit(*frame(99))


def test_the_logits_are_the_mean_of_separate_networks():
    model = small(n_bags=3, passthrough=False).fit(NOISE, np.arange(300) % 4)
    trees, logits = model.module_.trees(torch.tensor(NOISE)), []
    for bag, own in enumerate(trees.split(12, dim=1)):
        with torch.random.fork_rng(devices=[]):
            head = MLP(12, 4, (16,), batch_norm=False)
        stacked = model.module_.head.state_dict()
        head.load_state_dict({name: one[bag] for name, one in stacked.items()})
        logits.append((head(own) + model.module_.offset).detach())
    assert_allclose(model.decision_function(NOISE), np.mean(logits, 0), atol=1e-6)
    assert_array_equal(model.transform(NOISE), trees[:, :12])


@pytest.mark.parametrize("second_order", [False, True])
def test_a_bag_does_not_learn_the_rows_that_it_holds_out(second_order):
    model = small(n_bags=5, max_epochs=30, early_stopping=False, delta=0.3)
    model.set_params(dropout=0, weight_decay=0, second_order=second_order)
    _, rows = fit_and_rows(model, NOISE, COINS)
    logits = model.net_.held_out_outputs(rows)
    assert len(rows) == 300
    assert (logits.argmax(axis=1) == rows.y).mean() < 0.58
    assert model.score(NOISE, COINS) > 0.75
    found = log_loss(rows.y, torch.tensor(logits).double().softmax(dim=1))
    assert found == pytest.approx(model.net_.history[-1, "valid_loss"], rel=1e-5)
    # The temperature takes back the confidence that the bags have learned from noise.
    assert np.abs(model.predict_proba(-NOISE) - 0.5).mean() < 0.05
    fitted = model.temperature_
    share = 0.5 * 0.5**2  # Half of the rows are new, and get a quarter of the rate.
    model.partial_fit(-NOISE, COINS)
    assert model.temperature_ == pytest.approx(fitted ** (1 - share))


def test_scoring_callbacks_see_out_of_bag_predictions():
    scorer = EpochScoring("neg_log_loss", name="score")
    model = small(n_bags=3, max_epochs=2, callbacks=[scorer]).fit(NOISE, COINS)
    last = model.net_.history[-1]
    assert -last["score"] == pytest.approx(last["valid_loss"], rel=1e-5)


def test_a_group_is_held_out_whole_and_a_sole_group_never():
    model, groups = small(n_bags=6, max_epochs=1), np.arange(300) // 10
    rows, _ = fit_and_rows(model, NOISE, COINS, groups=groups)
    assert_array_equal(np.ptp(rows.bags.reshape(30, 10), axis=1), 0)
    assert set(rows.bags) == set(range(6))
    assert fit_and_rows(model, NOISE, COINS, groups=0 * groups)[1] is None


def test_twenty_rows_with_a_class_of_two():
    y = np.repeat([0, 1, 2], [9, 9, 2])
    X = 5 * y[:, None] + NOISE[:20, :3] / 2
    assert SGTNetwork(random_state=0).fit(X, y).score(X, y) >= 0.9


@pytest.mark.parametrize("as_matrix", [False, True])
def test_class_weights_give_the_weighted_base_rate(as_matrix):
    rare = (np.arange(300) < 60).astype(int)
    model = small(n_bags=3, class_weight={0: 1, 1: 8}, second_order=True)
    model.fit(NOISE, np.c_[rare, rare] if as_matrix else rare)
    assert model.predict_proba(-NOISE)[:, 1].mean() == pytest.approx(2 / 3, abs=0.06)


@pytest.mark.parametrize("kind", [SGTNetwork, SGTNetworkRegressor])
def test_threads_change_nothing_and_the_memory_is_shared(kind):
    X, y = frame(1000)
    options = {"n_bags": 6, "max_epochs": 2, "batch_size": 500, "max_memory_mb": 0.5}
    models = [small(kind, n_jobs=n, **options).fit(X, y) for n in (1, 2)]
    assert_array_equal(*(one.partial_fit(X, y).transform(X) for one in models))
    assert 0.4e6 < models[1].module_.trees._trees.forest.nbytes <= 0.5e6


def test_bags_learn_on_a_gpu_as_on_the_cpu(cuda):
    options = {"n_bags": 3, "max_epochs": 2, "second_order": True}
    models = [small(device=device, **options) for device in ("cpu", "cuda")]
    found = [one.fit(NOISE, COINS, 1 + COINS).predict_proba(NOISE) for one in models]
    assert_allclose(*found, atol=1e-3)


def test_a_stream_goes_on_from_the_bags_and_adds_a_class():
    def rows(n_classes, seed):
        rng = np.random.default_rng(seed)
        y = rng.integers(n_classes, size=600)
        return 2.5 * np.eye(4)[y] + rng.normal(size=(600, 4)), y

    # As many bags as classes, so that only the shapes' change tells the two apart.
    model, (X, y) = small(n_bags=3).fit(*rows(3, 0)), rows(3, 1)
    before = log_loss(y, model.predict_proba(X))
    model.partial_fit(*rows(3, 2))
    old = model.predict_proba(X)
    assert log_loss(y, old) < 1.03 * before
    model.partial_fit(X[:1], y[:1], classes=range(4), sample_weight=[0])
    kept = model.predict_proba(X)[:, :3]
    assert_allclose(kept / kept.sum(axis=1, keepdims=True), old, atol=1e-6)
    loaded = pickle.loads(pickle.dumps(model))
    for seed in range(3, 13):
        model.partial_fit(*rows(4, seed)), loaded.partial_fit(*rows(4, seed))
    assert_array_equal(loaded.predict_proba(X), model.predict_proba(X))
    assert model.score(*rows(4, 99)) > 0.85
