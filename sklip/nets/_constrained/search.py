"""Cross-validating limits: which ones to try, and their scores on each fold."""

import copy
import math
from collections.abc import Iterator
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
import torch
from sklearn.metrics import pairwise_distances
from sklearn.model_selection import KFold, StratifiedKFold, check_cv

from sklip._base.arrays import to_dense
from sklip._base.params import check_int
from sklip._input.labels import encode_labels
from sklip.lipschitz import layer_bounds
from sklip.lipschitz._layers import weighted_layers
from sklip.nets._constrained.auto import CHOICES
from sklip.nets._constrained.lcc import LCCMLPClassifier
from sklip.nets._constrained.stack import train_stack
from sklip.nets._core import ArrayDataset, WeightedLoss

Fold = tuple[np.ndarray, np.ndarray]

DEFAULT_FOLDS = 3
_PILOT_SHARE_OF_EPOCHS = 0.25
_SAMPLE_ROWS = 300
_SAMPLE_VALUES = 10_000_000
_METRICS = {1: "manhattan", 2: "euclidean", math.inf: "chebyshev"}
# The least change of the logits between two rows that tells their classes apart.
_LOGIT_GAP = 4.0
_NARROWEST_RANGE = 4.0


class Labelled(NamedTuple):
    """Checked rows and labels, which may lack some of the `classes`."""

    X: Any
    y: np.ndarray
    weights: np.ndarray
    classes: np.ndarray

    def take(self, rows: np.ndarray) -> "Labelled":
        return Labelled(self.X[rows], self.y[rows], self.weights[rows], self.classes)


def make_folds(
    cv: Any,
    data: Labelled,
    groups: Any,
    seed: int,
    *,
    is_wild: np.ndarray,
    is_untested: np.ndarray,
) -> list[Fold]:
    """Return the splits of `cv` that have rows of some weight on both sides.

    A wild row is on neither side, since its logits would decide every mean.
    """
    rows, is_tested = np.arange(len(data.y)), ~(is_wild | is_untested)
    if cv is None or isinstance(cv, Integral):
        if groups is not None:
            raise ValueError("groups needs a splitter for cv, such as GroupKFold(3).")
        n_folds = check_int("cv", DEFAULT_FOLDS if cv is None else cv, 2)
        kind = KFold if data.y.ndim == 2 else StratifiedKFold
        rows = rows[data.weights > 0]  # The others must not shift the folds.
        splits = kind(n_folds, shuffle=True, random_state=seed).split(
            rows, data.y[rows]
        )
    else:
        splits = check_cv(cv).split(data.X, data.y, groups)
    folds = [(rows[train], rows[test]) for train, test in splits]
    folds = [(train[~is_wild[train]], test[is_tested[test]]) for train, test in folds]
    folds = [fold for fold in folds if all(data.weights[part].any() for part in fold)]
    if not folds:
        raise ValueError("cv gave no split with weighted rows on both of its sides.")
    return folds


def score_fold(
    template: LCCMLPClassifier,
    limits: list[float],
    scorer: Any,
    data: Labelled,
    fold: Fold,
) -> tuple[list[float], list[np.ndarray]]:
    """Return each limit's score and logits on the fold's test rows."""
    X, y, weights, _ = data.take(fold[1])
    weighted = {} if (weights == 1).all() else {"sample_weight": weights}
    scores, logits = [], []
    for model in _fit_together(template, limits, data.take(fold[0])):
        scores.append(float(scorer(model, X, y, **weighted)))
        logits.append(model._fitted().outputs(X).astype(np.float32))
    return scores, logits


def negative_loss(
    model: LCCMLPClassifier, X: Any, y: np.ndarray, sample_weight: Any = None
) -> float:
    """Score by the loss of training, which also takes folds that lack a class."""
    codes, weights = model._encode(y, sample_weight, streaming=False)
    arrays = model._fitted().outputs(X), codes, weights / (weights.mean() or 1)
    tensors = (torch.tensor(array, device="cpu") for array in arrays)
    return -WeightedLoss(model._target_kind)(*tensors).item()


