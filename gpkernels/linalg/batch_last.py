"""Linear algebra on many small matrices in batch-last layout, where the batch is the last axis and is vectorized.

LAPACK takes one matrix per call, and for a small matrix the call costs more than the arithmetic. On a CPU the loops are
not unrolled: XLA compiles a loop with a small body into one native function, and the graph size is independent of n.
"""

import math
import os
from collections.abc import Callable
from functools import partial

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from gpkernels._numerics.primitive import Device
from gpkernels.errors import require_choice

MAX_MATRIX_SIZE = {"cpu": 26, "gpu": 16, "any": 0}
MAX_SOLVE_SIZE = 12  # above this size, transposing to batch-last layout costs more than a solve saves
MAX_CHUNK_SIZE = 128  # matrices per chunk, so that a chunk stays in the CPU cache
_OPTIMAL_BATCH_SIZES = range(40, MAX_CHUNK_SIZE + 1)  # LLVM vectorizes a smaller batch half as efficiently
_MAX_SIZE_AT_OPTIMAL_BATCH = 40
GPU_METHOD_VARIABLE = "GPKERNELS_GPU_METHOD"
# Each unrolled column is one or two separately compiled GPU kernels, a cost that only a large batch amortizes.
_MIN_GPU_BATCH = {"auto": 4096, "library": math.inf, "unrolled": 1}

type Matrices = Float[Array, "n n batch"]
type Vectors = Float[Array, "n batch"]

_get_slice = partial(lax.dynamic_index_in_dim, keepdims=False, allow_negative_indices=False)
_set_slice = partial(lax.dynamic_update_index_in_dim, allow_negative_indices=False)


def is_faster_than_library(device: Device, n: int, batch: int) -> bool:
    """Return whether batch-last layout is faster than LAPACK or cuSOLVER for `batch` matrices of size `n`.

    `gpkernels cores --grid` measures the thresholds.
    """
    max_size = (
        _MAX_SIZE_AT_OPTIMAL_BATCH if device == "cpu" and batch in _OPTIMAL_BATCH_SIZES else MAX_MATRIX_SIZE[device]
    )
    min_batch = _MIN_GPU_BATCH[get_gpu_method()] if device == "gpu" else 2
    return 0 < n <= max_size and batch >= min_batch


def get_gpu_method() -> str:
    """Return the value of `GPKERNELS_GPU_METHOD`: "auto", or the method that it forces at every batch size."""
    method = os.environ.get(GPU_METHOD_VARIABLE) or "auto"
    require_choice(GPU_METHOD_VARIABLE, method, _MIN_GPU_BATCH)
    return method


def apply_batch_last(device: Device, function: Callable[..., Array], batch_ndim: int, *operands: Array) -> Array:
    """Apply a batch-last `function` to `operands` that have `batch_ndim` leading batch axes.

    The batch axes are broadcast, flattened and moved last, and on a CPU split into chunks. The result has its batch
    axes first again.
    """
    batch_shape = jnp.broadcast_shapes(*(operand.shape[:batch_ndim] for operand in operands))
    batch_size = math.prod(batch_shape)
    flat = [
        jnp.broadcast_to(x, batch_shape + x.shape[batch_ndim:]).reshape(batch_size, *x.shape[batch_ndim:])
        for x in operands
    ]

    chunk_count = _choose_chunk_count(batch_size) if device == "cpu" else 1
    chunk_size = math.ceil(batch_size / chunk_count)
    padded = [
        jnp.pad(x, [(0, chunk_count * chunk_size - batch_size)] + [(0, 0)] * (x.ndim - 1), constant_values=1)
        for x in flat
    ]
    # Without the barriers XLA fuses a vector's arithmetic into the matrix that uses it, and repeats it n times.
    chunks = [
        lax.optimization_barrier(jnp.moveaxis(x.reshape(chunk_count, chunk_size, *x.shape[1:]), 1, -1)) for x in padded
    ]
    result = function(*(x[0] for x in chunks))[None] if chunk_count == 1 else lax.map(lambda xs: function(*xs), chunks)
    result = jnp.moveaxis(lax.optimization_barrier(result), -1, 1)
    return result.reshape(-1, *result.shape[2:])[:batch_size].reshape(batch_shape + result.shape[2:])


