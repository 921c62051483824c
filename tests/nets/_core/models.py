"""A small data set, small nets for it, and the names of all nets."""

from sklearn.datasets import make_classification

import sklip
from sklip import LCCMLPClassifier
from sklip.nets._core import BaseNet
from tests.discovery import ESTIMATORS, quick

X, y = make_classification(200, 6, n_informative=4, n_classes=3, random_state=0)

NETS = [name for name in ESTIMATORS if issubclass(getattr(sklip, name), BaseNet)]
#: One for each trainer.
TRAINERS = ["LCCMLPClassifier", "SGTNetwork", "SVMUpdateMLPClassifier"]


def small(kind=LCCMLPClassifier, **params):
    defaults = {"hidden_layer_sizes": (16,), "max_epochs": 3, "random_state": 0}
    model = kind(**defaults)
    limits = {"max_norm": 4.0, "max_gain": 3.0}
    known = {name: limits[name] for name in limits.keys() & model.get_params()}
    return model.set_params(**known | params)


def fixed(name, **params):
    """Return a `quick` net whose limit is a number, so that it is the published one."""
    return quick(name, **{"max_norm": 4.0, "max_gain": 3.0} | params)
