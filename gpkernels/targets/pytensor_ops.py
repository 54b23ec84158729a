"""JAX implementations of the Bessel functions in `pm.gp`, for which PyTensor otherwise needs TensorFlow Probability."""

from typing import Any

import jax.numpy as jnp
from jax import lax
from jax.scipy.special import gammaln, logsumexp
from jaxtyping import Array, ArrayLike
from pytensor.link.jax.dispatch.basic import jax_funcify
from pytensor.scalar.math import Ive, Kve

from gpkernels.kernels.ratquad import build_quadrature_grid

_TERM_COUNT = 128
_MIN_TERMS_PER_SD = 2.5  # from this density up, summing every h-th term is accurate to float64 precision


def register_bessel_functions() -> None:
    """Make PyTensor translate `ive` and `kve` to this module's functions."""
    register: Any = jax_funcify.register
    register(Ive, lambda *_, **__: compute_ive)
    register(Kve, lambda *_, **__: compute_kve)


def compute_ive(order: ArrayLike, x: ArrayLike) -> Array:
    """Return Iᵥ(x) exp(−|x|) for v = `order`. It is NaN if `order` is not an integer and either argument is negative.

    The terms of the power series are positive and bell-shaped in their index, so a fixed number of them around the
    largest suffices for any `x`: if the bell is wide, every h-th term is weighted by h.
    """
    order, x = _broadcast_floats(order, x)
    is_valid = (order == jnp.round(order)) | ((order >= 0) & (x >= 0))
    v, magnitude = jnp.abs(order), jnp.where(x == 0, 1, jnp.abs(x))
    radius = jnp.hypot(v, magnitude)
    peak, sd = (radius - v) / 2, magnitude / (2 * jnp.sqrt(radius))
    stride = lax.stop_gradient(jnp.maximum(jnp.floor(sd / _MIN_TERMS_PER_SD), 1))
    first = lax.stop_gradient(jnp.maximum(jnp.floor(peak) - stride * (_TERM_COUNT // 2), 0))
    k = first + jnp.multiply.outer(jnp.arange(_TERM_COUNT, dtype=x.dtype), stride)
    log_terms = (2 * k + v) * jnp.log(magnitude / 2) - gammaln(k + 1) - gammaln(k + v + 1) - magnitude
    value = stride * jnp.exp(logsumexp(log_terms, axis=0)) * jnp.where((x < 0) & (v % 2 == 1), -1, 1)
    at_zero = jnp.where(v == 1, x / 2, v == 0)
    return jnp.where(is_valid, jnp.where(x == 0, at_zero, value), jnp.nan)


def compute_kve(order: ArrayLike, x: ArrayLike) -> Array:
    """Return Kᵥ(x) exp(x) = ½ ∫ exp(v t − x (cosh t − 1)) dt for v = `order`, by the trapezoid rule."""
    v, x = _broadcast_floats(order, x)
    nonzero_x = jnp.where(x == 0, 1, x)
    t, step = lax.stop_gradient(build_quadrature_grid(v, nonzero_x / 2, nonzero_x / 2))
    value = step / 2 * jnp.exp(logsumexp(v * t - 2 * nonzero_x * jnp.sinh(t / 2) ** 2, axis=0))
    return jnp.where(x == 0, jnp.inf, value)


def _broadcast_floats(*values: Any) -> tuple[Array, ...]:
    dtype = jnp.result_type(*values, float)
    return jnp.broadcast_arrays(*(jnp.asarray(value, dtype) for value in values))
