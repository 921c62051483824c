"""The multi-layer perceptron that is trained for a certified radius."""

from collections.abc import Sequence
from typing import Any

import torch

from sklip._base.saving import State, public
from sklip._base.warning import warn_user
from sklip._input.inputs import Seed
from sklip._input.labels import ClassWeight
from sklip.nets._analysis import classifier_bound, classifier_radius
from sklip.nets._certified.geometry import has_like_scales
from sklip.nets._certified.trainer import CertifiedNet
from sklip.nets._core import (
    EPOCHS,
    NOT_NEGATIVE,
    ArrayDataset,
    NetClassifier,
)


@public("sklip")
class CertifiedMLPClassifier(NetClassifier):
    """Multi-layer perceptron that is trained to be provably right within a radius.

    Its hidden layers keep distances, so a row's margin says how far the nearest
    boundary is, and its loss asks each row to be `radius` away. It certifies far more
    rows than a net whose slopes are only limited, and its radii come close to what an
    attack finds. Probabilities are calibrated on held-out rows.

    Read more in the :ref:`guide <certificates_guide>`.

    Parameters
    ----------
    radius : float or "auto", default="auto"
        The Euclidean length of the perturbations to withstand, in the units of the rows
        that this estimator gets; or, if it encodes them, of each column's spread. A
        longer one costs accuracy. "auto" is a tenth of the usual distance from a row to
        the nearest row of another class; no shorter radius is trained for.
    hidden_layer_sizes : sequence of int, default=(128, 128, 128)
        The width of each hidden layer.
    max_epochs : int or "auto", default="auto"
        The passes that `fit` makes. "auto" compares three short runs on held-out rows,
        since noisy data is best learned briefly.
    batch_size : int or "auto", default="auto"
        The rows in a step. "auto" is a quarter of the rows, from 32 to 256, and 32 in
        `partial_fit`.
    learning_rate : float or "auto", default="auto"
        Adam's highest rate, which `fit` reaches after a tenth of its steps and then
        lowers to 0. "auto" is 0.02, and at most 0.003 in `partial_fit`.
    validation_fraction : float, default=0.25
        The share of rows that is held out to choose the epochs and the temperature. The
        final run learns these rows too, unless a callback watches them.
    class_weight : dict, list of dict or "balanced", default=None
        Weights in the loss; a list has a dict for each label. "balanced" is for `fit`.
    encode : bool or "auto", default="auto"
        Whether the net scales the columns itself, and so takes a
        :doc:`raw table </guides/tables>`. "auto" does if a cell is not a number; or if
        `radius` is "auto", and a column spreads about ten times as far as another.
    categorical_features : "from_dtype", array-like or None, default="from_dtype"
        The columns of categories, as for :class:`SGTClassifier`.
    callbacks : list of skorch callbacks, default=None
        Run during the final run of `fit`, and during `partial_fit`.
    device : str or torch.device, default="auto"
        "cpu", "cuda" or "cuda:N". "auto" takes a GPU where that can be faster.
    random_state : int, generator or None, default=None
        Seeds the weights, the held-out rows and the batches.
    verbose : bool, default=False
        Show a progress bar.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,) or (n_labels, 2)
        The classes, or a row ``[0, 1]`` for each label.
    radius_ : float
        The radius in force.
    temperature_ : float
        What the logits are divided by to give probabilities. In `partial_fit` it suits
        the latest rows as they were predicted just before they were learned.
    module_ : torch.nn.Module
        Maps a batch of inputs to logits.
    net_ : skorch.NeuralNet
        The net that trains `module_`.
    n_iter_ : int
        The epochs of the final run, and one for each call of `partial_fit`.
    n_features_in_ : int
        The number of values in a row.
    feature_names_in_ : ndarray of shape (`n_features_in_`,)
        The column names, if `X` had any.
    label_names_in_ : ndarray of shape (n_labels,)
        The column names, if `y` was a frame of labels.

    See Also
    --------
    sklip.nets.certified_radius : Radii through a pipeline or a search.
    sklip.nets.certified_accuracy_scorer : Certified accuracy, for a search.

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> from sklip import CertifiedMLPClassifier
    >>> X, y = load_digits(return_X_y=True)
    >>> model = CertifiedMLPClassifier(5, hidden_layer_sizes=32, max_epochs=10)
    >>> model = model.set_params(random_state=0).fit(X[::2], y[::2])
    >>> is_right = model.predict(X[1::2]) == y[1::2]
    >>> bool((is_right & (model.certified_radius(X[1::2]) >= 5)).mean() > 0.6)
    True
    """

    net_: CertifiedNet
    _trainer = CertifiedNet
    _fitted_keys = (*NetClassifier._fitted_keys, "radius_", "temperature_")
    _parameter_rules = {
        "radius": ["auto", NOT_NEGATIVE],
        "max_epochs": ["auto", EPOCHS],
    }
    lipschitz_bound, certified_radius = classifier_bound, classifier_radius

    def __init__(
        self,
        radius: float | str = "auto",
        *,
        hidden_layer_sizes: Sequence[int] | int = (128, 128, 128),
        max_epochs: int | str = "auto",
        batch_size: int | str = "auto",
        learning_rate: float | str = "auto",
        validation_fraction: float = 0.25,
        class_weight: ClassWeight = None,
        encode: bool | str = "auto",
        categorical_features: Any = "from_dtype",
        callbacks: Sequence[Any] | None = None,
        device: str | torch.device = "auto",
        random_state: Seed = None,
        verbose: bool = False,
    ) -> None:
        self.radius = radius
        self.hidden_layer_sizes = hidden_layer_sizes
        self.max_epochs = max_epochs
        self.batch_size = batch_size
        self.learning_rate = learning_rate
        self.validation_fraction = validation_fraction
        self.class_weight = class_weight
        self.encode = encode
        self.categorical_features = categorical_features
        self.callbacks = callbacks
        self.device = device
        self.random_state = random_state
        self.verbose = verbose

    def _keeps_numbers(self, table: Any, weights: Any) -> bool:
        """A given radius is in the table's units, so it rules out scaling."""
        return self.radius != "auto" or has_like_scales(table, weights)

    def _auto_values(self, streaming: bool) -> State:
        if streaming:
            return {"batch_size": 32, "learning_rate": 0.003}
        batch_size = min(max(self._n_rows_seen // 4, 32), 256)
        return {"batch_size": batch_size, "learning_rate": 0.02}

    def _train(self, data: ArrayDataset, streaming: bool, *args: Any) -> Any:
        held_out = super()._train(data, streaming, *args)
        net = self.net_
        self.radius_ = net.radius_
        if len(data):
            self.temperature_ = net.temperature_
        if not streaming and net.radius_ > 2 * net.gap_:
            warn_user(
                f"radius={net.radius_:g} is too long for these rows, which usually lie "
                f"{net.gap_:.3g} from a row of another class. It is measured in the "
                "units that the net gets, so after any scaler or encoding."
            )
        return held_out
