"""The multi-layer perceptron that is trained by SVM updates."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from sklearn.utils.validation import check_is_fitted

from sklip._base.params import Int, Real
from sklip._base.saving import State, public
from sklip._input.inputs import Seed
from sklip._input.labels import ClassWeight
from sklip.nets._core import NOT_NEGATIVE, ArrayDataset, NetClassifier
from sklip.nets._svm_update.trainer import SVMUpdateNet

_LEARNING_RATES = {"residual": 0.5, "uniform": 0.1}
_POSITIVE_FLOAT32 = Real(0, float(torch.finfo(torch.float32).max))
_LOSSES = ("train_loss", "valid_loss")
_HISTORY = (*_LOSSES, "bound_term", "shortfall_bound", "batch_size", "C")


@public("sklip")
class SVMUpdateMLPClassifier(NetClassifier):
    """Multi-layer perceptron whose every step solves a small SVM.

    A step is the shortest change of the weights that improves each margin of the
    minibatch, to first order (Shawe-Taylor, 2018). A Rademacher bound says how well
    that should carry over to other rows. While the bound is too high, the batch is
    doubled and `C` is cut, which keeps the net from memorising wrong labels.

    `fit` calibrates the probabilities by a short trial with held-out rows; a new stream
    takes the logits as they are.

    Parameters
    ----------
    hidden_layer_sizes : sequence of int, default=(100, 100)
        The width of each ReLU layer.
    C : float, default=1
        The first cost of missing a margin's target, which limits the pull of one row.
        As it falls, the step becomes plain gradient descent on the hinge loss.
    batch_size : int, default=32
        The first number of rows in a step.
    max_epochs : int, default=30
        The most passes that `fit` makes.
    learning_rate : float or "auto", default="auto"
        The share of the solved step that is taken. "auto" is 0.5 for residual targets
        and 0.1 for uniform ones.
    targets : {"residual", "uniform"}, default="residual"
        "residual" asks each margin below 1 to rise by what it lacks, up to `epsilon`.
        "uniform", the published rule, asks every margin to rise by `epsilon`.
    epsilon : float, default=1
        The most that one step asks of a margin.
    multi_class : {"ovr", "crammer_singer"}, default="ovr"
        Whether a row has a margin for each class, or a single one against its strongest
        rival, which is cheaper. Two classes have one margin, and labels one each.
    doubling_threshold : float or None, default=1
        A step whose bound term is above this is discarded, and the batch is doubled.
        None keeps `batch_size` and `C` as they are.
    shrink : float, default=0.1
        What each doubling multiplies `C` by, in (0, 1].
    max_batch_size : int, default=256
        Where doubling ends. A batch is also kept to 3,000 margins.
    decay_per_step : float, default=0.0
        The share of each weight that is removed after a step.
    early_stopping : bool, default=False
        Whether `fit` watches the loss on held-out rows, and keeps the best epoch,
        rather than the training loss.
    validation_fraction : float, default=0.1
        The share of rows that early stopping holds out.
    n_iter_no_change : int, default=10
        `fit` stops after this many epochs without improvement.
    tol : float, default=1e-4
        The fall in the loss that counts as an improvement.
    class_weight : dict, list of dict or "balanced", default=None
        Factors on `C`; a list has a dict for each label. "balanced" is for `fit` only.
    encode : bool, default=True
        Whether the net scales and codes the columns itself, and so takes a
        :doc:`raw table </guides/tables>`. False is for numbers scaled to about 1.
    categorical_features : "from_dtype", array-like or None, default="from_dtype"
        The columns of categories, as for :class:`SGTClassifier`.
    callbacks : list of skorch callbacks, default=None
        Run during training. There is no optimiser and no gradient for them to change.
    device : str or torch.device, default="auto"
        "cpu", "cuda" or "cuda:N". "auto" takes a GPU from a million weights up. The
        small SVM is always solved on the CPU.
    random_state : int, generator or None, default=None
        Seeds the weights, the batches and the solver.
    verbose : bool, default=False
        Show a progress bar.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,) or (n_labels, 2)
        The classes, or a row ``[0, 1]`` for each label.
    temperature_ : float
        What `predict_proba` divides the logits by.
    history_ : dict of ndarray
        One value an epoch: "train_loss" (and "valid_loss"), the mean "bound_term" and
        "shortfall_bound" of its steps, and "batch_size" and "C" at its end. The bounds
        steer training; they are not certificates. `partial_fit` keeps the last 100.
    module_ : torch.nn.Module
        Maps a batch of inputs to logits.
    net_ : skorch.NeuralNet
        The net that trains `module_`. Its `history` has each step of the last epoch.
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
    >>> from sklearn.datasets import load_digits
    >>> from sklip import SVMUpdateMLPClassifier
    >>> X, y = load_digits(return_X_y=True)
    >>> model = SVMUpdateMLPClassifier(max_epochs=3, random_state=0)
    >>> model.fit(X[::2], y[::2]).score(X[1::2], y[1::2]) > 0.9
    True
    >>> model.history_["batch_size"].shape
    (3,)
    """

    # Each step waits for its SVM, which is solved on the CPU.
    _fewest_weights_for_gpu = 1_000_000
    net_: SVMUpdateNet
    _trainer = SVMUpdateNet
    _fitted_keys = (*NetClassifier._fitted_keys, "temperature_")
    _parameter_rules = {
        "C": [_POSITIVE_FLOAT32],
        "batch_size": [Int(1)],
        "targets": [*_LEARNING_RATES],
        "epsilon": [_POSITIVE_FLOAT32],
        "multi_class": ["ovr", "crammer_singer"],
        "doubling_threshold": [Real(0), None],
        "shrink": [Real(0, 1, closed="right")],
        "max_batch_size": [Int(1)],
        "decay_per_step": [Real(0, 1, closed="left")],
        "tol": [NOT_NEGATIVE],
    }

    def __init__(
        self,
        hidden_layer_sizes: Sequence[int] | int = (100, 100),
        *,
        C: float = 1.0,
        batch_size: int = 32,
        max_epochs: int = 30,
        learning_rate: float | str = "auto",
        targets: str = "residual",
        epsilon: float = 1.0,
        multi_class: str = "ovr",
        doubling_threshold: float | None = 1.0,
        shrink: float = 0.1,
        max_batch_size: int = 256,
        decay_per_step: float = 0.0,
        early_stopping: bool = False,
        validation_fraction: float = 0.1,
        n_iter_no_change: int = 10,
        tol: float = 1e-4,
        class_weight: ClassWeight = None,
        encode: bool = True,
        categorical_features: Any = "from_dtype",
        callbacks: Sequence[Any] | None = None,
        device: str | torch.device = "auto",
        random_state: Seed = None,
        verbose: bool = False,
    ) -> None:
        self.hidden_layer_sizes = hidden_layer_sizes
        self.C = C
        self.batch_size = batch_size
        self.max_epochs = max_epochs
        self.learning_rate = learning_rate
        self.targets = targets
        self.epsilon = epsilon
        self.multi_class = multi_class
        self.doubling_threshold = doubling_threshold
        self.shrink = shrink
        self.max_batch_size = max_batch_size
        self.decay_per_step = decay_per_step
        self.early_stopping = early_stopping
        self.validation_fraction = validation_fraction
        self.n_iter_no_change = n_iter_no_change
        self.tol = tol
        self.class_weight = class_weight
        self.encode = encode
        self.categorical_features = categorical_features
        self.callbacks = callbacks
        self.device = device
        self.random_state = random_state
        self.verbose = verbose

    @property
    def history_(self) -> dict[str, np.ndarray]:
        """The losses, bound terms, batch size and C of each epoch."""
        check_is_fitted(self, "net_")
        epochs = self.net_.history
        return {
            name: np.array([epoch.get(name, np.nan) for epoch in epochs])
            for name in _HISTORY
            if name in epochs[0]
        }

    def _train(self, data: ArrayDataset, streaming: bool, *args: Any) -> Any:
        held_out = super()._train(data, streaming, *args)
        if not streaming:
            self.temperature_ = self.net_.calibrate(data, self._architecture)
        return held_out

    def _auto_values(self, streaming: bool) -> State:
        return {"learning_rate": _LEARNING_RATES[self.targets]}
