"""The rational quadratic kernel."""

import math

import equinox as eqx
import jax.numpy as jnp
from jax import lax
from jax.scipy.special import gammaln, logsumexp
from jaxtyping import Array

from gpkernels._numerics.inputs import as_float
from gpkernels.kernels.base import check_scalar
from gpkernels.kernels.radial import Radial

_NODE_COUNT = 160
_LOG_CUTOFF = 40.0  # the integrand is truncated where its logarithm is this far below its peak
_MIN_POWER_AT_ZERO, _MIN_SERIES_ALPHA = 4, 30


class RatQuad(Radial):
    """The rational quadratic kernel, variance · (1 + r² / (2 alpha))^−alpha.

    Its spectral density is computed by quadrature, and is infinite at frequency 0 if alpha ≤ d / 2.

    Attributes:
        lengthscale: A positive scalar or duration, or shape (d,) for one per input column. The default is 1.
        variance: The scalar k(x, x). The default is 1.
        alpha: A positive scalar. The kernel tends to `ExpQuad` as it grows. The default is 1.
    """

    alpha: Array = eqx.field(default=1.0, converter=as_float)

    def profile(self, r2: Array) -> Array:
        alpha = check_scalar(self.alpha, "alpha")
        return jnp.exp(-alpha * jnp.log1p(r2 * (0.5 / alpha)))

    def log_spectrum(self, w2: Array, dimension_count: int) -> Array:
        # The closed form needs Bessel's K, which JAX lacks. But the kernel is a Gamma(alpha, alpha) mixture of
        # ExpQuads over their precision eᵗ, and the trapezoid rule in t converges geometrically.
        alpha = check_scalar(self.alpha, "alpha")
        power, is_zero = alpha - dimension_count / 2, w2 == 0
        # At frequency 0 the integrand's left tail is e^(power · t), too long for the grid unless power is large.
        has_closed_form = is_zero & (power < _MIN_POWER_AT_ZERO)
        half_w2 = jnp.where(has_closed_form, 1, w2 / 2)
        t, step = lax.stop_gradient(build_quadrature_grid(power, alpha, half_w2))
        tail = jnp.where(half_w2 > 0, jnp.exp(jnp.log(jnp.where(half_w2 > 0, half_w2, 1)) - t), 0)
        log_terms = alpha * (t - jnp.expm1(t)) - dimension_count / 2 * t - tail
        log_mean = _compute_log_peak(alpha) + logsumexp(log_terms, axis=0) + jnp.log(step)
        at_zero = gammaln(jnp.where(power > 0, power, 1)) - gammaln(alpha) + dimension_count / 2 * jnp.log(alpha)
        log_mean = jnp.where(has_closed_form, jnp.where(power > 0, at_zero, jnp.inf), log_mean)
        return dimension_count / 2 * math.log(2 * math.pi) + log_mean


def _compute_log_peak(alpha: Array) -> Array:
    """Return alpha · (log alpha − 1) − log Γ(alpha). For a large alpha those terms cancel, so use Stirling's series."""
    series = jnp.log(alpha / (2 * math.pi)) / 2 - (1 / 12 - (1 / 360 - 1 / 1260 / alpha**2) / alpha**2) / alpha
    return jnp.where(alpha > _MIN_SERIES_ALPHA, series, alpha * (jnp.log(alpha) - 1) - gammaln(alpha))


def build_quadrature_grid(power: Array, a: Array, b: Array) -> tuple[Array, Array]:
    """Return a uniform grid in t that covers the mass of exp(power · t − a eᵗ − b e⁻ᵗ), and its step."""
    larger = (jnp.hypot(power, 2 * jnp.sqrt(a * b)) + jnp.abs(power)) / 2
    smaller = a * b / larger
    rising, falling = jnp.where(power > 0, larger, smaller), jnp.where(power > 0, smaller, larger)

    def compute_cutoff_distance(weight: Array) -> Array:
        return _LOG_CUTOFF / weight + jnp.sqrt(2 * _LOG_CUTOFF / weight)

    peak = jnp.log(rising / a)
    low = peak - jnp.minimum(jnp.log1p(compute_cutoff_distance(falling)), compute_cutoff_distance(rising))
    high = peak + jnp.minimum(jnp.log1p(compute_cutoff_distance(rising)), compute_cutoff_distance(falling))
    return jnp.linspace(low, high, _NODE_COUNT, dtype=low.dtype), (high - low) / (_NODE_COUNT - 1)
