"""A module's own arguments, a user's loss, and torch datasets."""

import pickle
from functools import partial
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from skorch.callbacks import EpochScoring
from torch import nn
from torch.nn import functional as F
from torch.utils.data import Dataset, IterableDataset, TensorDataset

from sklip import LCCNetClassifier, MaxGainNetClassifier
from sklip.nets._constrained.trainer import ConstrainedNet
from tests.limits import refused

X = np.random.default_rng(0).normal(size=(90, 2, 3)).astype(np.float32)
y = np.digitize(X[:, 0, 0], [-0.5, 0.5])
WEIGHTS = np.linspace(0.1, 3, 90)


class Wide(nn.Sequential):
    def __init__(self, n_outputs, width=4, lambda_=0.0):
        hidden = nn.Linear(6, width), nn.LeakyReLU(lambda_)
        super().__init__(nn.Flatten(), *hidden, nn.Linear(width, n_outputs))


def net(module=Wide, kind=LCCNetClassifier, **params):
    return kind(module, **{"max_epochs": 2, "random_state": 0} | params)


def assert_resumes(model, *chunk):
    loaded = pickle.loads(pickle.dumps(model))
    both = [one.partial_fit(*chunk).predict_proba(X) for one in (model, loaded)]
    assert_array_equal(*both)


@pytest.mark.parametrize("kind", [LCCNetClassifier, MaxGainNetClassifier])
def test_a_modules_arguments_are_parameters(kind):
    model = clone(net(kind=kind, module__width=7)).set_params(module__lambda_=0.5)
    assert "module__width=7" in repr(model)
    assert_resumes(model.fit(X, y), X, y)
    assert model.module_[1].out_features == 7
    assert model.module_[2].negative_slope == model.get_params()["module__lambda_"]
    with pytest.raises(ValueError, match="module__width cannot change"):
        model.set_params(module__width=8).partial_fit(X, y)
    with pytest.raises(TypeError, match="max_epoch"):
        kind(max_epoch=3)


def test_a_search_reaches_the_module_through_a_pipeline():
    model = make_pipeline(net(None, max_epochs=1, crop_padding=1))
    grid = {"lccnetclassifier__module__channels": [(2,), (3,)]}
    search = GridSearchCV(model, grid, cv=2, error_score="raise").fit(X, y)
    (channels,) = search.best_params_.values()
    assert (search.best_estimator_[-1].module_[0].out_channels,) == channels


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"module__depth": 2}, "depth"),
        ({"module": Wide(3), "module__width": 2}, "module__width.*its class, Wide"),
        ({"criterion": "hinge"}, "criterion"),
        ({"criterion": nn.NLLLoss(), "criterion__reduction": "sum"}, "its class"),
        ({"criterion": nn.Bilinear(3, 3, 1)}, "no parameters"),
    ],
)
def test_arguments_that_cannot_be_used_are_refused(params, message):
    with pytest.raises((TypeError, ValueError), match=message):
        net(**params).fit(X, y)


def test_absurd_sizes_are_refused_at_once():
    for key, value in ("crop_padding", 10**6), ("module__channels", (10**6, 10**6)):
        with refused(key.removeprefix("module__")):
            net(None, **{key: value}).fit(X, y)


def row_losses(logits, targets):
    return logits.logsumexp(1) - logits.gather(1, targets[:, None])[:, 0]


def mean_loss(logits, targets):
    return row_losses(logits, targets).mean()


@pytest.mark.parametrize("weights", [None, WEIGHTS])
@pytest.mark.parametrize(
    "criterion", [nn.CrossEntropyLoss, nn.NLLLoss(), F.cross_entropy, row_losses]
)
def test_every_form_of_the_log_loss_trains_as_the_default(criterion, weights):
    model, default = (
        net(criterion=one, solver="sgd", learning_rate=0.1).fit(X, y, weights)
        for one in (criterion, None)
    )
    assert_allclose(model.predict_proba(X), default.predict_proba(X), atol=1e-5)
    assert_resumes(model, X, y)


def test_the_recorded_loss_is_the_users_own_with_its_arguments_and_weights():
    labels = (X[:, 0] > 0).astype(int)
    still = {"learning_rate": 1e-12, "max_norm": None, "batch_size": 90}
    for criterion in nn.HuberLoss, F.huber_loss, partial(nn.HuberLoss):
        model = net(criterion=criterion, criterion__delta=0.01, **still)
        model.set_params(class_weight={0: 1, 1: 3}).fit(X, labels)
        errors = np.abs(model.decision_function(X) - labels)
        losses = np.where(errors < 0.01, errors**2 / 2, 0.01 * (errors - 0.005))
        expected = np.average(losses, weights=1 + 2 * labels)
        assert model.net_.history[-1, "train_loss"] == pytest.approx(expected, 1e-5)


