"""Cholesky factorization, triangular solves and matrix products."""

import math
from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike, Float

from gpkernels._numerics.inputs import as_float, jit_on_arrays
from gpkernels._numerics.primitive import Device, Operation, is_symbolic_zero, vmap_batch_axes
from gpkernels._numerics.shapes import broadcast_batch_axes, check_square, check_vector_length
from gpkernels.linalg import batch_last, unrolled

BATCH_LAST_MODULES = {"cpu": batch_last, "gpu": unrolled}
_MAX_FUSED_PRODUCT = 2**14  # multiplications for one pair of matrices


def matmul(a: ArrayLike, b: ArrayLike) -> Array:
    """Return `a @ b` at the full precision of the dtype.

    On a GPU, a product of small matrices is an elementwise multiplication and a sum, which XLA fuses with adjacent
    operations. A matrix product would be a separate GPU kernel to compile, autotune and launch.
    """
    if min(jnp.ndim(a), jnp.ndim(b)) > 1 and math.prod(jnp.shape(a)[-2:]) * jnp.shape(b)[-1] <= _MAX_FUSED_PRODUCT:
        return lax.platform_dependent(a, b, cpu=jnp.matmul, default=_multiply_and_sum)
    if jnp.result_type(a, b) == jnp.float64:
        return jnp.matmul(a, b)
    # On recent NVIDIA GPUs, a float32 product defaults to TF32, which has three significant digits. A CPU always has
    # full precision, and there `precision="highest"` makes a matrix-vector product three times slower.
    return lax.platform_dependent(a, b, cpu=jnp.matmul, default=partial(jnp.matmul, precision="highest"))


def _multiply_and_sum(a: Array, b: Array) -> Array:
    return (a[..., None] * b[..., None, :, :]).sum(-2)


def should_use_batch_last(device: Device, batch_ndim: int, matrices: Array) -> bool:
    """Return whether batch-last layout is faster on `device` for `matrices`, which have `batch_ndim` batch axes."""
    return batch_last.is_faster_than_library(device, matrices.shape[batch_ndim], math.prod(matrices.shape[:batch_ndim]))


def solve_with_library(factor: Array, rhs: Array, *, transpose: bool = False) -> Array:
    """Return factor⁻¹ rhs, or factor⁻ᵀ rhs if `transpose`, by LAPACK or cuBLAS. `factor` is lower triangular."""
    return lax.linalg.triangular_solve(factor, rhs, left_side=True, lower=True, transpose_a=transpose)


def _run_cholesky(device: Device, batch_ndim: int, matrices: Array) -> Array:
    if should_use_batch_last(device, batch_ndim, matrices):
        return batch_last.apply_batch_last(device, BATCH_LAST_MODULES[device].cholesky, batch_ndim, matrices)
    return jnp.linalg.cholesky(matrices)


def _mask_half_lower(matrix: Array) -> Array:
    """Return the lower triangle of `matrix`, with the diagonal halved."""
    return jnp.tril(matrix) / (1 + jnp.eye(len(matrix), dtype=matrix.dtype))


def compute_cholesky_tangent(factor: Array, tangent: Array) -> Array:
    """Return dL = L Φ(L⁻¹ dA L⁻ᵀ) for L = `factor` and dA = `tangent`, where Φ is `_mask_half_lower`."""
    right_solved = lax.linalg.triangular_solve(factor, (tangent + tangent.T) / 2, lower=True, transpose_a=True)
    return matmul(factor, _mask_half_lower(solve_with_library(factor, right_solved)))


def _run_cholesky_adjoint(device: Device, batch_ndim: int, factors: Array, cotangents: Array) -> Array:
    def compute_baseline(factor: Array, cotangent: Array) -> Array:
        return jax.linear_transpose(partial(compute_cholesky_tangent, factor), cotangent)(cotangent)[0]

    if should_use_batch_last(device, batch_ndim, factors):
        return batch_last.apply_batch_last(
            device, BATCH_LAST_MODULES[device].compute_cholesky_adjoint, batch_ndim, factors, cotangents
        )
    return vmap_batch_axes(compute_baseline, batch_ndim, factors, cotangents)


