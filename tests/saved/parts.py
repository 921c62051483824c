"""What users save besides estimators: modules, skorch nets, checkpoints and results.

Each part has a function that makes it, and one that puts a loaded copy to use and
returns arrays. Parts whose names end in "state_dict" go through ``torch.save``.
"""

from functools import partial

import numpy as np
import torch
from skorch import NeuralNetRegressor
from torch import nn

from sklip.evaluation import compare_ranks, prequential_score
from sklip.lipschitz import constrain
from sklip.nets import MLP, ConvNet, LipschitzConstraint, MaxGain, SGTLayer
from sklip.pacbayes import origin_bound
from tests.discovery import quick
from tests.saved.cases import as_target, fixed_rows


def tensors(n_samples, seed):
    X, signal = fixed_rows(n_samples, seed=seed)
    return torch.from_numpy(X), torch.from_numpy(signal).float()


def train_layer(layer, seeds):
    for seed in seeds:
        X, y = tensors(100, seed)
        (layer.train()(X).sum(dim=1) - y).square().mean().backward()
    return layer


def new_layer(random_state=0):
    options = {"learning_rate": 0.05, "grace_period": 150}
    return SGTLayer(5, 3, random_state=random_state, **options)


def trained_layer():
    return train_layer(new_layer(), range(10))


def use_layer(layer):
    X = tensors(20, 0)[0]
    before = layer.eval()(X)
    return before, train_layer(layer, range(10, 30)).eval()(X), layer.n_leaves_


def use_layer_state(state):
    layer = new_layer(random_state=1)
    layer.load_state_dict(state)
    return use_layer(layer)


def fitted(name, **params):
    # With "auto", the search would decide which layers the saved weights must fit.
    model = quick(name, hidden_layer_sizes=(6,), max_norm=4.0, max_gain=3.0, **params)
    X, signal = fixed_rows(200)
    return model.fit(X, as_target(model, signal))


def part_of(name, attribute):
    return getattr(fitted(name, n_bags=1), attribute)


def use_module(module, shape=(5,)):
    X = fixed_rows(20, np.prod(shape))[0].reshape(20, *shape)
    return [module.eval()(torch.from_numpy(X)).detach()]


def use_module_state(name, state):
    module = fitted(name, random_state=1, n_bags=1).module_
    module.load_state_dict(state)
    return use_module(module)


def use_net(net, *, trains=True):
    X, signal = fixed_rows(64, seed=1)
    outputs = [net.predict_proba(X), [epoch["train_loss"] for epoch in net.history]]
    if trains:
        net.partial_fit(X, np.digitize(-signal, [-0.8, 0.8]), epochs=2)
        outputs.append(net.predict_proba(X))
    return outputs


def seeded(make):
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        return make()


def stock_net(callback):
    module = seeded(lambda: MLP(5, 1, (6,), batch_norm=False))
    options = {"train_split": None, "verbose": 0, "max_epochs": 2, "batch_size": 32}
    X, y = tensors(64, 0)
    return NeuralNetRegressor(module, callbacks=[callback], **options).fit(
        X, y[:, None]
    )


def use_stock_net(net):
    X, y = tensors(64, 1)
    return net.predict(X), net.partial_fit(X, -y[:, None]).predict(X)


def train_under_constraint(checkpoint=None):
    module = seeded(lambda: nn.Linear(5, 4))
    optimizer = torch.optim.SGD(module.parameters(), lr=0.1)
    constraint = constrain(module, optimizer, max_norm=0.5)
    if checkpoint:
        module.load_state_dict(checkpoint["module"])
        constraint.load_state_dict(checkpoint["constraint"])
    X = tensors(64, 0)[0]
    for _ in range(2):
        optimizer.zero_grad()
        (module(X) - X[:, :4]).square().mean().backward()
        optimizer.step()
    return {"module": module.state_dict(), "constraint": constraint.state_dict()}


def prequential_result():
    model = quick("SGTClassifier")
    X, signal = fixed_rows(1200)
    y = as_target(model, signal)
    return prequential_score(model, X, y, chunk_size=100, window=300)


def use_prequential_result(result):
    probabilities = result.estimator.predict_proba(fixed_rows(20)[0])
    summary = result.score, result.n_samples, result.window
    return summary, result.curve_samples, result.curve(*result.scores), probabilities


def use_ranks(result):
    return result.mean_ranks, result.pairwise_p_values, result.critical_difference


PARTS = {
    "SGTLayer": (trained_layer, use_layer),
    "SGTLayer-state_dict": (lambda: trained_layer().state_dict(), use_layer_state),
    "ConvNet": (
        lambda: seeded(lambda: ConvNet((1, 4, 4), 2, channels=(2,))),
        partial(use_module, shape=(1, 4, 4)),
    ),
    "LipschitzConstraint": (lambda: stock_net(LipschitzConstraint(1)), use_stock_net),
    "MaxGain": (lambda: stock_net(MaxGain(0.5)), use_stock_net),
    "Constraint-state_dict": (
        train_under_constraint,
        lambda saved: train_under_constraint(saved)["module"].values(),
    ),
    "PrequentialResult": (prequential_result, use_prequential_result),
    "RankComparison": (
        lambda: compare_ranks({"a": [0.7, 0.8, 0.9], "b": [0.8, 0.7, 0.95]}),
        use_ranks,
    ),
    "Certificate": (lambda: origin_bound([0.3] * 100), lambda one: one[:6]),
    "LCCMLPRegressor-spectral-net_": (
        lambda: fitted("LCCMLPRegressor", spectral_decay=0.01).net_,
        partial(use_net, trains=False),
    ),
}
for name in ("LCCMLPClassifier", "SGTNetwork"):
    PARTS[f"{name}-module_"] = partial(part_of, name, "module_"), use_module
    PARTS[f"{name}-module_-state_dict"] = (
        lambda name=name: part_of(name, "module_").state_dict(),
        partial(use_module_state, name),
    )
PARTS["CertifiedMLPClassifier-module_"] = (
    partial(part_of, "CertifiedMLPClassifier", "module_"),
    use_module,
)
for name in (
    "CertifiedMLPClassifier",
    "LCCMLPClassifier",
    "LCCMLPClassifierCV",
    "MaxGainNetClassifier",
    "SGTNetwork",
    "SVMUpdateMLPClassifier",
):
    # In format 1, an SGT network's net could not be trained outside its estimator.
    use = partial(use_net, trains=name != "SGTNetwork")
    PARTS[f"{name}-net_"] = partial(part_of, name, "net_"), use
