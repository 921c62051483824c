"""Classifiers around any module."""

import pickle
from functools import partial

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.datasets import load_digits
from skorch.callbacks import EpochScoring
from torch import nn

from sklip import LCCNetClassifier, MaxGainNetClassifier
from sklip.nets import MLP, ConvNet
from tests.nets.architectures import TINY

X, y = load_digits(n_class=3, return_X_y=True)
X, y = X[:120] / 8 - 1, y[:120]
IMAGES = X.reshape(-1, 1, 8, 8)


def fit(module, rows=IMAGES, kind=LCCNetClassifier, **params):
    return kind(module, **{"max_epochs": 1, "random_state": 0} | params).fit(rows, y)


@pytest.mark.parametrize("kind", [LCCNetClassifier, MaxGainNetClassifier])
@pytest.mark.parametrize("name", TINY)
def test_architectures_learn_under_both_regularisers(name, kind):
    recipe = {"solver": "sgd", "learning_rate": 0.05, "schedule": {6: 0.2}}
    model = fit(TINY[name], kind=kind, max_epochs=8, crop_padding=1, **recipe)
    assert model.score(IMAGES, y) > 0.8


@pytest.mark.parametrize("norm", [1, 2, np.inf])
@pytest.mark.parametrize("shape", [(2, 32), (1, 8, 8), (1, 4, 4, 4)])
def test_each_convolutions_explicit_matrix_is_within_the_limit(shape, norm):
    module = partial(ConvNet, channels=(2, 2), hidden_layer_sizes=())
    model = fit(module, X, input_shape=shape, max_norm={"conv": 0.5}, norm=norm)
    inputs, found = torch.zeros(1, *shape, dtype=torch.float64), []
    for layer in model.module_.cpu().double():
        if hasattr(layer, "in_channels"):
            basis = torch.eye(inputs.numel()).double().view(-1, *inputs.shape[1:])
            found.append(
                torch.linalg.matrix_norm(layer(basis).flatten(1).T, norm).item()
            )
        inputs = layer(inputs)
    assert len(found) == 2
    assert 0.25 < max(found) <= 0.5


def test_every_form_of_images_gives_the_same_model():
    expected = fit(TINY["ConvNet"]).predict_proba(IMAGES)
    for rows, shape in [
        (IMAGES[:, 0], None),
        (IMAGES.tolist(), None),
        (torch.tensor(IMAGES), None),
        (X, (1, 8, 8)),
        (sparse.csr_array(X), (1, 8, 8)),
    ]:
        model = fit(TINY["ConvNet"], rows, input_shape=shape)
        assert_array_equal(model.predict_proba(rows), expected)
        assert_array_equal(model.predict_proba(X), expected)


def test_the_module_and_shape_are_inferred():
    assert isinstance(fit(None, X).module_, MLP)
    assert isinstance(fit(None, IMAGES[:, :, :2, :2]).module_, ConvNet)
    assert fit(TINY["VGG"]((1, 8, 8), 3), X).predict(IMAGES).shape == (120,)


def test_channels_last_is_caught():
    colour = np.repeat(IMAGES, 3, axis=1).transpose(0, 2, 3, 1)
    with pytest.raises(ValueError, match="channels first"):
        fit(TINY["ConvNet"], colour, input_shape=(3, 8, 8))
    with pytest.warns(UserWarning, match="moveaxis"):
        fit(TINY["ConvNet"], colour)


@pytest.mark.parametrize(
    ("module", "params", "message"),
    [
        (nn.Linear(64, 2), {}, "each of the 3 classes"),
        (nn.Linear(5, 3), {}, r"cannot take inputs of shape \(64,\)"),
        (None, {"input_shape": (1, 7, 7)}, "does not fit input_shape"),
        (None, {"flip": True}, "Pass input_shape"),
        (ConvNet, {}, "input_shape"),
        (lambda: None, {}, "must return a torch module"),
    ],
)
def test_a_module_that_does_not_suit_the_data_says_why(module, params, message):
    with pytest.raises((ValueError, TypeError), match=message):
        fit(module, X, **params)


class Awkward(nn.Module):
    """Has a lazy layer, a recurrent one, dropout, and writes into a tensor in place."""

    def __init__(self, n_outputs):
        super().__init__()
        self.first, self.rnn = nn.LazyLinear(4), nn.GRU(4, 4, batch_first=True)
        self.last = nn.Linear(4, n_outputs)

    def forward(self, x):
        states = self.rnn(nn.functional.dropout(self.first(x), 0.2, self.training))[0]
        logits = torch.zeros(len(x), self.last.out_features)
        logits[:] = self.last(states[:, -1])
        return logits


def test_a_users_module_predicts_what_it_computes_and_resumes_exactly():
    rows = IMAGES[:, 0].astype(np.float32)
    model = fit(Awkward, rows, max_norm=1, device="cpu")
    expected = model.module_(torch.tensor(rows)).detach()
    assert_allclose(model.decision_function(rows), expected, atol=1e-6)
    loaded = pickle.loads(pickle.dumps(model))
    assert_array_equal(
        *(m.partial_fit(rows, y).predict_proba(rows) for m in (model, loaded))
    )


class RandomFeatures(nn.Linear):
    def __init__(self):
        super().__init__(8, 3)
        self.register_buffer("directions", torch.randn(64, 8), persistent=False)

    def forward(self, x):
        return super().forward((x @ self.directions).sin())


def test_random_tensors_outside_the_state_dict_survive_saving():
    model = fit(RandomFeatures, X, random_state=None)
    loaded = pickle.loads(pickle.dumps(model))
    assert_array_equal(loaded.predict_proba(X), model.predict_proba(X))


def test_an_instance_with_lazy_layers_trains_and_stays_lazy():
    layers = nn.LazyConv1d(2, 3), nn.LazyBatchNorm1d(), nn.Flatten(), nn.LazyLinear(3)
    model = fit(nn.Sequential(*layers), IMAGES[:, 0], max_norm=0.5)
    assert model.lipschitz_bound() <= 0.5**3 * (1 + 1e-6)
    assert layers[1].has_uninitialized_params()


def test_scoring_callbacks_predict_from_flat_rows():
    callbacks = [
        EpochScoring("accuracy", name=str(cached), use_caching=cached)
        for cached in (False, True)
    ]
    epoch = fit(TINY["ConvNet"], callbacks=callbacks).net_.history[-1]
    assert epoch["False"] == epoch["True"]


def test_a_convnet_too_large_for_memory_is_refused_at_once():
    with pytest.raises(MemoryError, match="GiB"):
        fit(partial(ConvNet, channels=(10**6, 10**6)))


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_a_convnet_resumes_exactly_and_its_template_is_untouched(layout):
    module = TINY["ConvNet"]((1, 8, 8), 3).to(memory_format=layout)
    before = module[0].weight.clone()
    model = fit(module, max_norm=1, crop_padding=1, flip=True)
    loaded = pickle.loads(pickle.dumps(model))
    assert_array_equal(*(m.partial_fit(X, y).predict_proba(X) for m in (model, loaded)))
    assert torch.equal(module[0].weight, before)
