"""The non-centered parameterization of a GP, which maps standard normal variables to function values."""

import math
from collections.abc import Callable
from functools import partial
from numbers import Integral

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, ArrayLike, Float

from gpkernels._numerics.inputs import as_float, shift_points
from gpkernels._numerics.primitive import Device, Operation, vmap_batch_axes
from gpkernels._numerics.shapes import check_vector_length
from gpkernels.kernels import Kernel
from gpkernels.kernels.base import check_scalar
from gpkernels.linalg import batch_last
from gpkernels.linalg.triangular import cholesky, compute_cholesky_tangent, matvec, should_use_batch_last

_MIN_SIZE_TO_MIRROR = 7  # in a smaller matrix, mirroring the entries costs more than computing them


class Grid(eqx.Module):
    """The n evenly spaced points start, start + step, ..., start + (n − 1) · step.

    Passing a grid to `correlate` selects an O(n²) algorithm. It is a separate type because even spacing cannot be
    detected in a traced array.

    Attributes:
        start: The first point, a scalar.
        step: The spacing, a scalar or a duration.
        n: The number of points. It is static under `jit`.

    Raises:
        ValueError: `n` is not a positive integer.
    """

    start: Array = eqx.field(converter=as_float)
    step: Array = eqx.field(converter=as_float)
    n: int = eqx.field(static=True)

    def __check_init__(self) -> None:
        if not isinstance(self.n, Integral) or self.n < 1:
            raise ValueError(f"n must be a positive integer, got {self.n!r}")

    @property
    def points(self) -> Float[Array, " n"]:
        """The coordinates `start + lags`, of shape (n,)."""
        return check_scalar(self.start, "start") + self.lags

    @property
    def lags(self) -> Float[Array, " n"]:
        """The offsets 0, step, ..., (n − 1) · step from the first point, of shape (n,)."""
        return check_scalar(self.step, "step") * jnp.arange(self.n)


def _build_toeplitz(first_column: Array) -> Array:
    index = jnp.arange(len(first_column))
    return first_column[jnp.abs(index[:, None] - index)]


def _compute_toeplitz_tangent(factor: Array, tangent: Array) -> Array:
    return compute_cholesky_tangent(factor, _build_toeplitz(tangent))


def _compute_baseline_adjoint(factor: Array, cotangent: Array) -> Array:
    return jax.linear_transpose(partial(_compute_toeplitz_tangent, factor), cotangent[0])(cotangent)[0]


def _build_schur_dispatcher(
    baseline: Callable[..., Array], batch_last_function: Callable[..., Array]
) -> Callable[..., Array]:
    """Return an `Operation.run` that uses the Schur algorithm on a CPU or a large GPU batch, else maps `baseline`."""

    def run(device: Device, batch_ndim: int, *operands: Array) -> Array:
        use_batch_last = device == "cpu" or should_use_batch_last(device, batch_ndim, operands[0])
        if use_batch_last and all(operand.size for operand in operands):
            return batch_last.apply_batch_last(
                device, partial(batch_last_function, unroll=device == "gpu"), batch_ndim, *operands
            )
        return vmap_batch_axes(baseline, batch_ndim, *operands)

    return run


_SCHUR = Operation(
    _build_schur_dispatcher(lambda column: jnp.linalg.cholesky(_build_toeplitz(column)), batch_last.factorize_toeplitz)
)
_TANGENT = Operation(
    lambda _, batch_ndim, *operands: vmap_batch_axes(_compute_toeplitz_tangent, batch_ndim, *operands),
    transpose=lambda: _ADJOINT,
)
_ADJOINT = Operation(
    _build_schur_dispatcher(_compute_baseline_adjoint, batch_last.compute_toeplitz_adjoint), transpose=lambda: _TANGENT
)


@jax.custom_jvp
def _factorize_toeplitz(first_column: Array) -> Array:
    return _SCHUR(0, first_column)


@_factorize_toeplitz.defjvp
def _factorize_toeplitz_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    factor = _factorize_toeplitz(*primals)
    return factor, _TANGENT(0, factor, *tangents)


