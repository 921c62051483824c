"""The net whose weight updates are support vector machines."""

from sklip.nets._svm_update.estimator import SVMUpdateMLPClassifier
from sklip.nets._svm_update.trainer import SVMUpdateNet, SVMUpdateSettings

__all__ = ["SVMUpdateMLPClassifier", "SVMUpdateNet", "SVMUpdateSettings"]
