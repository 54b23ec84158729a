"""Kernels that depend only on r, the Euclidean distance in units of the length scale."""

import abc
import math
from collections.abc import Sequence
from typing import ClassVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from gpkernels._numerics import special
from gpkernels._numerics.inputs import as_points
from gpkernels.kernels.base import VarianceKernel, broadcast_to_columns, check_scalar
from gpkernels.kernels.gram import MIN_ENTRY_COUNT, Profile, compute_radial_gram


class Radial(VarianceKernel):
    """Base class of kernels of the form variance · profile(r²).

    A subclass implements `profile` and `log_spectrum`.

    Attributes:
        decay_rate: A class variable. If the profile is exp(−decay_rate · r²), set it for a cheaper gradient.
    """

    decay_rate: ClassVar[float | None] = None

    @abc.abstractmethod
    def profile(self, r2: Array) -> Array:
        """Evaluate the kernel at unit variance, elementwise at the squared scaled distances `r2`."""

    @abc.abstractmethod
    def log_spectrum(self, w2: Array, dimension_count: int) -> Array:
        """Evaluate log S(ω) at unit length scale and variance, where `w2` is ‖ω‖² in `dimension_count` dimensions."""

    def at(self, lags: Sequence[Array]) -> Array:
        scales = broadcast_to_columns(self.lengthscale, len(lags), "lengthscale")
        first, *rest = (jnp.square(lag) * scale**-2 for lag, scale in zip(lags, scales, strict=True))
        return check_scalar(self.variance, "variance") * self.profile(sum(rest, first))

    def _compute_gram(self, left: Array, right: Array) -> Array:
        has_other_parameters = len(jax.tree.leaves(self)) > 2
        if has_other_parameters or left.shape[1] * right.shape[1] < MIN_ENTRY_COUNT:
            return super()._compute_gram(left, right)
        inverse_squares = jnp.stack(broadcast_to_columns(self.lengthscale, len(left), "lengthscale")) ** -2
        arguments = check_scalar(self.variance, "variance"), inverse_squares, left, right
        dtype = jnp.result_type(self.variance, self.lengthscale, left, right)
        return compute_radial_gram(lambda r2: self.profile(r2), self.decay_rate, *(a.astype(dtype) for a in arguments))

    def log_spectral_density(self, frequencies: Float[ArrayLike, "m d"]) -> Float[Array, " m"]:
        w = as_points(frequencies, "frequencies")
        scales = broadcast_to_columns(self.lengthscale, w.shape[1], "lengthscale")
        first, *rest = (jnp.square(column * scale) for column, scale in zip(w.T, scales, strict=True))
        log_volume = jnp.log(check_scalar(self.variance, "variance")) + sum(map(jnp.log, scales))
        return log_volume + self.log_spectrum(sum(rest, first), len(scales))


class ExpQuad(Radial):
    """The exponentiated quadratic (RBF) kernel, variance · exp(−r² / 2).

    Attributes:
        lengthscale: A positive scalar or duration, or shape (d,) for one per input column. The default is 1.
        variance: The scalar k(x, x). The default is 1.
    """

    decay_rate = 0.5

    def profile(self, r2: Array) -> Array:
        return special.exp_negative(0.5 * r2)

    def log_spectrum(self, w2: Array, dimension_count: int) -> Array:
        return 0.5 * (dimension_count * math.log(2 * math.pi) - w2)


def _compute_distance(r2: Array) -> Array:
    """Return √r2, with derivative 0 at r2 = 0, where the true derivative is infinite."""
    is_zero = r2 == 0
    return jnp.where(is_zero, 0, jnp.sqrt(jnp.where(is_zero, 1, r2)))


def _attach_derivative(profile: Profile, derivative: Profile) -> Profile:
    """Return `profile` with `derivative` as its derivative with respect to r².

    The profile is differentiable in r² at 0 although r is not, so only this rule gives the right curvature at r = 0.
    """
    wrapped = jax.custom_jvp(profile)
    wrapped.defjvp(lambda primals, tangents: (wrapped(*primals), derivative(*primals) * tangents[0]))
    return wrapped


def _evaluate_matern12(r2: Array) -> Array:
    return jnp.exp(-_compute_distance(r2))


_evaluate_matern32 = _attach_derivative(
    lambda r2: (1 + _compute_distance(r2)) * _evaluate_matern12(r2), lambda r2: -_evaluate_matern12(r2) / 2
)
_evaluate_matern52 = _attach_derivative(
    lambda r2: (1 + _compute_distance(r2) + r2 / 3) * _evaluate_matern12(r2), lambda r2: -_evaluate_matern32(r2) / 6
)


class _Matern(Radial):
    order: ClassVar[float]

    def log_spectrum(self, w2: Array, dimension_count: int) -> Array:
        power = self.order + dimension_count / 2
        constant = (
            dimension_count / 2 * math.log(2 * math.pi / self.order) + math.lgamma(power) - math.lgamma(self.order)
        )
        return constant - power * jnp.log1p(w2 / (2 * self.order))


class Matern12(_Matern):
    """The Matérn kernel of order 1/2, variance · exp(−r).

    It is not differentiable at r = 0, where its derivative is defined as 0.

    Attributes:
        lengthscale: A positive scalar or duration, or shape (d,) for one per input column. The default is 1.
        variance: The scalar k(x, x). The default is 1.
    """

    order = 0.5

    def profile(self, r2: Array) -> Array:
        return _evaluate_matern12(r2)


class Matern32(_Matern):
    """The Matérn kernel of order 3/2, variance · (1 + √3 r) · exp(−√3 r).

    Attributes:
        lengthscale: A positive scalar or duration, or shape (d,) for one per input column. The default is 1.
        variance: The scalar k(x, x). The default is 1.
    """

    order = 1.5

    def profile(self, r2: Array) -> Array:
        return _evaluate_matern32(3 * r2)


class Matern52(_Matern):
    """The Matérn kernel of order 5/2, variance · (1 + √5 r + 5 r² / 3) · exp(−√5 r).

    Attributes:
        lengthscale: A positive scalar or duration, or shape (d,) for one per input column. The default is 1.
        variance: The scalar k(x, x). The default is 1.
    """

    order = 2.5

    def profile(self, r2: Array) -> Array:
        return _evaluate_matern52(5 * r2)
