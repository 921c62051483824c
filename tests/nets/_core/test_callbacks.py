"""Early stopping, and users' skorch callbacks."""

import pickle
import threading
from collections import Counter

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from skorch.callbacks import (
    Callback,
    Checkpoint,
    EarlyStopping,
    EpochScoring,
    GradientNormClipping,
    LoadInitState,
    LRScheduler,
)

from sklip import (
    SVMUpdateMLPClassifier,
)
from tests.discovery import feed, quick
from tests.nets._core.models import TRAINERS, X, fixed, small, y


def test_a_callback_that_does_nothing_changes_nothing():
    plain, watched = (
        small(weight_decay=0.01, callbacks=c) for c in (None, [Callback()])
    )
    assert_array_equal(*(m.fit(X, y).predict_proba(X) for m in (plain, watched)))


def test_early_stopping_keeps_the_best_epoch():
    noise = np.random.default_rng(0).permutation(y)
    params = {"early_stopping": True, "schedule": "constant", "max_norm": None}
    model = small(max_epochs=50, n_iter_no_change=3, **params).fit(X, noise)
    best = int(np.argmin(model.net_.history[:, "valid_loss"])) + 1
    assert model.n_iter_ == best + 3
    shorter = small(max_epochs=best, **params).fit(X, noise)
    assert_array_equal(model.predict_proba(X), shorter.predict_proba(X))


def test_skorchs_own_callbacks_work(tmp_path):
    stopper = EarlyStopping("accuracy", patience=2, threshold=9, lower_is_better=False)
    callbacks = [
        EpochScoring("accuracy", lower_is_better=False),
        ("auc", EpochScoring("roc_auc", on_train=True, name="auc")),
        EpochScoring("accuracy", name="again", use_caching=False),
        LRScheduler("StepLR", step_size=1, gamma=0.5),
        GradientNormClipping(1.0),
        Checkpoint(dirname=tmp_path),
        stopper,
    ]
    model = small(max_epochs=20, early_stopping=True, callbacks=callbacks)
    history = model.fit(X, np.where(X[:, 0] > 0, "up", "down")).net_.history
    assert history[:, "lr"] == [0.01, 0.005, 0.0025]
    assert history[:, "accuracy"] == history[:, "again"]
    assert history[-1, "auc"] > 0.7
    assert (tmp_path / "params.pt").exists()
    assert stopper.misses_ == 0


def test_callbacks_that_watch_held_out_rows_get_them_and_sit_out_a_stream(tmp_path):
    callbacks = [
        EpochScoring("accuracy", lower_is_better=False),
        Checkpoint("accuracy_best", dirname=tmp_path),
        LRScheduler("ReduceLROnPlateau", monitor="valid_loss"),
        EarlyStopping(patience=1, threshold=0.9, load_best=True),
    ]
    model = small(max_epochs=20, batch_size=20, callbacks=callbacks).fit(X, y)
    assert model.net_.history[:, "train_batch_count"] == [9, 9]
    assert (tmp_path / "params.pt").exists()
    chunk = model.partial_fit(X, y).net_.history[-1]
    assert (chunk["epoch"], chunk["train_batch_count"]) == (3, 10)


def test_a_fit_without_held_out_rows_names_the_callback_that_needs_them():
    with pytest.raises(ValueError, match="EarlyStopping.*early_stopping=True"):
        small(SVMUpdateMLPClassifier, callbacks=[EarlyStopping()]).fit(X, y)


@pytest.mark.parametrize("from_the_start", [False, True])
def test_a_scheduler_leaves_the_rate_of_a_stream_alone(from_the_start):
    callbacks = [LRScheduler("StepLR", step_size=1)]
    model = small(learning_rate=0.02, callbacks=callbacks if from_the_start else None)
    model.fit(X, y).set_params(callbacks=callbacks).partial_fit(X, y).partial_fit(X, y)
    assert model.net_.history[-2:, "lr"] == pytest.approx([0.02 / 4, 0.02 * 4 / 9])


def test_a_checkpoint_pickles_the_net_in_a_verbose_fit_and_in_a_stream(tmp_path):
    saver = Checkpoint(None, f_pickle="net.pkl", dirname=tmp_path)
    model = small(max_norm=None, encode=False, verbose=True, callbacks=[saver])
    model.fit(X, y).partial_fit(X, y)
    saved = pickle.loads((tmp_path / "net.pkl").read_bytes())
    assert_allclose(saved.predict_proba(X), model.predict_proba(X), atol=1e-6)


def test_callbacks_that_cannot_start_are_refused_every_time():
    model = small().fit(X, y).set_params(callbacks=[("a", Callback())] * 2)
    for _ in range(2):
        with pytest.raises(ValueError, match="duplicate"):
            model.partial_fit(X, y)


class CountEpochs(Callback):
    def initialize(self):
        self.count_ = 0
        return self

    def on_epoch_end(self, net, **kwargs):
        self.count_ += 1


@pytest.mark.parametrize(
    "name", ["LCCMLPClassifier", "SGTNetwork", "SVMUpdateMLPClassifier"]
)
def test_callbacks_start_afresh_only_when_the_parameter_changes(name):
    model, counts = feed(quick(name), X, y), []
    for _ in range(2):
        model.set_params(callbacks=[("counter", CountEpochs())])
        for _ in range(2):
            counts.append(dict(feed(model, X, y).net_.callbacks_)["counter"].count_)
    assert counts == [1, 2, 1, 2]


class Decay(Callback):
    """Keeps state of several kinds, some of which cannot be saved."""

    def __init__(self):
        self.steps = 0

    def initialize(self):
        self.rng_, self.seen_ = np.random.default_rng(0), Counter()
        self.lock_ = threading.Lock()
        return self

    def on_epoch_end(self, net, **kwargs):
        with self.lock_:
            self.steps += 1
            self.seen_["epochs"] += 1
        factor = 1 - self.rng_.random() / (self.steps + self.seen_["epochs"])
        next(net.module_.parameters()).detach().mul_(factor)


@pytest.mark.parametrize("name", TRAINERS)
def test_stateful_callbacks_go_on_across_a_pickle_and_a_change(name, tmp_path):
    saver = Checkpoint(None, dirname=tmp_path, f_optimizer=None)
    feed(fixed(name, callbacks=[saver]), X, y)
    model = fixed(name, callbacks=[LoadInitState(saver), ("decay", Decay())])
    loaded = pickle.loads(pickle.dumps(feed(feed(model, X, y), X, y)))
    for one in model, loaded:
        one.set_params(callbacks=[Callback(), *one.callbacks])
        if hasattr(one, "max_norm"):
            one.set_params(max_norm=2)
        assert feed(one, X, y).n_iter_ == 4
    assert_array_equal(loaded.predict_proba(X), model.predict_proba(X))


def test_a_chunk_that_fails_is_not_counted_by_a_callback():
    class Fail(Callback):
        def on_train_end(self, net, **kwargs):
            raise OSError("The disk is full.")

    counter = CountEpochs()
    model = small(callbacks=[counter]).fit(X, y).set_params(callbacks=[counter, Fail()])
    with pytest.raises(OSError, match="disk"):
        model.partial_fit(X, y)
    assert dict(model.net_.callbacks_)["CountEpochs"].count_ == 3
