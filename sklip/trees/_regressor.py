"""The stochastic gradient tree regressor."""

from typing import Any

from sklearn.utils import Tags

from sklip._base.params import Real
from sklip._base.saving import public
from sklip._input.inputs import Seed
from sklip._sgt.losses import KINDS, LOG_LINK, Loss
from sklip.trees._base import USER_LOSS, BaseSGT
from sklip.trees._core import OnlineRegressorMixin


@public("sklip")
class SGTRegressor(OnlineRegressorMixin, BaseSGT):
    """Stochastic gradient trees for one or many real targets, on streams or tables.

    A tree grows row by row from the derivatives of a loss, and splits a leaf once a
    t-test says that this lowers the loss. Each target is a sum of such trees, and `fit`
    averages several sums. Nothing needs scaling, and features may be categorical or
    missing. Under the built-in losses, a lone outlying target does no harm.

    :class:`SGTClassifier` says more about the parameters that both have.

    Parameters
    ----------
    loss : str or Loss, default="squared_error"
        "squared_error", "absolute_error", "huber" (quadratic up to twice the median
        absolute residual), "quantile", or your own :class:`sklip.trees.Loss`. Or, with
        a log link: "poisson" for counts, "gamma" for positive costs, and "tweedie" for
        claims, which are costs that are often zero.
    quantile : float, default=0.5
        The quantile to predict under ``loss="quantile"``.
    power : float, default=1.5
        Under ``loss="tweedie"``, the variance grows with this power of the mean. It is
        between 1, which is "poisson", and 2, which is "gamma".
    n_estimators : int or "auto", default="auto"
        The trees for each target, in each bag. "auto" is 30 in `fit`, 16 on a stream.
    n_bags : int or "auto", default="auto"
        The models that `fit` averages. "auto" is up to 8, or 1 with `n_estimators` set.
    learning_rate : float or "auto", default="auto"
        The share of each step that a tree takes. "auto" is ``n_estimators ** -0.6``,
        or 1.5 times that in a bag. A joint step that would overshoot is cut back.
    max_features : int, float or "auto", default="auto"
        The features that each member may use: an int is a count, and a float a share.
    splitter : {"auto", "best", "random"}, default="auto"
        Whether a test tries every split, or a few. "auto" is "random" from 5 members.
    grace_period : int, default=50
        The rows that a leaf gathers before its first test, and at least between tests.
    delta : float or "auto", default="auto"
        The significance level of the t-test that a split or a new value must pass.
        "auto" is 0.01, but for 5 or more members 0.1 on a stream and 0.05 in a bag.
    l2_regularization : float, default=0.1
        What each row adds to the second derivative in a step.
    split_cost : float or "auto", default="auto"
        The loss that each new leaf must save, in units of its residual variance.
        "auto" is 1, but for 5 or more members 0.6 on a stream and 0.25 in a `fit`
        without bags.
    max_bins : int or "auto", default="auto"
        The most bins of a numeric feature, up to 255. "auto" is 64, or 128 with bags;
        fewer if data is too wide for `max_memory_mb`.
    binning : {"quantile", "uniform"}, default="quantile"
        Bins of equal counts or of equal widths.
    categorical_features : "from_dtype", list or None, default="from_dtype"
        The categorical columns, as positions, names or a mask.
    categorical_split : {"subset", "multiway"}, default="subset"
        Split categories into two sets, or give each its own branch.
    max_depth : int, default=None
        The greatest depth of a leaf.
    max_memory_mb : float or None, default=100
        The limit on trees, their statistics and waiting rows, in 10**6 bytes.
    max_epochs : int or "auto", default="auto"
        The shuffled passes of `fit`; bags may stop sooner.
    drift : bool, default=False
        Adapt to a stream that changes, by new trees and, under the default loss, by
        offsets that follow it from row to row.
    horizon : int, default=1000
        With `drift`, about how many rows are predicted before their targets come.
    n_jobs : int, default=None
        The threads that share the bags or the trees. The model does not depend on it.
    random_state : int, NumPy generator or None, default=None
        Seeds the folds and the shuffling in `fit`, and the features of each member.
    verbose : bool, default=False
        Show a progress bar in `fit`.

    Attributes
    ----------
    n_outputs_ : int
        The number of targets.
    feature_importances_ : ndarray of shape (n_features,)
        Each feature's share of the loss that splits have saved.
    n_nodes_ : int
        The number of nodes in all trees together.
    memory_mb_ : float
        The megabytes now in use, of `max_memory_mb`.
    n_iter_ : int
        The passes that `fit` made. Only after `fit`.
    n_samples_seen_ : int
        The number of rows learned.
    drift_points_ : ndarray of shape (n_changes,)
        The numbers of rows learned at which a change was detected, under `drift`.
    n_features_in_ : int
        The number of features.
    feature_names_in_ : ndarray of shape (`n_features_in_`,)
        Their names, if `X` had names that are all strings.
    label_names_in_ : ndarray of str
        The names of the columns of `y`, if it was a data frame.

    Examples
    --------
    >>> from sklearn.datasets import make_friedman1
    >>> from sklip import SGTRegressor
    >>> X, y = make_friedman1(11_000, random_state=0)
    >>> model = SGTRegressor(random_state=0)
    >>> for i in range(0, 10_000, 1000):
    ...     model = model.partial_fit(X[i : i + 1000], y[i : i + 1000])
    >>> model.score(X[10_000:], y[10_000:]) > 0.9
    True
    """

    _parameter_rules = {
        "loss": [*KINDS, USER_LOSS],
        "quantile": [Real(0, 1)],
        "power": [Real(1, 2)],
    }
    _fitted_keys = ("_stream", "n_features_in_", "n_outputs_")

    def __init__(
        self,
        *,
        loss: str | Loss = "squared_error",
        quantile: float = 0.5,
        power: float = 1.5,
        n_estimators: int | str = "auto",
        n_bags: int | str = "auto",
        learning_rate: float | str = "auto",
        max_features: int | float | str = "auto",
        splitter: str = "auto",
        grace_period: int = 50,
        delta: float | str = "auto",
        l2_regularization: float = 0.1,
        split_cost: float | str = "auto",
        max_bins: int | str = "auto",
        binning: str = "quantile",
        categorical_features: Any = "from_dtype",
        categorical_split: str = "subset",
        max_depth: int | None = None,
        max_memory_mb: float | None = 100,
        max_epochs: int | str = "auto",
        drift: bool = False,
        horizon: int = 1000,
        n_jobs: int | None = None,
        random_state: Seed = None,
        verbose: bool | int = False,
    ) -> None:
        self.loss = loss
        self.quantile = quantile
        self.power = power
        self.n_estimators = n_estimators
        self.n_bags = n_bags
        self.learning_rate = learning_rate
        self.max_features = max_features
        self.splitter = splitter
        self.grace_period = grace_period
        self.delta = delta
        self.l2_regularization = l2_regularization
        self.split_cost = split_cost
        self.max_bins = max_bins
        self.binning = binning
        self.categorical_features = categorical_features
        self.categorical_split = categorical_split
        self.max_depth = max_depth
        self.max_memory_mb = max_memory_mb
        self.max_epochs = max_epochs
        self.drift = drift
        self.horizon = horizon
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.positive_only = self.loss in LOG_LINK
        return tags
