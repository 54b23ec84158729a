"""HSGP bases. A basis is immutable, so the instance used for fitting is also valid for prediction."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from numbers import Integral
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from gpkernels._numerics.inputs import as_columns, as_float, is_concrete, split_points, to_host
from gpkernels.hsgp import harmonics
from gpkernels.kernels import Kernel, Periodic
from gpkernels.kernels.base import Module

MAX_DIMENSIONS = 3
MAX_FUNCTION_COUNT = 1_000_000

# While this is set, `Basis.scales` calls it with its arguments, which is how a saved fit finds the HSGPs of a model.
scales_observer: ContextVar[Callable[[Basis, Kernel], None] | None] = ContextVar("scales_observer", default=None)


def _parse_function_counts(m: Any, dimensions: int) -> tuple[int, ...]:
    """Validate `m`, and return it as one function count for each of `dimensions` columns."""
    counts = tuple(m) if np.ndim(m) else (m,) * dimensions
    if len(counts) != dimensions or not all(isinstance(count, Integral) and int(count) > 0 for count in counts):
        raise ValueError(f"m must be a positive integer, or one for each of {dimensions} columns, got {m!r}")
    if math.prod(map(int, counts)) > MAX_FUNCTION_COUNT:
        raise ValueError(f"m must give at most {MAX_FUNCTION_COUNT:,} basis functions, got {m!r}")
    return tuple(map(int, counts))


class Basis(Module):
    """The Laplacian's eigenfunctions on the box centre ± half_width. Construct it with `Basis.around`.

    In one dimension, with L = half_width, function j = 1, ..., m is sin(ωⱼ (x − centre + L)) / √L, where
    ωⱼ = π j / (2 L). In several dimensions, the functions are all products of one function per column, and the last
    column's index varies fastest.

    Attributes:
        centre: The center of the box, of shape (d,).
        half_width: Half the width of the box, of shape (d,).
        m: The number of functions for each column.
        centre_residual: The rounding residual of `centre`, which is added to it. For timestamps in float32 it can
            exceed the width of the box.
        c: The boundary factor of each column, or None if the basis was not constructed by `around`.
    """

    centre: Float[Array, " d"]
    half_width: Float[Array, " d"]
    m: tuple[int, ...] = eqx.field(static=True)
    centre_residual: Float[Array, " d"] | float = 0.0
    c: tuple[float, ...] | None = eqx.field(static=True, default=None)

    @classmethod
    def around(cls, x: ArrayLike, m: int | Sequence[int], c: float | Sequence[float] = 1.3) -> Basis:
        """Construct the basis whose box is centered on the range of `x` and is `c` times as wide.

        Args:
            x: Finite points of shape (n,) or (n, d), with n >= 2 and d <= 3. Every column must vary.
            m: The number of functions per column, as one positive integer or d of them.
            c: The boundary factor, as one number > 1 or d of them. `advise` chooses `m` and `c` for a tolerance.

        Returns:
            A basis whose `size` is the product of `m` over the columns.

        Raises:
            ValueError: An argument is invalid, the dtype cannot resolve the range of `x`, or the basis would have more
                than 1,000,000 functions. The values of a traced `x` are not checked.
        """
        with jax.ensure_compile_time_eval():
            points = as_columns(to_host(x) if is_concrete(x) and np.asarray(x).dtype.kind in "iu" else x)
            dimensions = points.shape[1]
            if not 1 <= dimensions <= MAX_DIMENSIONS or len(points) < 2:
                raise ValueError(f"x must have 2 or more rows and 1 to {MAX_DIMENSIONS} columns, got {points.shape}")
            if np.shape(c) not in ((), (dimensions,)) or not np.all(np.isfinite(c) & np.greater(c, 1)):
                raise ValueError(f"c must be a number > 1, or one for each of {dimensions} columns, got {c!r}")
            low, high = points.min(0), points.max(0)
            if is_concrete(low) and not (np.isfinite(points).all() and np.all(low < high)):
                raise ValueError(f"x must be finite and vary in every column, got minima {low} and maxima {high}")
            # `split_points` checks that the dtype can resolve the range, so it also receives both endpoints.
            anchors, residuals = split_points(points.__array_namespace__().stack([low, low + (high - low) / 2, high]))
            half_width = jnp.asarray(c, anchors.dtype) * jnp.asarray((high - low) / 2, anchors.dtype)
            return cls(
                anchors[1],
                half_width,
                _parse_function_counts(m, dimensions),
                residuals[1] if np.ndim(residuals) else 0.0,
                tuple(np.broadcast_to(np.asarray(c, float), dimensions).tolist()),
            )

    @property
    def size(self) -> int:
        """The total number of basis functions, which is the product of `m`."""
        return math.prod(self.m)

    @property
    def frequencies(self) -> Float[Array, "size d"]:
        """The angular frequencies ω of the basis functions, of shape (size, d)."""
        orders = np.indices(self.m).reshape(len(self.m), -1).T + 1
        return (jnp.pi / 2 / self.half_width) * orders.astype(self.half_width.dtype)

    def __call__(self, x: ArrayLike) -> Float[Array, "n size"]:
        """Evaluate every basis function at every point.

        Args:
            x: Points of shape (n,) or (n, d), inside the box.

        Returns:
            The design matrix, of shape (n, size). If `x` or the basis is traced, as under `jit`, the row of a point
                outside the box is NaN.

        Raises:
            ValueError: `x` has the wrong shape, or a concrete point is outside the box.
        """
        points = as_columns(x)
        if points.shape[1] != len(self.m):
            raise ValueError(f"x must have as many columns as the basis ({len(self.m)}), got {points.shape[1]}")
        if is_concrete(x, self):
            self._require_inside(to_host(x).reshape(points.shape))
        return self._evaluate(*split_points(points))

    @jax.named_scope("kernel")
    def scales(self, kernel: Kernel) -> Float[Array, " size"]:
        """Compute the prior standard deviation of each function's weight, √S(ω) at `frequencies`.

        Args:
            kernel: A kernel with a spectral density S.

        Returns:
            The standard deviations, of shape (size,).

        Raises:
            ValueError: `kernel` has no spectral density, or one of its parameters has the wrong shape.
        """
        if observe := scales_observer.get():
            observe(self, kernel)
        # Halving the logarithm keeps the gradient finite where the density itself underflows.
        return jnp.exp(0.5 * kernel.log_spectral_density(self.frequencies))

    def _require_inside(self, points: np.ndarray) -> None:
        centre, half_width = np.asarray(self.centre, float), np.asarray(self.half_width, float)
        outside = np.argwhere(~(np.abs(points - centre - np.asarray(self.centre_residual)) <= half_width))
        centre = centre + np.asarray(self.centre_residual)
        if len(outside):
            row, column = outside[0]
            low, high = centre[column] - half_width[column], centre[column] + half_width[column]
            raise ValueError(
                f"x[{row}] = {float(points[row, column]):.12g} is outside the basis's boundary "
                f"[{low:.12g}, {high:.12g}]: fit again with a larger c"
            )

    @jax.jit
    @jax.named_scope("basis")
    def _evaluate(self, points: Float[Array, "n d"], residuals: ArrayLike) -> Float[Array, "n size"]:
        offset = ((points - self.centre) + (residuals - self.centre_residual)) / self.half_width
        cycles = jnp.where(jnp.abs(offset) <= 1, (offset + 1) / 4, jnp.nan)
        product, *rest = (harmonics.compute_sines(column, m) for column, m in zip(cycles.T, self.m, strict=True))
        product *= jax.lax.rsqrt(self.half_width.prod())
        for factor in rest:
            product = (product[:, :, None] * factor[:, None, :]).reshape(len(points), -1)
        return product


class PeriodicBasis(Module):
    """The Fourier basis for a `Periodic` kernel in one dimension.

    The functions are, in order, the constant 1, cos(2π j x / period) for j = 1, ..., m, and the corresponding sines.

    Args:
        period: A positive scalar or duration. It must equal the kernel's period.
        m: The number of harmonics, a positive integer.

    Raises:
        ValueError: `period` is not a finite positive scalar, or `m` is not an integer from 1 to 1,000,000.
    """

    period: Array
    m: int = eqx.field(static=True)

    def __init__(self, period: ArrayLike, m: int) -> None:
        if np.ndim(period) or (is_concrete(period) and not 0 < to_host(period) < np.inf):
            raise ValueError(f"period must be a positive number, got {period!r}")
        with jax.ensure_compile_time_eval():
            self.period = as_float(period)
        (self.m,) = _parse_function_counts(m, 1)

    @property
    def size(self) -> int:
        """The total number of basis functions, 2 m + 1."""
        return 2 * self.m + 1

    def __call__(self, x: ArrayLike) -> Float[Array, "n size"]:
        """Evaluate every basis function at every point.

        Args:
            x: Points of shape (n,) or (n, 1).

        Returns:
            The design matrix, of shape (n, size).

        Raises:
            ValueError: `x` has the wrong shape, or the dtype cannot resolve its range.
        """
        points = as_columns(x)
        if points.shape[1] != 1:
            raise ValueError(f"x must have one column, got {points.shape[1]}")
        return self._evaluate(*split_points(points))

    @jax.jit
    def _evaluate(self, points: Float[Array, "n 1"], residuals: ArrayLike) -> Float[Array, "n size"]:
        cycles = (jnp.remainder(points, self.period) + residuals)[:, 0] / self.period
        waves = harmonics.compute_cosines(cycles, self.m), harmonics.compute_sines(cycles, self.m)
        return jnp.column_stack([jnp.ones_like(cycles), *waves])

    @jax.named_scope("kernel")
    def scales(self, kernel: Kernel) -> Float[Array, " size"]:
        """Compute the prior standard deviation of each function's weight.

        Args:
            kernel: A `Periodic` kernel whose period equals that of the basis, to a relative tolerance of 1e-6.

        Returns:
            The standard deviations, of shape (size,). They are NaN if the periods differ and either is traced.

        Raises:
            ValueError: `kernel` is not `Periodic`, or both periods are concrete and differ.
        """
        if not isinstance(kernel, Periodic):
            raise ValueError(f"kernel must be Periodic, got {type(kernel).__name__}")
        if is_concrete(kernel.period, self.period) and not np.allclose(kernel.period, self.period, rtol=1e-6, atol=0):
            raise ValueError(f"kernel must have the basis's period {self.period}, got {kernel.period}")
        scales = jnp.exp(0.5 * kernel.log_harmonic_variances(self.m))
        has_same_period = jnp.isclose(kernel.period, self.period, rtol=1e-6, atol=0)
        return jnp.where(has_same_period, jnp.concatenate([scales, scales[1:]]), jnp.nan)
