"""Choosing the limit of an LCC classifier by cross-validation."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import torch
from scipy import sparse
from sklearn.base import clone
from sklearn.metrics import check_scoring
from sklearn.model_selection import check_cv
from sklearn.utils.parallel import delayed

from sklip._base.arrays import to_dense
from sklip._base.decision import fit_temperature
from sklip._base.params import CALLABLE, InstanceOf, Int, ListOf, Real, Rule
from sklip._base.progress import progress_bar, run_tasks
from sklip._base.saving import State, public
from sklip._input.folds import assign_folds, is_sole_example, split_folds
from sklip._input.frames import collected, whole_table
from sklip._input.groups import fold_groups
from sklip._input.inputs import Seed, check_sample_weight, draw_seed, take_rows
from sklip._input.labels import ClassWeight
from sklip.nets._analysis import classifier_bound, classifier_radius
from sklip.nets._constrained.base import ConstrainedMLP
from sklip.nets._constrained.callbacks import LCC
from sklip.nets._constrained.mlp import LCCMLPClassifier
from sklip.nets._constrained.trainer import Schedule
from sklip.nets._core import (
    ArrayDataset,
    NetClassifier,
    WeightedLoss,
    merge_rows,
    row_weights,
    to_host,
    torch_defaults,
)

Fold = tuple[np.ndarray, np.ndarray]

_AUTO_LIMITS, _BAGS_IN_A_FOLD = 4, 2
_DEFAULT_FOLDS = 3
# Noisy labels call for a limit this low in every norm, however high the loose one is.
_TIGHT_LIMIT = 2
# A limit and a temperature from a shorter chunk would be noise, and kept for good.
_FEWEST_ROWS_TO_CHOOSE = 100
_SPLITS = Rule(
    "a splitter or an iterable of splits",
    lambda cv: not isinstance(cv, str) and (hasattr(cv, "split") or np.iterable(cv)),
)


@public("sklip")
class LCCMLPClassifierCV(NetClassifier, ConstrainedMLP):
    """An :class:`LCCMLPClassifier` that chooses `max_norm` by cross-validation.

    Each limit is fitted to each fold, and the best one to all the rows. `partial_fit`
    keeps it. A new stream chooses on its first chunk of 100 rows or more with two
    classes, and has a loose limit until then.
    Read more in the :doc:`guide </guides/nets>`.

    Parameters
    ----------
    hidden_layer_sizes : sequence of int, default=(100, 100)
        The width of each hidden layer.
    max_norms : "auto", int or sequence of float, default="auto"
        The limits to try; ``np.inf`` stands for no limit. An int takes that many, in
        equal ratios, from a quarter of :class:`LCCMLPClassifier`'s limit (at most 2; in
        a new stream, all of it) to one and a half times it. "auto" is 4.
    cv : int, splitter or iterable of splits, default=3
        A number gives shuffled folds, stratified for plain classes. They keep each of
        the `groups` of `fit` together, and a splitter is passed those.
    scoring : str, callable or None, default="auto"
        The score to maximise. "auto" is minus the log loss, and None is accuracy. Ties
        go to the least limit. Each row counts by its `sample_weight`.
    norm : {1, 2, np.inf}, default=2
        The vector norm that induces each layer's operator norm.
    n_bags, batch_norm, dropout, weight_decay
        The bags and further regularisers, as for :class:`LCCMLPClassifier`.
    solver, learning_rate, schedule, batch_size, max_epochs
        The steps of training, as for :class:`LCCMLPClassifier`.
    early_stopping, validation_fraction, n_iter_no_change
        When `fit` stops, as for :class:`LCCMLPClassifier`. Here "auto" stops early only
        with bags.
    calibrate : bool, default=True
        Whether to fit `temperature_`, to out-of-bag or else out-of-fold logits.
    class_weight : dict, list of dict or "balanced", default=None
        Class weights; a list has a dict for each label. "balanced" is for `fit` only.
    encode : bool or "auto", default="auto"
        Whether the net scales and codes the columns itself, and so takes a
        :doc:`raw table </guides/tables>`. "auto" does, unless `max_norms` is a list and
        every cell is a number: that is the published net, for scaled features.
    categorical_features : "from_dtype", array-like or None, default="from_dtype"
        The columns of categories, as for :class:`SGTClassifier`.
    callbacks : list of skorch callbacks, default=None
        Run during the final fit only, as shallow copies.
    n_jobs : int, default=None
        The number of folds to train at once.
    device, random_state, verbose
        How training runs, as for :class:`LCCMLPClassifier`.

    Attributes
    ----------
    max_norm_ : float
        The chosen limit.
    max_norms_ : ndarray of shape (n_limits,)
        The limits that were tried.
    scores_ : ndarray of shape (n_folds, n_limits)
        The score of each limit on each fold.
    batch_norm_, dropout_
        Whether the net has batch norm, and the dropout in use.
    classes_ : ndarray of shape (n_classes,) or (n_labels, 2)
        The classes, or a row ``[0, 1]`` for each label.
    temperature_ : float
        What `predict_proba` divides the logits by; 1 if it is not calibrated.
    module_ : torch.nn.Module
        Maps a batch of encoded rows to logits.
    net_, n_iter_
        The skorch net that trains `module_`, with its `history`, and the epochs run.
    n_features_in_, feature_names_in_, label_names_in_
        The number of values in a row, and any column names of `X` and of `y`.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklip import LCCMLPClassifierCV
    >>> X, y = load_iris(return_X_y=True)
    >>> model = LCCMLPClassifierCV(max_epochs=5, random_state=0).fit(X, y)
    >>> model.score(X, y) > 0.9
    True
    >>> model.scores_.shape
    (3, 4)
    """

    _constraint, _is_searched = LCC, True
    _fitted_keys = (*LCCMLPClassifier._fitted_keys, "_scores_are_losses")
    _parameter_rules = {
        "max_norms": ["auto", Int(1, 100), ListOf(Real(0, closed="right"))],
        "cv": [Int(2), _SPLITS, None],
        "scoring": [InstanceOf(str, "a str"), CALLABLE, None],
        "norm": LCC.norms,
    }
    lipschitz_bound, certified_radius = classifier_bound, classifier_radius

    def __init__(
        self,
        hidden_layer_sizes: Sequence[int] | int = (100, 100),
        *,
        max_norms: str | int | Sequence[float] = "auto",
        cv: Any = 3,
        scoring: Any = "auto",
        norm: float = 2,
        n_bags: int | str = "auto",
        batch_norm: bool | str = "auto",
        dropout: float | str = "auto",
        weight_decay: float = 0.0,
        solver: str = "adam",
        learning_rate: float | str = "auto",
        schedule: Schedule = "cosine",
        batch_size: int | str = "auto",
        max_epochs: int | str = "auto",
        early_stopping: bool | str = "auto",
        validation_fraction: float = 0.1,
        n_iter_no_change: int = 10,
        calibrate: bool = True,
        class_weight: ClassWeight = None,
        encode: bool | str = "auto",
        categorical_features: Any = "from_dtype",
        callbacks: Sequence[Any] | None = None,
        device: str | torch.device = "auto",
        n_jobs: int | None = None,
        random_state: Seed = None,
        verbose: bool | int = False,
    ) -> None:
        self.hidden_layer_sizes = hidden_layer_sizes
        self.max_norms = max_norms
        self.cv = cv
        self.scoring = scoring
        self.norm = norm
        self.n_bags = n_bags
        self.batch_norm = batch_norm
        self.dropout = dropout
        self.weight_decay = weight_decay
        self.solver = solver
        self.learning_rate = learning_rate
        self.schedule = schedule
        self.batch_size = batch_size
        self.max_epochs = max_epochs
        self.early_stopping = early_stopping
        self.validation_fraction = validation_fraction
        self.n_iter_no_change = n_iter_no_change
        self.calibrate = calibrate
        self.class_weight = class_weight
        self.encode = encode
        self.categorical_features = categorical_features
        self.callbacks = callbacks
        self.device = device
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    def _learn(
        self,
        X: Any,
        y: Any,
        sample_weight: Any,
        streaming: bool,
        classes: Any = None,
        groups: Any = None,
    ) -> Self:
        """Learn a chunk or make a fit, after choosing the limit if that is open."""
        params = self._checked_params()
        scorer = None if self.scoring == "auto" else check_scoring(self, self.scoring)
        raw = whole_table(collected(to_host(X)))
        X, y = self._read_labelled(raw, y, sample_weight, streaming, classes)
        codes, weights = self._encode(y, sample_weight, streaming)
        weights = self._tame_rows(X, weights)
        merged, joined = (
            (weights, None) if streaming else merge_rows(X, codes, weights, groups)
        )
        data = self._as_dataset(X, codes, merged, streaming, joined)
        if not hasattr(self, "scores_"):
            listed = params["max_norms"] if type(params["max_norms"]) is tuple else ()
            loose = self._params(streaming)["max_norm"]
            self.max_norm_ = max(listed, default=loose)
            self._scores_are_losses = scorer is None
            if not streaming or _can_fill_folds(data.y, params["cv"]):
                y, seed = to_dense(y), draw_seed(self.random_state)
                kept = row_weights(merged) > 0
                folds = _make_folds(params["cv"], X, y, groups, kept, data, seed)
                given = check_sample_weight(to_host(sample_weight), len(y))
                counts = row_weights(merged)[kept] / row_weights(weights)[kept]
                raw = take_rows(_indexable(raw), np.flatnonzero(kept))
                rows = raw, y[kept], given[kept] * counts, data.groups
                limits = list(listed) or _grid(params["max_norms"], loose, streaming)
                self._cross_validate(limits, scorer, rows, folds, seed)
        return self._train_and_calibrate(data, streaming)

    def _keeps_numbers(self, table: Any, weights: Any) -> bool:
        return type(self._checked_params()["max_norms"]) is tuple

    def _params(self, streaming: bool = False) -> State:
        params = super()._params(streaming)
        # For one bag the folds give the temperature, so no rows are held out for it.
        return params | {"calibrate": params["calibrate"] and params["n_bags"] > 1}

    def _cross_validate(
        self, limits: list[float], scorer: Any, rows: Any, folds: list[Fold], seed: int
    ) -> None:
        """Set `max_norms_`, `scores_`, `max_norm_` and `temperature_`."""
        n_bags = self._bags_of_a_fit()
        if self.n_bags == "auto":  # Two bags rank the limits as more would.
            n_bags = min(n_bags, _BAGS_IN_A_FOLD)
        own: State = {"encode": bool(self._encoder), "n_bags": n_bags}
        own |= {"calibrate": "auto" if self.calibrate else False, "random_state": seed}
        # The callbacks and the progress bar serve the final fit only.
        own |= {"callbacks": None, "verbose": False}
        template = LCCMLPClassifier()
        shared = template.get_params().keys() & vars(self).keys()
        template.set_params(**{name: getattr(self, name) for name in shared} | own)
        task = delayed(_score_fold)
        tasks = [task(template, limits, scorer, rows, self.classes_, f) for f in folds]
        bar = progress_bar(self.verbose, len(folds), "max_norm", "fold")
        scores, logits = zip(*run_tasks(tasks, self.n_jobs, bar), strict=True)
        self.max_norms_, self.scores_ = np.array(limits), np.array(scores)
        means = self.scores_.mean(axis=0)
        if np.isnan(means).all():
            raise ValueError("scoring gave NaN for every limit, so none can be chosen.")
        best = np.lexsort((self.max_norms_, -means))[0]
        self.max_norm_ = limits[best]
        if self.calibrate and n_bags == 1:
            tested = np.concatenate([test for _, test in folds])
            best_logits = np.concatenate([each[best] for each in logits])
            y, weights = self._encode(rows[1][tested], rows[2][tested], streaming=False)
            weights = self._cap_weights(weights)
            self.temperature_ = fit_temperature(best_logits, y, weights)


def _indexable(X: Any) -> Any:
    if sparse.issparse(X):
        return X.tocsr()
    return X if hasattr(X, "shape") or isinstance(X, list | tuple) else np.asarray(X)


def _grid(size: Any, loose: float, streaming: bool) -> list[float]:
    """Return limits up to somewhat above the `loose` one."""
    # What suits a few rows, such as a first chunk, is too tight for a long stream.
    lowest = loose if streaming else min(loose / 4, _TIGHT_LIMIT)
    limits = np.geomspace(1.5 * loose, lowest, _AUTO_LIMITS if size == "auto" else size)
    return [float(f"{limit:.3g}") for limit in limits[::-1]]


def _can_fill_folds(codes: Any, cv: Any) -> bool:
    """Tell whether a chunk is long, and each fold can hold rows of two labels."""
    if len(codes) < _FEWEST_ROWS_TO_CHOOSE:
        return False
    fewest = cv if isinstance(cv, int) else _DEFAULT_FOLDS
    counts = np.bincount(codes) if codes.ndim == 1 else codes.sum(axis=0)
    return bool(((counts >= fewest) & (len(codes) - counts >= fewest)).any())


def _make_folds(
    cv: Any,
    X: Any,
    y: Any,
    groups: Any,
    kept: np.ndarray,
    data: ArrayDataset,
    seed: int,
) -> list[Fold]:
    """Return the splits of `cv`, as positions among the `kept` rows, which are `data`.

    The only row of a class or label is not scored, since no limit can get it right.
    """
    codes: Any = data.y
    if cv is None or isinstance(cv, int):
        groups = fold_groups(data.X, codes, data.groups)  # A chunk keeps its copies.
        rng, n_folds = np.random.default_rng(seed), cv or _DEFAULT_FOLDS
        folds = split_folds(assign_folds(len(codes), n_folds, rng, codes, groups))
    else:
        positions = np.where(kept, np.cumsum(kept) - 1, -1)
        splits = check_cv(cv).split(X, y, groups)
        pairs = ((positions[train], positions[test]) for train, test in splits)
        folds = [(train[train >= 0], test[test >= 0]) for train, test in pairs]
    is_sole = is_sole_example(codes)
    is_scored = ~is_sole | is_sole.all()
    folds = [(train, test[is_scored[test]]) for train, test in folds]
    if not (folds := [fold for fold in folds if all(map(len, fold))]):
        raise ValueError("cv gave no split with weighted rows on both of its sides.")
    return folds


def _score_fold(
    template: LCCMLPClassifier,
    limits: list[float],
    scorer: Any,
    rows: tuple[Any, np.ndarray, np.ndarray, np.ndarray | None],
    classes: np.ndarray,
    fold: Fold,
) -> tuple[list[float], list[np.ndarray]]:
    """Return each limit's score and logits on the fold's test rows."""
    train, (X, y, weights) = ([take_rows(one, at) for one in rows[:3]] for at in fold)
    groups = None if rows[3] is None else rows[3][fold[0]]
    weighted = {} if (weights == 1).all() else {"sample_weight": weights}
    scores, logits = [], []
    for limit in limits:
        model = clone(template).set_params(max_norm=limit)
        model._is_searched = True
        with torch_defaults():  # Unlike `fit`, this takes classes that the fold lacks.
            model._learn(*train, False, classes, groups)
        outputs = model._fitted().outputs(X) / model.temperature_
        logits.append(outputs.astype(np.float32))
        if scorer is None:  # The loss of training also takes folds that lack a class.
            codes, factors = model._encode(y, weights, streaming=False)
            arrays = outputs, codes, factors / (factors.mean() or 1)
            tensors = (torch.tensor(array, device="cpu") for array in arrays)
            scores.append(-WeightedLoss(model._target_kind)(*tensors).item())
        else:
            scores.append(float(scorer(model, X, y, **weighted)))
    return scores, logits
