"""Choosing the limit of an LCC classifier by cross-validation."""

from collections.abc import Sequence
from dataclasses import replace
from numbers import Integral
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from sklearn.metrics import check_scoring
from sklearn.utils.parallel import delayed

from sklip._base.arrays import to_dense
from sklip._base.estimator import transactional
from sklip._base.locks import writes
from sklip._base.params import (
    check_int,
    check_n_jobs,
    check_real,
    invalid_parameter,
    is_auto,
)
from sklip._base.progress import progress_bar, run_tasks
from sklip._base.saving import State, Upgrade, public
from sklip._input.chunks import is_empty_chunk
from sklip._input.inputs import Seed, check_sample_weight, draw_seed
from sklip._input.labels import ClassWeight, encode_labels
from sklip.nets._constrained.auto import CHOICES, FEWEST_ROWS, AutoLimitMLP
from sklip.nets._constrained.base import ConstrainedClassifier
from sklip.nets._constrained.lcc import LCCMLPClassifier
from sklip.nets._constrained.search import (
    DEFAULT_FOLDS,
    Labelled,
    limit_grid,
    make_folds,
    negative_loss,
    score_fold,
    search_fold,
)
from sklip.nets._constrained.trainer import ConstrainedSettings, Schedule
from sklip.nets._core import ArrayDataset, is_sole_example, to_host

# Multiples of the limit that the search finds, from 0.76 to 1.52.
_AROUND_THE_BEST = 2 ** (np.arange(-2, 4) / 5)


def _upgrade(state: State) -> None:
    if "net_" in state:
        state["_scores_are_losses"] = False


def _has_weight(weights: np.ndarray) -> np.ndarray:
    return weights.reshape(len(weights), -1).sum(axis=1) > 0


