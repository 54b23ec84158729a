"""The periodic kernel."""

from collections.abc import Sequence
from functools import partial

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import lax
from jax.scipy.special import i0e
from jaxtyping import Array, Float

from gpkernels._numerics.inputs import as_float
from gpkernels.kernels.base import VarianceKernel, broadcast_to_columns, check_scalar

_EXTRA_ORDER_COUNT = 96  # orders above m, over which the error of the recurrence's initial value decays


class Periodic(VarianceKernel):
    """The periodic kernel, variance · exp(−2 Σ sin²(π (x − x′) / period) / lengthscale²).

    The sum is over the d input columns. PyMC's `Periodic` has ½ instead of the factor 2. The spectrum is discrete, so
    the kernel has `log_harmonic_variances` and no spectral density.

    Attributes:
        lengthscale: A positive, dimensionless scalar, or shape (d,). The default is 1.
        variance: The scalar k(x, x). The default is 1.
        period: A positive scalar or duration, or shape (d,). The default is 1.
    """

    period: Array = eqx.field(default=1.0, converter=as_float)

    def at(self, lags: Sequence[Array]) -> Array:
        scales = broadcast_to_columns(self.lengthscale, len(lags), "lengthscale")
        periods = broadcast_to_columns(self.period, len(lags), "period")
        first, *rest = (
            jnp.square(jnp.sin(lag * (jnp.pi / period))) * (-2 / scale**2)
            for lag, scale, period in zip(lags, scales, periods, strict=True)
        )
        return check_scalar(self.variance, "variance") * jnp.exp(sum(rest, first))

    def log_harmonic_variances(self, m: int) -> Float[Array, " m+1"]:
        """Compute the log coefficients of the cosine series k(r) = Σⱼ vⱼ cos(2π j r / period), in one dimension.

        With a = 1 / lengthscale² and the modified Bessel functions Iⱼ, v₀ = variance · I₀(a) e⁻ᵃ and
        vⱼ = 2 variance · Iⱼ(a) e⁻ᵃ.

        Args:
            m: The highest harmonic. It must be static under `jit`.

        Returns:
            log vⱼ for j = 0, ..., m, of shape (m + 1,).

        Raises:
            ValueError: `lengthscale` has more than one entry, or `variance` is not a scalar.
        """
        a = broadcast_to_columns(self.lengthscale, 1, "lengthscale")[0] ** -2
        constant = jnp.log(check_scalar(self.variance, "variance") * i0e(a))
        return jnp.append(constant, constant + jnp.log(2) + jnp.cumsum(_compute_log_bessel_ratios(m, a)))


def _run_bessel_recurrence(m: int, a: Array) -> Array:
    """Return log(Iⱼ(a) / Iⱼ₋₁(a)) for j = 1, ..., m.

    The ratios neither overflow nor underflow, and their recurrence is stable in decreasing order.
    """
    max_order = m + _EXTRA_ORDER_COUNT

    def recur_downward(unroll: int, a: Array) -> Array:
        def compute_ratio(higher_ratio: Array, order: Array) -> tuple[Array, Array]:
            ratio = a / (2 * order + a * higher_ratio)
            return ratio, ratio

        initial_ratio = a / (max_order + 0.5 + jnp.sqrt((max_order + 1) ** 2 + a**2 + max_order + 1.25))
        orders = jnp.arange(1, max_order + 1, dtype=a.dtype)
        return lax.scan(compute_ratio, initial_ratio.astype(a.dtype), orders, reverse=True, unroll=unroll)[1][:m]

    # The loop is unrolled on a GPU, where the overhead of one iteration exceeds the cost of all of this arithmetic.
    return jnp.log(lax.platform_dependent(a, cpu=partial(recur_downward, 1), default=partial(recur_downward, 256)))


_compute_log_bessel_ratios = jax.custom_jvp(_run_bessel_recurrence, nondiff_argnums=[0])


@_compute_log_bessel_ratios.defjvp
def _log_bessel_ratios_jvp(m: int, primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    """Compute the derivatives in forward mode, so that reverse mode does not traverse the recurrence."""
    value, derivatives = jax.jvp(partial(_run_bessel_recurrence, m), primals, (jnp.ones_like(*primals),))
    return value, derivatives * tangents[0]
