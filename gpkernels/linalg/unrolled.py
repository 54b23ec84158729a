"""GPU versions of the batch-last algorithms, with one thread per matrix.

The column loops are unrolled, because each iteration of a GPU while loop synchronizes with the host. Optimization
barriers prevent XLA from recomputing a column for each of its uses.
"""

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from gpkernels.linalg.batch_last import Matrices, Vectors, propagate_nan


def _stack_lower_triangle(columns: list[Vectors]) -> Matrices:
    """Build lower triangular matrices from `columns`, each of which starts at the diagonal."""
    return jnp.stack([jnp.pad(column, [(j, 0), (0, 0)]) for j, column in enumerate(columns)], axis=1)


def cholesky(matrices: Matrices) -> Matrices:
    """Return the lower Cholesky factor of the symmetric part of each of `matrices`."""
    columns: list[Vectors] = []
    for j in range(len(matrices)):
        residual = (matrices[j:, j] + matrices[j, j:]) / 2
        for k, column in enumerate(columns):
            residual -= column[j - k :] * column[j - k]
        columns.append(lax.optimization_barrier(residual * lax.rsqrt(residual[0])))
    return propagate_nan(_stack_lower_triangle(columns))


def compute_cholesky_adjoint(factors: Matrices, cotangents: Matrices) -> Matrices:
    """Map the `cotangents` of the Cholesky `factors` to the cotangents of the factorized matrices.

    It reverses the factorization, and each step prepends one row and one column to the result.
    """
    result = factors[:0, :0]
    for j in reversed(range(len(factors))):
        scale, factor_column, cotangent = 1 / factors[j, j], factors[j + 1 :, j], cotangents[j:, j] / 2
        subdiagonal = lax.optimization_barrier(
            (cotangent[1:] - sum(result[k] * factor_column[k] for k in range(len(factor_column)))) * scale
        )
        pivot = lax.optimization_barrier(
            (cotangent[:1] - sum(subdiagonal[k] * factor_column[k] for k in range(len(factor_column)))) * scale
        )
        result = jnp.concatenate(
            [jnp.concatenate([pivot, subdiagonal])[None], jnp.concatenate([subdiagonal[:, None], result], 1)]
        )
    return result


def solve(factors: Matrices, rhs: Float[Array, "n k batch"], *, transpose: bool) -> Float[Array, "n k batch"]:
    """Return L⁻¹ rhs, or L⁻ᵀ rhs if `transpose`, for each lower triangular L in `factors`."""
    order = range(len(factors))[:: -1 if transpose else 1]
    solution_rows: dict[int, Array] = {}
    for j in order:
        coefficients = factors[:, j] if transpose else factors[j]
        solution_rows[j] = (rhs[j] - sum(coefficients[k] * value for k, value in solution_rows.items())) / coefficients[
            j
        ]
    return jnp.stack([solution_rows[j] for j in sorted(solution_rows)])


def invert_cholesky_factor(matrix: Float[Array, "n n"]) -> tuple[Float[Array, " n"], Float[Array, "n n"]]:
    """Return the diagonal and the inverse of the Cholesky factor of one `matrix`, without a library call.

    This is Gaussian elimination on [matrix | I] in one array: each eliminated column stores that column of the right
    half. A step is one elementwise kernel, whatever n is.
    """
    index = jnp.arange(len(matrix))

    def eliminate(j: Array, work: Array) -> Array:
        is_below, is_pivot_column = index[:, None] > j, index == j
        row, column = work[j], work[:, j, None]
        multipliers = jnp.where(is_below, column / work[j, j], 0)
        updated = jnp.where(is_below & is_pivot_column, 0, work) - multipliers * jnp.where(is_pivot_column, 1, row)
        return lax.optimization_barrier(updated)

    work = lax.fori_loop(0, len(matrix), eliminate, matrix, unroll=True)
    diagonal = jnp.sqrt(jnp.diagonal(work))
    return diagonal, (jnp.tril(work, -1) + jnp.eye(len(work), dtype=work.dtype)) / diagonal[:, None]
