"""Conversion of arguments to JAX arrays that preserves the differences between points.

Adjacent float32 values are 128 seconds apart at a current Unix time, so a direct cast makes neighboring points equal.
Host data (NumPy, pandas, lists) is therefore shifted or split at its own precision before the cast. Dates and
durations are converted to seconds.
"""

import datetime
from collections.abc import Callable
from functools import wraps
from typing import Any

import jax
import jax.core
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

_MAX_COVARIANCE_ERROR = 1e-3  # caused by rounding the points, relative to the kernel's variance
_MAX_GAP_ERROR = 1e-2  # for a traced kernel, relative to the larger of the gap between neighbors and the median gap
_NEGLIGIBLE_GAP_ERROR = 1e-4  # below this relative error, the resolution check does not evaluate the kernel


def is_concrete(*trees: Any) -> bool:
    """Return whether no leaf of `trees` is a tracer of `jit`, `vmap` or `grad`, so that all values can be read."""
    return not any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(trees))


def to_host(value: Any) -> np.ndarray:
    """Convert concrete `value` to a NumPy float array that represents it exactly.

    A date becomes seconds since 1970, a duration becomes seconds, and NaT becomes NaN.
    """
    array = np.asarray(value)
    if array.dtype == object:
        first = array.flat[0] if array.size else None
        if isinstance(first, datetime.date | datetime.timedelta):
            # pandas converts its own time zones and nanoseconds, which NumPy's cast from objects would drop.
            items = [item.to_numpy() if hasattr(item, "to_numpy") else item for item in array.flat]
            array = np.array(items, "M8" if isinstance(first, datetime.date) else "m8").reshape(array.shape)
        else:
            array = array.astype(float)
    if array.dtype.kind in "mM":
        seconds = array.astype(f"{array.dtype.kind}8[s]")
        return seconds.astype(np.int64).astype(np.longdouble) + (array - seconds) / np.timedelta64(1, "s")
    if array.dtype.kind in "iub":
        return array.astype(np.longdouble if array.size and np.abs(array).max() > 2**53 else float)
    return array


def as_float(value: Any) -> Array:
    """Convert `value` to a JAX float array. A Python number stays weakly typed, so it adopts the points' dtype."""
    if not isinstance(value, int | float) and _is_host(value):
        host = to_host(value)
        return jnp.asarray(host, _choose_dtype(host))
    array = jnp.asarray(float(value) if isinstance(value, int) else value)
    return array if jnp.issubdtype(array.dtype, jnp.floating) else array * 1.0


def as_columns(x: Any, name: str = "x") -> Any:
    """Return `x` with shape (n, d) and no loss of precision. Host data stays on the host, converted by `to_host`.

    Raises:
        ValueError: `x` does not have shape (n,) or (n, d). The message calls it `name`.
    """
    points = to_host(x) if _is_host(x) else jnp.asarray(x)
    if points.ndim not in (1, 2):
        raise ValueError(f"{name} must have shape (n,) or (n, d), got {points.shape}")
    return points[:, None] if points.ndim == 1 else points


def as_points(x: Any, name: str = "x") -> Float[Array, "n d"]:
    """Cast `x` to a strongly typed float array of shape (n, d), so that a float32 parameter cannot narrow it."""
    points = as_columns(x, name)
    return jnp.asarray(points, _choose_dtype(points))


def shift_points(kernel: Any, **point_sets: Any) -> list[Float[Array, "n d"]]:
    """Subtract one common origin from all `point_sets`, and cast them to one dtype.

    Args:
        kernel: The stationary kernel that will be evaluated. It determines the required resolution.
        **point_sets: Arrays of shape (n,) or (n, d), keyed by the parameter name to use in error messages.

    Returns:
        One array of shape (n, d) per point set, in argument order.

    Raises:
        ValueError: The column counts differ, or the dtype cannot resolve the points as finely as `kernel` requires.
    """
    columns = {name: as_columns(x, name) for name, x in point_sets.items()}
    (first_name, first), *others = columns.items()
    for name, points in others:
        if points.shape[1] != first.shape[1]:
            raise ValueError(
                f"{name} must have as many columns as {first_name} ({first.shape[1]}), got {points.shape[1]}"
            )
    arrays = list(columns.values())
    dtype = np.result_type(*map(_choose_dtype, arrays))
    if all(_is_exact(points, dtype) for points in arrays) or not all(points.size for points in arrays):
        return [jnp.asarray(points, dtype) for points in arrays]
    if not all(isinstance(points, np.ndarray) for points in arrays):
        parts = [split_points(points, dtype) for points in arrays]
        origin = jax.lax.stop_gradient(jnp.clip(0, jnp.nanmin(parts[0][0], 0), jnp.nanmax(parts[0][0], 0)))
        for name, points in columns.items():
            if isinstance(points, np.ndarray):
                _require_resolution(kernel, points - _find_origin(points), dtype, name)
        return [high - origin + low for high, low in parts]
    all_points = np.concatenate(arrays)
    origin = _find_origin(all_points)
    _require_resolution(kernel, all_points - origin, dtype, " and ".join(columns))
    return [jnp.asarray(points - origin, dtype) for points in arrays]


