"""Nets whose layers have limited operator norms: Lipschitz constant constraints."""

from collections.abc import Sequence
from typing import Any

import torch

from sklip._base.saving import public
from sklip._input.inputs import Seed
from sklip._input.labels import ClassWeight
from sklip.lipschitz._layers import Limit
from sklip.nets._analysis import classifier_bound, classifier_radius, regressor_bound
from sklip.nets._constrained.base import CHOICES, ConstrainedMLP
from sklip.nets._constrained.callbacks import LCC
from sklip.nets._constrained.trainer import Schedule
from sklip.nets._core import NetClassifier, NetRegressor


@public("sklip")
class LCCMLPClassifier(NetClassifier, ConstrainedMLP):
    """A multi-layer perceptron for classes or label sets, with limited layer norms.

    After every step, each layer whose operator norm exceeds `max_norm` is scaled back
    to it. The limit holds exactly on the fitted model.
    Read more in the :doc:`guide </guides/nets>`.

    Parameters
    ----------
    hidden_layer_sizes : sequence of int, default=(100, 100)
        The width of each hidden layer.
    norm : {1, 2, np.inf}, default=2
        The vector norm that induces each layer's operator norm.
    max_norm : "auto", float, dict or None, default="auto"
        The limit on each layer's norm. With "auto", `fit` finds it on a held-out fifth
        of the rows, and `partial_fit` keeps it; a new stream, or a fit of fewer than 30
        rows, takes 4. A dict gives limits to some of ``"linear"``, ``"conv"`` and
        ``"batch_norm"``. None leaves the net free.
    batch_norm : bool or "auto", default="auto"
        Whether batch norm follows each hidden layer. "auto" leaves that to the search
        for the limit, and is True without one.
    dropout : float or "auto", default="auto"
        The share of hidden units dropped in training. "auto" is 0, unless the search
        for the limit meets wide sparse rows with many labels, such as text: then 0.3.
    spectral_decay : float, default=0.0
        Adds half this times each weight matrix's squared spectral norm to the loss.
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
        The share of rows that is held out, if any is.
    n_iter_no_change : int, default=10
        The epochs without improvement that early stopping waits for.
    calibrate : bool, default=False
        Whether `fit` holds rows out to fit `temperature_`, for a tight limit makes
        probabilities too flat.
    class_weight : dict, list of dict or "balanced", default=None
        Class weights; a list has a dict for each label. "balanced" is for `fit` only.
    encode : bool or "auto", default="auto"
        Whether the net scales and codes the columns itself, and so takes a
        :doc:`raw table </guides/tables>`. "auto" does, unless the limit is a number and
        every cell is a number: that is the published net, for scaled features.
    categorical_features : "from_dtype", array-like or None, default="from_dtype"
        The columns of categories, as for :class:`SGTClassifier`.
    callbacks : list of skorch callbacks, default=None
        Run in training, not in the search, as shallow copies in ``net_.callbacks_``.
    device : str or torch.device, default="auto"
        "cpu", "cuda" or "cuda:N". "auto" takes a GPU for a net large enough to gain.
    random_state : int, generator or None, default=None
        Seeds the search, the weights, the batches and dropout.
    verbose : bool, default=False
        Show a progress bar.

    Attributes
    ----------
    max_norm_ : float, dict or None
        The limit in use.
    batch_norm_ : bool
        Whether the net has batch norm.
    dropout_ : float
        The dropout in use.
    limit_search_ : dict of ndarray of shape (n_trials,)
        If there was a search, the ``"limit"``, ``"batch_norm"``, ``"train_loss"`` and
        ``"held_out_loss"`` of each trial. See :func:`sklip.nets.plot_limit_search`.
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
    >>> from sklip import LCCMLPClassifier
    >>> X, y = load_iris(return_X_y=True)
    >>> model = LCCMLPClassifier(max_epochs=10, random_state=0).fit(X, y)
    >>> model.score(X, y) > 0.9
    True
    >>> model.certified_radius(X).shape
    (150,)
    """

    _constraint, _parameter_rules = LCC, LCC.rules("auto")
    _fitted_keys = (*NetClassifier._fitted_keys, "temperature_", "max_norm_", *CHOICES)
    lipschitz_bound, certified_radius = classifier_bound, classifier_radius

    def __init__(
        self,
        hidden_layer_sizes: Sequence[int] | int = (100, 100),
        *,
        norm: float = 2,
        max_norm: Limit | str = "auto",
        batch_norm: bool | str = "auto",
        dropout: float | str = "auto",
        spectral_decay: float = 0.0,
        weight_decay: float = 0.0,
        solver: str = "adam",
        learning_rate: float | str = "auto",
        schedule: Schedule = "cosine",
        batch_size: int | str = "auto",
        max_epochs: int = 40,
        early_stopping: bool = False,
        validation_fraction: float = 0.1,
        n_iter_no_change: int = 10,
        calibrate: bool = False,
        class_weight: ClassWeight = None,
        encode: bool | str = "auto",
        categorical_features: Any = "from_dtype",
        callbacks: Sequence[Any] | None = None,
        device: str | torch.device = "auto",
        random_state: Seed = None,
        verbose: bool | int = False,
    ) -> None:
        self.hidden_layer_sizes = hidden_layer_sizes
        self.norm = norm
        self.max_norm = max_norm
        self.batch_norm = batch_norm
        self.dropout = dropout
        self.spectral_decay = spectral_decay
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
        self.random_state = random_state
        self.verbose = verbose