def _choose_chunk_count(batch_size: int) -> int:
    """Return the number of chunks, preferably a divisor of `batch_size`.

    Without padding, XLA cancels the transpose that ends one operation against the one that starts the next.
    """
    min_count = math.ceil(batch_size / MAX_CHUNK_SIZE)
    return next((count for count in range(min_count, 4 * min_count) if batch_size % count == 0), min_count)


def _build_row_indices(n: int) -> Array:
    return jnp.arange(n)[:, None]


def _get_column(matrices: Matrices, j: Array) -> Vectors:
    return _get_slice(matrices, j, 1)


def propagate_nan(factors: Matrices) -> Matrices:
    """Fill the lower triangle of each failed factor with NaN, as `jnp.linalg.cholesky` does.

    A failure in any column propagates to the last pivot, so only that pivot is tested.
    """
    rows = _build_row_indices(len(factors))
    return jnp.where(~(factors[-1, -1] > 0) & (rows[:, None] >= rows), jnp.nan, factors)


def cholesky(matrices: Matrices) -> Matrices:
    """Return the lower Cholesky factor of the symmetric part of each of `matrices`."""
    n = len(matrices)

    def factorize_column(j: Array, work: Matrices) -> Matrices:
        symmetrized = (_get_column(matrices, j) + _get_slice(matrices, j)) / 2
        residual = lax.fori_loop(
            0, j, lambda k, residual: residual - _get_column(work, k) * _get_slice(_get_column(work, k), j), symmetrized
        )
        column = jnp.where(_build_row_indices(n) >= j, residual * lax.rsqrt(_get_slice(residual, j)), 0)
        return _set_slice(work, column, j, 1)

    return propagate_nan(lax.fori_loop(0, n, factorize_column, jnp.zeros_like(matrices)))


def compute_cholesky_adjoint(factors: Matrices, cotangents: Matrices) -> Matrices:
    """Map the `cotangents` of the Cholesky `factors` to the cotangents of the factorized matrices.

    It reverses the factorization from the last column, in n³ / 2 multiplications. The closed form takes 2 n³.
    """
    n = len(factors)

    def update_column(step: Array, result: Matrices) -> Matrices:
        j = n - 1 - step
        factor_column, cotangent = _get_column(factors, j), _get_column(cotangents, j) / 2
        residual = lax.fori_loop(
            j + 1, n, lambda k, residual: residual - _get_slice(result, k) * _get_slice(factor_column, k), cotangent
        )
        scale = 1 / _get_slice(factor_column, j)
        subdiagonal = jnp.where(_build_row_indices(n) > j, residual * scale, 0)
        pivot = lax.fori_loop(
            j + 1,
            n,
            lambda k, residual: residual - _get_slice(subdiagonal, k) * _get_slice(factor_column, k),
            _get_slice(cotangent, j),
        )
        result_column = jnp.where(_build_row_indices(n) == j, pivot * scale, subdiagonal)
        return _set_slice(_set_slice(result, result_column, j, 0), result_column, j, 1)

    return lax.fori_loop(0, n, update_column, jnp.zeros_like(factors))


def solve(factors: Matrices, rhs: Float[Array, "n k batch"], *, transpose: bool) -> Float[Array, "n k batch"]:
    """Return L⁻¹ rhs, or L⁻ᵀ rhs if `transpose`, for each lower triangular L in `factors`."""
    n = len(factors)

    def eliminate(step: Array, rhs: Array) -> Array:
        j = n - 1 - step if transpose else step
        coefficients, rows = _get_slice(factors, j, 0 if transpose else 1)[:, None], _build_row_indices(n)[:, None]
        solution_row = _get_slice(rhs, j) / _get_slice(coefficients, j)
        return jnp.where(
            rows == j,
            solution_row,
            jnp.where(rows < j if transpose else rows > j, rhs - coefficients * solution_row, rhs),
        )

    return lax.fori_loop(0, n, eliminate, rhs)


def matvec(matrices: Matrices, vectors: Vectors, *, transpose: bool = False) -> Vectors:
    """Multiply each of `matrices`, transposed if `transpose`, by the corresponding one of `vectors`."""
    first, *rest = ((matrices[j] if transpose else matrices[:, j]) * vectors[j] for j in range(len(vectors)))
    return sum(rest, first)


def outer(right: Vectors, left: Vectors) -> Matrices:
    """Return each left · rightᵀ. `right` is first because an `Operation` is linear in its last operand."""
    return left[:, None] * right


