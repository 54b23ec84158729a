"""The Gram matrix of a radial kernel, with a gradient that takes one pass over the matrix.

With automatic differentiation, XLA stores an n × n temporary per input column and per factor before it sums them.
"""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from gpkernels._numerics.primitive import Operation, is_symbolic_zero, vmap_batch_axes

MIN_ENTRY_COUNT = 64 * 64  # below this the temporaries are small, and XLA fuses them away

type Profile = Callable[[Array], Array]
type Columns = Float[Array, "d n"]


def _compute_squared_lags(left: Columns, right: Columns) -> list[Array]:
    return [jnp.square(a[..., None] - b) for a, b in zip(left, right, strict=True)]


def _sum_weighted(terms: list[Array], weights: Array) -> Array:
    first, *rest = (term * weight for term, weight in zip(terms, weights, strict=True))
    return sum(rest, first)


def _compute_derivative_terms(values: Array, derivatives: Array, left: Columns, right: Columns) -> list[Array]:
    """Return the derivatives with respect to the variance and each column's 1 / lengthscale², up to scalar factors."""
    return [values, *(derivatives * square for square in _compute_squared_lags(left, right))]


def _compute_tangent(*operands: Array) -> Array:
    """Return the Gram matrix's tangent. The last operand has one weight per derivative term."""
    return _sum_weighted(_compute_derivative_terms(*operands[:-1]), operands[-1])


def _compute_adjoint_vectorized(*operands: Array) -> Array:
    return jnp.stack([(term * operands[-1]).sum() for term in _compute_derivative_terms(*operands[:-1])])


def _compute_adjoint_by_rows(
    values: Array, derivatives: Array, left: Columns, right: Columns, cotangent: Array
) -> Array:
    def accumulate_row(sums: list[Array], rows: tuple[Array, ...]) -> tuple[list[Array], None]:
        values, derivatives, point, cotangent_row = rows
        terms = _compute_derivative_terms(cotangent_row * values, cotangent_row * derivatives, point, right)
        return [total + term for total, term in zip(sums, terms, strict=True)], None

    zeros = [jnp.zeros_like(cotangent[0])] * (1 + len(left))
    return jnp.stack(lax.scan(accumulate_row, zeros, (values, derivatives, left.T, cotangent))[0]).sum(1)


_TANGENT = Operation(
    lambda _, batch_ndim, *operands: vmap_batch_axes(_compute_tangent, batch_ndim, *operands),
    transpose=lambda: _ADJOINT,
)
_ADJOINT = Operation(
    lambda device, batch_ndim, *operands: vmap_batch_axes(
        _compute_adjoint_by_rows if device == "cpu" else _compute_adjoint_vectorized, batch_ndim, *operands
    ),
    transpose=lambda: _TANGENT,
)


def _compute_gram_directly(
    profile: Profile, variance: Array, inverse_squares: Array, left: Columns, right: Columns
) -> Array:
    return variance * profile(_sum_weighted(_compute_squared_lags(left, right), inverse_squares))


@partial(jax.custom_jvp, nondiff_argnums=[0, 1])
def compute_radial_gram(profile: Profile, decay_rate: float | None, *arguments: Array) -> Array:
    """Compute variance · profile(r²) for all pairs of points.

    Args:
        profile: The kernel at unit variance, as a function of r².
        decay_rate: The rate if `profile` is exp(−decay_rate · r²), and otherwise None. With a rate, the derivative
            reuses the profile's values.
        *arguments: The scalar variance, 1 / lengthscale² of shape (d,), and points of shapes (d, n1) and (d, n2).

    Returns:
        The Gram matrix, of shape (n1, n2).
    """
    return _compute_gram_directly(profile, *arguments)


@partial(compute_radial_gram.defjvp, symbolic_zeros=True)
def _radial_gram_jvp(
    profile: Profile, decay_rate: float | None, primals: tuple[Array, ...], tangents: tuple[Array, ...]
) -> tuple[Array, Array]:
    variance, inverse_squares, left, right = primals
    dense_tangents = tuple(
        jnp.zeros_like(p) if is_symbolic_zero(t) else t for p, t in zip(primals, tangents, strict=True)
    )
    if not all(map(is_symbolic_zero, tangents[2:])):
        return jax.jvp(partial(_compute_gram_directly, profile), primals, dense_tangents)
    r2 = _sum_weighted(_compute_squared_lags(left, right), inverse_squares)
    values, derivatives = jax.jvp(profile, (r2,), (jnp.ones_like(r2),)) if decay_rate is None else (profile(r2),) * 2
    weights = jnp.append(dense_tangents[0], (1 if decay_rate is None else -decay_rate) * variance * dense_tangents[1])
    return variance * values, _TANGENT(0, values, derivatives, left, right, weights)
