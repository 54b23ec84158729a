"""The log density of a dense Gaussian, and the GP conditional at new points."""

import math
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike, Float

from gpkernels._numerics.inputs import as_float, jit_on_arrays, shift_points
from gpkernels._numerics.primitive import Device, Operation, is_symbolic_zero, vmap_batch_axes
from gpkernels._numerics.shapes import broadcast_batch_axes, check_square, check_vector_length
from gpkernels.kernels import Kernel
from gpkernels.linalg import batch_last
from gpkernels.linalg.triangular import (
    BATCH_LAST_MODULES,
    cholesky,
    compute_log_determinant,
    matmul,
    should_use_batch_last,
    solve_triangular,
    solve_vectors,
    solve_with_library,
)

# Up to this matrix size, splitting into blocks saves less time than its extra operations cost.
_MAX_LEAF_SIZE = {"cpu": 96, "gpu": 1024, "any": math.inf}


def _invert_blockwise(max_leaf_size: float, factor: Array) -> Array:
    """Return (L Lᵀ)⁻¹ for L = `factor` by recursion on 2 × 2 blocks, in 5 n³ / 6 operations instead of 3 n³.

    JAX has no `potri`, and a triangular solve cannot skip the zeros of the identity.
    """
    if len(factor) <= max_leaf_size:
        inverse_factor = solve_with_library(factor, jnp.eye(len(factor), dtype=factor.dtype))
        return matmul(inverse_factor.T, inverse_factor)
    half = len(factor) // 2
    multiplier = lax.linalg.triangular_solve(factor[:half, :half], factor[half:, :half], lower=True)
    lower_right = _invert_blockwise(max_leaf_size, factor[half:, half:])
    lower_left = -matmul(lower_right, multiplier)
    upper_left = _invert_blockwise(max_leaf_size, factor[:half, :half]) - matmul(multiplier.T, lower_left)
    return jnp.block([[upper_left, lower_left.T], [lower_left, lower_right]])


def _invert_batch_last(device: Device, factors: Array) -> Array:
    """Return (L Lᵀ)⁻¹ for each L in `factors`, as the gradient of the log determinant 2 Σ log Lⱼⱼ."""
    return BATCH_LAST_MODULES[device].compute_cholesky_adjoint(
        factors, batch_last.embed_diagonal(2 / batch_last.diagonal(factors))
    )


def _run_inverse(device: Device, batch_ndim: int, factors: Array) -> Array:
    if should_use_batch_last(device, batch_ndim, factors):
        return batch_last.apply_batch_last(device, partial(_invert_batch_last, device), batch_ndim, factors)
    return vmap_batch_axes(partial(_invert_blockwise, _MAX_LEAF_SIZE[device]), batch_ndim, factors)


_INVERSE = Operation(_run_inverse)


def _evaluate_log_density(y: Array, covariance: Array) -> tuple[Array, Array, Array]:
    """Return the log density, the Cholesky factor L of `covariance`, and L⁻¹ y."""
    factor = cholesky(covariance)
    whitened_y = solve_vectors(factor, y)
    value = -0.5 * (jnp.square(whitened_y).sum(-1) + y.shape[-1] * math.log(2 * math.pi)) - compute_log_determinant(
        factor
    )
    return value, factor, whitened_y


@jax.custom_jvp
def _log_density(y: Array, covariance: Array) -> Array:
    return _evaluate_log_density(y, covariance)[0]


@partial(_log_density.defjvp, symbolic_zeros=True)
def _log_density_jvp(primals: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple[Array, Array]:
    """Use the gradients −α and (α αᵀ − K⁻¹) / 2, where α = K⁻¹ y, instead of differentiating the factorization."""
    value, factor, whitened_y = _evaluate_log_density(*primals)
    d_y, d_covariance = tangents
    alpha = solve_vectors(factor, whitened_y, transpose=True)
    tangent = jnp.zeros_like(value) if is_symbolic_zero(d_y) else -(alpha * d_y).sum(-1)
    if not is_symbolic_zero(d_covariance):
        inverse = _INVERSE(factor.ndim - 2, factor)
        tangent += 0.5 * ((alpha[..., :, None] * alpha[..., None, :] - inverse) * d_covariance).sum((-2, -1))
    return value, tangent


@jit_on_arrays
def gaussian_log_density(y: Float[ArrayLike, "... n"], covariance: Float[ArrayLike, "... n n"]) -> Float[Array, "..."]:
    """Compute log Normal(y; 0, K) = −(yᵀ K⁻¹ y + log det K + n log 2π) / 2, in O(n³).

    Args:
        y: Observations of shape (..., n), with any mean already subtracted.
        covariance: K, of shape (..., n, n), including any observation noise. Its symmetric part is used.

    Returns:
        The log densities, with the broadcast batch shape. An entry is NaN if its covariance is not positive definite.

    Raises:
        ValueError: An argument has the wrong shape, or the batch shapes do not broadcast.
    """
    covariance = check_square(covariance, "covariance")
    _, y, covariance = broadcast_batch_axes(
        y=(check_vector_length(y, covariance.shape[-1], "y"), 1), covariance=(covariance, 2)
    )
    return _log_density(y, covariance)


class Conditional(NamedTuple):
    """The marginal posterior of a GP at m points, as returned by `condition`.

    Attributes:
        mean: The posterior mean, of shape (m,).
        variance: The posterior variance of the latent function, of shape (m,). Add the noise variance to obtain that
            of a new observation.
    """

    mean: Float[Array, " m"]
    variance: Float[Array, " m"]


def condition(
    kernel: Kernel, x: ArrayLike, y: Float[ArrayLike, " n"], x_new: ArrayLike, noise: ArrayLike = 1e-6
) -> Conditional:
    """Condition a zero-mean GP on observations with Gaussian noise, and predict at new points.

    With K = kernel(x) + diag(noise) and C = kernel(x, x_new), the mean is Cᵀ K⁻¹ y and the variance is the diagonal
    of kernel(x_new) − Cᵀ K⁻¹ C, clipped at 0.

    Args:
        kernel: The prior covariance function.
        x: The observed points, of shape (n,) or (n, d).
        y: The observations, of shape (n,).
        x_new: The prediction points, of shape (m,) or (m, d).
        noise: The variance of the observation noise, a scalar or of shape (n,).

    Returns:
        The mean and the variance of the latent function at `x_new`, without observation noise. Both are NaN if K is
            not positive definite.

    Raises:
        ValueError: An argument has the wrong shape, or the dtype cannot resolve the differences between the points.
    """
    x, x_new = shift_points(kernel, x=x, x_new=x_new)
    return _condition(kernel, x, as_float(y), x_new, as_float(noise))


@jax.jit
def _condition(kernel: Kernel, x: Array, y: Array, x_new: Array, noise: Array) -> Conditional:
    if y.shape != (len(x),):
        raise ValueError(f"y must have shape ({len(x)},), got {y.shape}")
    if noise.shape not in ((), y.shape):
        raise ValueError(f"noise must be a scalar or have shape {y.shape}, got {noise.shape}")
    factor = cholesky(kernel(x) + noise * jnp.eye(len(x), dtype=x.dtype))
    whitened_cross = solve_triangular(factor, kernel(x, x_new))
    variance = kernel.diagonal(x_new) - jnp.square(whitened_cross).sum(0)
    # Rounding can make the variance negative. `where` propagates NaN, unlike XLA's fast maximum.
    return Conditional(matmul(solve_triangular(factor, y), whitened_cross), jnp.where(variance < 0, 0, variance))
