"""What every net gets from the base: batches, weights, seeds, streams and callbacks."""

import _thread
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.datasets import make_classification
from sklearn.model_selection import GridSearchCV
from skorch.callbacks import (
    Callback,
    Checkpoint,
    EarlyStopping,
    EpochScoring,
    GradientNormClipping,
    LRScheduler,
)

from sklip import (
    LCCMLPClassifier,
    LCCMLPRegressor,
    MaxGainMLPClassifier,
    SVMUpdateMLPClassifier,
)
from sklip.nets._core.adam import bare_adam_step
from sklip.nets._core.batches import ArrayDataset

X, y = make_classification(200, 6, n_informative=4, n_classes=3, random_state=0)


def small(kind=LCCMLPClassifier, **params):
    defaults = {"hidden_layer_sizes": (16,), "max_epochs": 3, "random_state": 0}
    return kind(**defaults | params)


@pytest.mark.parametrize("n_rows", [1, 7, 100, 101, 299])
def test_batches_hold_each_row_once_and_are_even(n_rows):
    ids = np.arange(n_rows)
    rows = ArrayDataset(ids[:, None].astype(np.float32), ids, ids.astype(np.float32))
    batches = list(rows.batches(100, np.random.default_rng(0)))
    sizes = [len(targets) for _, targets in batches]
    assert max(sizes) <= min(100, min(sizes) + 1)
    assert sorted(torch.cat([targets for _, targets in batches]).tolist()) == list(ids)
    for batch in batches:
        assert batch[0][:, 0].tolist() == batch[1].tolist() == batch.weights.tolist()


def test_held_out_rows_keep_the_class_shares():
    classes = np.repeat([0, 1, 2], [700, 200, 100])
    rows = ArrayDataset(np.arange(1000)[:, None], classes)
    train, held = rows.split(0.1, np.random.default_rng(0))
    assert np.bincount(held.y).tolist() == [70, 20, 10]
    assert sorted([*train.X[:, 0], *held.X[:, 0]]) == list(range(1000))


def test_sparse_rows_are_densified_a_batch_at_a_time(monkeypatch):
    heights, toarray = [], sparse.csr_array.toarray

    def spy(matrix):
        heights.append(matrix.shape[0])
        return toarray(matrix)

    monkeypatch.setattr(sparse.csr_array, "toarray", spy)
    small(batch_size=20).fit(sparse.csr_array(X), y)
    assert max(heights) == 20


def test_rows_of_zero_weight_do_not_reach_batch_norm():
    padded = small().fit(np.r_[X, X + 50], np.r_[y, y], np.repeat([3.0, 0.0], 200))
    assert_array_equal(padded.predict_proba(X), small().fit(X, y).predict_proba(X))


@pytest.mark.parametrize("as_matrix", [False, True])
def test_class_weights_give_the_weighted_base_rate(as_matrix):
    rare = (np.arange(100) < 20).astype(int)
    target = np.c_[rare, rare] if as_matrix else rare
    model = small(class_weight={0: 1, 1: 8}, max_epochs=40, learning_rate=0.1)
    blank = np.zeros((100, 1))
    found = model.set_params(batch_norm=False, batch_size=100).fit(blank, target)
    assert_allclose(found.predict_proba(blank)[:, 1], 160 / 240, atol=0.03)


def test_a_stream_of_single_rows_learns_and_keeps_a_bounded_history():
    model = small(hidden_layer_sizes=(8,), norm=1, max_norm=10, learning_rate=0.01)
    signs = (X[:, 0] > 0).astype(int)
    for i in range(120):
        model.partial_fit(X[[i]], signs[[i]], classes=[0, 1])
    assert model.score(X[120:], signs[120:]) > 0.8
    assert (model.n_iter_, len(model.net_.history)) == (120, 100)
    assert set(model.net_.history[:, "lr"]) == {model.learning_rate}


def test_a_small_chunk_after_fit_keeps_the_batch_size_of_the_fit():
    model = small(max_epochs=1).fit(np.tile(X, (8, 1)), np.tile(y, 8))
    fit, chunk = model.partial_fit(X, y).net_.history
    assert (fit["train_batch_count"], chunk["train_batch_count"]) == (16, 2)
    assert chunk["lr"] < fit["lr"]


@pytest.mark.parametrize("solver", ["adam", "sgd"])
def test_a_saved_stream_goes_on_exactly(solver):
    model = small(dropout=0.2, max_norm=1.5, spectral_decay=0.01, solver=solver)
    loaded = pickle.loads(pickle.dumps(model.fit(X, y)))
    both = [one.partial_fit(X, y).predict_proba(X) for one in (model, loaded)]
    assert_array_equal(*both)


def test_a_model_loads_after_its_parameters_have_changed():
    model = small().fit(X, y)
    model.set_params(hidden_layer_sizes=(3, 3), solver="sgd", device="cuda:99")
    loaded = pickle.loads(pickle.dumps(model))
    assert_array_equal(loaded.predict_proba(X), model.predict_proba(X))


def test_a_chunk_that_overflows_leaves_the_stream_as_it_was():
    model, untouched = (small(dropout=0.1, max_norm=2).fit(X, y) for _ in range(2))
    with pytest.raises(ValueError, match="NaN or infinite.*StandardScaler"):
        model.partial_fit(X * 1e30, y)
    both = [one.partial_fit(X, y).predict_proba(X) for one in (model, untouched)]
    assert_array_equal(*both)


@pytest.mark.parametrize("scale", [1e6, 1e-6])
def test_unscaled_features_warn(scale):
    with pytest.warns(UserWarning, match="scaling"):
        small().fit(X * scale, y)


def test_a_net_too_large_for_memory_is_refused_at_once():
    with pytest.raises(MemoryError, match="GiB.*hidden_layer_sizes"):
        small(hidden_layer_sizes=(10**7, 10**7)).fit(X, y)


def test_fits_in_threads_match_fits_alone_and_leave_torch_as_found():
    def fit(seed):
        return small(dropout=0.3, random_state=seed).fit(X, y).predict_proba(X)

    original = torch.get_num_threads()
    torch.set_num_threads(2)
    try:
        state = torch.get_rng_state()
        with ThreadPoolExecutor(3) as pool:
            together = list(pool.map(fit, range(3)))
        assert_array_equal(together, [fit(seed) for seed in range(3)])
        assert torch.equal(torch.get_rng_state(), state)
        with ThreadPoolExecutor(1) as pool:
            assert pool.submit(torch.get_num_threads).result() == 2
        assert torch.get_num_threads() == 2
    finally:
        torch.set_num_threads(original)


def test_a_callback_that_does_nothing_changes_nothing():
    plain, watched = (
        small(weight_decay=0.01, callbacks=c) for c in (None, [Callback()])
    )
    assert_array_equal(*(m.fit(X, y).predict_proba(X) for m in (plain, watched)))


@pytest.mark.parametrize("kind", [torch.optim.Adam, torch.optim.AdamW])
def test_the_bare_step_equals_the_optimisers_own(kind):
    weights = [torch.arange(5.0, requires_grad=True) for _ in range(2)]
    for weight, step in zip(weights, (bare_adam_step, kind.step), strict=True):
        optimizer = kind([weight], lr=0.1, weight_decay=0.5, fused=True)
        for _ in range(3):
            weight.grad = weight.detach().cos()
            step(optimizer)
    assert torch.equal(*weights)


def test_fit_works_inside_no_grad():
    with torch.no_grad():
        inside = small().fit(X, y)
    assert_array_equal(inside.predict_proba(X), small().fit(X, y).predict_proba(X))


def test_early_stopping_keeps_the_best_epoch():
    noise = np.random.default_rng(0).permutation(y)
    params = {"early_stopping": True, "schedule": "constant", "max_norm": None}
    model = small(max_epochs=50, n_iter_no_change=3, **params).fit(X, noise)
    best = int(np.argmin(model.net_.history[:, "valid_loss"])) + 1
    assert model.n_iter_ == best + 3
    shorter = small(max_epochs=best, **params).fit(X, noise)
    assert_array_equal(model.predict_proba(X), shorter.predict_proba(X))


class Interrupt(Callback):
    def on_epoch_end(self, net, **kwargs):
        _thread.interrupt_main()


def test_ctrl_c_is_not_swallowed():
    model = small(MaxGainMLPClassifier, callbacks=[Interrupt()])
    with pytest.raises(KeyboardInterrupt):
        GridSearchCV(model, {"max_gain": [2, 3]}, cv=2).fit(X, y)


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
def test_a_scheduler_leaves_the_rate_of_a_stream_constant(from_the_start):
    callbacks = [LRScheduler("StepLR", step_size=1)]
    model = small(learning_rate=0.02, callbacks=callbacks if from_the_start else None)
    model.fit(X, y).set_params(callbacks=callbacks).partial_fit(X, y).partial_fit(X, y)
    assert model.net_.history[-2:, "lr"] == [0.02, 0.02]


def test_a_checkpoint_pickles_the_net_in_a_verbose_fit_and_in_a_stream(tmp_path):
    saver = Checkpoint(None, f_pickle="net.pkl", dirname=tmp_path)
    model = small(max_norm=None, verbose=True, callbacks=[saver])
    model.fit(X, y).partial_fit(X, y)
    saved = pickle.loads((tmp_path / "net.pkl").read_bytes())
    assert_allclose(saved.predict_proba(X), model.predict_proba(X), atol=1e-6)


def test_callbacks_that_cannot_start_are_refused_every_time():
    model = small().fit(X, y).set_params(callbacks=[("a", Callback())] * 2)
    for _ in range(2):
        with pytest.raises(ValueError, match="duplicate"):
            model.partial_fit(X, y)


def test_moving_target_moments_leave_the_predictions_in_place():
    targets = X[:, :2] * [1, 100]
    model = small(LCCMLPRegressor, max_norm=None).fit(X, targets)
    before = model.set_params(learning_rate=1e-12).predict(X)
    model.partial_fit(X[:1], [[200, -1e4]])
    assert (model.target_scale_ > 3 * targets.std(axis=0)).all()
    assert_allclose(model.predict(X), before, rtol=1e-3, atol=1e-3)
    before = model.predict(X)
    with pytest.raises(ValueError, match="NaN or infinite"):
        model.partial_fit(X * 1e30, targets * 50)
    assert_array_equal(model.predict(X), before)


def test_a_stream_pools_the_moments_of_its_targets():
    rng = np.random.default_rng(0)
    targets, weights = 1e9 + rng.normal(size=(200, 2)) * [1, 50], rng.random(200)
    model = small(LCCMLPRegressor)
    for rows in np.split(np.arange(200), [1, 3, 90]):
        model.partial_fit(X[rows], targets[rows], weights[rows])
    variance = np.cov(targets.T, aweights=weights, bias=True).diagonal()
    assert_allclose(model.target_mean_, np.average(targets, 0, weights), rtol=1e-14)
    assert_allclose(model.target_scale_, np.sqrt(variance), rtol=1e-6)
    with pytest.raises(ValueError, match="1 targets.*2"):
        model.partial_fit(X, targets[:, 0])