def test_a_loss_that_cannot_be_weighted_is_refused_only_with_weights():
    model = net(criterion=mean_loss).fit(X, y)
    with pytest.raises(ValueError, match="sample_weight.*reduction"):
        model.partial_fit(X, y, sample_weight=WEIGHTS)


class Pairs(Dataset):
    """Counts its reads, and may add noise to them."""

    def __init__(self, inputs=X, noise=0.0):
        self.inputs, self.noise, self.n_reads = inputs, noise, 0

    def __len__(self):
        return len(self.inputs)

    def __getitem__(self, i):
        self.n_reads += 1
        noise = self.noise * torch.randn(()) if self.noise else 0
        return torch.tensor(self.inputs[i]) + noise, int(y[i % len(y)])


class Stream(IterableDataset):
    def __iter__(self):
        return zip(X, y, strict=True)


@pytest.mark.parametrize(
    ("dataset", "targets"),
    [
        (Pairs(), None),
        (Stream(), None),
        (TensorDataset(torch.tensor(X), torch.tensor(y)), None),
        (TensorDataset(torch.tensor(X)), y),
    ],
)
def test_a_dataset_gives_the_model_of_its_arrays(dataset, targets):
    scorer = EpochScoring("accuracy", use_caching=False)
    options = {"early_stopping": True, "calibrate": True, "callbacks": [scorer]}
    weights = WEIGHTS * (np.arange(90) > 5)
    expected = net(**options).fit(X, y, weights).partial_fit(X, y)
    model = net(**options).fit(dataset, targets, weights).partial_fit(dataset, targets)
    assert_array_equal(model.predict_proba(dataset), expected.predict_proba(X))
    assert model.score(dataset, targets) == expected.score(X, y)
    assert_resumes(model, dataset, targets)


def test_a_dataset_is_read_anew_in_each_epoch_under_the_seed(monkeypatch):
    # A net that predicts one class is found out by one more pass.
    monkeypatch.setattr(ConstrainedNet, "warn_if_one_class", Mock())
    state, datasets = torch.get_rng_state(), [Pairs(noise=0.5) for _ in range(2)]
    models = [net(max_epochs=3).fit(dataset) for dataset in datasets]
    assert_array_equal(*(model.predict_proba(X) for model in models))
    assert datasets[0].n_reads // len(X) == 1 + 3
    assert torch.equal(torch.get_rng_state(), state)


def test_a_long_or_empty_dataset_is_predicted_in_order():
    model, rows = net().fit(X, y), np.tile(X, (50, 1, 1))
    assert_allclose(model.predict_proba(Pairs(rows)), model.predict_proba(rows), 1e-6)
    assert model.partial_fit(Pairs(X[:0])).predict_proba(Pairs(X[:0])).shape == (0, 3)


def test_a_search_takes_a_dataset():
    search = GridSearchCV(net(), {"module__width": [2, 5]}, cv=2, error_score="raise")
    expected = clone(search).fit(X, y).cv_results_["mean_test_score"]
    assert_array_equal(search.fit(Pairs(), y).cv_results_["mean_test_score"], expected)
    assert search.fit(Pairs()).predict(Pairs()).shape == y.shape


def test_an_outlying_item_is_left_out():
    rows = X.copy()
    rows[40, 1, 1] = 1e9
    model = net().fit(Pairs(rows))
    expected = net().fit(X, y, np.arange(90) != 40)
    assert_array_equal(model.predict_proba(X), expected.predict_proba(X))


@pytest.mark.parametrize(
    ("dataset", "message"),
    [
        (Pairs([X[0], X[1, :1]]), r"Item 1 .* shape \(1, 3\)"),
        (Pairs(X * [1, 1, np.nan]), "Item 0 .* NaN"),
        (TensorDataset(*[torch.ones(5, 2)] * 3), "Got 3 parts"),
        (TensorDataset(torch.ones(5, 2)), "requires y"),
    ],
)
def test_a_dataset_that_cannot_be_used_says_why(dataset, message):
    with pytest.raises(ValueError, match=message):
        net().fit(dataset)


def test_a_misspelt_module_argument_is_named():
    with pytest.raises(ValueError, match="MLP got an unexpected .* 'width'"):
        LCCNetClassifier(module__width=3).fit(np.eye(4), [0, 1, 0, 1])
