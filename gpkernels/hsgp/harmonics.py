"""Sines and cosines of the first m multiples of an angle. The angle is in cycles: 1 cycle is 2π radians."""

import math

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from gpkernels._numerics.special import evaluate_polynomial


def _sin_pi(x: Array) -> Array:
    """Return sin(π x). In units of π, range reduction is an exact subtraction; in radians it is most of the cost."""
    integer = jnp.round(x)
    fraction = x - integer
    terms = [(-1) ** k * math.pi ** (2 * k + 1) / math.factorial(2 * k + 1) for k in range(11)]  # Taylor, to 1e-18
    return (1 - 2 * (integer - 2 * jnp.floor(integer / 2))) * fraction * evaluate_polynomial(terms, fraction * fraction)


def _compute_angles_over_pi(cycles: Float[Array, " n"], m: int) -> Float[Array, "n m"]:
    # Without the barrier XLA would recompute each point's angle for every harmonic.
    cycles, orders = lax.optimization_barrier((cycles, 2 * jnp.arange(1, m + 1, dtype=cycles.dtype)))
    return cycles[:, None] * orders


def compute_sines(cycles: Float[Array, " n"], m: int) -> Float[Array, "n m"]:
    """Return sin(2π j · cycles) for j = 1, ..., m."""
    return _sin_pi(_compute_angles_over_pi(cycles, m))


def compute_cosines(cycles: Float[Array, " n"], m: int) -> Float[Array, "n m"]:
    """Return cos(2π j · cycles) for j = 1, ..., m."""
    return _sin_pi(0.5 - _compute_angles_over_pi(cycles, m))
