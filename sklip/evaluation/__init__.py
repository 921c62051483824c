"""Scores and comparisons that work with any estimator, through its public interface."""

from sklip.evaluation._compare import Comparison, compare, corrected_ttest
from sklip.evaluation._metrics import (
    label_log_loss,
    label_log_loss_scorer,
    precision_at_k,
    precision_at_k_scorer,
)
from sklip.evaluation._prequential import prequential_score
from sklip.evaluation._prequential_result import PrequentialResult
from sklip.evaluation._ranks import RankComparison, compare_ranks

__all__ = [
    "Comparison",
    "PrequentialResult",
    "RankComparison",
    "compare",
    "compare_ranks",
    "corrected_ttest",
    "label_log_loss",
    "label_log_loss_scorer",
    "precision_at_k",
    "precision_at_k_scorer",
    "prequential_score",
]
