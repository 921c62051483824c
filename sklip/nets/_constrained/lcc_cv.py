"""Choosing the limit of an LCC classifier by cross-validation."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from sklearn.base import clone
from sklearn.metrics import check_scoring
from sklearn.model_selection import check_cv
from sklearn.utils.parallel import delayed

from sklip._base.arrays import to_dense
from sklip._base.decision import fit_temperature
from sklip._base.estimator import transactional
from sklip._base.locks import writes
from sklip._base.params import CALLABLE, InstanceOf, Int, ListOf, Real, Rule
from sklip._base.progress import progress_bar, run_tasks
from sklip._base.saving import State, public
from sklip._input.chunks import is_empty_chunk
from sklip._input.folds import assign_folds, is_sole_example, split_folds
from sklip._input.groups import fold_groups
from sklip._input.inputs import Seed, check_sample_weight, draw_seed
from sklip._input.labels import ClassWeight
from sklip.nets._analysis import classifier_bound, classifier_radius
from sklip.nets._constrained.base import ConstrainedMLP
from sklip.nets._constrained.batched import train_batch
from sklip.nets._constrained.callbacks import LCC
from sklip.nets._constrained.lcc import LCCMLPClassifier
from sklip.nets._constrained.search import FEWEST_ROWS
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

_AUTO_LIMITS, _LIMITS_PER_DOUBLING = 6, 5
_DEFAULT_FOLDS = 3
# A limit and a temperature from a shorter chunk would be noise, and kept for good.
_FEWEST_ROWS_TO_CHOOSE = 100
_SPLITS = Rule(
    "a splitter or an iterable of splits",
    lambda cv: not isinstance(cv, str) and (hasattr(cv, "split") or np.iterable(cv)),
)


@public("sklip")
class LCCMLPClassifierCV(NetClassifier, ConstrainedMLP):
    """An :class:`LCCMLPClassifier` that chooses `max_norm` by cross-validation.

    In each fold all the candidates train at once, as one batched net. The best limit is
    then fitted to all the rows. `partial_fit` keeps it. A new stream chooses on its
    first chunk of 100 rows or more with two classes, and has a loose limit until then.
    Read more in the :doc:`guide </guides/nets>`.

    Parameters
    ----------
    hidden_layer_sizes : sequence of int, default=(100, 100)
        The width of each hidden layer.
    max_norms : "auto", int or sequence of float, default="auto"
        The limits to try; ``np.inf`` stands for no limit. An int takes that many, in
        steps of 15%, around the one that :class:`LCCMLPClassifier` finds on the first
        fold; in a new stream, or with fewer than 30 rows, around 4. "auto" is 6.
    cv : int, splitter or iterable of splits, default=3
        A number gives shuffled folds, stratified for plain classes.
    scoring : str, callable or None, default="auto"
        The score to maximise. "auto" is minus the log loss, and None is accuracy. Ties
        go to the least limit.
    norm : {1, 2, np.inf}, default=2
        The vector norm that induces each layer's operator norm.
    batch_norm : bool or "auto", default="auto"
        Whether batch norm follows each hidden layer. "auto" leaves that to the search
        on the first fold, and is True without one.
    dropout : float or "auto", default="auto"
        The share of hidden units dropped in training. "auto" is 0, unless the search
        for the limit meets wide sparse rows with many labels, such as text: then 0.3.
    weight_decay : float, default=0.0
        Adds half this times the sum of squared parameters to the loss.
    solver : {"adam", "sgd"}, default="adam"
        Adam, or SGD with Nesterov momentum of 0.9.
    learning_rate : float or "auto", default="auto"
        The first step size of `fit`, and the highest one of `partial_fit`. "auto" is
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
    encode : bool or "auto", default="auto"
        Whether the net scales and codes the columns itself, and so takes a
        :doc:`raw table </guides/tables>`. "auto" does, unless `max_norms` is a list and
        every cell is a number: that is the published net, for scaled features.
    categorical_features : "from_dtype", array-like or None, default="from_dtype"
        The columns of categories, as for :class:`SGTClassifier`.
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
        The search on the first fold, if there was one.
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
    >>> from sklip import LCCMLPClassifierCV
    >>> X, y = load_iris(return_X_y=True)
    >>> model = LCCMLPClassifierCV(max_epochs=10, random_state=0).fit(X, y)
    >>> model.score(X, y) > 0.9
    True
    >>> model.scores_.shape
    (3, 6)
    """

    _constraint = LCC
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

    @writes
    @torch_defaults()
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
            Rows of one group stay in one fold. A splitter for `cv` is passed them.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        return self._choose_and_fit(X, y, sample_weight, streaming=False, groups=groups)

    @writes
    @torch_defaults()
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
        return self._choose_and_fit(
            X, y, sample_weight, streaming=True, classes=classes
        )

    def _choose_and_fit(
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
        X, y = self._read_labelled(X, y, sample_weight, streaming, classes)
        codes, weights = self._encode(y, sample_weight, streaming)
        weights = self._zero_outliers(X, weights)
        merged, joined = (
            (weights, None) if streaming else merge_rows(X, codes, weights, groups)
        )
        data = self._as_dataset(X, codes, merged, streaming, joined)
        if not hasattr(self, "scores_"):
            listed = params["max_norms"] if type(params["max_norms"]) is tuple else ()
            self.max_norm_ = max(listed, default=LCC.loose_limit)
            self._scores_are_losses = scorer is None
            if not streaming or _can_fill_folds(data.y, params["cv"]):
                y, seed = to_dense(y), draw_seed(self.random_state)
                kept = row_weights(merged) > 0
                folds = _make_folds(params["cv"], X, y, groups, kept, data, seed)
                limits = listed or self._grid(data, folds[0], streaming, seed)
                given = check_sample_weight(to_host(sample_weight), len(y))
                counts = row_weights(merged)[kept] / row_weights(weights)[kept]
                rows = data.X, y[kept], given[kept] * counts, data.groups
                self._cross_validate(list(limits), scorer, rows, folds, seed)
        self._tune(data, streaming)
        self._train(data, streaming)
        return self

    def _keeps_numbers(self) -> bool:
        return type(self._checked_params()["max_norms"]) is tuple

    def _params(self, streaming: bool = False) -> State:
        # The folds give the temperature, so no rows are held out for it.
        return super()._params(streaming) | {"calibrate": False}

    def _grid(
        self, data: ArrayDataset, fold: Fold, streaming: bool, seed: int
    ) -> list[float]:
        """Return limits around the one that `LCCMLPClassifier` would take."""
        # What suits a few rows, such as a first chunk, is too tight for a long stream.
        if not streaming and len(data) >= FEWEST_ROWS:
            self._search_limit(data.subset(fold[0]), data.subset(fold[1]), seed)
        size: Any = _AUTO_LIMITS if self.max_norms == "auto" else self.max_norms
        steps = (np.arange(size) - (size - 1) // 2) / _LIMITS_PER_DOUBLING
        return [float(f"{self.max_norm_ * 2**step:.3g}") for step in steps]

    def _cross_validate(
        self, limits: list[float], scorer: Any, rows: Any, folds: list[Fold], seed: int
    ) -> None:
        """Set `max_norms_`, `scores_`, `max_norm_` and `temperature_`."""
        template = LCCMLPClassifier(encode=False, random_state=seed)
        # The callbacks and the progress bar serve the final fit only.
        own = {"callbacks", "verbose", "calibrate", "random_state", "encode"}
        shared = template.get_params().keys() & (vars(self).keys() - own)
        template.set_params(**{name: getattr(self, name) for name in shared})
        if hasattr(self, "dropout_"):  # The search, or an earlier chunk, has chosen.
            template.set_params(batch_norm=self.batch_norm_, dropout=self.dropout_)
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
        if self.calibrate:
            tested = np.concatenate([test for _, test in folds])
            self.temperature_ = fit_temperature(
                np.concatenate([each[best] for each in logits]),
                *self._encode(rows[1][tested], rows[2][tested], streaming=False),
            )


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
    """Return each limit's score and logits on the fold's test rows.

    A scorer takes an estimator. So one for each limit reads the training rows as `fit`
    would, and gets its weights from the one batch of nets.
    """
    train, (X, y, weights) = ([one[part] for one in rows[:3]] for part in fold)
    groups = None if rows[3] is None else rows[3][fold[0]]
    weighted = {} if (weights == 1).all() else {"sample_weight": weights}
    batch, scores, logits = None, [], []
    for member, limit in enumerate(limits):
        model = clone(template).set_params(max_norm=limit)
        data = model._read_dataset(*train, False, classes, groups)
        model._tune(data, streaming=False)
        net = model._provide_net(params := model._params(), data.device)
        if batch is None:
            batch = train_batch(model._architecture, params, data, limits, net.seed)
        net.configure(params)
        net.load_weights(0, batch.copy_weights(member))
        model.n_iter_ = len(batch.history)
        outputs = model._fitted().outputs(X)
        logits.append(outputs.astype(np.float32))
        if scorer is None:  # The loss of training also takes folds that lack a class.
            codes, factors = model._encode(y, weights, streaming=False)
            arrays = outputs, codes, factors / (factors.mean() or 1)
            tensors = (torch.tensor(array, device="cpu") for array in arrays)
            scores.append(-WeightedLoss(model._target_kind)(*tensors).item())
        else:
            scores.append(float(scorer(model, X, y, **weighted)))
    return scores, logits