@public("sklip")
class LCCMLPClassifierCV(AutoLimitMLP, ConstrainedClassifier):
    """An :class:`LCCMLPClassifier` that chooses `max_norm` by cross-validation.

    In each fold all the candidates train at once, as one batched net. The best limit is
    then fitted to all the rows. `partial_fit` keeps it. A new stream chooses on its
    first chunk with enough rows of two classes, and has a loose limit until then.
    Scale the features first. Read more in the :doc:`guide </guides/nets>`.

    Parameters
    ----------
    hidden_layer_sizes : sequence of int, default=(100, 100)
        The width of each hidden layer.
    max_norms : "auto", int or sequence of float, default="auto"
        The limits to try; ``np.inf`` stands for no limit. An int spreads that many from
        the tightest that can work to the loosest that binds. "auto" is six around the
        one that :class:`LCCMLPClassifier` finds on the first fold; in a new stream, or
        with fewer than 30 rows, it is 6.
    cv : int, splitter or iterable of splits, default=3
        A number gives shuffled folds, stratified for plain classes.
    scoring : str, callable or None, default="auto"
        The score to maximise; None is accuracy. "auto" is minus the log loss after the
        search behind ``max_norms="auto"``, else accuracy. Ties go to the least limit.
    norm : {1, 2, np.inf}, default=2
        The vector norm that induces each layer's operator norm.
    batch_norm : bool or "auto", default="auto"
        Whether batch norm follows each hidden layer. "auto" leaves that to the search
        behind ``max_norms="auto"``, and is True without one.
    dropout : float or "auto", default="auto"
        The share of hidden units dropped in training. "auto" is 0, unless the search
        for the limit meets wide sparse rows with many labels, such as text: then 0.3.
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
        "cpu", "cuda" or "cuda:N". "auto" takes a GPU for a net large enough to gain.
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
    batch_norm_ : bool
        Whether the net has batch norm.
    dropout_ : float
        The dropout in use.
    limit_search_ : dict of ndarray of shape (n_trials,)
        With ``max_norms="auto"``, the search on the first fold.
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
    label_names_in_ : ndarray of shape (n_outputs,)
        The column names of `y`, if it was a frame.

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

    _fitted_keys = (
        *ConstrainedClassifier._fitted_keys,
        "max_norm_",
        "_scores_are_losses",
        *CHOICES,
    )
    _upgrades = {1: Upgrade(step=_upgrade)}

    def __init__(
        self,
        hidden_layer_sizes: Sequence[int] | int = (100, 100),
        *,
        max_norms: str | int | Sequence[float] = "auto",
        cv: Any = 3,
        scoring: Any = "auto",
        norm: float = 2,
        batch_norm: bool | str = "auto",
        dropout: float | str = "auto",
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
        self.hidden_layer_sizes = hidden_layer_sizes
        self.max_norms = max_norms
        self.cv = cv
        self.scoring = scoring
        self.norm = norm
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
        self.callbacks = callbacks
        self.device = device
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    @writes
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
        X, y = self._check_data(X, y, sample_weight=sample_weight, streaming=False)
        codes, weights = self._encode(y, sample_weight, streaming=False)
        screened = self._zero_wild_rows(X, weights)
        is_wild = _has_weight(weights) & ~_has_weight(screened)
        self._search(X, y, sample_weight, groups, is_wild, streaming=False)
        self._learn(self._weighted_rows(X, codes, screened), streaming=False)
        return self

    @writes
    @transactional
    def partial_fit(  # The docstring is inherited.
        self,
        X: ArrayLike,
        y: ArrayLike,
        classes: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> Self:
        if is_empty_chunk(self, X, y):
            return self
        X, y = self._check_data(X, y, classes, sample_weight, streaming=True)
        codes, weights = self._encode(y, sample_weight, streaming=True)
        limits, screened = self._listed_limits(), self._zero_wild_rows(X, weights)
        if not hasattr(self, "scores_"):
            self.max_norm_ = max(limits, default=self._loose_limit)
            if self._can_search(codes[_has_weight(screened)]):
                is_wild = _has_weight(weights) & ~_has_weight(screened)
                self._search(X, y, sample_weight, None, is_wild, streaming=True)
        self._learn(self._weighted_rows(X, codes, screened), streaming=True)
        return self

    def _reset(self) -> None:
        super()._reset()
        self._scores_are_losses = False

    @property
    def _finds_limit(self) -> bool:
        return is_auto("max_norms", self.max_norms, ", an int or a sequence of limits")

    def _limit(self) -> Any:
        return getattr(self, "max_norm_", self._loose_limit)

    def _choose(self, data: ArrayDataset, streaming: bool) -> None:
        # The folds have chosen the limit.
        self.batch_norm_, self.dropout_ = self._batch_norm(), self._dropout()

    def _settings(self, streaming: bool) -> ConstrainedSettings:
        # The folds give the temperature, so no rows are held out for it.
        return replace(super()._settings(streaming), calibrate=False)

    def _scorer(self, model: Any) -> Any:
        return check_scoring(model, None if self.scoring == "auto" else self.scoring)

    def _listed_limits(self) -> list[float]:
        """Check the search's parameters, and return `max_norms` if it is a list."""
        if not (isinstance(self.scoring, str | None) or callable(self.scoring)):
            raise invalid_parameter(
                "scoring", "a str, a callable or None", self.scoring
            )
        self._scorer(self)
        check_n_jobs(self.n_jobs)
        if self._finds_limit:
            return []
        limits: Any = self.max_norms
        if isinstance(limits, Integral) and check_int("max_norms", limits, 1):
            return []
        if np.ndim(limits) != 1 or not np.size(limits):
            expected = "an int or a non-empty sequence of positive numbers"
            raise invalid_parameter("max_norms", expected, limits)
        return [check_real("max_norms", limit, 0, closed="right") for limit in limits]

    def _can_search(self, codes: np.ndarray) -> bool:
        """Tell whether every fold of a chunk can hold rows that differ in a label."""
        fewest = self.cv if isinstance(self.cv, int) else DEFAULT_FOLDS
        counts = np.bincount(codes) if codes.ndim == 1 else codes.sum(axis=0)
        return bool(((counts >= fewest) & (len(codes) - counts >= fewest)).any())

    def _search(
        self,
        X: Any,
        y: Any,
        sample_weight: Any,
        groups: Any,
        is_wild: np.ndarray,
        *,
        streaming: bool,
    ) -> None:
        """Set `max_norms_`, `scores_`, `max_norm_` and `temperature_`."""
        limits = self._listed_limits()
        self._settings(streaming=False)  # A bad parameter must not wait for the refit.
        y = to_dense(y)
        weights = check_sample_weight(to_host(sample_weight), len(y))
        data = Labelled(X, y, weights, self.classes_)
        seed = draw_seed(self.random_state)
        counted = np.flatnonzero(weights * ~is_wild)
        # What suits a few rows, such as a first chunk, is too tight for a long stream.
        descends = self._finds_limit and not streaming and len(counted) >= FEWEST_ROWS
        is_untested = np.zeros(len(y), dtype=bool)
        if descends:
            codes: Any = encode_labels(y[counted], self.classes_)
            is_sole = is_sole_example(codes)
            is_untested[counted] = is_sole & ~is_sole.all()
        folds = make_folds(
            self.cv, data, groups, seed, is_wild=is_wild, is_untested=is_untested
        )
        shared = LCCMLPClassifier().get_params().keys() & vars(self)
        shared -= {"callbacks", "verbose"}  # These serve the final fit only.
        template = LCCMLPClassifier(**{name: getattr(self, name) for name in shared})
        template.set_params(random_state=seed, calibrate=False)
        if descends:
            best, attributes = search_fold(template, data, folds[0], seed)
            limits = [float(f"{best * each:.3g}") for each in _AROUND_THE_BEST]
            self.__dict__.update(attributes)
            template.set_params(batch_norm=self.batch_norm_, dropout=self.dropout_)
            self._scores_are_losses = self.scoring == "auto"
        size = len(_AROUND_THE_BEST) if self._finds_limit else self.max_norms
        limits = limits or limit_grid(template, data, size)
        scorer = negative_loss if self._scores_are_losses else self._scorer(template)
        tasks = [delayed(score_fold)(template, limits, scorer, data, f) for f in folds]
        bar = progress_bar(self.verbose, len(folds), "max_norm", "fold")
        results = run_tasks(tasks, self.n_jobs, bar)
        self.max_norms_ = np.array(limits)
        self.scores_ = np.array([scores for scores, _ in results])
        means = self.scores_.mean(axis=0)
        if np.isnan(means).all():
            raise ValueError("scoring gave NaN for every limit, so none can be chosen.")
        best = np.lexsort((self.max_norms_, -means))[0]
        self.max_norm_ = limits[best]
        if self.calibrate:
            logits = np.concatenate([logits[best] for _, logits in results])
            tested = np.concatenate([test for _, test in folds])
            weights = data.weights[tested]
            self._calibrate(logits, *self._encode(y[tested], weights, streaming=False))
