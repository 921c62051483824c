"""Minimising the pair loss, over a linear map or over free target vectors."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import sparse

from sklip._base.arrays import Matrix, fastest_layout, row_blocks, to_csr
from sklip._base.progress import progress_bar
from sklip.multilabel._embeddings.label_distances import LabelSets
from sklip.multilabel._embeddings.loss import adam_step, pair_loss
from sklip.multilabel._embeddings.scaling import linear_input

_PARTNERS = 256
_MIN_STEPS = 300
_MIN_EPOCHS = 10

LossAndGradient = tuple[float, np.ndarray]


class Schedule(NamedTuple):
    """Adam's number of steps and its first rate. None leaves one to the method."""

    n_steps: int | None
    learning_rate: float | None
    verbose: bool | int


def fit_linear(
    X: Matrix,
    sets: LabelSets,
    n_components: int,
    schedule: Schedule,
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the map, of shape (n_components, n_features), and the loss curve."""
    X, factor = linear_input(fastest_layout(X))
    used = np.flatnonzero(factor)
    X = X[:, used]
    variance = ((X * X).mean(axis=0) - X.mean(axis=0) ** 2).sum() if len(used) else 1.0
    X = X / math.sqrt(variance)
    # Of many labels, few would meet twice in a small batch.
    n_batch = min(max(128, 4 * n_components), 512, X.shape[0])
    n_steps = max(_MIN_STEPS, math.ceil(_MIN_EPOCHS * (X.shape[0] / n_batch)))

    def objective(weights: np.ndarray) -> LossAndGradient:
        rows = rng.choice(X.shape[0], n_batch, replace=False)
        codes = sets.codes[rows]
        return linear_loss(weights, X[rows], sets.distances(codes, codes))

    weights = rng.normal(0, 0.1 / math.sqrt(n_components), (len(used), n_components))
    curve = _minimise(objective, weights, schedule, n_steps, 0.01)
    components = np.zeros((n_components, len(factor)))
    components[:, used] = weights.T * (factor[used] / math.sqrt(variance))
    return components, curve


def project(X: Matrix, components: np.ndarray) -> np.ndarray:
    """Return X @ components.T, summed in column order.

    BLAS rounds a row differently according to its place in the batch. That would
    part duplicate rows, and so decide their ties in a neighbour search.
    """
    weights = np.ascontiguousarray(components.T)
    if sparse.issparse(X):
        return X @ weights
    return np.vstack([to_csr(X[block]) @ weights for block in row_blocks(*X.shape)])


def linear_loss(weights: np.ndarray, X: Matrix, targets: np.ndarray) -> LossAndGradient:
    """Return the mean loss over all pairs in `X @ weights`, and its gradient."""
    points, share = X @ weights, 1 / X.shape[0]
    losses, gradient = pair_loss(points, points, targets, np.full(len(points), share))
    return losses.mean(), X.T @ (2 * share * gradient)


def fit_targets(
    sets: LabelSets, n_components: int, schedule: Schedule, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return a target vector for each row, and the loss curve."""
    n_sets = len(sets.shares)
    all_sets = np.arange(n_sets)

    def objective(vectors: np.ndarray) -> LossAndGradient:
        if n_sets <= _PARTNERS:
            partners, weights = all_sets, sets.shares
        else:
            # Drawing rows draws each set in proportion to its share.
            partners = rng.choice(sets.codes, _PARTNERS)
            weights = np.full(_PARTNERS, 1 / _PARTNERS)
        # The gradient lacks the factor 2 * share of each set, which Adam would cancel.
        losses, gradient = np.empty(n_sets), np.empty_like(vectors)
        for block in row_blocks(n_sets, len(partners), 2**18):
            # Sets that show no label, for a NaN, are tied together or they scatter.
            targets = np.fmax(sets.distances(all_sets[block], partners), 0)
            losses[block], gradient[block] = pair_loss(
                vectors[block], vectors[partners], targets, weights
            )
        return losses @ sets.shares, gradient

    vectors = rng.normal(0, 0.02, (n_sets, n_components))
    curve = _minimise(objective, vectors, schedule, _MIN_STEPS, 0.05)
    vectors -= np.median(vectors[sets.codes], axis=0)
    return _align_with_axes(vectors, sets.shares)[sets.codes], curve


def _align_with_axes(vectors: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Rotate so that each component stands for few labels (the quartimax rotation).

    No distance changes, and each component's regressor gets a simpler task.
    """
    rotated = vectors
    for _ in range(100):
        cubes = rotated * rotated * rotated
        left, _, right = np.linalg.svd(vectors.T @ (shares[:, None] * cubes))
        rotated = vectors @ (left @ right)
    return rotated


def _minimise(
    objective: Callable[[np.ndarray], LossAndGradient],
    values: np.ndarray,
    schedule: Schedule,
    default_steps: int,
    default_rate: float,
) -> np.ndarray:
    """Run Adam with cosine decay on `values`, in place; return each step's loss."""
    n_steps = schedule.n_steps or default_steps
    learning_rate = schedule.learning_rate or default_rate
    mean, square = np.zeros(values.size), np.zeros(values.size)
    curve = np.empty(n_steps)
    with progress_bar(schedule.verbose, n_steps, "Jaccard loss", "step") as bar:
        for step in range(n_steps):
            with np.errstate(over="ignore", invalid="ignore"):
                curve[step], gradient = objective(values)
            if not np.isfinite(curve[step]):
                raise ValueError(
                    f"The loss became {curve[step]} at step {step + 1}. Lower "
                    f"learning_rate, which is {learning_rate:g}."
                )
            rate = learning_rate * (1 + math.cos(math.pi * step / n_steps)) / 2
            adam_step(values.ravel(), gradient.ravel(), mean, square, step + 1, rate)
            bar.update()
    return curve
