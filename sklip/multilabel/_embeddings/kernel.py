"""The kernel embedding: label vectors, predicted by kernel ridge regression.

A pilot sample chooses the features' scaling and weights, the kernel's width and the
penalty. One fit on all rows then gives the map, and each row's held-out embedding.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated, Any, NamedTuple

import numpy as np
from scipy import sparse

from sklip._base.arrays import Matrix, fastest_layout, row_blocks
from sklip._base.memory import check_memory
from sklip._base.progress import progress_bar
from sklip.multilabel._embeddings import ridge
from sklip.multilabel._embeddings.cells import UNKNOWN, label_counts
from sklip.multilabel._embeddings.ridge import Centres, solve_exactly
from sklip.multilabel._embeddings.scaling import (
    Scaling,
    inverse,
    kernel_scalings,
    squared_lengths,
)
from sklip.multilabel._search.metrics import single

# Up to this many rows, the exact solution is cheaper than one on the centres.
_EXACT_ROWS = 6000
_CENTRES = 4000
# A regression on words needs this many rows, and takes between these many words. With
# fewer, the centres have room for more than a linear map.
_LINEAR_ROWS, _FEWEST_WORDS, _MOST_WORDS = 3000, 1000, 6000
_WORDS_SHARE = 0.9  # of the rows' squared length, which those words must hold
_PILOT_COMPONENTS = 64
_PILOT_ROWS = 1500
# Some twenty settings are tried, each at a cost that is cubic in its rows. A tenth of
# the rows keeps that below the cost of the final fit.
_TRIAL_ROWS, _TRIAL_SHARE = 750, 0.1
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
    """A fitted kernel embedding. It has either `centres`, or the columns of `words`."""

    scaling: Annotated[Scaling, "features"]
    centres: Annotated[Centres | None, "centres", "features"]
    words: Annotated[np.ndarray | None, "centres"]
    coefficients: Annotated[np.ndarray, "centres", "components"]
    intercept: Annotated[np.ndarray, "components"]

    def __post_init__(self) -> None:
        self.shape = self.intercept.shape + self.scaling.shape
        dtype = np.float32 if self.centres is None else np.float64
        self._coefficients: Any = self.coefficients.astype(dtype, copy=False)

    def embed(self, X: Matrix) -> np.ndarray:
        result = np.empty((X.shape[0], len(self.intercept)))
        width = self.centres.size if self.centres else len(self.intercept)
        for rows in row_blocks(len(result), max(width, self.scaling.width(X))):
            block = self.scaling.apply(X[rows])
            if self.centres is None:
                features = block[:, self.words].astype(np.float32)
            else:
                features = self.centres.kernel(block)
            np.add(features @ self._coefficients, self.intercept, out=result[rows])
            _to_directions(result[rows])
        return result


def _to_directions(predictions: np.ndarray) -> None:
    """Turn predictions into unit vectors that float32 holds exactly, in place."""
    predictions *= _GRID * inverse(np.sqrt(squared_lengths(predictions)))[:, None]
    # BLAS rounds a row according to its place in the batch. The grid hides that, so
    # that duplicate rows stay tied in a neighbour search.
    np.rint(predictions, out=predictions)
    predictions /= _GRID


class Examples(NamedTuple):
    """Rows, their centred targets, and any groups that are held out together."""

    X: Matrix
    targets: np.ndarray
    groups: np.ndarray | None

    def take(self, rows: slice | np.ndarray) -> "Examples":
        groups = None if self.groups is None else self.groups[rows]
        return Examples(self.X[rows], self.targets[rows], groups)


class Pilot(NamedTuple):
    """Settings, with their held-out error. `step` is a position in `_PENALTIES`."""

    scaling: Scaling
    step: int
    error: float
    is_wide: bool = True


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
    n_rows, X = X.shape[0], fastest_layout(X)
    most = min(n_centres or _EXACT_ROWS, n_rows)
    check_memory(
        8 * (most**2 + 2 * (n_rows + labels.shape[1]) * n_components),
        f"{most:,} centres, and {n_components:,} components for {n_rows:,} rows",
        "Lower n_centers or n_components.",
    )
    targets = label_targets(labels, n_components, rng)
    mean = targets.mean(axis=0)
    targets -= mean
    targets, offset = targets.astype(np.float32), (1 - _MEAN_SHARE) * mean
    examples, order = Examples(X, targets, groups), rng.permutation(n_rows)
    with progress_bar(verbose, 2, "Kernel ridge", "stage") as bar:
        sample = examples.take(order[:_PILOT_ROWS])
        n_trial = max(_TRIAL_ROWS, int(_TRIAL_SHARE * n_rows))
        pilot = _run_pilot(kernel_scalings(X), sample, n_trial, rng)
        bar.update()
        solved = None if n_centres else _on_words(examples, pilot, offset)
        solved = solved or _on_centres(examples, pilot, offset, order, n_centres)
        bar.update()
    fitted, residuals = solved
    targets -= residuals
    targets += offset
    _to_directions(targets)
    return fitted, targets, float(squared_lengths(residuals).mean())


def _on_words(
    examples: Examples, pilot: Pilot, offset: np.ndarray
) -> tuple[KernelMap, np.ndarray] | None:
    """Return the map and its residuals, if a linear one can stand in for the kernel.

    On text, a wide kernel is nearly linear, and the centres are spent on spanning the
    words. A coefficient for each word does that exactly, and far faster.
    """
    _, targets, groups = examples
    if not (pilot.scaling.is_sparse and pilot.is_wide and len(targets) > _LINEAR_ROWS):
        return None
    X: Any = pilot.scaling.apply(examples.X)
    squares = np.bincount(X.indices, X.data**2, X.shape[1])
    words = np.sort((-squares).argsort(kind="stable")[:_MOST_WORDS])
    words = words[squares[words] > 0]
    if (
        len(words) < _FEWEST_WORDS
        or squares[words].sum() < _WORDS_SHARE * squares.sum()
    ):
        return None
    # For rows of squared length 1/4, the kernel is exp(-1/2) (1 + 2 x.z + ...). The
    # further terms count only where x is z, and so act as more penalty.
    penalty = (_PENALTIES[pilot.step] + 1) * math.exp(0.5) / 2 - 0.75
    weights, residuals = ridge.solve_linearly(X[:, words], targets, penalty, groups)
    # A sum of few, small terms loses nothing that matters in half precision.
    half = weights[:-1].astype(np.float16)
    return KernelMap(pilot.scaling, None, words, half, offset + weights[-1]), residuals


def _on_centres(
    examples: Examples,
    pilot: Pilot,
    offset: np.ndarray,
    order: np.ndarray,
    size: int | None,
) -> tuple[KernelMap, np.ndarray]:
    """Return the map and its residuals. The first rows in `order` seed the centres."""
    X, targets, groups = examples
    n_rows, scaling, penalty = len(targets), pilot.scaling, _PENALTIES[pilot.step]
    size = size or (n_rows if n_rows <= _EXACT_ROWS else _CENTRES)
    centres = Centres(single(scaling.apply(X[np.sort(order[:size])])))

    def passes(rows: np.ndarray) -> Iterator[tuple[np.ndarray, Matrix]]:
        for block in row_blocks(len(rows), max(size, scaling.width(X))):
            yield rows[block], scaling.apply(X[rows[block]])

    if size >= n_rows:
        solution = solve_exactly(centres.kernel(), targets, penalty, groups)
    else:
        centres = ridge.cluster_means(passes, n_rows, centres)
        penalty *= math.sqrt(size / n_rows)  # Fewer centres are a penalty too.
        solution = ridge.solve_on_centres(passes, centres, targets, penalty, groups)
    coefficients = solution[0].astype(np.float32)
    return KernelMap(scaling, centres, None, coefficients, offset), solution[1]


def label_targets(
    labels: sparse.csr_array, n_components: int, rng: np.random.Generator
) -> np.ndarray:
    """Return each row's label vector at unit length; the empty set has its own axis.

    If the axes do not fit, each is replaced by a nearly orthogonal unit vector. Those
    serve every label, where the leading singular vectors would drop the rare ones.
    An unknown cell holds its label's frequency, which speaks neither for nor against.
    """
    chances = labels.astype(np.float64)
    is_unknown, (n_on, n_known) = labels.data == UNKNOWN, label_counts(labels)
    chances.data[is_unknown] = (n_on / n_known.clip(1))[labels.indices[is_unknown]]
    is_empty, rows = np.ones((labels.shape[0], 1)), chances.tocoo().row
    np.multiply.at(is_empty[:, 0], rows, 1 - chances.data)
    sets = sparse.hstack([chances, sparse.csr_array(is_empty)], format="csr")
    sets.data /= np.sqrt(sets.sum(axis=1)).repeat(np.diff(sets.indptr))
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
    candidates: list[Scaling], sample: Examples, n_trial: int, rng: np.random.Generator
) -> Pilot:
    """Weight the features on all these rows, and try settings on the first few."""
    X, n_components = sample.X, sample.targets.shape[1]
    if n_components > _PILOT_COMPONENTS:  # A random projection keeps the errors.
        projection = rng.normal(size=(n_components, _PILOT_COMPONENTS))
        sample = sample._replace(targets=sample.targets @ projection)
    trial, middle = sample.take(slice(n_trial)), len(_PENALTIES) // 2
    pilots = [_tune(_normalised(one, X), trial, middle) for one in candidates]
    pilot = min(pilots, key=lambda one: one.error)
    scaling = _normalised(pilot.scaling.weighted(_relevance(pilot, sample, rng)), X)
    last = pilot = _tune(scaling, trial, pilot.step)
    for _ in range(_MAX_HALVINGS):
        narrower = _tune(last.scaling.weighted(2.0), trial, last.step)
        if narrower.error >= last.error:
            break
        last = narrower
        # Squared error favours narrow kernels more than label ranking does.
        if last.error < _ERROR_RATIO * pilot.error:
            pilot = last._replace(is_wide=False)
    return pilot


def _normalised(scaling: Scaling, X: Matrix) -> Scaling:
    """Scale the features so that the mean squared distance between rows is a half."""
    points = scaling.apply(X)
    variance = squared_lengths(points).mean() - (points.mean(axis=0) ** 2).sum()
    return scaling.weighted(1 / math.sqrt(4 * variance) if variance > 1e-12 else 1.0)


def _tune(scaling: Scaling, examples: Examples, step: int) -> Pilot:
    """Walk along the penalties from `step`, as long as the held-out error falls."""
    X, targets, groups = examples
    kernel = Centres(scaling.apply(X)).kernel()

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


def _relevance(pilot: Pilot, sample: Examples, rng: np.random.Generator) -> np.ndarray:
    """Return a weight for each feature, from how steeply the pilot depends on it.

    The slopes are compared with those of fits to its residuals with random signs, and
    features that chance can explain all get weight 1. Weights fitted to noise
    would leak each row's labels into its held-out embedding.
    """
    X, targets, groups = sample
    points, penalty = pilot.scaling.apply(X), _PENALTIES[pilot.step]
    relevance, used = np.ones(X.shape[1]), np.flatnonzero(abs(points).sum(axis=0))
    if not len(used):
        return relevance
    points = points[:, used]
    kernel = Centres(points).kernel()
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
    power = 0.35 if pilot.scaling.is_sparse else 0.5
    relevance[used] = np.maximum(ratios / chance, 1) ** power
    return relevance
