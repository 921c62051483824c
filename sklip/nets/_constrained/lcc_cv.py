"""Choosing the limit of an LCC classifier by cross-validation."""

import math
from collections.abc import Sequence
from numbers import Integral
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.metrics import check_scoring
from sklearn.model_selection import KFold, StratifiedKFold, check_cv
from sklearn.utils.parallel import Parallel, delayed
from skorch.callbacks import Callback

from sklip._common import labels
from sklip._common.formats import public
from sklip._common.inputs import Seed, check_sample_weight, draw_seed
from sklip._common.labels import ClassWeight
from sklip._common.params import check_int, check_n_jobs, check_real, invalid_parameter
from sklip._common.progress import progress_bar
from sklip._common.state import transactional
from sklip.lipschitz._layers import check_norm
from sklip.nets._constrained.base import SOLVERS, RegularisedClassifier, Schedule
from sklip.nets._constrained.callbacks import LipschitzConstraint
from sklip.nets._constrained.lcc import LCCMLPClassifier
from sklip.nets._constrained.limit_grid import layer_norms, limit_grid, rival_distance
from sklip.nets._constrained.stack import (
    KeepEachBest,
    StackedConstraint,
    StackedLoss,
    StackedMLP,
)
from sklip.nets._core import LearningRate, Net, Rows, fit_temperature

Fold = tuple[np.ndarray, np.ndarray]

_PILOT_SHARE_OF_EPOCHS = 0.25
_DEFAULT_FOLDS = 3
_LIMIT_BEFORE_CHOOSING = 4.0


class _Candidates(LCCMLPClassifier):
    """Trains a copy of its MLP for each of `limits`, then acts as any one of them."""

    limits: list[float]

    def _check_X(self, X: ArrayLike, *, reset: bool) -> Any:
        """Take rows that the search has checked, and so repeat none of its warnings."""
        return X if reset else super()._check_X(X, reset=False)

    def _n_copies(self) -> int:
        return 1 + len(self.limits)

    def fit_part(
        self, X: Any, y: Any, weights: np.ndarray, classes: np.ndarray
    ) -> Self:
        """Fit checked rows, which may lack some of the `classes`."""
        self._begin(X, y, reset=True)
        self.classes_ = classes
        self._learn_labels(X, y, weights, streaming=False)
        return self

    def _fit_net(self, train: Rows, valid: Rows | None) -> None:
        self.stack_ = StackedMLP(self.module_, len(self.limits)).float()
        net = Net(
            self.stack_,
            criterion=StackedLoss(self._target_kind()),
            callbacks=[StackedConstraint(self.limits, self.norm)],
            batch_size=self.net_.batch_size,
            device=self.net_.device,
            optimizer__weight_decay=float(self.weight_decay),
            **SOLVERS[self.solver],
        ).initialize()
        # With the same generator, each copy sees the batches that it would alone.
        net.rng_, net.history = self.net_.rng_, self.net_.history
        callbacks: list[Callback] = [LearningRate(self._rate)]
        if valid is not None:
            callbacks.append(KeepEachBest(valid, self.n_iter_no_change))
        net.run(train, epochs=self.max_epochs, callbacks=callbacks)

    def select(self, index: int) -> Self:
        """Become the candidate with limit `limits[index]`."""
        self.max_norm = self.limits[index]
        self.stack_.copy_into(self.module_, index)
        return self


