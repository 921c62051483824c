"""Nets whose layers have limited gains on the training data: MaxGain."""

from collections.abc import Sequence
from typing import Any

import torch
from skorch.callbacks import Callback

from sklip._common.formats import public
from sklip._common.inputs import Seed
from sklip._common.labels import ClassWeight
from sklip.lipschitz._layers import Limit, check_gain_norm, check_limits
from sklip.nets._constrained.any_module import AnyModuleClassifier, ModuleRecipe
from sklip.nets._constrained.base import (
    RegularisedClassifier,
    RegularisedNet,
    RegularisedRegressor,
    Schedule,
)
from sklip.nets._constrained.callbacks import MaxGain


class _MaxGain(RegularisedNet):
    max_gain: Limit

    def _check_parameters(self) -> None:
        super()._check_parameters()
        check_gain_norm(self.norm)
        check_limits("max_gain", self.max_gain)

    def _make_constraint(self) -> Callback:
        return MaxGain(self.max_gain, self.norm)


@public("sklip")
class MaxGainMLPClassifier(_MaxGain, RegularisedClassifier):
    """A multi-layer perceptron for classes or label sets, with limited layer gains.

    After every step, each layer whose largest gain ``|W x| / |x|`` in the minibatch
    exceeded `max_gain` is scaled back. The limit holds only approximately.
    Scale the features first. Read more in the :doc:`guide </guides/nets>`.

    Parameters
    ----------
    hidden_layer_sizes : sequence of int, default=(100, 100)
        The width of each hidden layer.
    norm : float, default=2
        The vector norm in which gains are measured, from 1 to ``np.inf``.
    max_gain : float, dict or None, default=3.0
        The limit on each layer's gain. A dict gives limits to some of ``"linear"``,
        ``"conv"`` and ``"batch_norm"``. None leaves the net free.
    batch_norm : bool, default=True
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
        The share of rows that is held out, if any is.
    n_iter_no_change : int, default=10
        The epochs without improvement that early stopping waits for.
    calibrate : bool, default=False
        Whether `fit` holds rows out to fit `temperature_`, for a tight limit makes
        probabilities too flat.
    class_weight : dict, list of dict or "balanced", default=None
        Class weights; a list has a dict for each label. "balanced" is for `fit` only.
    callbacks : list of skorch callbacks, default=None
        Run during training. Shallow copies are used, and kept in ``net_.callbacks_``.
    device : str or torch.device, default="auto"
        "cpu", "cuda" or "cuda:N". "auto" takes a GPU where there is one.
    random_state : int, generator or None, default=None
        Seeds the weights, the batches and dropout.
    verbose : bool, default=False
        Show a progress bar.

    Attributes
    ----------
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
    >>> from sklip import MaxGainMLPClassifier
    >>> X, y = load_iris(return_X_y=True)
    >>> model = MaxGainMLPClassifier(max_epochs=10, random_state=0).fit(scale(X), y)
    >>> model.score(scale(X), y) > 0.9
    True
    >>> list(model.gains(scale(X)))
    ['0', '1', '3', '4', '6']
    """

    def __init__(
        self,
        hidden_layer_sizes: Sequence[int] | int = (100, 100),
        *,
        norm: float = 2,
        max_gain: Limit = 3.0,
        batch_norm: bool = True,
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
        calibrate: bool = False,
        class_weight: ClassWeight = None,
        callbacks: Sequence[Any] | None = None,
        device: str | torch.device = "auto",
        random_state: Seed = None,
        verbose: bool | int = False,
    ) -> None:
        self._store(locals())


