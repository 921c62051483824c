"""The stream stacking classifier."""

from typing import Any

from sklip._base.params import InstanceOf
from sklip._base.saving import public
from sklip._input.inputs import Seed
from sklip._input.labels import CLASS_WEIGHT, ClassWeight
from sklip.streams._base import BaseStack
from sklip.trees import SGTClassifier
from sklip.trees._core import OnlineClassifierMixin


@public("sklip")
class StreamStackingClassifier(OnlineClassifierMixin, BaseStack):
    """A classifier for streams that combines trees, linear models and neighbours.

    Ten experts learn the classes or labels, each by itself, and the stack keeps
    learning how far to trust each. It follows drift, needs no tuning and no scaling,
    and takes raw tables and missing values. `fit` finds the weights by
    cross-validation. See :doc:`/guides/stacking`.

    Parameters
    ----------
    trees : SGTClassifier or None, default=None
        The tree expert, which is copied. None stands for
        ``SGTClassifier(drift=True)``. Its loss must be built in.
    window : int, default=5000
        The latest rows among which neighbours are sought. Time and memory grow with it,
        and so does accuracy on a stream that holds still.
    categorical_features : "from_dtype", list or None, default="from_dtype"
        The categorical columns, as positions, names or a mask; see
        :doc:`/guides/tables`. Text and categorical dtypes need no listing.
    class_weight : dict, list of dicts or "balanced", default=None
        The weight of each class; for a label matrix, of 0 and 1 in all labels or in
        each. "balanced" works in `fit` only.
    random_state : int, NumPy generator or None, default=None
        Seeds the trees, and the shuffling in `fit`. None leaves that to `trees`.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,) or (n_labels, 2)
        The classes. For a label matrix, each row is ``[0, 1]``.
    expert_names_ : ndarray of shape (10,)
        The name of each expert.
    expert_weights_ : ndarray of shape (10,)
        The weight of each expert's logits in predicting the next row.
    later_expert_weights_ : ndarray of shape (10,)
        The same, for rows that come hundreds of rows after the last one learned.
    trees_ : SGTClassifier
        The fitted trees, for their importances and exports. Do not train them.
    n_samples_seen_ : int
        The number of rows learned.
    drift_points_ : ndarray of shape (n_changes,)
        The numbers of rows learned at which a change was detected.
    n_features_in_ : int
        The number of features.
    feature_names_in_ : ndarray of shape (`n_features_in_`,)
        Their names, if `X` had names that are all strings.
    label_names_in_ : ndarray of shape (n_labels,)
        The names of the labels, if `y` was a frame.

    Examples
    --------
    >>> from sklearn.datasets import make_moons
    >>> from sklip import StreamStackingClassifier
    >>> X, y = make_moons(3000, noise=0.2, random_state=0)
    >>> model = StreamStackingClassifier(random_state=0)
    >>> predicted = model.test_then_train(X, y, classes=[0, 1])
    >>> bool((predicted == y).mean() > 0.95)
    True
    """

    _parameter_rules = {
        "trees": [None, InstanceOf(SGTClassifier, "an SGTClassifier")],
        "class_weight": CLASS_WEIGHT,
    }
    _fitted_keys = ("_stack", "n_features_in_", "classes_")
    _default_trees = SGTClassifier(drift=True)

    def __init__(
        self,
        trees: SGTClassifier | None = None,
        *,
        window: int = 5000,
        categorical_features: Any = "from_dtype",
        class_weight: ClassWeight = None,
        random_state: Seed = None,
    ) -> None:
        self.trees = trees
        self.window = window
        self.categorical_features = categorical_features
        self.class_weight = class_weight
        self.random_state = random_state
