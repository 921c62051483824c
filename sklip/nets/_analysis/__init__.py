"""Certificates, attacks and plots for a fitted net or its pipeline."""

from sklip.nets._analysis.attacks import minimum_adversarial_noise
from sklip.nets._analysis.certificates import certified_radius
from sklip.nets._analysis.export import export_module
from sklip.nets._analysis.methods import BoundMixin, CertificateMixin
from sklip.nets._analysis.parts import Parts
from sklip.nets._analysis.plots import plot_certified_accuracy, plot_gains
from sklip.nets._analysis.scoring import certified_accuracy, certified_accuracy_scorer

__all__ = [
    "BoundMixin",
    "CertificateMixin",
    "Parts",
    "certified_accuracy",
    "certified_accuracy_scorer",
    "certified_radius",
    "export_module",
    "minimum_adversarial_noise",
    "plot_certified_accuracy",
    "plot_gains",
]
