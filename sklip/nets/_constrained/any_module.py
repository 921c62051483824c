"""Classifiers around any torch module, for inputs of any shape."""

from collections.abc import Sequence
from typing import Any

import torch

from sklip._base.saving import public
from sklip._input.inputs import Seed
from sklip._input.labels import ClassWeight
from sklip.lipschitz._layers import Limit
from sklip.nets._constrained.any_module_base import (
    AnyModuleClassifier,
    Criterion,
    takes_nested_parameters,
)
from sklip.nets._constrained.callbacks import LCC, MAX_GAIN
from sklip.nets._constrained.recipes import ModuleRecipe
from sklip.nets._constrained.trainer import Schedule


@public("sklip")
class LCCNetClassifier(AnyModuleClassifier):
    """A classifier around any torch module, with limited layer norms.

    Its dense, convolutional and batch-norm layers are kept within `max_norm`. `X` holds
    flat rows, or signals, images or volumes with their channels first.
    A table with text, times or gaps is :doc:`encoded </guides/tables>`. Plain numbers
    reach the module as they are, so scale them. See the :doc:`guide </guides/torch>`.

    Parameters
    ----------
    module : torch module, callable or None, default=None
        A module with one logit for each class or label, which is copied and trained
        from its present weights; or a class or function that makes one. A callable is
        passed those of `input_shape`, `n_outputs`, `hidden_layer_sizes`, `batch_norm`
        and `dropout` that it names. None takes :class:`~sklip.nets.ConvNet`, or
        :class:`~sklip.nets.MLP` for flat inputs. As in skorch, ``module__width=8`` in
        the constructor or in `set_params` passes ``width=8`` to the callable.
    criterion : torch loss, its class, function or None, default=None
        Takes the logits and the targets: class positions, or a float matrix of labels.
        None is the log loss. ``criterion__x`` passes it an argument. For weights, it
        must return a loss for each row, or have a `reduction`.
    input_shape : tuple of int, default=None
        The shape of one input, channels first; flat rows are reshaped to it. None takes
        it from `X`, where sklip's networks read ``(n_samples, height, width)`` as
        images of one channel.
    hidden_layer_sizes : sequence of int, default=None
        The dense hidden layers of a module that is made here; None keeps its own.
    norm : {1, 2, np.inf}, default=2
        The vector norm that induces each layer's operator norm.
    max_norm : float, dict or None, default=4.0
        The limit on each layer's norm. A dict gives limits to some of ``"linear"``,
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
        The first step size of `fit`, and the highest one of `partial_fit`. "auto" is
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
        "cpu", "cuda" or "cuda:N". "auto" takes a GPU for a net large enough to gain.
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
    label_names_in_ : ndarray of shape (n_labels,)
        The column names of `y`, if it was a frame.

    Examples
    --------
    >>> from functools import partial
    >>> from sklearn.datasets import load_digits
    >>> from sklip import LCCNetClassifier
    >>> from sklip.nets import ConvNet
    >>> X, y = load_digits(n_class=3, return_X_y=True)
    >>> model = LCCNetClassifier(
    ...     partial(ConvNet, channels=(8, 16)), input_shape=(1, 8, 8), max_epochs=3,
    ...     random_state=0,
    ... )
    >>> model.fit(X / 8 - 1, y).score(X / 8 - 1, y) > 0.9
    True
    """

    _constraint, _parameter_rules = LCC, LCC.rules()

    @takes_nested_parameters
    def __init__(
        self,
        module: ModuleRecipe = None,
        *,
        criterion: Criterion = None,
        input_shape: Sequence[int] | None = None,
        hidden_layer_sizes: Sequence[int] | int | None = None,
        norm: float = 2,
        max_norm: Limit = 4.0,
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
        self.module = module
        self.criterion = criterion
        self.input_shape = input_shape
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
        self.crop_padding = crop_padding
        self.flip = flip
        self.early_stopping = early_stopping
        self.validation_fraction = validation_fraction
        self.n_iter_no_change = n_iter_no_change
        self.calibrate = calibrate
        self.class_weight = class_weight
        self.callbacks = callbacks
        self.device = device
        self.random_state = random_state
        self.verbose = verbose


@public("sklip")
class MaxGainNetClassifier(AnyModuleClassifier):
    """A classifier around any torch module, with limited layer gains.

    Its dense, convolutional and batch-norm layers are kept near or below `max_gain`.
    `X` holds flat rows, or signals, images or volumes with their channels first.
    A table with text, times or gaps is :doc:`encoded </guides/tables>`. Plain numbers
    reach the module as they are, so scale them. See the :doc:`guide </guides/torch>`.

    Parameters
    ----------
    module, criterion
        The torch module or what makes it, and the loss, as for
        :class:`LCCNetClassifier`.
    input_shape : tuple of int, default=None
        The shape of one input, channels first; flat rows are reshaped to it. None takes
        it from `X`, where sklip's networks read ``(n_samples, height, width)`` as
        images of one channel.
    norm : float, default=2
        The vector norm in which gains are measured, from 1 to ``np.inf``.
    max_gain : float, dict or None, default=3.0
        The limit on each layer's gain. A dict gives limits to some of ``"linear"``,
        ``"conv"`` and ``"batch_norm"``. None leaves the net free.
    hidden_layer_sizes, batch_norm, dropout
        The layers of a module that is made here, as for :class:`LCCNetClassifier`.
    spectral_decay, weight_decay
        Penalties on the weights, as for :class:`LCCNetClassifier`.
    solver, learning_rate, schedule, batch_size, max_epochs
        The steps of training, as for :class:`LCCNetClassifier`.
    crop_padding, flip
        Random shifts and mirror images in training, as for :class:`LCCNetClassifier`.
    early_stopping, validation_fraction, n_iter_no_change
        When `fit` stops, as for :class:`LCCNetClassifier`.
    calibrate : bool, default=False
        Whether `fit` holds rows out to fit `temperature_`, for a tight limit makes
        probabilities too flat.
    class_weight : dict, list of dict or "balanced", default=None
        Class weights; a list has a dict for each label. "balanced" is for `fit` only.
    callbacks, device, random_state, verbose
        How training runs, as for :class:`LCCNetClassifier`.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,) or (n_labels, 2)
        The classes, or a row ``[0, 1]`` for each label.
    temperature_ : float
        What `predict_proba` divides the logits by; 1 unless `calibrate` is set.
    module_ : torch.nn.Module
        Maps a batch of inputs to logits.
    net_, n_iter_
        The skorch net that trains `module_`, with its `history`, and the epochs run.
    n_features_in_, feature_names_in_, label_names_in_
        The number of values in a row, and any column names of `X` and of `y`.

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

    _constraint, _parameter_rules = MAX_GAIN, MAX_GAIN.rules()

    @takes_nested_parameters
    def __init__(
        self,
        module: ModuleRecipe = None,
        *,
        criterion: Criterion = None,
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
        self.module = module
        self.criterion = criterion
        self.input_shape = input_shape
        self.hidden_layer_sizes = hidden_layer_sizes
        self.norm = norm
        self.max_gain = max_gain
        self.batch_norm = batch_norm
        self.dropout = dropout
        self.spectral_decay = spectral_decay
        self.weight_decay = weight_decay
        self.solver = solver
        self.learning_rate = learning_rate
        self.schedule = schedule
        self.batch_size = batch_size
        self.max_epochs = max_epochs
        self.crop_padding = crop_padding
        self.flip = flip
        self.early_stopping = early_stopping
        self.validation_fraction = validation_fraction
        self.n_iter_no_change = n_iter_no_change
        self.calibrate = calibrate
        self.class_weight = class_weight
        self.callbacks = callbacks
        self.device = device
        self.random_state = random_state
        self.verbose = verbose
