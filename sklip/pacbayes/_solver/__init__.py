"""The box-constrained dual of an SVM."""

from sklip.pacbayes._solver.dual import WORKING_SET, Gram, Solver, solve_matrix

__all__ = ["WORKING_SET", "Gram", "Solver", "solve_matrix"]
