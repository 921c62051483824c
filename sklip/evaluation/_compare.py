"""Comparing estimators on one data set."""

import math
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats
from sklearn.base import BaseEstimator, is_classifier
from sklearn.model_selection import (
    RepeatedKFold,
    RepeatedStratifiedKFold,
    check_cv,
    cross_validate,
)
from sklearn.utils import check_array
from sklearn.utils.multiclass import type_of_target
from sklearn.utils.parallel import delayed

from sklip._base.params import Int, Real, check_param, invalid_parameter
from sklip._base.progress import progress_bar, run_tasks
from sklip._base.saving import Versioned, public
from sklip._input.inputs import Seed, draw_seed

Folds = list[tuple[np.ndarray, np.ndarray]]


@public("sklip.evaluation")
class Comparison(Versioned, dict[str, Any]):
    """The table that :func:`compare` returns: a dict of equally long columns.

    Print it, or pass it to `pandas.DataFrame`. It has a row for each metric and
    estimator, and these columns:

    ``estimator``, ``metric``
        Their names. A single metric is called ``"score"``.
    ``mean``, ``std``, ``scores``
        The test scores' mean and standard deviation, and the score on each fold.
    ``difference``, ``statistic``, ``p_value``
        The mean difference from the first estimator, with its t statistic and
        two-sided p-value. The last two are NaN for the first estimator itself.
    ``fit_time``, ``score_time``
        Mean seconds a fold.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.dummy import DummyClassifier
    >>> from sklip.evaluation import compare
    >>> table = compare([DummyClassifier()], *load_iris(return_X_y=True))
    >>> table["estimator"], table["mean"].round(2)
    (['DummyClassifier'], array([0.33]))
    """

    def __repr__(self) -> str:
        formats = {
            "estimator": "",
            "metric": "",
            "mean": ".4f",
            "std": ".4f",
            "difference": "+.4f",
            "p_value": ".3g",
            "fit_time": ".3f",
        }
        if len(set(self["metric"])) == 1:
            del formats["metric"]
        columns = [
            ["" if spec and math.isnan(v) else format(v, spec) for v in self[name]]
            for name, spec in formats.items()
        ]
        return format_table(list(formats), list(zip(*columns, strict=True)))


def format_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """Return aligned columns: the first to the left, the others to the right."""
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    return "\n".join(
        "  ".join(
            [line[0].ljust(widths[0]), *map(str.rjust, line[1:], widths[1:])]
        ).rstrip()
        for line in (header, *rows)
    )


@public("sklip.evaluation")
def corrected_ttest(
    scores_a: ArrayLike, scores_b: ArrayLike, n_train: float, n_test: float
) -> tuple[float, float]:
    """Test whether two estimators differ, from their scores on the same splits.

    Training sets overlap between splits, so the plain paired t-test finds differences
    too readily. The corrected resampled t-test of Nadeau and Bengio (2003) multiplies
    the differences' variance by ``1 / n_splits + n_test / n_train``.

    Parameters
    ----------
    scores_a, scores_b : array-like of shape (n_splits,)
        The two estimators' scores, split by split.
    n_train, n_test : float
        The number of training and test rows in a split. Only their ratio matters.

    Returns
    -------
    statistic : float
        Student's t, positive when `scores_a` is higher.
    p_value : float
        Two-sided; 1 for identical scores.

    Examples
    --------
    >>> from sklip.evaluation import corrected_ttest
    >>> a, b = [0.91, 0.93, 0.90, 0.94, 0.92], [0.90, 0.90, 0.89, 0.90, 0.91]
    >>> [round(value, 3) for value in corrected_ttest(a, b, n_train=80, n_test=20)]
    [2.108, 0.103]
    """
    a = check_array(scores_a, ensure_2d=False, dtype=float, input_name="scores_a")
    b = check_array(scores_b, ensure_2d=False, dtype=float, input_name="scores_b")
    if a.ndim != 1 or a.shape != b.shape or len(a) < 2:
        raise ValueError(
            "scores_a and scores_b must each hold one score a split, for the same 2 or "
            f"more splits. Their shapes are {a.shape} and {b.shape}."
        )
    n_train = check_param("n_train", n_train, Real(0))
    return _ttest(a - b, check_param("n_test", n_test, Real(0)) / n_train)


def _ttest(differences: np.ndarray, correction: float) -> tuple[float, float]:
    n = len(differences)
    mean = float(differences.mean())
    error = math.sqrt((1 / n + correction) * differences.var(ddof=1))
    if error == 0:
        return (0.0, 1.0) if mean == 0 else (math.copysign(math.inf, mean), 0.0)
    return mean / error, float(2 * stats.t.sf(abs(mean / error), n - 1))


