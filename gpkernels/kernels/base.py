"""The kernel interface, and sums, products and scalar multiples of kernels."""

from __future__ import annotations

import abc
from collections.abc import Sequence
from numbers import Real

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from gpkernels._numerics.inputs import as_float, as_points, is_concrete, shift_points


def broadcast_to_columns(value: Array, column_count: int, name: str) -> list[Array]:
    """Return `column_count` scalars from `value`, a scalar or a vector. `name` identifies it in the ValueError."""
    if value.shape not in ((), (column_count,)):
        raise ValueError(
            f"{name} must be a scalar or have shape ({column_count},), one entry per column, got {value.shape}"
        )
    return list(value) if value.ndim else [value] * column_count


def check_scalar(value: Array, name: str) -> Array:
    """Return `value`, or raise a ValueError that names `name` if it is not a scalar."""
    if value.ndim:
        raise ValueError(f"{name} must be a scalar, got shape {value.shape}; use jax.vmap for a batch of kernels")
    return value


class Module(eqx.Module):
    """An Equinox module hashed by identity: `jax.jit` hashes its callable, and Equinox's hash fails on arrays."""

    def __hash__(self) -> int:
        return id(self)


class Kernel(Module):
    """Base class of stationary kernels, whose covariance k(x, x′) depends only on x − x′.

    A subclass declares its parameters as fields and implements `at`. To support `hsgp.Basis`, it also implements
    `log_spectral_density`.
    """

    @abc.abstractmethod
    def at(self, lags: Sequence[Array]) -> Array:
        """Evaluate the covariance at the differences x − x′.

        Args:
            lags: The differences, as d arrays of one shape, one per input column.

        Returns:
            The covariances, with the shape of `lags[0]`.

        Raises:
            ValueError: A kernel parameter has the wrong shape for d columns.
        """

    def log_spectral_density(self, frequencies: Float[ArrayLike, "m d"]) -> Float[Array, " m"]:
        """Evaluate log S(ω), where k(r) = (2π)⁻ᵈ ∫ S(ω) exp(i ω·r) dω.

        Args:
            frequencies: Angular frequencies ω, of shape (m,) or (m, d).

        Returns:
            The log densities, of shape (m,).

        Raises:
            ValueError: The kernel has no spectral density, as for `Periodic` and `Product`, or `frequencies` or a
                kernel parameter has the wrong shape.
        """
        raise ValueError(f"kernel must have a spectral density, got {type(self).__name__}")

    def spectral_density(self, frequencies: Float[ArrayLike, "m d"]) -> Float[Array, " m"]:
        """Evaluate S(ω), the exponential of `log_spectral_density`.

        Args:
            frequencies: Angular frequencies ω, of shape (m,) or (m, d).

        Returns:
            The densities, of shape (m,). They can underflow to 0 at high frequencies.

        Raises:
            ValueError: The kernel has no spectral density, or `frequencies` or a kernel parameter has the wrong shape.
        """
        return jnp.exp(self.log_spectral_density(frequencies))

    def __call__(self, x1: ArrayLike, x2: ArrayLike | None = None) -> Float[Array, "n1 n2"]:
        """Compute the Gram matrix between two sets of points.

        Points may be JAX or NumPy arrays, lists or pandas objects, of numbers or of dates. Dates are converted to
        seconds.

        Args:
            x1: Points of shape (n1,) or (n1, d).
            x2: Points of shape (n2,) or (n2, d). The default is `x1`.

        Returns:
            The matrix of shape (n1, n2) whose entry (i, j) is `k(x1[i], x2[j])`.

        Raises:
            ValueError: The points or a kernel parameter have the wrong shape, or the dtype cannot resolve the
                differences between neighboring points.
        """
        points = shift_points(self, x1=x1) if x2 is None else shift_points(self, x1=x1, x2=x2)
        with jax.named_scope("kernel"):
            return self._compute_gram(points[0].T, points[-1].T)

    def _compute_gram(self, left: Float[Array, "d n1"], right: Float[Array, "d n2"]) -> Float[Array, "n1 n2"]:
        # Subtract before scaling or squaring: x² + x′² − 2xx′ cancels far from the origin.
        return self.at([a[:, None] - b for a, b in zip(left, right, strict=True)])

    def diagonal(self, x: ArrayLike) -> Float[Array, " n"]:
        """Compute the diagonal of `self(x, x)` in O(n), without forming the matrix.

        Args:
            x: Points of shape (n,) or (n, d).

        Returns:
            The prior variance at each point, of shape (n,).

        Raises:
            ValueError: `x` or a kernel parameter has the wrong shape.
        """
        return self.at(list(jnp.zeros_like(as_points(x).T)))

    def __add__(self, other: Kernel) -> Kernel:
        """Return the `Sum` of this kernel and the kernel `other`."""
        return Sum(self, other) if isinstance(other, Kernel) else NotImplemented

    def __mul__(self, other: Kernel | ArrayLike) -> Kernel:
        """Multiply by another kernel or by a scalar.

        Args:
            other: A kernel, or a scalar >= 0.

        Returns:
            A `Product` if `other` is a kernel, and otherwise the scaled kernel. A kernel with a `variance` field keeps
                its type.

        Raises:
            ValueError: `other` is a non-scalar array, or is negative. The sign of a traced value is not checked.
        """
        if isinstance(other, Kernel):
            return Product(self, other)
        if not isinstance(other, Real | np.ndarray | jax.Array):
            return NotImplemented
        factor = check_scalar(as_float(other), "a kernel's factor")
        if is_concrete(other) and np.asarray(other) < 0:
            raise ValueError(f"a kernel's factor must be >= 0, got {other}")
        return self._scale(factor)

    __rmul__ = __mul__
    __array_ufunc__ = None  # so that a NumPy scalar on the left defers to `__rmul__`

    def _scale(self, factor: Array) -> Kernel:
        return Scaled(self, factor)


