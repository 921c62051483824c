"""MLPs whose layers have limited operator norms (LCC) or limited gains (MaxGain)."""

from collections.abc import Sequence
from typing import Any

import torch

from sklip._base.saving import public
from sklip._input.inputs import Seed
from sklip._input.labels import ClassWeight
from sklip.lipschitz._layers import Limit
from sklip.nets._analysis import classifier_bound, classifier_radius, regressor_bound
from sklip.nets._constrained.base import CHOICES, ConstrainedMLP
from sklip.nets._constrained.callbacks import LCC, MAX_GAIN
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
        The limit on each layer's norm, in every bag. "auto" is 8, or 4 for the
        published net; and five times that in norm 1 or infinity. A dict gives limits to
        some of ``"linear"``, ``"conv"`` and ``"batch_norm"``. None leaves the net free.
    n_bags : int or "auto", default="auto"
        The number of nets, each without one fold, whose outputs are averaged. "auto" is
        2 to 6; but 1 in a new stream, with batch norm, or without encoding.
    batch_norm : bool or "auto", default="auto"
        Whether batch norm follows each hidden layer. "auto" is True for the published
        net only. It needs one bag.
    dropout : float or "auto", default="auto"
        The share of hidden units dropped in training, and of wide inputs such as text.
        "auto" is 0.3 for those, else up to 0.1; 0 in a new stream or the published net.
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
        The most rows in a step. "auto" grows with the rows, from 32.
    max_epochs : int or "auto", default="auto"
        The most passes of `fit`. "auto" is 40 for the published net, and otherwise
        fewer for more rows.
    early_stopping : bool or "auto", default="auto"
        Whether `fit` stops when the held-out loss stalls, and goes back to its best.
        "auto" does so with bags, or if `max_norm` and `n_bags` are both "auto".
    validation_fraction : float, default=0.1
        The share of rows that a single bag holds out, if it needs any.
    n_iter_no_change : int, default=10
        The epochs without improvement that early stopping waits for.
    calibrate : bool or "auto", default="auto"
        Whether `fit` fits `temperature_` to held-out rows. "auto" does so with bags.
    class_weight : dict, list of dict or "balanced", default=None
        Class weights; a list has a dict for each label. "balanced" is for `fit` only.
    encode : bool or "auto", default="auto"
        Whether the net scales and codes the columns itself, and so takes a
        :doc:`raw table </guides/tables>`. "auto" does, unless the limit is a number and
        every cell is a number: that is the published net, for scaled features.
    categorical_features : "from_dtype", array-like or None, default="from_dtype"
        The columns of categories, as for :class:`SGTClassifier`.
    callbacks : list of skorch callbacks, default=None
        Run in training, as shallow copies in ``net_.callbacks_``.
    device : str or torch.device, default="auto"
        "cpu", "cuda" or "cuda:N". "auto" takes a GPU for a net large enough to gain.
    random_state : int, generator or None, default=None
        Seeds the folds, the weights, the batches and dropout.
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
    classes_ : ndarray of shape (n_classes,) or (n_labels, 2)
        The classes, or a row ``[0, 1]`` for each label.
    temperature_ : float
        What `predict_proba` divides the logits by; 1 if it is not calibrated.
    module_ : torch.nn.Module
        Maps a batch of encoded rows to logits.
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
        n_bags: int | str = "auto",
        batch_norm: bool | str = "auto",
        dropout: float | str = "auto",
        spectral_decay: float = 0.0,
        weight_decay: float = 0.0,
        solver: str = "adam",
        learning_rate: float | str = "auto",
        schedule: Schedule = "cosine",
        batch_size: int | str = "auto",
        max_epochs: int | str = "auto",
        early_stopping: bool | str = "auto",
        validation_fraction: float = 0.1,
        n_iter_no_change: int = 10,
        calibrate: bool | str = "auto",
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
        self.n_bags = n_bags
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
        The limit on each layer's norm, in every bag. "auto" is 8, or 4 for the
        published net; and five times that in norm 1 or infinity. A dict gives limits to
        some of ``"linear"``, ``"conv"`` and ``"batch_norm"``. None leaves the net free.
    n_bags : int or "auto", default="auto"
        The number of nets, each without one fold, whose outputs are averaged. "auto" is
        2 to 6; but 1 in a new stream, with batch norm, or without encoding.
    batch_norm : bool, default=False
        Whether batch norm follows each hidden layer.
    dropout, spectral_decay, weight_decay
        Further regularisers, as for :class:`LCCMLPClassifier`.
    solver, learning_rate, schedule, batch_size, max_epochs
        The steps of training, as for :class:`LCCMLPClassifier`.
    early_stopping, validation_fraction, n_iter_no_change
        When `fit` stops, as for :class:`LCCMLPClassifier`.
    encode, categorical_features
        How a :doc:`raw table </guides/tables>` is read, as for
        :class:`LCCMLPClassifier`.
    callbacks, device, random_state, verbose
        How training runs, as for :class:`LCCMLPClassifier`.

    Attributes
    ----------
    max_norm_ : float, dict or None
        The limit in use.
    batch_norm_, dropout_
        Whether the net has batch norm, and the dropout in use.
    target_mean_ : ndarray of shape (n_targets,)
        The mean of each target over all rows seen.
    target_scale_ : ndarray of shape (n_targets,)
        Each target's standard deviation.
    module_ : torch.nn.Module
        Maps a batch of encoded rows to standardised targets, ``(y - mean) / scale``.
    net_, n_iter_
        The skorch net that trains `module_`, with its `history`, and the epochs run.
    n_features_in_, feature_names_in_, label_names_in_
        The number of values in a row, and any column names of `X` and of `y`.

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
        n_bags: int | str = "auto",
        batch_norm: bool = False,
        dropout: float | str = "auto",
        spectral_decay: float = 0.0,
        weight_decay: float = 0.0,
        solver: str = "adam",
        learning_rate: float | str = "auto",
        schedule: Schedule = "cosine",
        batch_size: int | str = "auto",
        max_epochs: int | str = "auto",
        early_stopping: bool | str = "auto",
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
        self.n_bags = n_bags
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


