"""The box-constrained dual of an SVM, and the kernel matrices that it reads."""

from sklip.pacbayes._solver.dual import Solver, solve_matrix
from sklip.pacbayes._solver.gram import PrimalGram, make_gram
from sklip.pacbayes._solver.kernels import (
    BLOCK_BYTES,
    Gaussian,
    Kernel,
    Linear,
    Precomputed,
    Rows,
    blocks,
    check_kernel_matrix,
    make_kernel,
)

__all__ = [
    "BLOCK_BYTES",
    "Gaussian",
    "Kernel",
    "Linear",
    "Precomputed",
    "PrimalGram",
    "Rows",
    "Solver",
    "blocks",
    "check_kernel_matrix",
    "make_gram",
    "make_kernel",
    "solve_matrix",
]