class VarianceKernel(Kernel):
    """A kernel that is proportional to its `variance` field, so that scaling it preserves its type."""

    lengthscale: Array = eqx.field(default=1.0, converter=as_float)
    variance: Array = eqx.field(default=1.0, converter=as_float)

    def _scale(self, factor: Array) -> Kernel:
        return eqx.tree_at(lambda kernel: kernel.variance, self, factor * self.variance)


class Scaled(Kernel):
    """The kernel factor · kernel(x, x′), which is the scalar multiple of a kernel that has no `variance` field."""

    kernel: Kernel
    factor: Array

    def at(self, lags: Sequence[Array]) -> Array:
        return self.factor * self.kernel.at(lags)

    def _compute_gram(self, left: Array, right: Array) -> Array:
        return self.factor * self.kernel._compute_gram(left, right)

    def log_spectral_density(self, frequencies: Float[ArrayLike, "m d"]) -> Float[Array, " m"]:
        return jnp.log(self.factor) + self.kernel.log_spectral_density(frequencies)


class Sum(Kernel):
    """The kernel left(x, x′) + right(x, x′), as returned by `left + right`.

    It has a spectral density if both terms have one.

    Attributes:
        left: The first term.
        right: The second term.
    """

    left: Kernel
    right: Kernel

    def at(self, lags: Sequence[Array]) -> Array:
        return self.left.at(lags) + self.right.at(lags)

    def _compute_gram(self, left: Array, right: Array) -> Array:
        return self.left._compute_gram(left, right) + self.right._compute_gram(left, right)

    def log_spectral_density(self, frequencies: Float[ArrayLike, "m d"]) -> Float[Array, " m"]:
        return jnp.logaddexp(self.left.log_spectral_density(frequencies), self.right.log_spectral_density(frequencies))


class Product(Kernel):
    """The kernel left(x, x′) · right(x, x′), as returned by `left * right`.

    It does not implement a spectral density.

    Attributes:
        left: The first factor.
        right: The second factor.
    """

    left: Kernel
    right: Kernel

    def at(self, lags: Sequence[Array]) -> Array:
        return self.left.at(lags) * self.right.at(lags)

    def _compute_gram(self, left: Array, right: Array) -> Array:
        return self.left._compute_gram(left, right) * self.right._compute_gram(left, right)
