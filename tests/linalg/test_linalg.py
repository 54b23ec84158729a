from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.linalg
from hypothesis import given
from hypothesis import strategies as st
from jax.test_util import check_grads
from scipy import stats
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, Matern

from gpkernels import kernels, linalg

# One (batch shape, n) per algorithm: unbatched LAPACK, batched LAPACK, batch-last, and batch-last in padded chunks.
SHAPES = [((), 5), ((2,), 40), ((3, 4), 6), ((131,), 3)]


def make_positive_definite(batch, n, seed=0):
    root = np.random.default_rng(seed).normal(size=(*batch, n, n))
    return root @ root.mT / n + np.eye(n)


def sample_normal(*shape):
    return np.random.default_rng(1).normal(size=shape)


def compute_value_and_vjp(function, *arguments):
    def run(*arguments):
        value, vjp_fn = jax.vjp(function, *arguments)
        return value, vjp_fn(jnp.cos(jnp.arange(value.size, dtype=value.dtype)).reshape(value.shape))

    return jax.jit(run)(*arguments)


def assert_trees_close(actual, expected, tolerance=1e-10):
    jax.tree.map(partial(np.testing.assert_allclose, rtol=tolerance, atol=tolerance, equal_nan=False), actual, expected)


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize(("batch", "n"), SHAPES)
def test_cholesky_matches_lapack(batch, n, dtype):
    matrices = make_positive_definite(batch, n)
    actual = compute_value_and_vjp(linalg.cholesky, matrices.astype(dtype))
    assert actual[0].dtype == dtype
    expected = scipy.linalg.cholesky(matrices, lower=True), compute_value_and_vjp(jnp.linalg.cholesky, matrices)[1]
    assert_trees_close(actual, expected, 1e-10 if dtype == "float64" else 1e-4)


@pytest.mark.parametrize("transpose", [False, True])
@pytest.mark.parametrize(("batch", "n"), SHAPES)
def test_solve_triangular_matches_lapack_and_ignores_upper_triangle(batch, n, transpose):
    factors, b = make_positive_definite(batch, n), sample_normal(*batch, n, 2)
    solve = partial(linalg.solve_triangular, transpose=transpose)
    solve_baseline = partial(jax.scipy.linalg.solve_triangular, lower=True, trans=int(transpose))
    assert_trees_close(compute_value_and_vjp(solve, factors, b), compute_value_and_vjp(solve_baseline, factors, b))
    assert_trees_close(
        solve(factors, b[..., 0]), scipy.linalg.solve_triangular(factors, b, int(transpose), True)[..., 0]
    )


@pytest.mark.parametrize(("batch", "n"), [*SHAPES, ((), 211)])
def test_gaussian_log_density_matches_scipy(batch, n):
    y, covariances = sample_normal(*batch, n), make_positive_definite(batch, n)
    value, (y_gradient, covariance_gradient) = jax.jit(
        jax.value_and_grad(lambda *arguments: linalg.gaussian_log_density(*arguments).sum(), (0, 1))
    )(y, covariances)
    expected = sum(stats.multivariate_normal(cov=covariances[i]).logpdf(y[i]) for i in np.ndindex(batch))
    inverse = np.linalg.inv(covariances)
    alpha = np.matvec(inverse, y)
    assert_trees_close(
        (value, y_gradient, covariance_gradient),
        (expected, -alpha, (alpha[..., None] * alpha[..., None, :] - inverse) / 2),
    )


def correlate_on_grid(lengthscale, z):
    return linalg.correlate(kernels.Matern52(lengthscale), linalg.Grid(1.0, 0.5, z.shape[-1]), z)


def correlate_on_points(lengthscale, z):
    return linalg.correlate(kernels.Matern52(lengthscale), 1 + 0.5 * jnp.arange(z.shape[-1]), z)


@pytest.mark.parametrize("correlate", [correlate_on_grid, correlate_on_points])
@pytest.mark.parametrize("axes", [(0, 0), (0, None), (None, 0)])
def test_correlate_matches_baseline_under_vmap(correlate, axes):
    def compute_baseline(lengthscale, z):
        return jnp.linalg.cholesky(kernels.Matern52(lengthscale)(0.5 * jnp.arange(7)) + 1e-6 * jnp.eye(7)) @ z

    arguments = [
        a[0] if axis is None else a for a, axis in zip((np.linspace(0.2, 2, 9), sample_normal(9, 7)), axes, strict=True)
    ]
    assert_trees_close(
        *(compute_value_and_vjp(jax.vmap(f, axes), *arguments) for f in (correlate, compute_baseline)), 1e-8
    )


