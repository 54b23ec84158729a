"""Reparameterizations under which a GP's weights are approximately standard normal in the *posterior*.

The data constrains a latent function, so its non-centered weights z are strongly correlated. The correlation depends
on the hyperparameters, so no fixed mass matrix removes it. Under a Gaussian surrogate likelihood, z has precision
A = I + information and mean A⁻¹ shift. The sampler therefore operates on u, which has a standard normal prior, and

    z = A⁻¹ shift + cholesky(A)⁻ᵀ u

Each function returns z and a correction to add to the log density. The model still evaluates its true likelihood, so
the posterior is exact for any surrogate. A poor surrogate only reduces sampling efficiency.
"""

from __future__ import annotations

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike, Float

from gpkernels._numerics.inputs import as_float
from gpkernels._numerics.primitive import is_symbolic_zero, match_varying_axes, move_batch_to_front
from gpkernels._numerics.shapes import check_square, check_vector_length
from gpkernels.kernels.base import Module, check_scalar
from gpkernels.linalg import batch_last, unrolled
from gpkernels.linalg.triangular import cholesky, matmul, matvec, solve_vectors
from gpkernels.linalg.triangular import diagonal as linalg_diagonal

__all__ = ["StandIn", "Whitened", "diagonal", "from_root", "latent", "transform"]

_MIN_SCALE = 1e-6  # in units of the surrogate's noise; the derivative divides by the scale
_MAX_UNROLLED_WEIGHTS = 128  # each weight adds a GPU kernel to compile and launch


class Whitened(NamedTuple):
    """The result of a whitening transform.

    Attributes:
        z: The weights, with the shape of u.
        correction: The scalar log N(z) − log N(u) + log |det dz/du|, summed over any batch, where N is the standard
            normal density. Add it to the log density of a model that gives u a standard normal prior.
    """

    z: Float[Array, "... m"]
    correction: Float[Array, ""]


def _build_whitened(z: Array, u: Array, log_jacobian: Array) -> Whitened:
    return Whitened(z, (0.5 * (u - z) * (u + z) + log_jacobian).sum())


def _require_same_shape(u: Array, z: Array) -> None:
    """Raise ValueError if `u` was broadcast to the shape of `z`, since weights would then share a coordinate."""
    if u.shape != z.shape:
        raise ValueError(f"u must have shape {z.shape}, one coordinate per weight, got {u.shape}")


@jax.named_scope("whitening")
def transform(information: Float[ArrayLike, "... m m"], shift: Float[ArrayLike, "... m"], u: ArrayLike) -> Whitened:
    """Whiten weights z under the surrogate log likelihood shift·z − zᵀ information z / 2.

    Args:
        information: Symmetric positive semidefinite matrices, of shape (..., m, m).
        shift: The linear coefficients, of shape (..., m).
        u: The sampler's coordinates, of shape (..., m). It must have all batch axes of the other arguments.

    Returns:
        z = A⁻¹ shift + cholesky(A)⁻ᵀ u with A = I + information, and the correction. Both are NaN if A is not
            positive definite.

    Raises:
        ValueError: An argument has the wrong shape, or the batch shapes do not broadcast to that of `u`.
    """
    information = check_square(information, "information")
    m = information.shape[-1]
    shift, u = check_vector_length(shift, m, "shift"), check_vector_length(u, m, "u")
    return from_root(cholesky(information + jnp.eye(m, dtype=information.dtype)), shift, u)


@jax.named_scope("whitening")
def from_root(root: Float[Array, "... m m"], shift: Float[Array, "... m"], u: Array) -> Whitened:
    """Apply `transform`, given the Cholesky factor of I + information.

    Args:
        root: The lower Cholesky factor L of I + information, of shape (..., m, m).
        shift: The linear coefficients of the surrogate log likelihood, of shape (..., m).
        u: The sampler's coordinates, of shape (..., m). It must have all batch axes of the other arguments.

    Returns:
        z = L⁻ᵀ (L⁻¹ shift + u), and the correction. The correction is not finite unless the diagonal of L is positive.

    Raises:
        ValueError: An argument has the wrong shape, or the batch shapes do not broadcast to that of `u`.
    """
    root, shift, u = as_float(root), as_float(shift), as_float(u)
    z = solve_vectors(root, solve_vectors(root, shift) + u, transpose=True)
    _require_same_shape(u, z)
    return _build_whitened(z, u, -jnp.log(linalg_diagonal(root)))


