"""Certificates, attacks and plots for a fitted net or its pipeline."""

from sklip.nets._analysis.attacks import minimum_adversarial_noise
from sklip.nets._analysis.certificates import certified_radius
from sklip.nets._analysis.export import answer_module, export_module, steps_module
from sklip.nets._analysis.methods import (
    classifier_bound,
    classifier_radius,
    regressor_bound,
)
from sklip.nets._analysis.parts import Parts
from sklip.nets._analysis.plots import plot_certified_accuracy, plot_gains
from sklip.nets._analysis.scoring import certified_accuracy, certified_accuracy_scorer

__all__ = [
    "Parts",
    "answer_module",
    "certified_accuracy",
    "certified_accuracy_scorer",
    "certified_radius",
    "classifier_bound",
    "classifier_radius",
    "export_module",
    "minimum_adversarial_noise",
    "plot_certified_accuracy",
    "plot_gains",
    "regressor_bound",
    "steps_module",
]