@pytest.mark.parametrize("correlate", [correlate_on_grid, correlate_on_points])
def test_correlate_matches_scikit_learn_at_any_length_scale(correlate):
    z, batched = sample_normal(8, 9), jax.jit(jax.vmap(correlate))

    @given(st.floats(-3, 4))
    def check_example(exponent):
        factor = np.linalg.cholesky(Matern(10**exponent, nu=2.5)(0.5 * np.c_[:9]) + 1e-6 * np.eye(9))
        assert_trees_close(batched(np.full(8, 10**exponent), z), z @ factor.T, 1e-8)

    check_example()


DIFFERENTIABLE_CASES = {
    "cholesky": (linalg.cholesky, make_positive_definite((5,), 3)),
    "solve": (linalg.solve_triangular, make_positive_definite((5,), 3), sample_normal(5, 3)),
    "log density": (linalg.gaussian_log_density, sample_normal(5, 3), make_positive_definite((5,), 3)),
    "grid": (jax.vmap(correlate_on_grid), np.linspace(0.3, 1, 5), sample_normal(5, 3)),
    "kronecker at repeated eigenvalues": (linalg.kronecker_log_density, sample_normal(2, 3), np.eye(2), np.eye(3), 0.5),
}


@pytest.mark.parametrize("name", DIFFERENTIABLE_CASES)
def test_linalg_second_derivatives_match_finite_differences(name):
    function, *arguments = DIFFERENTIABLE_CASES[name]
    with jax.default_matmul_precision("highest"):
        check_grads(jax.jit(function), arguments, order=2, eps=1e-5)


def test_correlate_hessian_matches_baseline_under_nested_vmap():
    def compute_loss(correlate, lengthscale, z):
        return jnp.sin(jax.vmap(correlate, (0, None))(lengthscale * jnp.linspace(1, 2, 6), z)).sum()

    def compute_baseline(lengthscale, z):
        return jnp.linalg.cholesky(kernels.Matern52(lengthscale)(0.5 * jnp.arange(4)) + 1e-6 * jnp.eye(4)) @ z

    hessians = [
        jax.jit(jax.vmap(jax.hessian(partial(compute_loss, f), (0, 1))))
        for f in (compute_baseline, correlate_on_grid, correlate_on_points)
    ]
    expected, *actual = (hessian(np.array([0.4, 0.7]), sample_normal(2, 4)) for hessian in hessians)
    assert_trees_close(actual, [expected, expected], 1e-8)


def test_cholesky_under_vmap_uses_batch_last_on_cpu_only():
    function, matrices = jax.jit(jax.vmap(linalg.cholesky)), make_positive_definite((50,), 11)
    assert "potrf" not in function.lower(matrices).as_text()
    assert "potrf" in function.lower(matrices[:1]).as_text()
    assert "while" not in function.trace(matrices).lower(lowering_platforms=("cuda",)).as_text()


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_linalg_ill_conditioned_residuals_are_within_ten_times_lapack(dtype):
    n, jitter = 14, 100 * np.finfo(dtype).eps
    lengthscale, x = np.geomspace(0.5, 300, 24).astype(dtype), np.arange(n, dtype=dtype)
    matrices = np.asarray(jax.vmap(lambda lengthscale: kernels.ExpQuad(lengthscale)(x))(lengthscale)) + jitter * np.eye(
        n, dtype=dtype
    )
    grid = linalg.Grid(x[0], x[1], n)
    toeplitz = jax.vmap(
        lambda lengthscale: linalg.correlate(kernels.ExpQuad(lengthscale), grid, np.eye(n, dtype=dtype), jitter).T
    )(lengthscale)
    lapack = scipy.linalg.cholesky(matrices, lower=True)

    def compute_residual(left, right, target):
        return np.abs(np.asarray(left, np.longdouble) @ np.asarray(right, np.longdouble) - target).max()

    for factors in linalg.cholesky(matrices), toeplitz:
        assert factors.dtype == dtype
        assert compute_residual(factors, factors.mT, matrices) <= 10 * compute_residual(lapack, lapack.mT, matrices)
    b = sample_normal(24, n, 1).astype(dtype)
    lapack_solution = scipy.linalg.solve_triangular(lapack, b, lower=True)
    assert compute_residual(lapack, linalg.solve_triangular(lapack, b), b) <= 10 * compute_residual(
        lapack, lapack_solution, b
    )


