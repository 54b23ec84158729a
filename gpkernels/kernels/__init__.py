"""Stationary covariance functions.

Each kernel is a pytree, so `jit`, `vmap` and `grad` apply to its parameters. Use `vmap` for a batch of kernels.
Kernels combine as `k1 + k2`, `k1 * k2` and `2.0 * k`. In the formulas, r = ‖(x − x′) / lengthscale‖ is the Euclidean
distance after scaling each of the d input columns.

Constructors do not validate their parameters. A parameter of the wrong shape raises ValueError on evaluation.
"""

from gpkernels.kernels.base import Kernel, Product, Sum
from gpkernels.kernels.periodic import Periodic
from gpkernels.kernels.radial import ExpQuad, Matern12, Matern32, Matern52
from gpkernels.kernels.ratquad import RatQuad

__all__ = ["ExpQuad", "Kernel", "Matern12", "Matern32", "Matern52", "Periodic", "Product", "RatQuad", "Sum"]