@public("sklip")
class MaxGainMLPClassifier(NetClassifier, ConstrainedMLP):
    """A multi-layer perceptron for classes or label sets, with limited layer gains.

    After every step, each layer whose largest gain ``|W x| / |x|`` in the minibatch
    exceeded `max_gain` is scaled back. The limit holds only approximately.
    Read more in the :doc:`guide </guides/nets>`.

    Parameters
    ----------
    hidden_layer_sizes : sequence of int, default=(100, 100)
        The width of each hidden layer.
    norm : float, default=2
        The vector norm in which gains are measured, from 1 to ``np.inf``.
    max_gain : "auto", float, dict or None, default="auto"
        The limit on each layer's gain, in every bag. "auto" is 6, or 3 for the
        published net. A dict gives limits to some of ``"linear"``, ``"conv"`` and
        ``"batch_norm"``. None leaves the net free.
    n_bags : int or "auto", default="auto"
        The number of nets, each without one fold, whose outputs are averaged. "auto" is
        2 to 6; but 1 in a new stream, with batch norm, or without encoding.
    batch_norm : bool or "auto", default="auto"
        Whether batch norm follows each hidden layer. "auto" is True for the published
        net only. It needs one bag.
    dropout, spectral_decay, weight_decay
        Further regularisers, as for :class:`LCCMLPClassifier`.
    solver, learning_rate, schedule, batch_size, max_epochs
        The steps of training, as for :class:`LCCMLPClassifier`.
    early_stopping, validation_fraction, n_iter_no_change
        When `fit` stops, as for :class:`LCCMLPClassifier`, with `max_gain` as the
        limit.
    calibrate : bool or "auto", default="auto"
        Whether `fit` fits `temperature_` to held-out rows. "auto" does so with bags.
    class_weight : dict, list of dict or "balanced", default=None
        Class weights; a list has a dict for each label. "balanced" is for `fit` only.
    encode, categorical_features
        How a :doc:`raw table </guides/tables>` is read, as for
        :class:`LCCMLPClassifier`.
    callbacks, device, random_state, verbose
        How training runs, as for :class:`LCCMLPClassifier`.

    Attributes
    ----------
    max_gain_ : float, dict or None
        The limit in use.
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
    >>> from sklip import MaxGainMLPClassifier
    >>> X, y = load_iris(return_X_y=True)
    >>> model = MaxGainMLPClassifier(max_epochs=10, random_state=0).fit(X, y)
    >>> model.score(X, y) > 0.9
    True
    >>> model.gains(X)["1"].shape
    (150,)
    """

    _constraint, _parameter_rules = MAX_GAIN, MAX_GAIN.rules("auto")
    _fitted_keys = (*NetClassifier._fitted_keys, "temperature_", "max_gain_", *CHOICES)
    lipschitz_bound, certified_radius = classifier_bound, classifier_radius

    def __init__(
        self,
        hidden_layer_sizes: Sequence[int] | int = (100, 100),
        *,
        norm: float = 2,
        max_gain: Limit | str = "auto",
        n_bags: int | str = "auto",
        batch_norm: bool | str = "auto",
        dropout: float | str = "auto",
        spectral_decay: float = 0.0,
        weight_decay: float = 0.0,
        solver: str = "adam",
        learning_rate: float | str = "auto",
        schedule: Schedule = "cosine",
        batch_size: int | str = "auto",
        max_epochs: int | str = "auto",
        early_stopping: bool | str = "auto",
        validation_fraction: float = 0.1,
        n_iter_no_change: int = 10,
        calibrate: bool | str = "auto",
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
        self.max_gain = max_gain
        self.n_bags = n_bags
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
class MaxGainMLPRegressor(NetRegressor, ConstrainedMLP):
    """A multi-layer perceptron for one or many targets, with limited layer gains.

    The net learns standardised targets, so `max_gain` does not depend on their units.
    Read more in the :doc:`guide </guides/nets>`.

    Parameters
    ----------
    hidden_layer_sizes : sequence of int, default=(100, 100)
        The width of each hidden layer.
    norm : float, default=2
        The vector norm in which gains are measured, from 1 to ``np.inf``.
    max_gain : "auto", float, dict or None, default="auto"
        The limit on each layer's gain, in every bag. "auto" is 6, or 3 for the
        published net. A dict gives limits to some of ``"linear"``, ``"conv"`` and
        ``"batch_norm"``. None leaves the net free.
    n_bags : int or "auto", default="auto"
        The number of nets, each without one fold, whose outputs are averaged. "auto" is
        2 to 6; but 1 in a new stream, with batch norm, or without encoding.
    batch_norm : bool, default=False
        Whether batch norm follows each hidden layer.
    dropout, spectral_decay, weight_decay
        Further regularisers, as for :class:`LCCMLPClassifier`.
    solver, learning_rate, schedule, batch_size, max_epochs
        The steps of training, as for :class:`LCCMLPClassifier`.
    early_stopping, validation_fraction, n_iter_no_change
        When `fit` stops, as for :class:`LCCMLPClassifier`, with `max_gain` as the
        limit.
    encode, categorical_features
        How a :doc:`raw table </guides/tables>` is read, as for
        :class:`LCCMLPClassifier`.
    callbacks, device, random_state, verbose
        How training runs, as for :class:`LCCMLPClassifier`.

    Attributes
    ----------
    max_gain_ : float, dict or None
        The limit in use.
    batch_norm_, dropout_
        Whether the net has batch norm, and the dropout in use.
    target_mean_ : ndarray of shape (n_targets,)
        The mean of each target over all rows seen.
    target_scale_ : ndarray of shape (n_targets,)
        Each target's standard deviation.
    module_ : torch.nn.Module
        Maps a batch of encoded rows to standardised targets, ``(y - mean) / scale``.
    net_, n_iter_
        The skorch net that trains `module_`, with its `history`, and the epochs run.
    n_features_in_, feature_names_in_, label_names_in_
        The number of values in a row, and any column names of `X` and of `y`.

    Examples
    --------
    >>> import numpy as np
    >>> from sklip import MaxGainMLPRegressor
    >>> X = np.linspace(-2, 2, 200)[:, None]
    >>> y = 1000 * np.sin(X[:, 0])
    >>> model = MaxGainMLPRegressor(max_epochs=15, random_state=0).fit(X, y)
    >>> model.score(X, y) > 0.95
    True
    """

    _constraint, _parameter_rules = MAX_GAIN, MAX_GAIN.rules("auto")
    _fitted_keys = (*NetRegressor._fitted_keys, "max_gain_", *CHOICES)
    lipschitz_bound = regressor_bound

    def __init__(
        self,
        hidden_layer_sizes: Sequence[int] | int = (100, 100),
        *,
        norm: float = 2,
        max_gain: Limit | str = "auto",
        n_bags: int | str = "auto",
        batch_norm: bool = False,
        dropout: float | str = "auto",
        spectral_decay: float = 0.0,
        weight_decay: float = 0.0,
        solver: str = "adam",
        learning_rate: float | str = "auto",
        schedule: Schedule = "cosine",
        batch_size: int | str = "auto",
        max_epochs: int | str = "auto",
        early_stopping: bool | str = "auto",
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
        self.max_gain = max_gain
        self.n_bags = n_bags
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
