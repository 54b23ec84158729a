"""Linear algebra for Gaussian processes.

Each function selects its algorithm from the matrix size, the device and the batch size, including the axes of any
enclosing `vmap`. Leading batch axes, written `...`, broadcast between arguments.

As in JAX, a matrix that is not positive definite gives NaN instead of an exception, so that a sampler rejects the step.
"""

from gpkernels.linalg.gaussian import Conditional, condition, gaussian_log_density
from gpkernels.linalg.kronecker import kronecker_log_density, kronecker_product
from gpkernels.linalg.latent import Grid, correlate
from gpkernels.linalg.triangular import cholesky, matvec, solve_triangular

__all__ = [
    "Conditional",
    "Grid",
    "cholesky",
    "condition",
    "correlate",
    "gaussian_log_density",
    "kronecker_log_density",
    "kronecker_product",
    "matvec",
    "solve_triangular",
]
