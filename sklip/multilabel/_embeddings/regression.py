"""The nonlinear embedding's second stage: regressing the targets on the features."""

import math
import time
from dataclasses import replace

import numpy as np
from joblib import Parallel, delayed
from scipy import sparse
from sklearn.base import BaseEstimator, clone
from sklearn.ensemble import ExtraTreesRegressor, RandomForestRegressor

from sklip._base.arrays import Matrix, entries, in_threads
from sklip._base.estimator import seeded_clone
from sklip._base.memory import check_memory, format_bytes
from sklip._base.progress import progress_bar
from sklip._base.warning import warn_user
from sklip.multilabel._embeddings.scaling import Scaling
from sklip.multilabel._search.metrics import single

_TARGET_GRID = 2.0**14
_NODE_BYTES = 64
_TREE_BYTES = 1000
_SLOW_TREE_ROWS = 1600 * 10_000  # trees times rows, from which a fit takes minutes
_CHEAPER = "Use method='kernel', lower n_estimators, or set per_component=False."


def tree_input(X: Matrix, scaling: Scaling) -> Matrix:
    """Return `X` as the default forests take it, dense or sparse as it is."""
    return single(replace(scaling, is_sparse=sparse.issparse(X)).apply(X))


def default_forest(
    X: Matrix, n_estimators: int, max_leaves: int | None
) -> RandomForestRegressor:
    """Return a forest that tries sqrt(n_features) features a split, or more if sparse.

    On short texts that many are all zero in most rows. So a split gets enough features
    for the average row to have two that are not, up to a third of them all.
    """
    n_rows, n_features = X.shape
    n_nonzero = np.count_nonzero(entries(X)[0])
    enough = min(2 * n_rows * n_features // max(n_nonzero, 1), n_features // 3)
    max_features = int(enough) if enough > math.isqrt(n_features) else "sqrt"
    if max_leaves is not None and max_leaves >= n_rows:
        max_leaves = None  # It cannot bind, and growing depth first is quicker.
    return RandomForestRegressor(
        n_estimators, max_features=max_features, max_leaf_nodes=max_leaves, n_jobs=1
    )


def check_forest_cost(
    forest: RandomForestRegressor,
    X: Matrix,
    labels: sparse.csr_array,
    n_components: int,
    per_component: bool,
) -> None:
    """Fit one tree, to refuse forests that exceed memory and warn of slow ones."""
    n_rows, n_outputs = X.shape[0], 1 if per_component else n_components
    n_trees = forest.n_estimators * n_components // n_outputs
    # Like the real targets, these have a value for each label set.
    rng = np.random.default_rng(0)
    targets = labels @ rng.normal(size=(labels.shape[1], n_outputs))
    probe = clone(forest).set_params(n_estimators=1, random_state=0)
    start = time.thread_time()
    n_nodes = 2 * probe.fit(X, _squeeze(targets))[0].get_n_leaves() - 1
    minutes = math.ceil(n_trees * (time.thread_time() - start) / 60)
    size = n_trees * (_TREE_BYTES + int(n_nodes) * (_NODE_BYTES + 8 * n_outputs))
    what = f"{n_trees:,} trees on {n_rows:,} rows"
    check_memory(size, what, _CHEAPER)
    if n_trees * n_rows >= _SLOW_TREE_ROWS:
        warn_user(
            f"{what} will take about {minutes:,} min on one core, and "
            f"{format_bytes(size)}. {_CHEAPER}"
        )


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
        delayed(_fit_one)(seeded_clone(regressor, int(rng.integers(2**31))), X, part)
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
        return regressor, _out_of_bag(regressor, single(X), targets)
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
    regressors: list[BaseEstimator], X: Matrix, n_jobs: int | None, is_default: bool
) -> np.ndarray:
    """Return the regressors' predictions side by side.

    The default forests must be given what `tree_input` returned.
    """

    def predict(regressor: BaseEstimator) -> np.ndarray:
        if not is_default:
            return regressor.predict(X)
        # `tree_.predict` is private, but for one row it is twice as fast as a tree's
        # unchecked `predict`, and ten times as fast as the forest's.
        total = sum(tree.tree_.predict(X) for tree in regressor.estimators_)
        return np.reshape(total, (X.shape[0], -1)) / len(regressor.estimators_)

    # Threads only: sending the forests to a worker costs more than predicting.
    columns = in_threads(predict, regressors, n_jobs)
    return np.column_stack(columns).astype(np.float64, copy=False)