@public("sklip.evaluation")
def compare(
    estimators: Mapping[str, BaseEstimator] | Sequence[Any],
    X: Any,
    y: Any,
    *,
    scoring: Any = None,
    cv: Any = 5,
    n_repeats: int | None = None,
    groups: ArrayLike | None = None,
    test: str = "corrected",
    random_state: Seed = None,
    n_jobs: int | None = None,
    verbose: bool | int = False,
) -> Comparison:
    """Cross-validate estimators on shared folds, and test each against the first.

    Parameters
    ----------
    estimators : dict of estimators, or list of estimators or of (name, estimator)
        The first is the baseline. They are cloned; an error in any fit is raised.
    X : array-like of shape (n_samples, n_features)
        Any input that the estimators take.
    y : array-like of shape (n_samples,) or (n_samples, n_outputs)
        The target.
    scoring : str, callable, list or dict, default=None
        One or several metrics, as in :func:`~sklearn.model_selection.cross_validate`.
    cv : int, splitter or iterable of splits, default=5
        A number gives shuffled folds, stratified for plain classes.
    n_repeats : int, default=None
        How often a numeric `cv` is repeated: by default 3 times, or once for the
        paired test.
    groups : array-like of shape (n_samples,), default=None
        Groups for a splitter such as `GroupKFold`.
    test : {"corrected", "paired"}, default="corrected"
        :func:`corrected_ttest`, or the plain paired t-test. The latter needs test folds
        that share no row, and is optimistic even then if the training sets overlap.
        P-values are not adjusted for the number of estimators.
    random_state : int, generator or None, default=None
        Seeds the folds of a numeric `cv`, and not the estimators.
    n_jobs : int, default=None
        The number of fits to run at once.
    verbose : bool, default=False
        Show a progress bar.

    Returns
    -------
    table : Comparison
        A printable dict of columns.

    See Also
    --------
    compare_ranks : Compare estimators over several data sets.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.dummy import DummyClassifier
    >>> from sklearn.naive_bayes import GaussianNB
    >>> from sklip.evaluation import compare
    >>> X, y = load_iris(return_X_y=True)
    >>> table = compare({"guess": DummyClassifier(), "bayes": GaussianNB()}, X, y)
    >>> bool(table["p_value"][1] < 0.001)
    True
    """
    named = _name_estimators(estimators)
    paired = check_param("test", test, "corrected", "paired") == "paired"
    cv = 5 if cv is None else cv
    if isinstance(cv, int | np.integer):
        if groups is not None:
            raise ValueError("groups needs a splitter for cv, such as GroupKFold(5).")
        is_stratified = any(map(is_classifier, named.values())) and (
            type_of_target(y) in ("binary", "multiclass")
        )
        n_repeats = check_param("n_repeats", n_repeats, None, Int(1))
        cv = (RepeatedStratifiedKFold if is_stratified else RepeatedKFold)(
            n_splits=check_param("cv", cv, Int(2)),
            n_repeats=n_repeats or (1 if paired else 3),
            random_state=draw_seed(random_state),
        )
    elif n_repeats is not None:
        raise ValueError("n_repeats applies only when cv is a number of folds.")
    folds = list(check_cv(cv).split(X, y, groups))
    correction = _variance_correction(folds, paired)

    # One call for each fit, so that the jobs and the progress bar span them all.
    run = partial(cross_validate, scoring=scoring, error_score="raise", n_jobs=1)
    tasks = [delayed(run)(e, X, y, cv=[fold]) for e in named.values() for fold in folds]
    bar = progress_bar(verbose, len(tasks), "compare", "fit")
    return _tabulate(list(named), run_tasks(tasks, n_jobs, bar), correction)


def _name_estimators(estimators: Any) -> dict[str, BaseEstimator]:
    if isinstance(estimators, Mapping):
        estimators = list(estimators.items())
    if not isinstance(estimators, list | tuple) or not estimators:
        expected = "a dict or list of one or more estimators"
        raise invalid_parameter("estimators", expected, estimators)
    pairs = [e if isinstance(e, tuple) else (type(e).__name__, e) for e in estimators]
    names = [str(name) for name, _ in pairs]
    return {
        name if names.count(name) == 1 else f"{name}-{names[: i + 1].count(name)}": e
        for i, (name, (_, e)) in enumerate(zip(names, pairs, strict=True))
    }


def _variance_correction(folds: Folds, paired: bool) -> float:
    """Return the test's addition to 1 / n_splits, if it suits these folds."""
    if len(folds) < 2:
        raise ValueError(f"A comparison needs 2 or more splits; cv gave {len(folds)}.")
    tested = np.concatenate([test for _, test in folds])
    if not paired:
        return len(tested) / sum(len(train) for train, _ in folds)
    if len(np.unique(tested)) < len(tested):
        raise ValueError(
            "test='paired' needs disjoint test folds, but these share rows. "
            "Use test='corrected' for repeated or resampled splits."
        )
    return 0.0


def _tabulate(
    names: list[str], results: list[dict[str, Any]], correction: float
) -> Comparison:
    grid = {
        key: np.reshape([result[key] for result in results], (len(names), -1))
        for key in results[0]
    }
    metrics = [key for key in grid if key.startswith("test_")]
    scores = np.concatenate([grid[key] for key in metrics])
    differences = np.concatenate([grid[key] - grid[key][0] for key in metrics])
    tests = np.array([_ttest(row, correction) for row in differences])
    tests[:: len(names)] = np.nan  # The first estimator is not tested against itself.
    return Comparison(
        estimator=names * len(metrics),
        metric=[key.removeprefix("test_") for key in metrics for _ in names],
        mean=scores.mean(axis=1),
        std=scores.std(axis=1, ddof=1),
        difference=differences.mean(axis=1),
        statistic=tests[:, 0],
        p_value=tests[:, 1],
        fit_time=np.tile(grid["fit_time"].mean(axis=1), len(metrics)),
        score_time=np.tile(grid["score_time"].mean(axis=1), len(metrics)),
        scores=list(scores),
    )
