"""From logits to probabilities and classes, and from probabilities to label sets."""

from collections.abc import Iterable

import numpy as np
from scipy.special import expit, softmax

from sklip._base.params import Real

THRESHOLD = [Real(0, 1, closed="both"), "f1", "cardinality"]


def logits_to_proba(logits: np.ndarray, multilabel: bool) -> np.ndarray:
    """Return each row's probability of each class, or of each label being on."""
    if not multilabel:
        return softmax(logits, axis=1)
    limits = np.finfo(logits.dtype)  # scikit-learn wants no label at exactly 0 or 1.
    return expit(logits).clip(limits.tiny, 1 - limits.epsneg)


def logits_to_codes(logits: np.ndarray, multilabel: bool) -> np.ndarray:
    """Return each row's likeliest class, or mark the labels likelier on than off."""
    return logits > 0 if multilabel else logits.argmax(axis=1)


def mark_likeliest(proba: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Mark the `sizes[i]` likeliest labels of row i; ties go to the first label."""
    # Sorting values is many times as fast as a stable argsort.
    last = np.sort(proba, axis=1)[np.arange(len(proba)), -np.maximum(sizes, 1), None]
    above, tied = proba > last, proba == last
    room = sizes - above.sum(axis=1)
    return above | (tied & (tied.cumsum(axis=1, dtype=np.int32) <= room[:, None]))


def best_f1_labels(proba: np.ndarray) -> np.ndarray:
    """Mark the labels that maximise each row's approximate expected F1.

    The top m labels score 2 (sum of their probabilities) / (m + sum of all). The empty
    set scores 1 if it is right and 0 if not, which makes the chance of no label.
    """
    sums = np.sort(proba, axis=1)[:, ::-1].cumsum(axis=1)
    of_top = 2 * sums / (np.arange(1, proba.shape[1] + 1) + sums[:, -1:])
    of_none = np.prod(1 - proba, axis=1)
    sizes = np.where(of_none > of_top.max(axis=1), 0, of_top.argmax(axis=1) + 1)
    return mark_likeliest(proba, sizes)


def cardinality_cut(blocks: Iterable[np.ndarray], count: int) -> float:
    """Return the cut that `count` of the probabilities reach, or as near as ties allow.

    It lies midway between the two values around it.
    """
    # Admitting more than twice the count is further off than admitting nothing.
    keep = 2 * count + 1
    top, floor, total = np.empty(0), -np.inf, 0
    for block in blocks:
        total += block.size
        top = np.concatenate([top, block[block > floor]])
        if len(top) > keep:
            top = np.partition(top, -keep)[-keep:]
            floor = top[0]
    values, repeats = np.unique(top, return_counts=True)
    edges = np.concatenate([[1.0], values[::-1], [0.0]])
    admitted = np.concatenate([[0], repeats[::-1].cumsum()])
    if total > keep:
        admitted = admitted[:-1]  # Some copies of the lowest value were not counted.
    best = np.abs(admitted - count).argmin()
    return float((edges[best] + edges[best + 1]) / 2)