@jax.named_scope("whitening")
def diagonal(information: ArrayLike, shift: ArrayLike, u: ArrayLike) -> Whitened:
    """Apply `transform` for a diagonal information matrix, elementwise and without a factorization.

    Args:
        information: The non-negative diagonal entries, broadcastable to the shape of `u`.
        shift: The linear coefficients of the surrogate log likelihood, broadcastable to the shape of `u`.
        u: The sampler's coordinates, of any shape.

    Returns:
        z = shift / (1 + information) + u / √(1 + information), and the correction. An entry of `information` below −1
            makes its weight and the correction NaN.

    Raises:
        ValueError: Broadcasting the arguments gives a shape other than that of `u`.
    """
    information, u = as_float(information), as_float(u)
    deviation = lax.rsqrt(1 + information)
    z = deviation * (deviation * as_float(shift) + u)
    _require_same_shape(u, z)
    return _build_whitened(z, u, jnp.log(deviation))


@jax.named_scope("whitening")
def latent(
    factor: Float[ArrayLike, "... n n"], observations: ArrayLike, precision: ArrayLike, u: ArrayLike
) -> Whitened:
    """Whiten the weights of a GP with values `factor @ z`, under a surrogate that observes each with Gaussian noise.

    With F = factor and P = diag(precision), this is `transform` with information Fᵀ P F and shift Fᵀ P observations.

    Args:
        factor: A square root of the prior covariance, such as its Cholesky factor, of shape (..., n, n).
        observations: The surrogate's observations, of shape (..., n). An entry may be NaN if its precision is 0.
        precision: The inverse noise variance, a scalar or of shape (..., n). Use 0 for an unobserved value.
        u: The sampler's coordinates, of shape (..., n). It must have all batch axes of the other arguments.

    Returns:
        z and the correction. Both are NaN if `factor` contains NaN, or if I + Fᵀ P F is not positive definite.

    Raises:
        ValueError: `factor`, `observations` or `u` has the wrong shape.
    """
    factor = check_square(factor, "factor")
    observations = check_vector_length(observations, factor.shape[-1], "observations")
    precision = jnp.atleast_1d(as_float(precision))
    weighted, observations = factor.mT * precision[..., None, :], _zero_missing_observations(observations, precision)
    return transform(matmul(weighted, factor), matvec(weighted, observations), u)


def _zero_missing_observations(observations: Array, precision: Array) -> Array:
    """Replace non-finite `observations` whose `precision` is 0 by 0, because 0 · NaN is NaN."""
    return jnp.where((precision == 0) & ~jnp.isfinite(observations), 0, observations)


class StandIn(Module):
    """A Gaussian surrogate likelihood for a function `design @ (scales * z)`, such as an HSGP.

    Construct it once with `StandIn.of`, and call it inside the model. A call takes O(m³) for m weights, independent of
    the number of observations.

    Attributes:
        gram: designᵀ diag(precision) design, of shape (m, m).
        projection: designᵀ diag(precision) observations, of shape (m,).
    """

    gram: Float[Array, "m m"]
    projection: Float[Array, " m"]

    @classmethod
    def of(cls, design: Float[ArrayLike, "n m"], observations: ArrayLike, precision: ArrayLike = 1.0) -> StandIn:
        """Construct the surrogate in which the function is observed with Gaussian noise, in O(n m²).

        Args:
            design: The design matrix, such as `basis(x)`, of shape (n, m).
            observations: The surrogate's observations, of shape (n,). An entry may be NaN if its precision is 0.
            precision: The inverse noise variance, a scalar or of shape (n,).

        Returns:
            The surrogate, which stores only its sufficient statistics.

        Raises:
            ValueError: An argument has the wrong shape.
        """
        design, observations, precision = as_float(design), as_float(observations), as_float(precision)
        if design.ndim != 2:
            raise ValueError(f"design must have shape (n, m), got {design.shape}")
        if observations.shape != design.shape[:1]:
            raise ValueError(f"observations must have shape {design.shape[:1]}, got {observations.shape}")
        if precision.shape not in ((), observations.shape):
            raise ValueError(f"precision must be a scalar or have shape {observations.shape}, got {precision.shape}")
        weighted = design.T * precision
        return cls(matmul(weighted, design), matmul(weighted, _zero_missing_observations(observations, precision)))

    @jax.named_scope("whitening")
    def __call__(
        self, scales: Float[ArrayLike, " m"], u: Float[ArrayLike, " m"], precision: ArrayLike = 1.0
    ) -> Whitened:
        """Whiten the weights, given their current prior scales.

        With S = diag(scales), this is `transform` with information precision · S gram S and shift
        precision · S projection. Where |√precision · scales| is below 1e-6, the surrogate uses 1e-6, which keeps the
        gradient finite and the posterior exact.

        Args:
            scales: The prior standard deviations, such as `basis.scales(kernel)`, of shape (m,).
            u: The sampler's coordinates, of shape (m,).
            precision: A scalar that multiplies the precision of all observations. It may depend on model parameters.

        Returns:
            z and the correction. Both are NaN if `precision` is negative, or if I + information is not numerically
                positive definite.

        Raises:
            ValueError: An argument has the wrong shape.
        """
        scales, u = as_float(scales), as_float(u)
        for name, value in ("scales", scales), ("u", u):
            if value.shape != self.projection.shape:
                raise ValueError(f"{name} must have shape {self.projection.shape}, got {value.shape}")
        sqrt_precision = jnp.sqrt(check_scalar(as_float(precision), "precision"))
        scales = jnp.where(jnp.abs(sqrt_precision * scales) < _MIN_SCALE, _MIN_SCALE, sqrt_precision * scales)
        return Whitened(*_transform_scaled(self.gram, scales, sqrt_precision * scales * self.projection, u))