@public("sklip")
class MaxGainMLPRegressor(_MaxGain, RegularisedRegressor):
    """A multi-layer perceptron for one or many targets, with limited layer gains.

    The net learns standardised targets, so `max_gain` does not depend on their units.
    Scale the features first. Read more in the :doc:`guide </guides/nets>`.

    Parameters
    ----------
    hidden_layer_sizes : sequence of int, default=(100, 100)
        The width of each hidden layer.
    norm : float, default=2
        The vector norm in which gains are measured, from 1 to ``np.inf``.
    max_gain : float, dict or None, default=3.0
        The limit on each layer's gain. A dict gives limits to some of ``"linear"``,
        ``"conv"`` and ``"batch_norm"``. None leaves the net free.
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
        The share of rows that is held out, if any is.
    n_iter_no_change : int, default=10
        The epochs without improvement that early stopping waits for.
    callbacks : list of skorch callbacks, default=None
        Run during training. Shallow copies are used, and kept in ``net_.callbacks_``.
    device : str or torch.device, default="auto"
        "cpu", "cuda" or "cuda:N". "auto" takes a GPU where there is one.
    random_state : int, generator or None, default=None
        Seeds the weights, the batches and dropout.
    verbose : bool, default=False
        Show a progress bar.

    Attributes
    ----------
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

    def __init__(
        self,
        hidden_layer_sizes: Sequence[int] | int = (100, 100),
        *,
        norm: float = 2,
        max_gain: Limit = 3.0,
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
        callbacks: Sequence[Any] | None = None,
        device: str | torch.device = "auto",
        random_state: Seed = None,
        verbose: bool | int = False,
    ) -> None:
        self._store(locals())


@public("sklip")
class MaxGainNetClassifier(_MaxGain, AnyModuleClassifier):
    """A classifier around any torch module, with limited layer gains.

    Its dense, convolutional and batch-norm layers are kept near or below `max_gain`.
    `X` holds flat rows, or signals, images or volumes with their channels first.
    Scale the features first. Read more in the :doc:`guide </guides/nets>`.

    Parameters
    ----------
    module : torch module, callable or None, default=None
        A module with one logit for each class or label, which is copied and trained
        from its present weights; or a class or function that makes one. A callable is
        passed those of `input_shape`, `n_outputs`, `hidden_layer_sizes`, `batch_norm`
        and `dropout` that it names. None takes :class:`~sklip.nets.ConvNet`, or
        :class:`~sklip.nets.MLP` for flat inputs.
    input_shape : tuple of int, default=None
        The shape of one input, channels first; flat rows are reshaped to it. None takes
        it from `X`, where sklip's networks read ``(n_samples, height, width)`` as
        images of one channel.
    hidden_layer_sizes : sequence of int, default=None
        The dense hidden layers of a module that is made here; None keeps its own.
    norm : float, default=2
        The vector norm in which gains are measured, from 1 to ``np.inf``.
    max_gain : float, dict or None, default=3.0
        The limit on each layer's gain. A dict gives limits to some of ``"linear"``,
        ``"conv"`` and ``"batch_norm"``. None leaves the net free.
    batch_norm : bool, default=True
        Whether a module that is made here has batch norm.
    dropout : float, default=0.0
        The dropout rate of a module that is made here.
    spectral_decay : float, default=0.0
        Adds half this times each weight matrix's squared spectral norm to the loss.
    weight_decay : float, default=0.0
        Adds half this times the sum of squared parameters to the loss.
    solver : {"adam", "sgd"}, default="adam"
        Adam, or SGD with Nesterov momentum of 0.9.
    learning_rate : float or "auto", default="auto"
        The first step size of `fit`, and the constant one of `partial_fit`. "auto" is
        0.01 for the one and 0.004 for the other with flat inputs, and otherwise 0.003
        and 0.001.
    schedule : {"cosine", "constant"} or dict, default="cosine"
        How `fit` lowers the rate. ``{50: 0.1}`` multiplies it by 0.1 after 50 epochs.
    batch_size : int or "auto", default="auto"
        The most rows in a step. "auto" is a sixteenth of the rows seen so far, from 32
        to 100, or to 200 for flat inputs.
    max_epochs : int, default=30
        The number of passes that `fit` makes.
    crop_padding : int, default=0
        Pad each training input with this many zeros a side, and crop it at random.
    flip : bool, default=False
        Whether to mirror training inputs at random along their last axis.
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
    callbacks : list of skorch callbacks, default=None
        Run during training. Shallow copies are used, and kept in ``net_.callbacks_``.
    device : str or torch.device, default="auto"
        "cpu", "cuda" or "cuda:N". "auto" takes a GPU where there is one.
    random_state : int, generator or None, default=None
        Seeds the weights, the batches and dropout.
    verbose : bool, default=False
        Show a progress bar.

    Attributes
    ----------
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
    >>> from functools import partial
    >>> from sklearn.datasets import load_digits
    >>> from sklip import MaxGainNetClassifier
    >>> from sklip.nets import ConvNet
    >>> X, y = load_digits(n_class=3, return_X_y=True)
    >>> model = MaxGainNetClassifier(
    ...     partial(ConvNet, channels=(8, 16)), input_shape=(1, 8, 8), max_epochs=3,
    ...     random_state=0,
    ... )
    >>> model.fit(X / 8 - 1, y).score(X / 8 - 1, y) > 0.9
    True
    """

    def __init__(
        self,
        module: ModuleRecipe = None,
        *,
        input_shape: Sequence[int] | None = None,
        hidden_layer_sizes: Sequence[int] | int | None = None,
        norm: float = 2,
        max_gain: Limit = 3.0,
        batch_norm: bool = True,
        dropout: float = 0.0,
        spectral_decay: float = 0.0,
        weight_decay: float = 0.0,
        solver: str = "adam",
        learning_rate: float | str = "auto",
        schedule: Schedule = "cosine",
        batch_size: int | str = "auto",
        max_epochs: int = 30,
        crop_padding: int = 0,
        flip: bool = False,
        early_stopping: bool = False,
        validation_fraction: float = 0.1,
        n_iter_no_change: int = 10,
        calibrate: bool = False,
        class_weight: ClassWeight = None,
        callbacks: Sequence[Any] | None = None,
        device: str | torch.device = "auto",
        random_state: Seed = None,
        verbose: bool | int = False,
    ) -> None:
        self._store(locals())