@jax.named_scope("kernel")
def _compute_jittered_gram(kernel: Kernel, x: Array, jitter: Array) -> Array:
    """Return kernel(x, x) + jitter · I.

    A batch of small matrices on shared points is built directly in the batch-last layout that factorizes it.
    """
    n, dtype = len(x), jax.eval_shape(lambda kernel, x: kernel(x), kernel, x).dtype
    if not 0 < n <= batch_last.MAX_MATRIX_SIZE["cpu"]:
        return kernel(x) + jitter.astype(dtype) * jnp.eye(n, dtype=dtype)
    # Adding zero gives a constant the current mesh, without which JAX cannot batch the concatenation.
    zero = jnp.zeros((), dtype)
    packed, unpack = ravel_pytree(jax.tree.map(lambda leaf: jnp.asarray(leaf, dtype) + zero, (kernel, jitter)))

    def compute_entries(parameters: Array, lags: Array, is_diagonal: Array) -> Array:
        kernel, jitter = unpack(parameters)
        return kernel.at(list(lags)) + jnp.where(is_diagonal, jitter, 0)

    def compute_baseline_gram(parameters: Array, x: Array) -> Array:
        return compute_entries(parameters, x.T[:, :, None] - x.T[:, None], jnp.eye(n, dtype=bool))

    def compute_vectorized(x: Array, parameters: Array) -> Array:
        return jax.vmap(compute_baseline_gram, (1, None), 2)(parameters, x)

    def compute_by_rows(x: Array, parameters: Array) -> Array:
        compute_row = partial(jax.vmap(jax.vmap(compute_entries, (1, None, None)), (None, 0, 0)), parameters)
        map_rows = partial(
            lax.map, jax.checkpoint(lambda row_arguments: compute_row(*row_arguments), prevent_cse=False)
        )
        if n < _MIN_SIZE_TO_MIRROR:
            return map_rows((x[:, None] - x, jnp.eye(n, dtype=bool)))
        # By symmetry, it suffices to pair each point with itself and with the next n // 2 points, cyclically.
        index, offsets = np.arange(n), np.arange(n // 2 + 1)[:, None]
        unique_entries = map_rows((x - x[(index + offsets) % n], np.broadcast_to(offsets == 0, (len(offsets), n))))
        cyclic_distance = (index - index[:, None]) % n
        source_index = np.where(
            cyclic_distance <= n // 2, cyclic_distance * n + index[:, None], (n - cyclic_distance) * n + index
        )
        return unique_entries.reshape(-1, unique_entries.shape[-1]).at[source_index].get(mode="promise_in_bounds")

    def run(device: Device, batch_ndim: int, parameters: Array, x: Array) -> Array:
        if (
            batch_last.is_faster_than_library(device, n, math.prod(parameters.shape[:batch_ndim]))
            and math.prod(x.shape[:batch_ndim]) == 1
        ):
            return batch_last.apply_batch_last(
                device,
                partial(compute_by_rows if device == "cpu" else compute_vectorized, x.reshape(n, -1)),
                batch_ndim,
                parameters,
            )
        return vmap_batch_axes(compute_baseline_gram, batch_ndim, parameters, x)

    return Operation(run, is_differentiable=True)(0, packed, x.astype(dtype))


def correlate(
    kernel: Kernel, x: ArrayLike | Grid, z: Float[ArrayLike, "... n"], jitter: ArrayLike = 1e-6
) -> Float[Array, "... n"]:
    """Map standard normal `z` to the values of a zero-mean GP, `cholesky(kernel(x, x) + jitter · I) @ z`.

    The cost is O(n³) for arbitrary points. On a `Grid` it is n kernel evaluations and O(n²) operations, except that
    a GPU factorizes the dense matrix unless the batch is large and the matrices are small.

    Args:
        kernel: The covariance function. Use `jax.vmap` for a batch of kernels.
        x: Points of shape (n,) or (n, d), or a `Grid` of n points.
        z: Standard normal variables, of shape (..., n).
        jitter: A scalar that is added to the diagonal, to keep the matrix positive definite despite rounding.

    Returns:
        The GP's values, of shape (..., n). They are NaN if the matrix is not positive definite, in which case
            increase `jitter` or use float64.

    Raises:
        ValueError: An argument has the wrong shape, or the dtype cannot resolve the differences between the points.

    Examples:
        >>> correlate(kernels.ExpQuad(2.0), Grid(0.0, 1.0, 11), jnp.ones(11)).shape
        (11,)
    """
    points = x if isinstance(x, Grid) else shift_points(kernel, x=x)[0]
    return _correlate(kernel, points, as_float(z), check_scalar(as_float(jitter), "jitter"))


@jax.jit
def _correlate(kernel: Kernel, x: Array | Grid, z: Array, jitter: Array) -> Array:
    if isinstance(x, Grid):
        z = check_vector_length(z, x.n, "z")
        first_column = kernel.at([x.lags.astype(jnp.result_type(x.step, z))])
        return matvec(_factorize_toeplitz(first_column + jnp.where(jnp.arange(x.n) == 0, jitter, 0)), z)
    return matvec(cholesky(_compute_jittered_gram(kernel, x, jitter)), check_vector_length(z, len(x), "z"))
