"""Frozen weights stay as they are, in every net and across a pickle."""

import pickle
import warnings

import pytest
import torch
from skorch.callbacks import Freezer, Unfreezer
from torch import nn

from tests.discovery import feed, sample
from tests.nets._core.models import NETS, TRAINERS, fixed

pytestmark = pytest.mark.filterwarnings("ignore:.*is frozen")


def dense_layers(model):
    return [m for m in model.module_.modules() if isinstance(m, nn.Linear)]


def weights(layer):
    return torch.cat([one.detach().cpu().flatten() for one in layer.parameters()])


@pytest.mark.parametrize("position", [0, -1])
@pytest.mark.parametrize("name", NETS)
def test_a_frozen_layer_stays_while_the_others_learn(name, position):
    model = fixed(name, weight_decay=0.1, decay_per_step=0.1)
    X, y = sample(model)
    layer = dense_layers(feed(model, X, y))[position].requires_grad_(False)
    before = weights(layer), weights(dense_layers(model)[-1 - position])
    tight = {key: 0.1 for key in ("max_norm", "max_gain") if hasattr(model, key)}
    model = pickle.loads(pickle.dumps(model)).set_params(**tight)
    layers = dense_layers(feed(model, X, 2 - y))
    assert torch.equal(weights(layers[position]), before[0])
    assert not torch.equal(weights(layers[-1 - position]), before[1])


@pytest.mark.parametrize("name", TRAINERS)
def test_skorchs_freezer_acts_at_its_epoch_or_as_soon_as_it_joins(name):
    model = fixed(name)
    X, y = sample(model, 40)
    feed(model, X, y).net_.history[-1]["epoch"] = 200  # A stream keeps only 100.
    model.set_params(callbacks=[Freezer("*"), Unfreezer("*", at=203)])
    found = [weights(model.module_)]
    for _ in range(3):
        model = pickle.loads(pickle.dumps(feed(model, X, 2 - y)))
        found.append(weights(model.module_))
    assert [torch.equal(one, found[0]) for one in found] == [True, True, True, False]


@pytest.mark.parametrize("name", ["LCCNetClassifier", "MaxGainNetClassifier"])
def test_only_a_frozen_layer_above_the_limit_warns(name):
    module = nn.Sequential(nn.Linear(5, 5), nn.ReLU(), nn.Linear(5, 3))
    module[0].requires_grad_(False).weight.copy_(2 * torch.eye(5))
    X, y = sample(fixed(name))
    with warnings.catch_warnings(action="error"):
        fixed(name, module=module).fit(X, y)
    with pytest.warns(UserWarning, match="'0'.*frozen.* of 2, above the limit of 1"):
        model = fixed(name, module=module, max_norm=1, max_gain=1).fit(X, y)
    assert torch.equal(weights(model.module_[0]), weights(module[0]))
