from itertools import product

import numpy as np
import pytest

from sklip._base.decision import (
    best_f1_labels,
    cardinality_cut,
    logits_to_codes,
    logits_to_proba,
    mark_likeliest,
)


def test_f1_rule_picks_the_best_of_all_label_sets():
    proba = np.random.default_rng(0).random((200, 5)) ** 5

    def expected_f1(chosen, p):
        if not any(chosen):
            return np.prod(1 - p)
        return 2 * p[list(chosen)].sum() / (sum(chosen) + p.sum())

    sets = list(product([False, True], repeat=5))
    best = [list(max(sets, key=lambda s, p=p: expected_f1(s, p))) for p in proba]
    assert best_f1_labels(proba).tolist() == best
    assert {0, 1, 2, 3} <= {sum(chosen) for chosen in best}


def test_tied_labels_go_to_the_first():
    chosen = mark_likeliest(np.array([[0.2, 0.7, 0.2, 0.2]]), np.array([2]))
    assert chosen.tolist() == [[True, True, False, False]]


def test_cut_lies_midway():
    assert cardinality_cut([np.array([[0.9, 0.1], [0.6, 0.4]])], 1) == 0.75


@pytest.mark.parametrize("n_levels", [1, 3, 10, 10_000])
def test_cut_admits_as_near_to_the_count_as_ties_allow(n_levels):
    rng = np.random.default_rng(n_levels)
    proba = (rng.integers(n_levels, size=(30, 4)) + 0.5) / n_levels
    possible = np.array([0, *((proba >= value).sum() for value in proba.flat)])
    for count in range(proba.size + 1):
        cut = cardinality_cut(np.array_split(proba, 7), count)
        assert abs((proba >= cut).sum() - count) == np.abs(possible - count).min()
        assert cut not in proba


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_logits_give_probabilities_and_codes(dtype):
    logits = np.array([[0, np.log(3)], [900, -900]], dtype)
    of_classes, of_labels = (logits_to_proba(logits, kind) for kind in (False, True))
    np.testing.assert_allclose(of_classes, [[0.25, 0.75], [1, 0]], atol=1e-6)
    np.testing.assert_allclose(of_labels, [[0.5, 0.75], [1, 0]], atol=1e-6)
    assert 0 < of_labels.min() < of_labels.max() < 1
    assert logits_to_codes(logits, False).tolist() == [1, 0]
    assert logits_to_codes(logits, True).tolist() == [[False, True], [True, False]]