def _transform_scaled_directly(gram: Array, scales: Array, shift: Array, u: Array) -> tuple[Array, ...]:
    return move_batch_to_front(tuple(transform(scales[:, None] * gram * scales, shift, u)))


_transform_scaled = jax.custom_jvp(_transform_scaled_directly)


@partial(_transform_scaled.defjvp, symbolic_zeros=True)
def _transform_scaled_jvp(primals: tuple[Array, ...], tangents: tuple[Array, ...]) -> tuple[Any, Any]:
    """Differentiate with one triangular inverse, where the Cholesky derivative takes two solves and a product.

    After a change of units, scaling row and column j of the information changes only the diagonal of A.
    """
    gram, scales, shift, u = primals
    dense_tangents = tuple(
        jnp.zeros_like(p) if is_symbolic_zero(t) else t for p, t in zip(primals, tangents, strict=True)
    )
    if not is_symbolic_zero(tangents[0]):
        return jax.jvp(_transform_scaled_directly, primals, dense_tangents)
    _, d_scales, d_shift, d_u = dense_tangents
    root_diagonal, inverse = _invert_cholesky_factor(
        scales[:, None] * gram * scales + jnp.eye(len(u), dtype=gram.dtype)
    )
    whitened_shift = matmul(inverse, shift)
    mean, z = matmul(whitened_shift, inverse), matmul(whitened_shift + u, inverse)
    factor_terms, variances = _compute_row_sums(inverse, u)

    d_log_scales = d_scales / scales
    inner = matmul(inverse, d_shift - d_log_scales * (shift - 2 * mean)) + matmul(factor_terms, d_log_scales) + d_u
    d_z = matmul(inner, inverse) - d_log_scales * z
    return (
        move_batch_to_front(tuple(_build_whitened(z, u, -jnp.log(root_diagonal).sum() / len(u)))),
        (d_z, (u * d_u - z * d_z + (variances - 1) * d_log_scales).sum()),
    )


def _invert_cholesky_factor(matrix: Array) -> tuple[Array, Array]:
    """Return the diagonal and the inverse of the Cholesky factor of a symmetric `matrix`."""

    def call_library(matrix: Array) -> tuple[Array, Array]:
        # LAPACK is column-major, so passing the transpose of this symmetric matrix avoids a copy.
        root = lax.linalg.cholesky(matrix.T, symmetrize_input=False)
        identity = jnp.eye(len(matrix), dtype=matrix.dtype)
        return linalg_diagonal(root), lax.linalg.triangular_solve(root, identity, lower=True, transpose_a=True).T

    if batch_last.get_gpu_method() == "unrolled" and len(matrix) <= _MAX_UNROLLED_WEIGHTS:
        return lax.platform_dependent(matrix, cpu=call_library, default=unrolled.invert_cholesky_factor)
    return call_library(matrix)


def _compute_row_sums(inverse: Array, u: Array) -> tuple[Array, Array]:
    """Return Sᵢ (uᵢ Sᵢ + 2 Σ uⱼ Sⱼ), summed over j > i, for each row Sᵢ of `inverse`, and Σ Sᵢ², all elementwise."""

    def compute_by_rows(inverse: Array, u: Array) -> tuple[Array, Array]:
        def accumulate_row(
            sums: tuple[Array, Array], row_and_weight: tuple[Array, Array]
        ) -> tuple[tuple[Array, Array], Array]:
            (suffix_sum, squares), (row, weight) = sums, row_and_weight
            return (suffix_sum + weight * row, squares + row**2), row * (weight * row + 2 * suffix_sum)

        (_, squares), factor_terms = lax.scan(
            accumulate_row, (jnp.zeros_like(u), jnp.zeros_like(u)), (inverse, u), reverse=True
        )
        return factor_terms, squares

    def compute_vectorized(inverse: Array, u: Array) -> tuple[Array, Array]:
        weighted = u[:, None] * inverse
        return inverse * (2 * lax.cumsum(weighted, reverse=True) - weighted), jnp.square(inverse).sum(0)

    return lax.platform_dependent(*match_varying_axes(inverse, u), cpu=compute_by_rows, default=compute_vectorized)