@public("sklip")
class LCCMLPClassifierCV(RegularisedClassifier):
    """An :class:`LCCMLPClassifier` that chooses `max_norm` by cross-validation.

    In each fold all the candidates train at once, as one batched net. The best limit is
    then fitted to all the rows. `partial_fit` keeps it. A new stream chooses on its
    first chunk with enough rows of two classes, and has a loose limit until then.
    Scale the features first. Read more in the :doc:`guide </guides/nets>`.

    Parameters
    ----------
    hidden_layer_sizes : sequence of int, default=(100, 100)
        The width of each hidden layer.
    max_norms : int or sequence of float, default=6
        The limits to try, or how many to spread over a range that is measured on the
        data. ``np.inf`` stands for no limit.
    cv : int, splitter or iterable of splits, default=3
        A number gives shuffled folds, stratified for plain classes.
    scoring : str or callable, default=None
        The score to maximise; None is accuracy. Ties go to the smallest limit.
    norm : {1, 2, np.inf}, default=2
        The vector norm that induces each layer's operator norm.
    batch_norm : bool, default=True
        Whether batch norm follows each hidden layer.
    dropout : float, default=0.0
        The share of hidden units dropped in training.
    weight_decay : float, default=0.0
        Adds half this times the sum of squared parameters to the loss.
    solver : {"adam", "sgd"}, default="adam"
        Adam, or SGD with Nesterov momentum of 0.9.
    learning_rate : float or "auto", default="auto"
        The first step size of `fit`, and the constant one of `partial_fit`. "auto" is
        0.01 for the one and 0.004 for the other.
    schedule : {"cosine", "constant"} or dict, default="cosine"
        How `fit` lowers the rate. ``{50: 0.1}`` multiplies it by 0.1 after 50 epochs.
    batch_size : int or "auto", default="auto"
        The most rows in a step. "auto" is a sixteenth of the rows seen so far, from 32
        to 200.
    max_epochs : int, default=40
        The number of passes that `fit` makes.
    early_stopping : bool, default=False
        Whether `fit` stops when the held-out loss stalls, and keeps the best epoch.
    validation_fraction : float, default=0.1
        The share of rows that early stopping holds out.
    n_iter_no_change : int, default=10
        The epochs without improvement that early stopping waits for.
    calibrate : bool, default=True
        Whether to fit `temperature_` to the chosen limit's out-of-fold logits.
    class_weight : dict, list of dict or "balanced", default=None
        Class weights; a list has a dict for each label. "balanced" is for `fit` only.
    callbacks : list of skorch callbacks, default=None
        Run during the final fit only, as shallow copies.
    device : str or torch.device, default="auto"
        "cpu", "cuda" or "cuda:N". "auto" takes a GPU where there is one.
    n_jobs : int, default=None
        The number of folds to train at once.
    random_state : int, generator or None, default=None
        Seeds the folds, the weights, the batches and dropout.
    verbose : bool, default=False
        Show a progress bar.

    Attributes
    ----------
    max_norm_ : float
        The chosen limit.
    max_norms_ : ndarray of shape (n_limits,)
        The limits that were tried.
    scores_ : ndarray of shape (n_folds, n_limits)
        The score of each limit on each fold.
    classes_ : ndarray of shape (n_classes,) or (n_labels, 2)
        The classes, or a row ``[0, 1]`` for each label.
    temperature_ : float
        What `predict_proba` divides the logits by; 1 unless `calibrate` is set.
    module_ : torch.nn.Module
        Maps a batch of inputs to logits.
    net_ : skorch.NeuralNet
        The net that trains `module_`, with its `history`.
    n_iter_ : int
        The epochs run, counting one for each call of `partial_fit`.
    n_features_in_ : int
        The number of values in a row.
    feature_names_in_ : ndarray of shape (`n_features_in_`,)
        The column names, if `X` had any.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.preprocessing import scale
    >>> from sklip import LCCMLPClassifierCV
    >>> X, y = load_iris(return_X_y=True)
    >>> model = LCCMLPClassifierCV(max_epochs=10, random_state=0).fit(scale(X), y)
    >>> model.score(scale(X), y) > 0.9
    True
    >>> model.scores_.shape
    (3, 6)
    """

    def __init__(
        self,
        hidden_layer_sizes: Sequence[int] | int = (100, 100),
        *,
        max_norms: int | Sequence[float] = 6,
        cv: Any = 3,
        scoring: Any = None,
        norm: float = 2,
        batch_norm: bool = True,
        dropout: float = 0.0,
        weight_decay: float = 0.0,
        solver: str = "adam",
        learning_rate: float | str = "auto",
        schedule: Schedule = "cosine",
        batch_size: int | str = "auto",
        max_epochs: int = 40,
        early_stopping: bool = False,
        validation_fraction: float = 0.1,
        n_iter_no_change: int = 10,
        calibrate: bool = True,
        class_weight: ClassWeight = None,
        callbacks: Sequence[Any] | None = None,
        device: str | torch.device = "auto",
        n_jobs: int | None = None,
        random_state: Seed = None,
        verbose: bool | int = False,
    ) -> None:
        self._store(locals())

    max_norms: int | Sequence[float]
    cv: Any
    scoring: Any
    n_jobs: int | None

    def _check_parameters(self) -> None:
        super()._check_parameters()
        check_norm(self.norm)
        if isinstance(self.max_norms, Integral):
            check_int("max_norms", self.max_norms, 1)
        elif np.ndim(self.max_norms) != 1 or not np.size(self.max_norms):
            expected = "an int or a non-empty sequence of positive numbers"
            raise invalid_parameter("max_norms", expected, self.max_norms)
        if not (isinstance(self.scoring, str | None) or callable(self.scoring)):
            raise invalid_parameter(
                "scoring", "a str, a callable or None", self.scoring
            )
        check_scoring(self, self.scoring)
        check_n_jobs(self.n_jobs)

    def _make_constraint(self) -> Callback:
        return LipschitzConstraint(self.max_norm_, self.norm)

    def _holds_rows_out(self) -> bool:
        return self.early_stopping

    def _calibrate(self, valid: Rows) -> None:
        """Keep the temperature that the folds gave."""

    @transactional
    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        groups: ArrayLike | None = None,
    ) -> Self:
        """Choose the limit, and train a net with it on all the rows.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            Training rows.
        y : array-like of shape (n_samples,) or (n_samples, n_labels)
            Classes, or a 0/1 matrix of labels.
        sample_weight : array-like of shape (n_samples,), default=None
            Each row's weight in the loss and in the score.
        groups : array-like of shape (n_samples,), default=None
            Groups for a `cv` such as `GroupKFold`.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        rows = self._begin(X, y, reset=True)
        found = labels.check_labels(y, rows.shape[0])
        self.classes_ = labels.find_classes(found)
        self._choose_limit(rows, found, sample_weight, groups)
        self._learn_labels(rows, found, sample_weight, streaming=False)
        return self

    def _learn_labels(
        self, X: Any, y: Any, sample_weight: ArrayLike | None, *, streaming: bool
    ) -> None:
        if not hasattr(self, "scores_"):
            if self._can_choose_on(y, sample_weight):
                self._choose_limit(X, y, sample_weight, None)
            else:
                self.max_norm_ = max(
                    self._listed_limits(), default=_LIMIT_BEFORE_CHOOSING
                )
        super()._learn_labels(X, y, sample_weight, streaming=streaming)

    def _can_choose_on(self, y: Any, sample_weight: ArrayLike | None) -> bool:
        """Tell whether every fold of a chunk can hold rows that differ in a label."""
        codes, weights = self._encode(y, sample_weight, streaming=True)
        codes = codes[weights.reshape(len(codes), -1).any(axis=1)]
        fewest = self.cv if isinstance(self.cv, int) else _DEFAULT_FOLDS
        counts = np.bincount(codes) if codes.ndim == 1 else codes.sum(axis=0)
        return bool(((counts >= fewest) & (len(codes) - counts >= fewest)).any())

    def _listed_limits(self) -> list[float]:
        listed: Any = () if isinstance(self.max_norms, Integral) else self.max_norms
        return [check_real("max_norms", limit, 0, closed="right") for limit in listed]

    def _choose_limit(
        self, X: Any, y: Any, sample_weight: ArrayLike | None, groups: ArrayLike | None
    ) -> None:
        y = y.toarray() if sparse.issparse(y) else y
        weights = check_sample_weight(sample_weight, len(y))
        seed = draw_seed(self.random_state)
        folds = self._make_folds(X, y, weights, groups, seed)
        self.max_norms_ = self._make_grid(X, y, weights, seed)
        self._search(X, y, weights, folds, seed)

    def _make_folds(
        self, X: Any, y: Any, weights: np.ndarray, groups: ArrayLike | None, seed: int
    ) -> list[Fold]:
        splitter = self.cv
        if splitter is None or isinstance(splitter, Integral):
            if groups is not None:
                raise ValueError(
                    "groups needs a splitter for cv, such as GroupKFold(3)."
                )
            n_folds = check_int(
                "cv", _DEFAULT_FOLDS if splitter is None else splitter, 2
            )
            kind = KFold if y.ndim == 2 else StratifiedKFold
            splitter = kind(n_folds, shuffle=True, random_state=seed)
        folds = [
            (np.asarray(train), np.asarray(test))
            for train, test in check_cv(splitter).split(X, y, groups)
        ]
        folds = [fold for fold in folds if all(weights[part].any() for part in fold)]
        if not folds:
            raise ValueError(
                "cv gave no split with weighted rows on both of its sides."
            )
        return folds

    def _make_candidates(self, limits: Sequence[float], seed: int) -> _Candidates:
        shared = _Candidates().get_params().keys() & self.get_params(deep=False).keys()
        own: dict[str, Any] = {
            "random_state": seed,
            "calibrate": False,
            "callbacks": None,
        }
        model = _Candidates(**{name: getattr(self, name) for name in shared} | own)
        model.limits = [float(limit) for limit in limits]
        return model

    def _make_grid(self, X: Any, y: Any, weights: np.ndarray, seed: int) -> np.ndarray:
        if not isinstance(self.max_norms, Integral):
            return np.array(self._listed_limits())
        pilot = self._make_candidates([math.inf], seed)
        pilot.max_epochs = math.ceil(_PILOT_SHARE_OF_EPOCHS * self.max_epochs)
        pilot.fit_part(X, y, weights, self.classes_).select(0)
        codes: Any = labels.encode_labels(y, self.classes_)
        distance = rival_distance(X, codes, self.norm, np.random.default_rng(seed))
        free_norms = layer_norms(pilot.module_, self.norm)
        return limit_grid(int(self.max_norms), distance, free_norms)

    def _search(
        self, X: Any, y: Any, weights: np.ndarray, folds: list[Fold], seed: int
    ) -> None:
        tasks = (
            delayed(_score_fold)(
                self._make_candidates(self.max_norms_.tolist(), seed),
                check_scoring(self, self.scoring),
                (X, y, weights, self.classes_),
                fold,
            )
            for fold in folds
        )
        results = []
        with progress_bar(self.verbose, len(folds), "max_norm", "fold") as bar:
            for result in Parallel(n_jobs=self.n_jobs, return_as="generator")(tasks):
                results.append(result)
                bar.update()
        self.scores_ = np.array([scores for scores, _ in results])
        means = self.scores_.mean(axis=0)
        if np.isnan(means).all():
            raise ValueError("scoring gave NaN for every limit, so none can be chosen.")
        best = np.lexsort((self.max_norms_, -means))[0]
        self.max_norm_ = float(self.max_norms_[best])
        if self.calibrate:
            logits = np.concatenate([logits[best] for _, logits in results])
            tested = np.concatenate([test for _, test in folds])
            self._calibrate_out_of_fold(logits, y[tested], weights[tested])

    def _calibrate_out_of_fold(
        self, logits: np.ndarray, y: Any, weights: np.ndarray
    ) -> None:
        codes, weights = self._encode(y, weights, streaming=False)
        self.temperature_ = fit_temperature(logits, codes, weights)


def _score_fold(
    model: _Candidates, scorer: Any, data: tuple[Any, ...], fold: Fold
) -> tuple[list[float], list[np.ndarray]]:
    """Return each candidate's score and logits on the fold's test rows."""
    (X, y, weights, classes), (train, test) = data, fold
    model.fit_part(X[train], y[train], weights[train], classes)
    X, y, weights = X[test], y[test], weights[test]
    weighted = {} if (weights == 1).all() else {"sample_weight": weights}
    scores, logits = [], []
    for index in range(len(model.limits)):
        scores.append(float(scorer(model.select(index), X, y, **weighted)))
        logits.append(model._logits(X).astype(np.float32))
    return scores, logits
