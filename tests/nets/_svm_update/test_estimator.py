import copy
import pickle

import numpy as np
import pytest
import torch
from sklearn.datasets import load_digits, make_blobs
from skorch.callbacks import Callback

from sklip import SVMUpdateMLPClassifier
from sklip.nets import MLP
from sklip.nets._svm_update.step import Gradients, Margins, forward, solve_update
from tests.pacbayes.reference import box_qp

KINDS = {
    "ovr": (4, "ovr", torch.tensor([0, 3, 1, 1, 2, 0])),
    "rival": (4, "crammer_singer", torch.tensor([0, 3, 1, 1, 2, 0])),
    "binary": (2, "ovr", torch.tensor([0, 1, 1, 1, 0, 0])),
    "labels": (2, "ovr", torch.tensor([[0, 1], [1, 1], [0, 0]] * 2, dtype=torch.uint8)),
}


def small_problem(kind):
    n_logits, multi_class, targets = KINDS[kind]
    with torch.random.fork_rng():
        torch.manual_seed(0)
        module = MLP(5, n_logits, (7, 6), batch_norm=False).double()
        X = 4 * torch.randn(6, 5, dtype=torch.float64)
    layers = [layer for layer in module if isinstance(layer, torch.nn.Linear)]
    with torch.no_grad():
        inputs, logits = forward(layers, X)
    return module, layers, inputs, Margins.of(logits, targets, multi_class)


def autograd_margins(module, X, kind):
    """Return every margin, and its gradient in all the parameters."""
    margins = []
    for logits, target in zip(module(X), KINDS[kind][2], strict=True):
        if kind == "labels":
            margins += [z if on else -z for z, on in zip(logits, target, strict=True)]
        elif kind == "ovr":
            margins += [z if k == target else -z for k, z in enumerate(logits)]
        else:
            rival = max(z for k, z in enumerate(logits) if k != target)
            margins.append(logits[target] - rival)
    parameters = list(module.parameters())
    rows = [torch.autograd.grad(m, parameters, retain_graph=True) for m in margins]
    J = torch.stack([torch.cat([part.ravel() for part in row]) for row in rows])
    return torch.stack(margins).detach().numpy(), J.numpy()


def flat(module):
    return torch.cat([p.detach().ravel() for p in module.parameters()]).numpy()


@pytest.fixture(scope="module")
def digits():
    X, y = load_digits(return_X_y=True)
    return X[::2] / 16, y[::2], X[1::2] / 16, y[1::2]


@pytest.mark.parametrize("kind", KINDS)
def test_gram_identity_matches_autograd(kind):
    module, layers, inputs, margins = small_problem(kind)
    values, J = autograd_margins(module, inputs[0], kind)
    np.testing.assert_allclose(margins.values.ravel(), values)
    kept = np.arange(len(J)) % 3 != 1
    examples, columns = torch.from_numpy(kept).reshape(6, -1).nonzero(as_tuple=True)
    with torch.no_grad():
        directions = margins.directions(examples, columns)
        gram = Gradients(layers, inputs, examples, directions).gram()
    np.testing.assert_allclose(gram, J[kept] @ J[kept].T, atol=1e-10)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("residual", [True, False])
def test_step_and_bound_match_the_explicit_svm(kind, residual):
    module, layers, inputs, margins = small_problem(kind)
    values, J = autograd_margins(module, inputs[0], kind)
    epsilon, C, (size, M) = 0.7, 0.02, margins.values.shape
    b = np.minimum(epsilon, 1 - values) if residual else np.full(len(J), epsilon)
    J, b = J[b > 0], b[b > 0]
    before, costs = flat(module), torch.full_like(margins.values, C)
    with torch.no_grad():
        options = {"epsilon": epsilon, "residual": residual, "seed": 0}
        update = solve_update(layers, inputs, margins, costs, **options)
        update.gradients.add_to(layers, update.alpha)
    step = flat(module) - before
    best = J.T @ box_qp(J @ J.T, b, C)
    assert np.linalg.norm(step - best) < 0.03 * np.linalg.norm(best)

    length, spread = np.linalg.norm(step), np.sqrt((J**2).sum() / M) / (epsilon * size)
    k = next(k for k in range(50) if 1e-3 * 2**k >= length)
    slack = np.maximum(b - J @ step, 0).sum() / (epsilon * size * M)
    confidence = 3 * np.sqrt(np.log(2 * (k + 1) * (k + 2) / 0.01) / (2 * size))
    assert update.bound_term == pytest.approx(length * spread)
    expected = slack + 2e-3 * 2**k * spread + confidence
    assert update.shortfall_bound == pytest.approx(expected)


