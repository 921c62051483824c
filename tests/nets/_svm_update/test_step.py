"""One update, against autograd and an explicit SVM."""

import numpy as np
import pytest
import torch

from sklip.nets import MLP
from sklip.nets._svm_update.step import Gradients, Margins, forward, solve_update
from tests.nets._svm_update.weights import flat
from tests.pacbayes.reference import box_qp

KINDS = {
    "ovr": (4, "ovr", torch.tensor([0, 3, 1, 1, 2, 0])),
    "rival": (4, "crammer_singer", torch.tensor([0, 3, 1, 1, 2, 0])),
    "binary": (2, "ovr", torch.tensor([0, 1, 1, 1, 0, 0])),
    "labels": (2, "ovr", torch.tensor([[0, 1], [1, 1], [0, 0]] * 2, dtype=torch.uint8)),
}


def small_problem(kind):
    n_logits, multi_class, targets = KINDS[kind]
    with torch.random.fork_rng(devices=[]):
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
        update.gradients.add_to_layers(update.alpha)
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
