"""The net that is trained for a certified radius."""

from sklip.nets._certified.estimator import CertifiedMLPClassifier

__all__ = ["CertifiedMLPClassifier"]