def test_small_c_is_weighted_gradient_descent_on_the_hinge(digits):
    X, y = digits[0][:20].astype(np.float32), digits[1][:20]
    weights = np.linspace(0.5, 1.5, 20)
    model = SVMUpdateMLPClassifier((8,), C=1e-4, weight_decay=0.01, random_state=0)
    model.partial_fit(X, y, classes=np.arange(10))
    module = copy.deepcopy(model.module_)
    signs = 2 * torch.eye(10)[y] - 1
    hinge = (1 - signs * module(torch.from_numpy(X))).clamp(min=0).sum(dim=1)
    (hinge * torch.from_numpy(weights)).sum().backward()
    model.partial_fit(X, y, sample_weight=weights)
    for old, new in zip(module.parameters(), model.module_.parameters(), strict=True):
        decay = 0.99 if old.ndim == 2 else 1
        expected = decay * (old - 0.5 * 1e-4 * old.grad)
        torch.testing.assert_close(new, expected, atol=2e-7, rtol=0)


class Steps(Callback):
    def __init__(self, log):
        self.log = log

    def on_batch_begin(self, net, **kwargs):
        self.before_ = flat(net.module_)

    def on_batch_end(self, net, **kwargs):
        moved = not np.array_equal(self.before_, flat(net.module_))
        self.log.append({**net.history[-1]["batches"][-1], "moved": moved})


def test_a_high_bound_discards_the_step_and_doubles_the_batch(digits):
    log = []
    model = SVMUpdateMLPClassifier(
        (20,),
        batch_size=8,
        max_batch_size=50,
        doubling_threshold=1e-6,
        shrink=0.5,
        max_epochs=1,
        callbacks=[Steps(log)],
        random_state=0,
    ).fit(digits[0][:800], digits[1][:800])
    assert [step["train_batch_size"] for step in log] == [8, 16, 32] + [50] * 16
    assert [step["C"] for step in log] == [1, 0.5, 0.25] + [0.125] * 16
    assert [step["moved"] for step in log] == [False] * 3 + [True] * 16
    history = model.history_
    assert (history["batch_size"].tolist(), history["C"].tolist()) == ([50], [0.125])
    terms = [step["bound_term"] for step in log[3:]]
    assert history["bound_term"] == pytest.approx([np.mean(terms)])


def test_doublings_survive_saving_in_mid_stream(digits):
    X, y = digits[:2]
    model = SVMUpdateMLPClassifier((20,), random_state=0)
    model.partial_fit(X[:400], y[:400], classes=np.arange(10))
    assert model.history_["C"][-1] < 1
    loaded = pickle.loads(pickle.dumps(model))
    for one in (model, loaded):
        one.partial_fit(X[400:], y[400:]).partial_fit(X[:1], y[:1])
    assert np.array_equal(loaded.decision_function(X), model.decision_function(X))
    np.testing.assert_equal(loaded.history_, model.history_)


@pytest.mark.parametrize(
    "options",
    [{}, {"multi_class": "crammer_singer"}, {"early_stopping": True}],
    ids=str,
)
def test_learns_digits(digits, options):
    model = SVMUpdateMLPClassifier(max_epochs=8, random_state=0, **options)
    assert model.fit(*digits[:2]).score(*digits[2:]) > 0.92
    assert ("valid_loss" in model.history_) == ("early_stopping" in options)


def test_doubling_resists_wrong_labels(digits):
    X, y, X_test, y_test = digits
    rng = np.random.default_rng(0)
    wrong = np.where(
        rng.random(len(y)) < 0.2, (y + rng.integers(1, 10, len(y))) % 10, y
    )
    doubling, fixed = (
        SVMUpdateMLPClassifier(
            doubling_threshold=threshold, max_epochs=15, random_state=0
        )
        .fit(X, wrong)
        .score(X_test, y_test)
        for threshold in (1, None)
    )
    assert doubling > max(0.92, fixed + 0.04)


def test_uniform_targets_keep_pushing_where_residual_ones_stop():
    X, y = make_blobs(60, centers=[[-3, 0], [3, 0]], cluster_std=0.3, random_state=0)
    options = {"learning_rate": 1.0, "max_epochs": 40, "tol": 0, "random_state": 0}
    residual = SVMUpdateMLPClassifier(**options).fit(X, y)
    uniform = SVMUpdateMLPClassifier(targets="uniform", **options).fit(X, y)
    assert residual.n_iter_ < 40
    margins = [(2 * y - 1) * one.decision_function(X) for one in (residual, uniform)]
    assert 0.98 < margins[0].min() < 2 < margins[1].min()


def test_batches_are_capped_by_their_margins():
    X = np.random.default_rng(0).normal(size=(2, 3))
    model = SVMUpdateMLPClassifier((4,), random_state=0)
    model.partial_fit(X, np.arange(2), classes=np.arange(1600))
    assert model.history_["batch_size"].tolist() == [1]