def _run_solve(transpose: bool, device: Device, batch_ndim: int, factors: Array, rhs: Array) -> Array:
    is_small = rhs.shape[-2] <= batch_last.MAX_SOLVE_SIZE and rhs.shape[-1] <= 4
    # A GPU broadcasts a shared right-hand side, since a call of cuBLAS would keep the loop around it on the host.
    batch_shape = (
        jnp.broadcast_shapes(factors.shape[:batch_ndim], rhs.shape[:batch_ndim])
        if device == "gpu"
        else rhs.shape[:batch_ndim]
    )
    if is_small and should_use_batch_last(device, batch_ndim, factors) and factors.shape[:batch_ndim] == batch_shape:
        return batch_last.apply_batch_last(
            device, partial(BATCH_LAST_MODULES[device].solve, transpose=transpose), batch_ndim, factors, rhs
        )
    return vmap_batch_axes(partial(solve_with_library, transpose=transpose), batch_ndim, factors, rhs)


def _build_dispatcher(
    baseline: Callable[..., Array], batch_last_function: Callable[..., Array]
) -> Callable[..., Array]:
    """Return an `Operation.run` that calls `batch_last_function` where it is faster, and otherwise maps `baseline`."""

    def run(device: Device, batch_ndim: int, *operands: Array) -> Array:
        if (
            should_use_batch_last(device, batch_ndim, operands[0])
            and len({x.shape[:batch_ndim] for x in operands}) == 1
        ):
            return batch_last.apply_batch_last(device, batch_last_function, batch_ndim, *operands)
        return vmap_batch_axes(baseline, batch_ndim, *operands)

    return run


_CHOLESKY = Operation(_run_cholesky)
_CHOLESKY_TANGENT = Operation(
    lambda _, batch_ndim, *operands: vmap_batch_axes(compute_cholesky_tangent, batch_ndim, *operands),
    transpose=lambda: _CHOLESKY_ADJOINT,
)
_CHOLESKY_ADJOINT = Operation(_run_cholesky_adjoint, transpose=lambda: _CHOLESKY_TANGENT)
_SOLVE = Operation(partial(_run_solve, False), transpose=lambda: _TRANSPOSED_SOLVE)
_TRANSPOSED_SOLVE = Operation(partial(_run_solve, True), transpose=lambda: _SOLVE)
_MATVEC = Operation(_build_dispatcher(matmul, batch_last.matvec), transpose=lambda: _TRANSPOSED_MATVEC)
_TRANSPOSED_MATVEC = Operation(
    _build_dispatcher(lambda a, v: matmul(v, a), partial(batch_last.matvec, transpose=True)), transpose=lambda: _MATVEC
)
# The same product as a function of the matrix. JAX's derived transpose would convert the slices into a sum of pads.
_MATVEC_IN_MATRIX = Operation(
    _build_dispatcher(lambda v, a: matmul(a, v), lambda v, a: batch_last.matvec(a, v)), transpose=lambda: _OUTER
)
_OUTER = Operation(
    _build_dispatcher(lambda v, w: jnp.outer(w, v), batch_last.outer), transpose=lambda: _MATVEC_IN_MATRIX
)
_DIAGONAL = Operation(_build_dispatcher(jnp.diagonal, batch_last.diagonal), transpose=lambda: _EMBED_DIAGONAL)
_EMBED_DIAGONAL = Operation(_build_dispatcher(jnp.diag, batch_last.embed_diagonal), transpose=lambda: _DIAGONAL)


@jax.custom_jvp
def _factorize(matrices: Array) -> Array:
    return _CHOLESKY(matrices.ndim - 2, matrices)


@_factorize.defjvp
def _factorize_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    factors = _factorize(*primals)
    return factors, _CHOLESKY_TANGENT(factors.ndim - 2, factors, *tangents)


@partial(jax.custom_jvp, nondiff_argnums=[0])
def _solve(transpose: bool, factors: Array, rhs: Array) -> Array:
    return (_TRANSPOSED_SOLVE if transpose else _SOLVE)(factors.ndim - 2, factors, rhs)


