"""A small data set, and small nets for it."""

from sklearn.datasets import make_classification

from sklip import (
    LCCMLPClassifier,
)

X, y = make_classification(200, 6, n_informative=4, n_classes=3, random_state=0)


def small(kind=LCCMLPClassifier, **params):
    defaults = {"hidden_layer_sizes": (16,), "max_epochs": 3, "random_state": 0}
    return kind(**defaults | params)
