"""The net whose weight updates are support vector machines."""

from sklip.nets._svm_update.estimator import SVMUpdateMLPClassifier

__all__ = ["SVMUpdateMLPClassifier"]
