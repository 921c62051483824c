"""Certificates, attacks and plots for a fitted net or its pipeline."""

from sklip.nets._analysis.attacks import minimum_adversarial_noise
from sklip.nets._analysis.certificates import certified_radius
from sklip.nets._analysis.plots import plot_certified_accuracy, plot_gains

__all__ = [
    "certified_radius",
    "minimum_adversarial_noise",
    "plot_certified_accuracy",
    "plot_gains",
]