def split_points(points: Any, dtype: Any = None) -> tuple[Array, Any]:
    """Split `points`, as returned by `as_columns`, into the cast to `dtype` and the rounding residual of that cast.

    Raises:
        ValueError: The range of a column is too small, relative to its magnitude, even for the sum of both parts.
    """
    dtype = dtype or _choose_dtype(points)
    if _is_exact(points, dtype):
        return jnp.asarray(points, dtype), 0.0
    if isinstance(points, np.ndarray):
        high = points.astype(dtype)
        low = (points - high).astype(dtype)
        spans = np.ptp(points, axis=0) if points.size else 0
        if np.any((spans > 0) & (np.abs(points - high - low) > _MAX_COVARIANCE_ERROR * spans)):
            raise ValueError(
                f"x has too small a range for {np.dtype(dtype)}, got ranges {spans} "
                f"at magnitude {np.abs(points).max():g}: subtract an offset"
            )
        return jnp.asarray(high), jnp.asarray(low)
    low = points % 4096  # `points - low` then fits the significand of a float of the same width
    return (points - low).astype(dtype), low.astype(dtype)


def jit_on_arrays[Function: Callable[..., Any]](function: Function, **options: Any) -> Function:
    """Wrap `function` in `jax.jit(**options)`, and also accept pandas objects and integers that overflow 32 bits."""
    jitted = jax.jit(function, **options)

    def convert_argument(value: Any) -> Any:
        is_host_integer = isinstance(value, np.ndarray) and not _is_float(value)
        return to_host(value) if is_host_integer or hasattr(value, "to_numpy") else value

    @wraps(function)
    def call_jitted(*args: Any, **kwargs: Any) -> Any:
        return jitted(*map(convert_argument, args), **{name: convert_argument(value) for name, value in kwargs.items()})

    return call_jitted  # pyright: ignore[reportReturnType]


def _is_host(value: Any) -> bool:
    if isinstance(value, np.ndarray | np.generic):
        return True
    return not isinstance(value, jax.Array) and not hasattr(value, "__jax_array__") and is_concrete(value)


def _choose_dtype(array: Any) -> np.dtype:
    return jax.dtypes.canonicalize_dtype(array.dtype if _is_float(array) and array.dtype.itemsize < 8 else float)


def _is_float(array: Any) -> bool:
    return jnp.issubdtype(array.dtype, jnp.floating)


def _is_exact(points: Any, dtype: Any) -> bool:
    """Return whether `dtype` represents every value of the dtype of `points`."""
    return points.dtype.itemsize * (1 if _is_float(points) else 2) <= np.dtype(dtype).itemsize


def _find_origin(points: np.ndarray) -> np.ndarray:
    """Return the corner of the points' bounding box that is nearest to zero. Subtracting it enlarges no value."""
    finite = np.where(np.isfinite(points), points, np.nan)
    return np.nan_to_num(np.clip(0, np.fmin.reduce(finite), np.fmax.reduce(finite)))


def _require_resolution(kernel: Any, points: np.ndarray, dtype: Any, name: str) -> None:
    """Raise ValueError if casting `points` to `dtype` changes the covariance of two neighbors in any column."""
    for index, column in enumerate(points.T):
        values = np.unique(column[np.isfinite(column)])
        gaps, cast_gaps = np.diff(values), np.diff(values.astype(dtype))
        errors = np.abs(gaps - cast_gaps)
        if not np.any(errors > _NEGLIGIBLE_GAP_ERROR * gaps):
            continue
        if is_concrete(kernel):
            lags = np.zeros((points.shape[1], 2, len(gaps) + 1), dtype)
            lags[index, :, 1:] = gaps, cast_gaps
            with jax.ensure_compile_time_eval():
                expected, actual = np.asarray(kernel.at(list(jnp.asarray(lags))))
            is_lost = np.abs(expected - actual)[1:] > _MAX_COVARIANCE_ERROR * abs(expected[0])
        else:
            is_lost = errors > _MAX_GAP_ERROR * np.maximum(gaps, np.quantile(gaps, 0.5, method="lower"))
        if is_lost.any():
            raise ValueError(
                f"{name}: {np.dtype(dtype)} cannot resolve points {gaps[is_lost][0]:g} apart in a column that spans "
                f"{np.ptp(values):g}: use float64, with jax.config.update('jax_enable_x64', True)"
            )