@public("sklip")
class LCCMLPRegressor(NetRegressor, ConstrainedMLP):
    """A multi-layer perceptron for one or many targets, with limited layer norms.

    The net learns standardised targets, so `max_norm` does not depend on their units.
    Read more in the :doc:`guide </guides/nets>`.

    Parameters
    ----------
    hidden_layer_sizes : sequence of int, default=(100, 100)
        The width of each hidden layer.
    norm : {1, 2, np.inf}, default=2
        The vector norm that induces each layer's operator norm.
    max_norm : "auto", float, dict or None, default="auto"
        The limit on each layer's norm. With "auto", `fit` finds it on a held-out fifth
        of the rows, and `partial_fit` keeps it; a new stream, or a fit of fewer than 30
        rows, takes 4. A dict gives limits to some of ``"linear"``, ``"conv"`` and
        ``"batch_norm"``. None leaves the net free.
    batch_norm : bool, default=False
        Whether batch norm follows each hidden layer.
    dropout : float, default=0.0
        The share of hidden units dropped in training.
    spectral_decay : float, default=0.0
        Adds half this times each weight matrix's squared spectral norm to the loss.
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
        The share of rows that is held out, if any is.
    n_iter_no_change : int, default=10
        The epochs without improvement that early stopping waits for.
    encode : bool or "auto", default="auto"
        Whether the net scales and codes the columns itself, and so takes a
        :doc:`raw table </guides/tables>`. "auto" does, unless the limit is a number and
        every cell is a number: that is the published net, for scaled features.
    categorical_features : "from_dtype", array-like or None, default="from_dtype"
        The columns of categories, as for :class:`SGTClassifier`.
    callbacks : list of skorch callbacks, default=None
        Run in training, not in the search, as shallow copies in ``net_.callbacks_``.
    device : str or torch.device, default="auto"
        "cpu", "cuda" or "cuda:N". "auto" takes a GPU for a net large enough to gain.
    random_state : int, generator or None, default=None
        Seeds the search, the weights, the batches and dropout.
    verbose : bool, default=False
        Show a progress bar.

    Attributes
    ----------
    max_norm_ : float, dict or None
        The limit in use.
    batch_norm_ : bool
        Whether the net has batch norm.
    dropout_ : float
        The dropout in use.
    limit_search_ : dict of ndarray of shape (n_trials,)
        If there was a search, the ``"limit"``, ``"batch_norm"``, ``"train_loss"`` and
        ``"held_out_loss"`` of each trial. See :func:`sklip.nets.plot_limit_search`.
    target_mean_ : ndarray of shape (n_targets,)
        The mean of each target over all rows seen.
    target_scale_ : ndarray of shape (n_targets,)
        Each target's standard deviation.
    module_ : torch.nn.Module
        Maps a batch of inputs to standardised targets, ``(y - mean) / scale``.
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
    >>> import numpy as np
    >>> from sklip import LCCMLPRegressor
    >>> X = np.linspace(-2, 2, 200)[:, None]
    >>> y = 1000 * np.sin(X[:, 0])
    >>> model = LCCMLPRegressor(max_epochs=15, random_state=0).fit(X, y)
    >>> model.score(X, y) > 0.95
    True
    """

    _constraint, _parameter_rules = LCC, LCC.rules("auto")
    _fitted_keys = (*NetRegressor._fitted_keys, "max_norm_", *CHOICES)
    lipschitz_bound = regressor_bound

    def __init__(
        self,
        hidden_layer_sizes: Sequence[int] | int = (100, 100),
        *,
        norm: float = 2,
        max_norm: Limit | str = "auto",
        batch_norm: bool = False,
        dropout: float = 0.0,
        spectral_decay: float = 0.0,
        weight_decay: float = 0.0,
        solver: str = "adam",
        learning_rate: float | str = "auto",
        schedule: Schedule = "cosine",
        batch_size: int | str = "auto",
        max_epochs: int = 40,
        early_stopping: bool = False,
        validation_fraction: float = 0.1,
        n_iter_no_change: int = 10,
        encode: bool | str = "auto",
        categorical_features: Any = "from_dtype",
        callbacks: Sequence[Any] | None = None,
        device: str | torch.device = "auto",
        random_state: Seed = None,
        verbose: bool | int = False,
    ) -> None:
        self.hidden_layer_sizes = hidden_layer_sizes
        self.norm = norm
        self.max_norm = max_norm
        self.batch_norm = batch_norm
        self.dropout = dropout
        self.spectral_decay = spectral_decay
        self.weight_decay = weight_decay
        self.solver = solver
        self.learning_rate = learning_rate
        self.schedule = schedule
        self.batch_size = batch_size
        self.max_epochs = max_epochs
        self.early_stopping = early_stopping
        self.validation_fraction = validation_fraction
        self.n_iter_no_change = n_iter_no_change
        self.encode = encode
        self.categorical_features = categorical_features
        self.callbacks = callbacks
        self.device = device
        self.random_state = random_state
        self.verbose = verbose
