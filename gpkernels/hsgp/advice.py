"""Selection of the basis parameters `m` and `c`, and measurement of the approximation error."""

import math
from typing import NamedTuple

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from gpkernels._numerics.inputs import as_columns, to_host
from gpkernels.hsgp.basis import MAX_FUNCTION_COUNT, Basis, PeriodicBasis
from gpkernels.kernels import Kernel
from gpkernels.kernels.radial import Radial
from gpkernels.linalg.triangular import matmul

_MAX_POINT_COUNT = 1024  # `error` subsamples larger inputs


class Advice(NamedTuple):
    """The result of `advise`. Unpack it as `Basis.around(x, *advice)`.

    Attributes:
        m: The number of basis functions for each input column.
        c: The boundary factor for each input column.
    """

    m: tuple[int, ...]
    c: tuple[float, ...]


def error(basis: Basis | PeriodicBasis, kernel: Kernel, x: ArrayLike) -> Float[Array, ""]:
    """Compute the largest absolute error of the approximate covariance, relative to the kernel's variance.

    More than 1,024 points are subsampled to at most that many, evenly by rank in each column. The subsample always
    includes each column's minimum and maximum.

    Args:
        basis: The basis to assess.
        kernel: The kernel that it approximates.
        x: Points of shape (n,) or (n, d).

    Returns:
        The scalar max |Φ diag(s²) Φᵀ − K| / k(x, x), where Φ = `basis(x)`, s = `basis.scales(kernel)` and
            K = `kernel(x)`. It is NaN if Φ or s contains NaN.

    Raises:
        ValueError: `basis(x)`, `basis.scales(kernel)` or `kernel(x)` rejects its argument.
    """
    points = as_columns(x)
    if len(points) > _MAX_POINT_COUNT:
        ranks = np.linspace(0, len(points) - 1, _MAX_POINT_COUNT // points.shape[1]).round().astype(int)
        points = points[points.argsort(axis=0)[ranks].ravel()]
    features = basis(points) * basis.scales(kernel)
    return jnp.abs(matmul(features, features.T) - kernel(points)).max() / kernel.diagonal(points[:1])[0]


def advise(kernel: Kernel, x: ArrayLike, lengthscales: tuple[ArrayLike, ArrayLike], tolerance: float = 0.01) -> Advice:
    """Choose `m` and `c` so that `error` stays below `tolerance` for every length scale in a range.

    The longest length scale determines `c`: the boundary subtracts the covariance with each point's reflection, which
    must be distant enough. The shortest then determines `m`: the truncated frequencies must carry little variance.
    All arguments must be concrete, so call this outside `jit`.

    Args:
        kernel: An `ExpQuad`, Matérn or `RatQuad` kernel. Its `lengthscale` and `variance` are ignored.
        x: Points of shape (n,) or (n, d), as for `Basis.around`.
        lengthscales: The pair (shortest, longest), each a scalar or of shape (d,).
        tolerance: The upper bound on `error`, strictly between 0 and 1.

    Returns:
        The arguments `m` and `c` of `Basis.around`, each with d entries.

    Raises:
        ValueError: An argument is invalid, or the basis would have more than 1,000,000 functions.
    """
    if not isinstance(kernel, Radial):
        raise ValueError(f"kernel must be ExpQuad, a Matérn or RatQuad, got {type(kernel).__name__}")
    if not 0 < tolerance < 1:
        raise ValueError(f"tolerance must be > 0 and < 1, got {tolerance}")
    half_range = np.asarray(Basis.around(x, 1, 2).half_width, float) / 2
    bounds = [to_host(bound).astype(float) for bound in lengthscales]
    if len(bounds) != 2 or any(bound.shape not in ((), half_range.shape) for bound in bounds):
        raise ValueError(
            f"lengthscales must be (shortest, longest), each a scalar or of shape {half_range.shape}, "
            f"got {lengthscales}"
        )
    shortest, longest = bounds
    if not np.all((shortest > 0) & (shortest <= longest) & np.isfinite(longest)):
        raise ValueError(f"lengthscales must be finite with 0 < shortest <= longest, got {lengthscales}")

    unit_kernel = eqx.tree_at(lambda k: (k.lengthscale, k.variance), kernel, (jnp.asarray(1.0), jnp.asarray(1.0)))
    error_budget = tolerance / (2 * len(half_range))  # per column: half for the boundary, half for truncation
    grid = np.geomspace(1e-3, 1e9, 6000)
    distance = _find_first_below(grid, np.asarray(unit_kernel.at([jnp.asarray(grid)])), error_budget / 2)
    density = np.asarray(unit_kernel.spectral_density(grid), float)
    tail_variance = np.cumsum((density * np.gradient(grid))[::-1])[::-1] / math.pi
    frequency = _find_first_below(grid, tail_variance, error_budget / 2)

    c = 1 + distance * longest / (2 * half_range)
    m = np.ceil(2 * c * half_range * frequency / (math.pi * shortest))
    if not m.prod() <= MAX_FUNCTION_COUNT:
        raise ValueError(
            f"lengthscales {lengthscales} require more than {MAX_FUNCTION_COUNT:,} basis functions "
            f"at tolerance {tolerance}"
        )
    return Advice(tuple(m.astype(int).tolist()), tuple(c.tolist()))


def _find_first_below(grid: np.ndarray, decreasing_values: np.ndarray, threshold: float) -> float:
    """Return the first `grid` point where `decreasing_values` is below `threshold`, or infinity if none is."""
    return float(grid[np.argmax(decreasing_values < threshold)]) if decreasing_values[-1] < threshold else math.inf