@partial(_solve.defjvp, symbolic_zeros=True)
def _solve_jvp(transpose: bool, primals: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple[Array, Array]:
    (factors, rhs), (d_factors, d_rhs) = primals, tangents
    solution = _solve(transpose, factors, rhs)
    tangent = jnp.zeros_like(solution) if is_symbolic_zero(d_rhs) else d_rhs
    if not is_symbolic_zero(d_factors):
        d_factors = jnp.tril(d_factors).mT if transpose else jnp.tril(d_factors)
        if solution.shape[-1] == 1 and solution.shape[-2] <= batch_last.MAX_SOLVE_SIZE:
            tangent -= _MATVEC_IN_MATRIX(factors.ndim - 2, solution[..., 0], d_factors)[..., None]
        else:
            tangent -= matmul(d_factors, solution)
    return solution, (_TRANSPOSED_SOLVE if transpose else _SOLVE)(factors.ndim - 2, factors, tangent)


@jax.custom_jvp
def _matvec(matrices: Array, vectors: Array) -> Array:
    return _MATVEC(vectors.ndim - 1, matrices, vectors)


@partial(_matvec.defjvp, symbolic_zeros=True)
def _matvec_jvp(primals: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple[Array, Array]:
    (matrices, vectors), (d_matrices, d_vectors), batch_ndim = primals, tangents, primals[1].ndim - 1
    product = _matvec(matrices, vectors)
    tangent = jnp.zeros_like(product) if is_symbolic_zero(d_vectors) else _MATVEC(batch_ndim, matrices, d_vectors)
    return product, tangent if is_symbolic_zero(d_matrices) else tangent + _MATVEC_IN_MATRIX(
        batch_ndim, vectors, d_matrices
    )


@jit_on_arrays
def cholesky(matrices: Float[ArrayLike, "... n n"]) -> Float[Array, "... n n"]:
    """Compute the lower triangular L with L Lᵀ = (A + Aᵀ) / 2 for each matrix A, like `jnp.linalg.cholesky`.

    Args:
        matrices: Positive definite matrices, of shape (..., n, n).

    Returns:
        The factors, of shape (..., n, n). The lower triangle is NaN for a matrix that is not positive definite. The
            other matrices of the batch are unaffected.

    Raises:
        ValueError: `matrices` does not have shape (..., n, n).
    """
    return _factorize(check_square(matrices, "matrices"))


@partial(jit_on_arrays, static_argnames="transpose")
def solve_triangular(factor: Float[ArrayLike, "... n n"], b: ArrayLike, *, transpose: bool = False) -> Array:
    """Solve L x = b, or Lᵀ x = b, for lower triangular L.

    Args:
        factor: L, of shape (..., n, n). Its upper triangle is ignored.
        b: The right-hand side. With fewer axes than `factor`, it is vectors of shape (..., n). Otherwise it is
            matrices of shape (..., n, k).
        transpose: Whether to solve with Lᵀ. It must be static under `jit`.

    Returns:
        L⁻¹ b or L⁻ᵀ b, of shape (..., n) or (..., n, k) like `b`. It contains infinities or NaN if the diagonal of L
            contains 0.

    Raises:
        ValueError: An argument has the wrong shape, or the batch shapes do not broadcast.
    """
    factor, b = check_square(factor, "factor"), as_float(b)
    is_vector, n = b.ndim < factor.ndim, factor.shape[-1]
    columns = check_vector_length(b, n, "b")[..., None] if is_vector else b
    if columns.shape[-2] != n:
        raise ValueError(f"b must have shape (..., {n}, k), got {b.shape}")
    _, factor, columns = broadcast_batch_axes(factor=(factor, 2), b=(columns, 2))
    solution = _solve(transpose, factor, columns)
    return solution[..., 0] if is_vector else solution


@jit_on_arrays
def matvec(matrix: Float[ArrayLike, "... n n"], vector: Float[ArrayLike, "... n"]) -> Float[Array, "... n"]:
    """Multiply each square matrix by the corresponding vector.

    Args:
        matrix: Shape (..., n, n). All entries are used, so it need not be triangular.
        vector: Shape (..., n).

    Returns:
        The products, of shape (..., n).

    Raises:
        ValueError: An argument has the wrong shape, or the batch shapes do not broadcast.
    """
    matrix = check_square(matrix, "matrix")
    vector = check_vector_length(vector, matrix.shape[-1], "vector")
    _, matrix, vector = broadcast_batch_axes(matrix=(matrix, 2), vector=(vector, 1))
    return _matvec(matrix, vector)


def solve_vectors(factor: Array, b: Array, *, transpose: bool = False) -> Array:
    """Call `solve_triangular` with `b` interpreted as vectors of shape (..., n), for any number of batch axes."""
    return solve_triangular(factor[(None,) * max(0, b.ndim + 1 - factor.ndim)], b, transpose=transpose)


def compute_log_determinant(factor: Float[Array, "... n n"]) -> Float[Array, "..."]:
    """Return the log determinant of each triangular `factor`, which is the sum of the logarithms of its diagonal."""
    return jnp.log(diagonal(factor)).sum(-1)


def diagonal(matrices: Float[Array, "... n n"]) -> Float[Array, "... n"]:
    """Extract the diagonal of each of `matrices`, in batch-last layout where the factorization uses it."""
    return _DIAGONAL(matrices.ndim - 2, matrices)