def search_fold(
    template: LCCMLPClassifier, data: Labelled, fold: Fold, seed: int
) -> tuple[float, dict[str, Any]]:
    """Run the search behind ``max_norm="auto"``; return its limit and attributes."""
    model, train = _begin_fit(template, data.take(fold[0]))
    held_out = _as_dataset(model, data.take(fold[1]))
    limit = model._search_limit(train, held_out, seed)
    found = {"limit_search_", *CHOICES}.intersection(vars(model))
    return limit, {key: getattr(model, key) for key in sorted(found)}


def _begin_fit(
    template: LCCMLPClassifier, data: Labelled
) -> tuple[LCCMLPClassifier, ArrayDataset]:
    """Return a copy of `template` that has read the rows, and has no net yet."""
    model = copy.copy(template)
    model._reset()
    model.n_features_in_, model.classes_ = data.X.shape[1], data.classes
    return model, _as_dataset(model, data)


def _as_dataset(model: LCCMLPClassifier, data: Labelled) -> ArrayDataset:
    codes, weights = model._encode(data.y, data.weights, streaming=False)
    return model._make_dataset(data.X, codes, weights)


def _fit_together(
    template: LCCMLPClassifier, limits: list[float], data: Labelled
) -> Iterator[LCCMLPClassifier]:
    """Yield what `template` would be if it were fitted with each limit."""
    start, rows = _begin_fit(template, data)
    attributes = dict(vars(start))
    start._provide_net(rows.device)
    start.net_.configure(start._settings(streaming=False))
    stack = train_stack(start.net_, start.solver, rows, limits, start.norm)
    for index, limit in enumerate(limits):
        model = LCCMLPClassifier()  # Quicker than a deep copy of `start`.
        model.__dict__.update(attributes, max_norm=limit, n_iter_=len(stack.history))
        model._choose(rows, streaming=False)
        model._provide_net(rows.device)
        model.module_.load_state_dict(stack.module_.state_of(index))
        yield model


def limit_grid(template: LCCMLPClassifier, data: Labelled, size: Any) -> list[float]:
    """Return limits in geometric steps, from barely enough to no longer binding.

    Below the lowest, even the product of the layers' norms cannot tell a row from its
    nearest of another class. The highest is the largest norm in a briefly trained net.
    """
    epochs = math.ceil(_PILOT_SHARE_OF_EPOCHS * template.max_epochs)
    pilot = copy.copy(template).set_params(max_epochs=epochs)
    (free,) = _fit_together(pilot, [math.inf], data)
    bounds = layer_bounds(free.module_, free.n_features_in_, free.norm)
    norms = [bounds[name] for name, _, _ in weighted_layers(free.module_)]
    codes: Any = encode_labels(data.y, data.classes)
    rng = np.random.default_rng(template.random_state)
    distance = _class_distance(data.X, codes, free.norm, rng)
    low = (_LOGIT_GAP / distance) ** (1 / len(norms))
    grid = np.geomspace(low, max(*norms, _NARROWEST_RANGE * low), size + 1)[1:]
    return [float(f"{limit:.3g}") for limit in grid]


def _class_distance(
    X: Any, codes: np.ndarray, norm: float, rng: np.random.Generator
) -> float:
    """Return a sample's median distance to the nearest row labelled otherwise."""
    size = min(len(codes), _SAMPLE_ROWS, max(_SAMPLE_VALUES // X.shape[1], 20))
    chosen = rng.choice(len(codes), size, replace=False)
    rows = to_dense(X[chosen])
    groups = np.unique(codes[chosen], axis=0, return_inverse=True)[1].ravel()
    distances = pairwise_distances(rows.astype(np.float64), metric=_METRICS[norm])
    distances[(groups[:, None] == groups) | (distances == 0)] = np.inf
    nearest = distances.min(axis=1)
    nearest = nearest[np.isfinite(nearest)]
    return float(np.median(nearest)) if nearest.size else 1.0
