"""Special functions as elementary arithmetic, which XLA vectorizes and fuses, unlike JAX's built-in versions."""

import math
from collections.abc import Sequence
from itertools import batched
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array

_LOG_2 = 0.6931471803691238, 1.9082149292705877e-10  # in two parts, so that a multiple of the first is exact
_UNDERFLOW_THRESHOLD = 708
_MIN_STIRLING_ARGUMENT = 10  # from this argument up, Stirling's series is accurate to float64 precision
_BERNOULLI_NUMBERS = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6)


def evaluate_polynomial(coefficients: Sequence[Any], x: Array) -> Array:
    """Evaluate the polynomial with `coefficients`, lowest power first, at `x`.

    It uses Estrin's scheme, because in Horner's every step depends on the previous one.
    """
    while len(coefficients) > 1:
        coefficients, x = [low + high[0] * x if high else low for low, *high in batched(coefficients, 2)], x * x
    return coefficients[0]


@jax.custom_jvp
def exp_negative(x: Array) -> Array:
    """Return exp(−x) for x ≥ 0, accurate to 3 ulp. XLA's float64 `exp` divides, and takes 1.5 times as long."""
    if x.dtype != jnp.float64:
        return jnp.exp(-x)
    exponent = jnp.round(x * (-1 / math.log(2)))
    remainder = -x - exponent * _LOG_2[0] - exponent * _LOG_2[1]
    # Adding 1.5 · 2⁵² leaves an integer in the lowest bits, from where it is shifted into the exponent.
    power = lax.bitcast_convert_type(
        lax.bitcast_convert_type(exponent + (1.5 * 2**52 + 1023), jnp.int64) << 52, x.dtype
    )
    value = jnp.where(
        x > _UNDERFLOW_THRESHOLD, 0, power * evaluate_polynomial([1 / math.factorial(k) for k in range(13)], remainder)
    )
    return lax.optimization_barrier(value)  # otherwise XLA treats it as cheap and recomputes it for each use


@exp_negative.defjvp
def _exp_negative_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    value = exp_negative(*primals)
    return value, -value * tangents[0]


def _evaluate_stirling_series(x: Array) -> Array:
    """Return log Γ(x) by Stirling's series. A small `x` is first shifted by Γ(x + n) = x (x + 1) … (x + n − 1) Γ(x)."""
    is_small = x < _MIN_STIRLING_ARGUMENT
    small_x = jnp.where(is_small, x, 1)
    rising_factorial = math.prod((small_x + k for k in range(1, _MIN_STIRLING_ARGUMENT)), start=small_x)
    x = jnp.where(is_small, x + _MIN_STIRLING_ARGUMENT, x)
    inverse, series = 1 / x, 0.0
    for k, number in reversed(list(enumerate(_BERNOULLI_NUMBERS, 1))):
        series = series * inverse**2 + number / (2 * k * (2 * k - 1))
    value = (x - 0.5) * jnp.log(x) - x + 0.5 * math.log(2 * math.pi) + series * inverse
    return value - jnp.log(jnp.where(is_small, rising_factorial, 1))


@jax.custom_jvp
def log_gamma(x: Array) -> Array:
    """Return log Γ(x) for x > 0."""
    return _evaluate_stirling_series(x)


@log_gamma.defjvp
def _log_gamma_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    """Compute the derivative in forward mode, in the same pass as the value, so that reverse mode stores only it."""
    value, derivative = jax.jvp(_evaluate_stirling_series, primals, (jnp.ones_like(*primals),))
    return value, derivative * tangents[0]
