"""The kernel embedding: label vectors, predicted by kernel ridge regression.

A pilot sample chooses the features' scaling and weights, the kernel's width and the
penalty. One fit on all rows then gives the map, and each row's held-out embedding.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated, NamedTuple

import numpy as np
from scipy import sparse

from sklip._base.arrays import Matrix, fastest_layout, row_blocks
from sklip._base.memory import check_memory
from sklip._base.progress import progress_bar
from sklip.multilabel._embeddings import ridge
from sklip.multilabel._embeddings.ridge import Centres, solve_exactly
from sklip.multilabel._embeddings.scaling import (
    Scaling,
    inverse,
    kernel_scalings,
    squared_lengths,
)

# Up to this many rows, the exact solution is cheaper than one on the centres.
_EXACT_ROWS = 6000
_CENTRES = 4000
_PILOT_ROWS = 1500
# Some twenty settings are tried, each at a cost that is cubic in its rows. A fifth of
# the rows keeps that below the cost of the final fit.
_TRIAL_ROWS, _TRIAL_SHARE = 750, 0.2
_PENALTIES = np.geomspace(1e-3, 10, 9)
_SLOPE_ROWS = 400
_NULL_FITS = 8
_NULL_QUANTILE = 0.9
_MAX_HALVINGS = 5  # of the kernel's width
_ERROR_RATIO = 0.9  # below which a narrower kernel is preferred
# Regression shrinks an uncertain row towards the mean target, so rows are compared by
# their angle as seen from this share of the mean.
_MEAN_SHARE = 0.3
_GRID = 2.0**24
_WHITENINGS = 8


@dataclass
class KernelMap:
    """A fitted kernel embedding."""

    scaling: Annotated[Scaling, "features"]
    centres: Annotated[Centres, "centres", "features"]
    coefficients: Annotated[np.ndarray, "centres", "components"]
    intercept: Annotated[np.ndarray, "components"]

    def __post_init__(self) -> None:
        self.shape = self.intercept.shape + self.scaling.shape

    def embed(self, X: Matrix) -> np.ndarray:
        result = np.empty((X.shape[0], len(self.intercept)))
        for rows in row_blocks(
            len(result), max(self.centres.size, self.scaling.width(X))
        ):
            block = self.scaling.apply(X[rows])
            predictions = self.centres.kernel(block) @ self.coefficients
            result[rows] = self.directions(predictions)
        return result

    def directions(self, predictions: np.ndarray) -> np.ndarray:
        """Turn predictions of the centred targets into unit vectors, in place."""
        predictions += self.intercept
        predictions *= _GRID * inverse(np.sqrt(squared_lengths(predictions)))[:, None]
        # BLAS rounds a row according to its place in the batch. The grid hides that,
        # so that duplicate rows stay tied in a neighbour search.
        np.rint(predictions, out=predictions)
        predictions /= _GRID
        return predictions


class Pilot(NamedTuple):
    """Settings, with their held-out error. `step` is a position in `_PENALTIES`."""

    scaling: Scaling
    step: int
    error: float


def fit_kernel(
    X: Matrix,
    labels: sparse.csr_array,
    groups: np.ndarray | None,
    n_components: int,
    n_centres: int | None,
    rng: np.random.Generator,
    verbose: bool | int,
) -> tuple[KernelMap, np.ndarray, float]:
    """Return the map, the held-out embeddings, and their mean squared error."""
    n_rows = X.shape[0]
    if n_centres is None:
        n_centres = n_rows if n_rows <= _EXACT_ROWS else _CENTRES
    n_centres = min(n_centres, n_rows)
    check_memory(
        8 * (n_centres**2 + 3 * (n_rows + labels.shape[1]) * n_components),
        f"{n_centres:,} centres, and {n_components:,} components for {n_rows:,} rows",
        "Lower n_centers or n_components.",
    )
    X = fastest_layout(X)
    targets = label_targets(labels, n_components, rng)
    mean = targets.mean(axis=0)
    targets -= mean
    order = rng.permutation(n_rows)
    with progress_bar(verbose, 2, "Kernel ridge", "stage") as bar:
        sample = order[:_PILOT_ROWS]
        n_trial = max(_TRIAL_ROWS, int(_TRIAL_SHARE * n_rows))
        candidates = kernel_scalings(X)
        own = None if groups is None else groups[sample]
        pilot = _run_pilot(candidates, X[sample], targets[sample], own, n_trial, rng)
        scaling, penalty = pilot.scaling, _PENALTIES[pilot.step]
        bar.update()

        def passes(rows: np.ndarray) -> Iterator[tuple[np.ndarray, Matrix]]:
            for block in row_blocks(len(rows), max(n_centres, scaling.width(X))):
                yield rows[block], scaling.apply(X[rows[block]])

        centres = Centres(scaling.apply(X[np.sort(order[:n_centres])]))
        if n_centres == n_rows:
            kernel = centres.kernel(centres.points)
            solution = solve_exactly(kernel, targets, penalty, groups)
            del kernel
        else:
            centres = ridge.cluster_means(passes, n_rows, centres)
            penalty *= math.sqrt(n_centres / n_rows)  # Fewer centres are a penalty too.
            solution = ridge.solve_on_centres(passes, centres, targets, penalty, groups)
        bar.update()
    coefficients, residuals = solution
    fitted = KernelMap(scaling, centres, coefficients, (1 - _MEAN_SHARE) * mean)
    targets -= residuals
    return fitted, fitted.directions(targets), float(squared_lengths(residuals).mean())


def label_targets(
    labels: sparse.csr_array, n_components: int, rng: np.random.Generator
) -> np.ndarray:
    """Return each row's label vector at unit length; the empty set has its own axis.

    If the axes do not fit, each is replaced by a nearly orthogonal unit vector. Those
    serve every label, where the leading singular vectors would drop the rare ones.
    """
    is_empty = sparse.csr_array(np.diff(labels.indptr)[:, None] == 0)
    sets = sparse.hstack([labels, is_empty], format="csr", dtype=np.float64)
    sizes = np.diff(sets.indptr)
    sets.data /= np.sqrt(sizes).repeat(sizes)
    if n_components >= sets.shape[1]:
        return sets @ np.eye(sets.shape[1], n_components)
    codes = rng.normal(size=(sets.shape[1], n_components))
    weights = sets.sum(axis=0)[:, None] + 1
    for _ in range(_WHITENINGS):
        # Whitening spreads the vectors, and leaves most room around common labels.
        variances, axes = np.linalg.eigh(codes.T @ (weights * codes))
        codes = codes @ (axes / np.sqrt(variances) @ axes.T)
        codes /= np.sqrt(squared_lengths(codes))[:, None]
    return sets @ codes


def _run_pilot(
    candidates: list[Scaling],
    X: Matrix,
    targets: np.ndarray,
    groups: np.ndarray | None,
    n_trial: int,
    rng: np.random.Generator,
) -> Pilot:
    """Weight the features on all these rows, and try settings on the first few."""

    def tune(scaling: Scaling, step: int) -> Pilot:
        own = None if groups is None else groups[:n_trial]
        return _tune(scaling, X[:n_trial], targets[:n_trial], own, step)

    pilots = [tune(_normalised(one, X), len(_PENALTIES) // 2) for one in candidates]
    pilot = min(pilots, key=lambda one: one.error)
    relevance = _relevance(pilot, X, targets, groups, rng)
    scaling = _normalised(pilot.scaling.weighted(relevance), X)
    last = pilot = tune(scaling, pilot.step)
    for _ in range(_MAX_HALVINGS):
        narrower = tune(last.scaling.weighted(2.0), last.step)
        if narrower.error >= last.error:
            break
        last = narrower
        # Squared error favours narrow kernels more than label ranking does.
        if last.error < _ERROR_RATIO * pilot.error:
            pilot = last
    return pilot


def _normalised(scaling: Scaling, X: Matrix) -> Scaling:
    """Scale the features so that the mean squared distance between rows is a half."""
    points = scaling.apply(X)
    variance = squared_lengths(points).mean() - (points.mean(axis=0) ** 2).sum()
    return scaling.weighted(1 / math.sqrt(4 * variance) if variance > 1e-12 else 1.0)


def _tune(
    scaling: Scaling,
    X: Matrix,
    targets: np.ndarray,
    groups: np.ndarray | None,
    step: int,
) -> Pilot:
    """Walk along the penalties from `step`, as long as the held-out error falls."""
    points = scaling.apply(X)
    kernel = Centres(points).kernel(points)

    def attempt(step: int) -> Pilot:
        residuals = solve_exactly(kernel.copy(), targets, _PENALTIES[step], groups)[1]
        return Pilot(scaling, step, squared_lengths(residuals).mean())

    best = attempt(step)
    for steps in range(step + 1, len(_PENALTIES)), range(step - 1, -1, -1):
        for trial in map(attempt, steps):
            if trial.error >= best.error:
                break
            best = trial
        if best.step != step:
            break
    return best


def _relevance(
    pilot: Pilot,
    X: Matrix,
    targets: np.ndarray,
    groups: np.ndarray | None,
    rng: np.random.Generator,
) -> np.ndarray:
    """Return a weight for each feature, from how steeply the pilot depends on it.

    The slopes are compared with those of fits to its residuals with random signs, and
    features that chance can explain all get weight 1. Weights fitted to noise
    would leak each row's labels into its held-out embedding.
    """
    points, penalty = pilot.scaling.apply(X), _PENALTIES[pilot.step]
    relevance, used = np.ones(X.shape[1]), np.flatnonzero(abs(points).sum(axis=0))
    if not len(used):
        return relevance
    points = points[:, used]
    kernel = Centres(points).kernel(points)
    coefficients, residuals = solve_exactly(kernel.copy(), targets, penalty, groups)
    signs = rng.choice([-1.0, 1.0], (_NULL_FITS, len(targets), 1))
    if groups is not None:  # The rows of a group err together, so they share a sign.
        signs = signs[:, np.unique(groups, return_inverse=True)[1]]
    by_chance = solve_exactly(kernel.copy(), np.hstack(signs * residuals), penalty)[0]
    directions = rng.choice([-1.0, 1.0], targets[:_SLOPE_ROWS].shape)
    fits = coefficients, *np.hsplit(by_chance, _NULL_FITS)
    slopes = [ridge.squared_slopes(points, kernel, fit, directions) for fit in fits]
    # Each null fit is measured against the mean of the others, as the real one is.
    null = np.array(slopes[1:])
    others = (null.sum(axis=0) - null) / (_NULL_FITS - 1)
    chance = max(np.quantile(null * inverse(others), _NULL_QUANTILE), 1)
    ratios = slopes[0] * inverse(null.mean(axis=0))
    # A rare word's slope rests on few rows, so text gets milder weights.
    power = 0.25 if pilot.scaling.is_sparse else 0.5
    relevance[used] = np.maximum(ratios / chance, 1) ** power
    return relevance