@pytest.mark.parametrize("last_pivot", [-1.0, 0.0, np.nan])
@pytest.mark.parametrize("batch", [1, 9])
def test_cholesky_returns_nan_only_for_indefinite_matrix(batch, last_pivot):
    matrices = np.tile(np.eye(4), (batch, 1, 1))
    matrices[0, 3, 3] = last_pivot
    np.testing.assert_array_equal(linalg.cholesky(matrices), jnp.linalg.cholesky(matrices))
    densities = linalg.gaussian_log_density(np.ones(4), matrices)
    assert np.isnan(densities[0])
    assert np.isfinite(densities[1:]).all()


def test_linalg_returns_nan_for_indefinite_covariance():
    z = np.ones(1000, "float32")
    for x in np.linspace(0, 10, 1000, dtype="float32"), linalg.Grid(np.float32(0), np.float32(0.01), 1000):
        assert np.isnan(linalg.correlate(kernels.ExpQuad(), x, z, jitter=0.0)).all()
    assert np.isnan(linalg.kronecker_log_density(np.ones((2, 2)), -np.eye(2), np.eye(2), 0.5))
    assert np.isnan(linalg.condition(kernels.ExpQuad(), np.zeros(3), np.ones(3), np.ones(2), -1.0)).all()


def test_kronecker_matches_the_dense_matrix():
    a, b, y = make_positive_definite((), 3), make_positive_definite((), 5), sample_normal(2, 3, 5)
    assert_trees_close(linalg.kronecker_product(a, b, y).reshape(2, 15), y.reshape(2, 15) @ np.kron(a, b).T)
    dense = stats.multivariate_normal(cov=np.kron(a, b) + 0.3 * np.eye(15))
    assert_trees_close(linalg.kronecker_log_density(y, a, b, 0.3), dense.logpdf(y.reshape(2, 15)))


def test_condition_matches_scikit_learn():
    x, y, noise = sample_normal(20, 2), sample_normal(20), np.linspace(0.1, 0.3, 20)
    reference = GaussianProcessRegressor(2 * RBF([0.7, 1.5]), alpha=noise, optimizer=None).fit(x, y)
    mean, deviation = reference.predict(x[:6] + 0.3, return_std=True)
    assert_trees_close(
        tuple(linalg.condition(kernels.ExpQuad([0.7, 1.5], 2.0), x, y, x[:6] + 0.3, noise)), (mean, deviation**2)
    )


@pytest.mark.parametrize(
    ("call", "name"),
    [
        (lambda: linalg.cholesky(np.ones((2, 3))), "^matrices"),
        (lambda: linalg.solve_triangular(np.eye(3), np.ones(2)), "^b"),
        (lambda: linalg.correlate(kernels.ExpQuad(), np.ones(3), np.ones(4)), "^z"),
        (lambda: linalg.Grid(0, 1, 2.5), "^n"),
        (lambda: linalg.gaussian_log_density(np.ones(2), np.eye(3)), "^y"),
        (lambda: linalg.gaussian_log_density(np.ones((2, 3)), np.ones((4, 3, 3))), "y .* covariance"),
        (lambda: linalg.kronecker_product(np.eye(2), np.eye(3), np.ones((3, 2))), "^z"),
        (lambda: linalg.condition(kernels.ExpQuad(), np.ones(3), np.ones(3), np.ones((3, 2))), "^x_new"),
    ],
)
def test_linalg_error_message_names_invalid_argument(call, name):
    with pytest.raises(ValueError, match=name):
        call()


def test_correlate_gradient_matches_unsharded_under_shard_map():
    def compute_loss(lengthscale, z):
        return jnp.sin(
            jax.vmap(correlate_on_grid, (0, None))(lengthscale, z)
            + jax.vmap(correlate_on_points, (0, None))(lengthscale, z)
        ).sum()

    mesh, sharded_spec, replicated_spec = jax.sharding.Mesh(jax.devices(), "i"), jax.P("i"), jax.P()
    sharded = jax.shard_map(
        lambda *a: jax.lax.psum(compute_loss(*a), "i"),
        mesh=mesh,
        in_specs=(sharded_spec, replicated_spec),
        out_specs=replicated_spec,
    )
    arguments = np.linspace(0.3, 1, 8), sample_normal(4)
    assert_trees_close(*(jax.jit(jax.grad(f, (0, 1)))(*arguments) for f in (sharded, compute_loss)))
