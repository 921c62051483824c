"""Stochastic gradient tree networks for classes, label sets and real targets."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
import torch
from numpy.typing import ArrayLike

from sklip._base.decision import proba_to_codes
from sklip._base.locks import reads
from sklip._base.params import Real, check_param
from sklip._base.saving import public
from sklip._input.inputs import Seed
from sklip._input.labels import ClassWeight, decode_labels, is_multilabel
from sklip.nets._core import NetClassifier, NetRegressor
from sklip.nets._sgt.base import BaseSGTNetwork

Auto = Literal["auto"]
_THRESHOLD = ["f1", Real(0, 1, closed="both")]


@public("sklip")
class SGTNetwork(NetClassifier, BaseSGTNetwork):
    """A layer of decision trees under a neural network, for classes or label sets.

    The trees grow from the gradient that back-propagation hands them, while the dense
    head learns to combine their outputs. It takes tables as they are: categories,
    missing values, sparse matrices and features on any scale.

    Parameters
    ----------
    n_estimators : int, default=48
        The number of trees in each bag, and the width of `transform`'s output.
    n_bags : int or "auto", default="auto"
        The number of networks whose outputs are averaged. In `fit`, each holds out its
        own fold of the rows; 1 is one network on all rows. "auto" falls from 6 on 6,000
        rows to 2 on 35,000, and is 1 for a model that starts with `partial_fit`.
    hidden_layer_sizes : sequence of int or "auto", default="auto"
        The width of each hidden layer of the head. "auto" is (64, 64), or (128, 128)
        for more than four outputs.
    categorical_features : "from_dtype", None or array-like, default="from_dtype"
        The columns that hold unordered categories, as a mask, positions or names.
        "from_dtype" takes category and string columns. Categories are matched by value,
        and an unseen one is missing. Times are ordered; see :doc:`/guides/tables`.
    passthrough : bool, default=True
        Whether the head sees, beside the trees' outputs, the quantile of each numeric
        feature and the code of each feature with at most four categories.
    max_leaf_nodes : int or "auto", default="auto"
        The most leaves in one tree. "auto" is a third of the square root of the rows
        seen, from 8 to 256.
    max_features : int, float or "auto", default="auto"
        The features that each tree may use: 1 is one of them, and 1.0 is all. "auto"
        is 35% of them, but at least 2, and at most 24 or a tenth, whichever is more.
    max_bins : int, default=128
        The most bins for a numeric feature, up to 255.
    grace_period : int, default=100
        The rows that a leaf gathers before it is tested.
    delta : float, default=0.005
        The significance level of the test that a split must pass.
    second_order : bool, default=False
        Whether splits take the published Newton step, from second derivatives that are
        passed back through the head.
    leaf_learning_rate : float, default=0.4
        The peak size of the gradient step that leaves take after each batch. With 0,
        a leaf changes only when a test passes, as published.
    learning_rate : float, default=0.01
        The peak rate of the head's optimiser, AdamW. In `fit`, both rates rise briefly
        and then fall to zero; `partial_fit` takes at most 0.3 of their peak.
    weight_decay : float or "auto", default="auto"
        AdamW's decay. "auto" is 4,000 / n_samples, at most 2, and less for many
        classes.
    dropout : float or "auto", default="auto"
        The share of the trees' outputs dropped in training. "auto" falls from 0.5 on
        1,000 rows to 0.15 on 20,000, and is 1.4 times that with bags.
    batch_size : int or "auto", default="auto"
        The most rows in a step. "auto" grows with the rows up to 1,024 in `fit`, and is
        128 in `partial_fit`.
    max_epochs : int or "auto", default="auto"
        The passes that `fit` makes. "auto" falls from 25 on 2,000 rows to 6 on 40,000,
        and is up to four times that for many classes.
    early_stopping : bool or "auto", default="auto"
        If True, `fit` stops when the loss on held-out rows stalls, and keeps the trees
        and weights of the best epoch. "auto" keeps the last epoch whose out-of-bag loss
        is near the best, and makes all epochs if there is one bag.
    validation_fraction : float, default=0.1
        The share of rows that a single bag holds out for early stopping.
    n_iter_no_change : int, default=5
        The epochs without improvement, or under "auto" far from the best, that end a
        fit.
    max_memory_mb : float, default=40
        The memory for all trees and histograms, in millions of bytes. Beyond it, only
        the most promising leaves can split.
    threshold : float or "f1", default="f1"
        How `predict` chooses labels from a label matrix's probabilities: those strictly
        above a number, or each row's set of best expected F1. Unused for classes.
    class_weight : dict, list of dict or "balanced", default=None
        A weight for each class; for a label matrix, for 0 and 1 in all labels or in
        each. "balanced" works in `fit` only.
    callbacks : list of skorch callbacks, default=None
        Callbacks for the skorch net. In `fit`, an ``LRScheduler`` sets the head's rate,
        and one that watches held-out rows gets the out-of-bag ones. With one bag, it
        turns "auto" `early_stopping` into True.
    device : str or torch.device, default="auto"
        Where the head runs; "auto" takes a GPU from a million weights up. Trees run on
        the CPU.
    n_jobs : int, default=None
        The threads that share the trees; -1 uses all cores. The model is the same.
    random_state : int, NumPy generator or None, default=None
        Seeds the trees, the weights, dropout and the order of rows.
    verbose : bool or int, default=False
        Whether to show a progress bar.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,) or (n_labels, 2)
        The classes, or a row ``[0, 1]`` for each label.
    temperature_ : float
        What `predict_proba` divides the logits by, from the out-of-bag ones; 1 for a
        single bag.
    feature_importances_ : ndarray of shape (n_features,)
        Each feature's share of the loss that the trees' splits have saved. What the
        head learns through `passthrough` is not counted.
    module_ : torch.nn.Module
        The network: ``module_.trees`` is an :class:`~sklip.nets.SGTLayer` and
        ``module_.head`` an :class:`~sklip.nets.MLP`. With bags, the layer has the trees
        of one after another, and the head's weights have a leading axis of bags.
    net_ : skorch.NeuralNet
        The net that trains the module, with its ``history``.
    n_iter_ : int
        The passes made, counting each call of `partial_fit` as one.
    n_features_in_ : int
        The number of features seen in training.
    feature_names_in_ : ndarray of shape (`n_features_in_`,)
        Their names, if `X` was a frame with string column names.
    label_names_in_ : ndarray of shape (n_outputs,)
        The column names of `y`, if it was a frame.

    See Also
    --------
    SGTNetworkRegressor : The same network for real targets.
    SGTClassifier : Trees alone, which are quicker on a stream.
    sklip.nets.SGTLayer : The trees as a layer of any torch model.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from sklip import SGTNetwork
    >>> X, y = load_wine(return_X_y=True)
    >>> model = SGTNetwork(random_state=0).fit(X[::2], y[::2])
    >>> model.score(X[1::2], y[1::2]) > 0.9
    True
    >>> model.transform(X).shape
    (178, 48)
    """

    _parameter_rules = {"threshold": _THRESHOLD}
    _fitted_keys = (*NetClassifier._fitted_keys, "_schema", "temperature_")

    def __init__(
        self,
        n_estimators: int = 48,
        *,
        n_bags: int | Auto = "auto",
        hidden_layer_sizes: Sequence[int] | int | Auto = "auto",
        categorical_features: Any = "from_dtype",
        passthrough: bool = True,
        max_leaf_nodes: int | Auto = "auto",
        max_features: int | float | Auto = "auto",
        max_bins: int = 128,
        grace_period: int = 100,
        delta: float = 0.005,
        second_order: bool = False,
        leaf_learning_rate: float = 0.4,
        learning_rate: float = 0.01,
        weight_decay: float | Auto = "auto",
        dropout: float | Auto = "auto",
        batch_size: int | Auto = "auto",
        max_epochs: int | Auto = "auto",
        early_stopping: bool | Auto = "auto",
        validation_fraction: float = 0.1,
        n_iter_no_change: int = 5,
        max_memory_mb: float = 40,
        threshold: float | Literal["f1"] = "f1",
        class_weight: ClassWeight = None,
        callbacks: Sequence[Any] | None = None,
        device: str | torch.device = "auto",
        n_jobs: int | None = None,
        random_state: Seed = None,
        verbose: bool | int = False,
    ) -> None:
        self.n_estimators = n_estimators
        self.n_bags = n_bags
        self.hidden_layer_sizes = hidden_layer_sizes
        self.categorical_features = categorical_features
        self.passthrough = passthrough
        self.max_leaf_nodes = max_leaf_nodes
        self.max_features = max_features
        self.max_bins = max_bins
        self.grace_period = grace_period
        self.delta = delta
        self.second_order = second_order
        self.leaf_learning_rate = leaf_learning_rate
        self.learning_rate = learning_rate
        self.weight_decay = weight_decay
        self.dropout = dropout
        self.batch_size = batch_size
        self.max_epochs = max_epochs
        self.early_stopping = early_stopping
        self.validation_fraction = validation_fraction
        self.n_iter_no_change = n_iter_no_change
        self.max_memory_mb = max_memory_mb
        self.threshold = threshold
        self.class_weight = class_weight
        self.callbacks = callbacks
        self.device = device
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    @reads
    def predict(self, X: ArrayLike) -> np.ndarray:
        """Return the likeliest class, or the labels that `threshold` chooses.

        Parameters
        ----------
        X : {array-like, dataframe, sparse matrix} of shape (n_samples, n_features)
            Rows to classify.

        Returns
        -------
        y : ndarray of shape (n_samples,) or (n_samples, n_labels)
            Predictions, in the labels given to `fit`.
        """
        proba = self.predict_proba(X)
        cut = check_param("threshold", self.threshold, *_THRESHOLD)
        codes = proba_to_codes(proba, cut if is_multilabel(self.classes_) else None)
        return decode_labels(codes, self.classes_)


@public("sklip")
class SGTNetworkRegressor(NetRegressor, BaseSGTNetwork):
    """A layer of decision trees under a neural network, for one or many real targets.

    The trees grow from the gradient of the squared error, while the dense head learns
    to combine their outputs. Neither features nor targets need scaling, and features
    may be categories or missing.

    Parameters
    ----------
    n_estimators : int, default=48
        The number of trees in each bag, and the width of `transform`'s output.
    n_bags : int or "auto", default="auto"
        The number of networks whose outputs are averaged. In `fit`, each holds out its
        own fold of the rows; 1 is one network on all rows. "auto" falls from 6 on 6,000
        rows to 2 on 35,000, and is 1 for a model that starts with `partial_fit`.
    hidden_layer_sizes, passthrough
        The head's layers, and whether it sees the features, as for :class:`SGTNetwork`.
    categorical_features, max_features, max_bins
        What each tree sees, as for :class:`SGTNetwork`.
    max_leaf_nodes, grace_period, delta, second_order, max_memory_mb
        How the trees grow, as for :class:`SGTNetwork`.
    leaf_learning_rate, learning_rate, batch_size
        The steps of training, as for :class:`SGTNetwork`.
    weight_decay : float or "auto", default="auto"
        AdamW's decay. "auto" is 4,000 / n_samples, at most 2.
    dropout : float or "auto", default="auto"
        The share of the trees' outputs dropped in training. "auto" falls from 0.4 on
        300 rows to 0.05 on 20,000, and is half of that with bags.
    max_epochs : int or "auto", default="auto"
        The passes that `fit` makes. "auto" falls from 25 on 2,000 rows to 6 on 40,000,
        and sooner with bags.
    early_stopping, validation_fraction, n_iter_no_change
        When `fit` stops, as for :class:`SGTNetwork`.
    callbacks, device, n_jobs, random_state, verbose
        How training runs, as for :class:`SGTNetwork`.

    Attributes
    ----------
    target_mean_ : ndarray of shape (n_targets,)
        The mean of each target.
    target_scale_ : ndarray of shape (n_targets,)
        The standard deviation of each target. The module outputs standardised values.
    feature_importances_, module_
        Each feature's share in the splits, and the torch network, as for
        :class:`SGTNetwork`.
    net_, n_iter_
        The skorch net that trains `module_`, with its `history`, and the epochs run.
    n_features_in_, feature_names_in_, label_names_in_
        The number of values in a row, and any column names of `X` and of `y`.

    See Also
    --------
    SGTNetwork : The same network for classes and label sets.
    SGTRegressor : Trees alone, which are quicker on a stream.

    Examples
    --------
    >>> from sklearn.datasets import make_friedman1
    >>> from sklip import SGTNetworkRegressor
    >>> X, y = make_friedman1(1000, random_state=0)
    >>> model = SGTNetworkRegressor(random_state=0).fit(X[:800], y[:800])
    >>> model.score(X[800:], y[800:]) > 0.8
    True
    """

    _fitted_keys = (*NetRegressor._fitted_keys, "_schema")

    def __init__(
        self,
        n_estimators: int = 48,
        *,
        n_bags: int | Auto = "auto",
        hidden_layer_sizes: Sequence[int] | int | Auto = "auto",
        categorical_features: Any = "from_dtype",
        passthrough: bool = True,
        max_leaf_nodes: int | Auto = "auto",
        max_features: int | float | Auto = "auto",
        max_bins: int = 128,
        grace_period: int = 100,
        delta: float = 0.005,
        second_order: bool = False,
        leaf_learning_rate: float = 0.4,
        learning_rate: float = 0.01,
        weight_decay: float | Auto = "auto",
        dropout: float | Auto = "auto",
        batch_size: int | Auto = "auto",
        max_epochs: int | Auto = "auto",
        early_stopping: bool | Auto = "auto",
        validation_fraction: float = 0.1,
        n_iter_no_change: int = 5,
        max_memory_mb: float = 40,
        callbacks: Sequence[Any] | None = None,
        device: str | torch.device = "auto",
        n_jobs: int | None = None,
        random_state: Seed = None,
        verbose: bool | int = False,
    ) -> None:
        self.n_estimators = n_estimators
        self.n_bags = n_bags
        self.hidden_layer_sizes = hidden_layer_sizes
        self.categorical_features = categorical_features
        self.passthrough = passthrough
        self.max_leaf_nodes = max_leaf_nodes
        self.max_features = max_features
        self.max_bins = max_bins
        self.grace_period = grace_period
        self.delta = delta
        self.second_order = second_order
        self.leaf_learning_rate = leaf_learning_rate
        self.learning_rate = learning_rate
        self.weight_decay = weight_decay
        self.dropout = dropout
        self.batch_size = batch_size
        self.max_epochs = max_epochs
        self.early_stopping = early_stopping
        self.validation_fraction = validation_fraction
        self.n_iter_no_change = n_iter_no_change
        self.max_memory_mb = max_memory_mb
        self.callbacks = callbacks
        self.device = device
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose
