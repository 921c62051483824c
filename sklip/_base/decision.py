"""From logits to probabilities and classes, and from probabilities to label sets."""

from collections.abc import Iterable

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import expit, logsumexp, softmax

from sklip._base.params import Real

THRESHOLD = [Real(0, 1, closed="both"), "f1", "cardinality"]
_LOG_TEMPERATURES = np.log([1e-3, 1e2])


def logits_to_proba(logits: np.ndarray, multilabel: bool) -> np.ndarray:
    """Return each row's probability of each class, or of each label being on."""
    if not multilabel:
        return softmax(logits, axis=1)
    limits = np.finfo(logits.dtype)  # scikit-learn wants no label at exactly 0 or 1.
    return expit(logits).clip(limits.tiny, 1 - limits.epsneg)


def logits_to_codes(logits: np.ndarray, multilabel: bool) -> np.ndarray:
    """Return each row's likeliest class, or mark the labels likelier on than off."""
    return logits > 0 if multilabel else logits.argmax(axis=1)


def fit_temperature(
    logits: np.ndarray,
    codes: np.ndarray,
    weights: np.ndarray | None,
    offsets: np.ndarray | float = 0.0,
) -> float:
    """Return the divisor of least log loss, on class positions or a label matrix.

    The `offsets` are added to the logits undivided.
    """
    is_matrix, logits = codes.ndim == 2, logits.astype(np.float64)
    # Platt's smoothed targets keep the optimum finite when no row is misclassified.
    smoothing = 1 / (len(codes) + 2)
    targets = codes if is_matrix else codes[:, None] == np.arange(logits.shape[1])
    n_others = 1 if is_matrix else logits.shape[1] - 1
    right = np.where(targets, 1 - smoothing, smoothing / n_others) * logits
    right = right if is_matrix else right.sum(axis=1, keepdims=True)
    by_row = 1 if weights is None else weights.reshape(len(logits), -1)

    def loss(log_temperature: float) -> float:
        z = offsets + logits * (factor := np.exp(-log_temperature))
        total = np.logaddexp(0, z) if is_matrix else logsumexp(z, 1, keepdims=True)
        return float(((total - factor * right) * by_row).mean())

    best = minimize_scalar(loss, bounds=_LOG_TEMPERATURES, method="bounded")
    return float(np.exp(best.x))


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


def proba_to_codes(proba: np.ndarray, cut: float | str | None) -> np.ndarray:
    """Return each row's likeliest class or, with a `cut` or "f1", mark its labels."""
    if cut is None:
        return proba.argmax(axis=1)
    return best_f1_labels(proba) if cut == "f1" else proba > cut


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
