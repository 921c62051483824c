"""The stream stacking regressor."""

from typing import Any

from sklearn.utils import Tags

from sklip._base.params import InstanceOf
from sklip._base.saving import public
from sklip._input.inputs import Seed
from sklip._sgt.losses import LOG_LINK
from sklip.streams._base import BaseStack
from sklip.trees import SGTRegressor
from sklip.trees._core import OnlineRegressorMixin


@public("sklip")
class StreamStackingRegressor(OnlineRegressorMixin, BaseStack):
    """A regressor for streams that combines trees, linear models and neighbours.

    Ten experts learn the targets, each by itself, and the stack keeps learning
    how far to trust each. It follows drift, needs no tuning and no scaling, and takes
    raw tables and missing values. `fit` finds the weights by
    cross-validation. See :doc:`/guides/stacking`.

    Parameters
    ----------
    trees : SGTRegressor or None, default=None
        The tree expert, which is copied. None stands for
        ``SGTRegressor(drift=True)``. All experts take on its loss,
        which must be built in.
    window : int, default=5000
        The latest rows among which neighbours are sought. Time and memory grow with it,
        and so does accuracy on a stream that holds still.
    categorical_features : "from_dtype", list or None, default="from_dtype"
        The categorical columns, as positions, names or a mask; see
        :doc:`/guides/tables`. Text and categorical dtypes need no listing.
    random_state : int, NumPy generator or None, default=None
        Seeds the trees, and the shuffling in `fit`. None leaves that to `trees`.

    Attributes
    ----------
    n_outputs_ : int
        The number of targets.
    expert_names_ : ndarray of shape (10,)
        The name of each expert.
    expert_weights_ : ndarray of shape (10,)
        The weight of each expert in predicting the next row, averaged over the targets.
        The weights sum to 1.
    later_expert_weights_ : ndarray of shape (10,)
        The same, for rows that come hundreds of rows after the last one learned.
    trees_ : SGTRegressor
        The fitted trees, for their importances and exports. Do not train them.
    n_samples_seen_ : int
        The number of rows learned.
    drift_points_ : ndarray of shape (n_changes,)
        The numbers of rows learned at which a change was detected.
    n_features_in_ : int
        The number of features.
    feature_names_in_ : ndarray of shape (`n_features_in_`,)
        Their names, if `X` had names that are all strings.
    label_names_in_ : ndarray of shape (n_targets,)
        The names of the targets, if `y` was a frame.

    Examples
    --------
    >>> from sklearn.datasets import make_friedman1
    >>> from sklip import StreamStackingRegressor
    >>> X, y = make_friedman1(4000, random_state=0)
    >>> model = StreamStackingRegressor(random_state=0)
    >>> for i in range(0, 3000, 1000):
    ...     model = model.partial_fit(X[i : i + 1000], y[i : i + 1000])
    >>> model.score(X[3000:], y[3000:]) > 0.9
    True
    """

    _parameter_rules = {"trees": [None, InstanceOf(SGTRegressor, "an SGTRegressor")]}
    _fitted_keys = ("_stack", "n_features_in_", "n_outputs_")
    _default_trees = SGTRegressor(drift=True)

    def __init__(
        self,
        trees: SGTRegressor | None = None,
        *,
        window: int = 5000,
        categorical_features: Any = "from_dtype",
        random_state: Seed = None,
    ) -> None:
        self.trees = trees
        self.window = window
        self.categorical_features = categorical_features
        self.random_state = random_state

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.positive_only = getattr(self.trees, "loss", None) in LOG_LINK
        return tags
