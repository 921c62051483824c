"""The net whose weight updates are support vector machines."""

from sklip.nets._svm_update.estimator import SVMUpdateMLPClassifier
from sklip.nets._svm_update.trainer import Rule, SVMUpdateNet

__all__ = ["Rule", "SVMUpdateMLPClassifier", "SVMUpdateNet"]
