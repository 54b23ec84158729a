"""Coregional models, whose covariance is A ⊗ B, with A between q outputs and B between n points.

A vector of length q n is stored as an array of shape (q, n), in row-major order.
"""

import math
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from gpkernels._numerics.inputs import as_float, jit_on_arrays
from gpkernels._numerics.primitive import move_batch_to_front
from gpkernels._numerics.shapes import broadcast_batch_axes, check_square
from gpkernels.kernels.base import check_scalar
from gpkernels.linalg.gaussian import gaussian_log_density
from gpkernels.linalg.triangular import matmul

type Arguments = tuple[Array, Array, Array, Array]


def _check_arguments(name: str, values: ArrayLike, a: ArrayLike, b: ArrayLike) -> tuple[Array, Array, Array]:
    values, a, b = as_float(values), check_square(a, "a"), check_square(b, "b")
    if values.shape[-2:] != (a.shape[-1], b.shape[-1]):
        raise ValueError(f"{name} must have shape (..., {a.shape[-1]}, {b.shape[-1]}), got {values.shape}")
    return broadcast_batch_axes(**{name: (values, 2)}, a=(a, 2), b=(b, 2))[1:]


@jit_on_arrays
def kronecker_product(
    a: Float[ArrayLike, "... q q"], b: Float[ArrayLike, "... n n"], z: Float[ArrayLike, "... q n"]
) -> Float[Array, "... q n"]:
    """Compute (a ⊗ b) z as `a @ z @ b.T`, without forming the Kronecker product.

    If `a` and `b` are Cholesky factors and `z` is standard normal, the result is a draw from the coregional GP.

    Args:
        a: The matrix between outputs, of shape (..., q, q).
        b: The matrix between points, of shape (..., n, n).
        z: Shape (..., q, n), representing a vector of length q n in row-major order.

    Returns:
        The product, of shape (..., q, n).

    Raises:
        ValueError: An argument has the wrong shape, or the batch shapes do not broadcast.
    """
    z, a, b = _check_arguments("z", z, a, b)
    return matmul(matmul(a, z), b.mT)


@jit_on_arrays
def kronecker_log_density(
    y: Float[ArrayLike, "... q n"], a: Float[ArrayLike, "... q q"], b: Float[ArrayLike, "... n n"], noise: ArrayLike
) -> Float[Array, "..."]:
    """Compute log Normal(y; 0, a ⊗ b + noise · I) from the eigendecompositions of `a` and `b`.

    The value and the gradient take O(q³ + n³). Second derivatives form the dense covariance, and take O(q³ n³).

    Args:
        y: Observations of shape (..., q, n), with one row per output.
        a: The covariance between outputs, of shape (..., q, q).
        b: The covariance between points, of shape (..., n, n).
        noise: The scalar variance of the observation noise.

    Returns:
        The log densities, with the broadcast batch shape. An entry is NaN if a ⊗ b + noise · I is not positive
            definite.

    Raises:
        ValueError: An argument has the wrong shape, or the batch shapes do not broadcast.
    """
    y, a, b = _check_arguments("y", y, a, b)
    noise = check_scalar(as_float(noise), "noise").astype(y.dtype)
    return jnp.vectorize(_log_density, signature="(q,n),(q,q),(n,n),()->()")(y, a, b, noise)


@jax.custom_jvp
def _compute_value_and_gradients(y: Array, a: Array, b: Array, noise: Array) -> tuple[Array, Arguments]:
    (a_values, a_vectors), (b_values, b_vectors) = jnp.linalg.eigh(a), jnp.linalg.eigh(b)
    variances = a_values[:, None] * b_values + noise
    rotated = matmul(matmul(a_vectors.T, y), b_vectors)
    precisions = jnp.where((variances > 0).all(), 1 / variances, jnp.nan)
    alpha = rotated * precisions
    value = -0.5 * (alpha * rotated - jnp.log(precisions) + math.log(2 * math.pi)).sum()

    def compute_factor_gradient(vectors: Array, alpha: Array, precisions: Array, other_values: Array) -> Array:
        inner = matmul(alpha * other_values, alpha.T) - jnp.diag(matmul(precisions, other_values))
        return matmul(matmul(vectors, inner), vectors.T) / 2

    gradients = (
        -matmul(matmul(a_vectors, alpha), b_vectors.T),
        compute_factor_gradient(a_vectors, alpha, precisions, b_values),
        compute_factor_gradient(b_vectors, alpha.T, precisions.T, a_values),
        (alpha**2 - precisions).sum() / 2,
    )
    return move_batch_to_front((value, gradients))


@_compute_value_and_gradients.defjvp
def _value_and_gradients_jvp(primals: Arguments, tangents: Arguments) -> tuple[Any, Any]:
    """Differentiate the dense form, because the derivative of `eigh` is NaN at repeated eigenvalues, such as I's."""

    def compute_dense_log_density(y: Array, a: Array, b: Array, noise: Array) -> Array:
        covariance = jnp.kron(a + a.T, b + b.T) / 4 + noise * jnp.eye(y.size, dtype=y.dtype)
        return gaussian_log_density(y.ravel(), covariance)

    return move_batch_to_front(jax.jvp(jax.value_and_grad(compute_dense_log_density, (0, 1, 2, 3)), primals, tangents))


@jax.custom_jvp
def _log_density(y: Array, a: Array, b: Array, noise: Array) -> Array:
    return _compute_value_and_gradients(y, a, b, noise)[0]


@_log_density.defjvp
def _log_density_jvp(primals: Arguments, tangents: Arguments) -> tuple[Array, Array]:
    value, gradients = _compute_value_and_gradients(*primals)
    return value, jnp.stack([(g * t).sum() for g, t in zip(gradients, tangents, strict=True)]).sum()
