"""The nonlinear embedding's second stage: regressing the targets on the features."""

import math

import numpy as np
from joblib import Parallel, delayed
from scipy import sparse
from sklearn.base import BaseEstimator, clone
from sklearn.ensemble import ExtraTreesRegressor, RandomForestRegressor

from sklip._common.arrays import Matrix, in_threads, rescale
from sklip._common.inputs import check_memory, memory_limit
from sklip._common.progress import progress_bar

# Trees round to float32, and take values within 1e-7 of each other as equal.
_TREE_UNIT = 2.0**60
_TARGET_GRID = 2.0**14
_NODE_BYTES = 64


def tree_input(X: Matrix, offset: np.ndarray, factor: np.ndarray) -> Matrix:
    """Return `X` in units in which trees can tell its values apart."""
    X = rescale(X, offset, factor)
    values = X if isinstance(X, np.ndarray) else X.data
    values.clip(-2, 2, out=values)  # No split lies beyond 1.
    values *= _TREE_UNIT
    return _as_float32(X)


def _as_float32(X: Matrix) -> Matrix:
    if isinstance(X, np.ndarray):
        return X.astype(np.float32, copy=False)
    indices, indptr = X.indices.astype(np.int32), X.indptr.astype(np.int32)
    return sparse.csr_array((X.data.astype(np.float32), indices, indptr), shape=X.shape)


def default_forest(X: Matrix, n_estimators: int) -> RandomForestRegressor:
    """Return a forest that tries sqrt(n_features) features a split, or more if sparse.

    On short texts that many are all zero in most rows. So a split gets enough features
    for the average row to have two that are not, up to a third of them all.
    """
    n_rows, n_features = X.shape
    n_nonzero = np.count_nonzero(X if isinstance(X, np.ndarray) else X.data)
    enough = min(2 * n_rows * n_features // max(n_nonzero, 1), n_features // 3)
    max_features = int(enough) if enough > math.isqrt(n_features) else "sqrt"
    return RandomForestRegressor(n_estimators, max_features=max_features, n_jobs=1)


def check_forest_memory(
    forest: RandomForestRegressor, X: Matrix, targets: np.ndarray, per_component: bool
) -> None:
    """Refuse forests that cannot fit in memory, judging by the size of one tree."""
    n_outputs = 1 if per_component else targets.shape[1]
    n_trees = forest.n_estimators * targets.shape[1] // n_outputs
    bytes_per_node = n_trees * (_NODE_BYTES + 8 * n_outputs)
    if 2 * len(targets) * bytes_per_node > memory_limit():
        probe = clone(forest).set_params(n_estimators=1, random_state=0)
        probe.fit(X, _squeeze(targets[:, :n_outputs]))
        check_memory(
            probe.estimators_[0].tree_.node_count * bytes_per_node,
            f"{n_trees:,} trees on {len(targets):,} rows",
            "Lower n_estimators, set per_component=False, or use method='linear'.",
        )


def seeded(estimator: BaseEstimator, seed: int) -> BaseEstimator:
    """Return a clone with `seed` for each unset `random_state`, at any depth."""
    estimator = clone(estimator)
    unset = {
        name: seed
        for name, value in estimator.get_params().items()
        if name.rpartition("__")[2] == "random_state" and value is None
    }
    return estimator.set_params(**unset) if unset else estimator


def fit_regressors(
    regressor: BaseEstimator,
    X: Matrix,
    targets: np.ndarray,
    per_component: bool,
    rng: np.random.Generator,
    n_jobs: int | None,
    verbose: bool | int,
) -> tuple[list[BaseEstimator], np.ndarray | None]:
    """Return the fitted regressors, and out-of-bag predictions if they have any."""
    # On this grid a tree's sums are exact in any order, so that equally good splits
    # tie in the same way for dense and sparse X.
    targets = np.round(targets * _TARGET_GRID) / _TARGET_GRID
    parts = np.hsplit(targets, targets.shape[1] if per_component else 1)
    tasks = [
        delayed(_fit_one)(seeded(regressor, int(rng.integers(2**31))), X, part)
        for part in parts
    ]
    results = []
    with progress_bar(verbose, len(tasks), "Regressors", "fit") as bar:
        for result in Parallel(n_jobs, prefer="threads", return_as="generator")(tasks):
            results.append(result)
            bar.update()
    regressors, out_of_bag = zip(*results, strict=True)
    return list(regressors), None if out_of_bag[0] is None else np.hstack(out_of_bag)


def _fit_one(
    regressor: BaseEstimator, X: Matrix, targets: np.ndarray
) -> tuple[BaseEstimator, np.ndarray | None]:
    regressor.fit(X, _squeeze(targets))
    is_forest = isinstance(regressor, RandomForestRegressor | ExtraTreesRegressor)
    if is_forest and regressor.bootstrap:
        return regressor, _out_of_bag(regressor, _as_float32(X), targets)
    return regressor, None


def _squeeze(targets: np.ndarray) -> np.ndarray:
    return targets[:, 0] if targets.shape[1] == 1 else targets


def _out_of_bag(forest: BaseEstimator, X: Matrix, targets: np.ndarray) -> np.ndarray:
    """Average the trees that did not see each row; with none, give the mean target.

    scikit-learn's `oob_prediction_` would warn about such a row, and give it zeros.
    """
    sums, counts = np.zeros(targets.shape), np.zeros((len(targets), 1))
    for tree, bag in zip(forest.estimators_, forest.estimators_samples_, strict=True):
        unseen = np.flatnonzero(np.bincount(bag, minlength=len(targets)) == 0)
        if len(unseen):
            predictions = tree.predict(X[unseen], check_input=False)
            sums[unseen] += predictions.reshape(len(unseen), -1)
            counts[unseen] += 1
    return np.where(counts > 0, sums / np.maximum(counts, 1), targets.mean(axis=0))


def predict_targets(
    regressors: list[BaseEstimator], X: Matrix, n_jobs: int | None
) -> np.ndarray:
    """Return the regressors' predictions side by side."""
    # Threads only: sending the forests to a worker costs more than predicting.
    columns = in_threads(lambda regressor: regressor.predict(X), regressors, n_jobs)
    return np.column_stack(columns).astype(np.float64, copy=False)
