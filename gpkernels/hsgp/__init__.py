"""Hilbert-space approximations of Gaussian processes (HSGP).

The GP's values at `x` are approximated by `basis(x) @ (basis.scales(kernel) * z)`, where z is standard normal and has
shape `(basis.size,)`.
"""

from gpkernels.hsgp.advice import Advice, advise, error
from gpkernels.hsgp.basis import Basis, PeriodicBasis

__all__ = ["Advice", "Basis", "PeriodicBasis", "advise", "error"]
