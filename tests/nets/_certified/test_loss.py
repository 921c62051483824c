"""The margin loss, against its formula row by row."""

import math

import pytest
import torch
from torch import nn

from sklip.nets._certified.loss import MarginLoss, distances


@pytest.fixture
def linear():
    rng = torch.Generator().manual_seed(0)
    head = nn.Linear(5, 3, bias=False).requires_grad_(False)
    head.weight.copy_(torch.randn(3, 5, generator=rng))
    return head, torch.randn(8, 5, generator=rng), torch.arange(8) % 3


def test_distances_reach_the_boundaries_of_a_linear_model(linear):
    head, rows, classes = linear
    found = distances(head(rows), classes, head.weight)
    for row, own, lengths in zip(rows, classes, found, strict=True):
        assert lengths[own] == math.inf
        for other in {0, 1, 2} - {int(own)}:
            normal = head.weight[own] - head.weight[other]
            logits = head(row - lengths[other] * normal / normal.norm())
            assert abs(logits[own] - logits[other]) < 1e-3


def test_distances_of_labels_have_the_sign_of_being_right(linear):
    head, rows, _ = linear
    labels = (rows[:, :3] > 0).to(torch.uint8)
    found = distances(head(rows), labels, head.weight)
    assert ((found > 0) == ((head(rows) > 0) == labels)).all()
    expected = head(rows).abs() / head.weight.norm(dim=1)
    torch.testing.assert_close(found.abs(), expected, rtol=1e-3, atol=0)


def test_the_loss_is_weighted_and_blind_to_the_size_of_the_head(linear):
    head, rows, classes = linear
    loss, weights = MarginLoss("classes"), torch.arange(8.0)
    loss.radius, loss.head = 0.5, (head,)
    shortfalls = (0.5 - distances(head(rows), classes, head.weight)) / (0.6 * 0.5)
    expected = (weights * shortfalls.exp().sum(1).log1p()).mean()
    head.weight *= 7
    found = loss(head(rows), classes, weights)
    torch.testing.assert_close(found, expected, rtol=1e-3, atol=0)
    loss.progress, loss.levels_off = 1.0, True
    assert 1.9 < loss.entries(1e3 * head(rows), classes).max() <= 2
