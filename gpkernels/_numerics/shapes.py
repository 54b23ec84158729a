"""Shape validation, and broadcasting of batch axes."""

from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike

from gpkernels._numerics.inputs import as_float


def check_square(matrices: ArrayLike, name: str) -> Array:
    """Return `matrices` as floats, or raise a ValueError that names `name` unless the shape is (..., n, n)."""
    matrices = as_float(matrices)
    if matrices.ndim < 2 or matrices.shape[-1] != matrices.shape[-2]:
        raise ValueError(f"{name} must have shape (..., n, n), got {matrices.shape}")
    return matrices


def check_vector_length(values: ArrayLike, n: int, name: str) -> Array:
    """Return `values` as floats, or raise a ValueError that names `name` unless the shape is (..., n)."""
    values = as_float(values)
    if values.shape[-1:] != (n,):
        raise ValueError(f"{name} must have shape (..., {n}), got {values.shape}")
    return values


def broadcast_batch_axes(**arrays: tuple[Array, int]) -> tuple[Any, ...]:
    """Give all `arrays` one dtype and the same number of batch axes, by prepending axes of length 1.

    Args:
        **arrays: Pairs of an array and its number of trailing non-batch axes, keyed by parameter name.

    Returns:
        The number of batch axes, followed by the arrays in argument order.

    Raises:
        ValueError: The batch shapes do not broadcast.
    """
    batch_shapes = {name: array.shape[: array.ndim - item_ndim] for name, (array, item_ndim) in arrays.items()}
    try:
        batch_ndim = len(jnp.broadcast_shapes(*batch_shapes.values()))
    except (TypeError, ValueError):
        description = " and ".join(f"{name} {shape}" for name, shape in batch_shapes.items())
        raise ValueError(f"the batch shapes of {description} do not broadcast") from None
    dtype = jnp.result_type(*(array for array, _ in arrays.values()))
    return batch_ndim, *(
        array.astype(dtype)[(None,) * (batch_ndim + item_ndim - array.ndim)] for array, item_ndim in arrays.values()
    )