def diagonal(matrices: Matrices) -> Vectors:
    """Extract the diagonal of each of `matrices` with one strided slice."""
    n = len(matrices)
    return lax.slice_in_dim(matrices.reshape(n * n, -1), 0, n * n, n + 1)


def embed_diagonal(vectors: Vectors) -> Matrices:
    """Return the diagonal matrices whose diagonals are `vectors`."""
    rows = _build_row_indices(len(vectors))
    return jnp.where(rows[:, None] == rows, vectors, 0)


def factorize_toeplitz(first_columns: Vectors, *, unroll: bool) -> Matrices:
    """Return the Cholesky factors of the symmetric Toeplitz matrices with `first_columns`, in O(n²).

    This is the Schur algorithm. Each column is the previous one, shifted down and hyperbolically rotated against a
    second generator, of which each step zeroes one entry. The rotation uses the stable, mixed form.
    """
    n = len(first_columns)

    def rotate(j: Array, carry: tuple[Matrices, Vectors]) -> tuple[Matrices, Vectors]:
        factors, generator = carry
        previous_column = _get_column(factors, j - 1)
        reflection = _get_slice(generator, j) / _get_slice(previous_column, j - 1)
        pivot_ratio = jnp.sqrt((1 - reflection) * (1 + reflection))
        column = (jnp.pad(previous_column[:-1], [(1, 0), (0, 0)]) - reflection * generator) * (1 / pivot_ratio)
        factors = _set_slice(factors, jnp.where(_build_row_indices(n) >= j, column, 0), j, 1)
        return factors, pivot_ratio * generator - reflection * _get_column(factors, j)

    first = first_columns * lax.rsqrt(first_columns[0])
    initial_carry = jnp.broadcast_to(first[:, None], (n, *first.shape)), first
    return propagate_nan(lax.fori_loop(1, n, rotate, initial_carry, unroll=unroll)[0])


def compute_toeplitz_adjoint(factors: Matrices, cotangents: Matrices, *, unroll: bool) -> Vectors:
    """Map the `cotangents` of the Toeplitz Cholesky `factors` to the cotangents of the first columns.

    It recovers the second generators from the factors, and then runs the Schur algorithm in reverse.
    """
    n, rows, pivots = len(factors), _build_row_indices(len(factors)), diagonal(factors)
    first, pivot_ratios = factors[:, 0], pivots[1:] / pivots[:-1]

    def recover_generator(generator: Vectors, step: tuple[Array, ...]) -> tuple[Vectors, tuple[Array, Vectors]]:
        j, pivot, pivot_ratio = step
        reflection = _get_slice(generator, j) / pivot
        generator = pivot_ratio * generator - reflection * _get_column(factors, j)
        return generator, (reflection, generator)

    def reverse_rotation(
        carry: tuple[Vectors, Vectors], step: tuple[Array, ...]
    ) -> tuple[tuple[Vectors, Vectors], None]:
        (column_cotangent, generator_cotangent), (j, pivot, inverse_ratio, reflection, generator) = carry, step
        column_cotangent = jnp.where(rows >= j, column_cotangent + _get_column(cotangents, j), 0)
        rotation_cotangent = (column_cotangent * generator + generator_cotangent * _get_column(factors, j)).sum(0)
        entry_cotangent = jnp.where(rows == j, -rotation_cotangent * (inverse_ratio**2 / pivot), 0)
        rotated_cotangent = (column_cotangent - reflection * generator_cotangent) * inverse_ratio
        previous_cotangent = jnp.pad((rotated_cotangent - reflection * entry_cotangent)[1:], [(0, 1), (0, 0)])
        generator_cotangent = (generator_cotangent - reflection * column_cotangent) * inverse_ratio + entry_cotangent
        return (previous_cotangent, generator_cotangent), None

    steps = jnp.arange(1, n), pivots[:-1]
    recovered = lax.scan(recover_generator, first, (*steps, pivot_ratios), unroll=unroll)[1]
    zero = jnp.zeros_like(first)
    carry = lax.scan(
        reverse_rotation, (zero, zero), (*steps, 1 / pivot_ratios, *recovered), reverse=True, unroll=unroll
    )[0]
    first_cotangent = carry[0] + carry[1] + cotangents[:, 0]
    return (first_cotangent - jnp.where(rows == 0, (first_cotangent * first).sum(0) / (2 * pivots[0]), 0)) / pivots[0]
