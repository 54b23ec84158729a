"""Every public routine under seeded combinations of JAX's transformations, against a plain JAX baseline."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree
from jax.scipy.linalg import solve_triangular
from jax.scipy.stats import multivariate_normal

from gpkernels import hsgp, kernels, linalg, whiten

N = 3
RNG = np.random.default_rng(0)
ROOT, VECTOR, OTHER_VECTOR = RNG.normal(size=(N, N)), RNG.normal(size=N), RNG.normal(size=N)
MATRIX, POINTS, MANY_POINTS = ROOT @ ROOT.T / N + np.eye(N), np.array([0.0, 1.0, 2.5]), np.linspace(0, 9, 64)
SCALAR, BASIS = np.array(1.3), hsgp.Basis.around(np.array([-1.0, 4.0]), 4)


def compute_gram(lengthscale, x, other=None):
    return jnp.exp(-0.5 * ((x[:, None] - (x if other is None else other)) / lengthscale) ** 2)


def compute_whitened(information, shift, u):
    root = jnp.linalg.cholesky(information + np.eye(N))
    z = solve_triangular(root, solve_triangular(root, shift, lower=True) + u, lower=True, trans=1)
    return z, (u @ u - z @ z) / 2 - jnp.log((root * np.eye(N)).sum(0)).sum()


def compute_conditional(lengthscale, y):
    cross_covariance = compute_gram(lengthscale, POINTS, POINTS + 0.3)
    factor = jnp.linalg.cholesky(compute_gram(lengthscale, POINTS) + 0.1 * np.eye(N))
    whitened_cross = solve_triangular(factor, cross_covariance, lower=True)
    return solve_triangular(factor, y, lower=True) @ whitened_cross, 1 - (whitened_cross**2).sum(0)


def compute_correlated(points, lengthscale, z):
    return jnp.linalg.cholesky(compute_gram(lengthscale, points) + 1e-6 * np.eye(N)) @ z


def compute_basis(x, lengthscale):
    (centre,), (half_width,) = np.asarray(BASIS.centre), np.asarray(BASIS.half_width)
    frequencies = np.pi * np.arange(1, 5) / (2 * half_width)
    density = (2 * np.pi) ** 0.5 * lengthscale * jnp.exp(-0.5 * (lengthscale * frequencies) ** 2)
    return jnp.sin(frequencies * (x[:, None] - centre + half_width)) * jnp.sqrt(density / half_width)


def compute_harmonics(x, lengthscale):
    grid, angles = np.linspace(0, 1, 64, endpoint=False), 2 * np.pi * x[:, None] / 5 * np.arange(1, 3)
    profile = jnp.exp(-2 * (np.sin(np.pi * grid) / lengthscale) ** 2)
    scales = jnp.sqrt(2 * np.cos(2 * np.pi * np.c_[1:3] * grid) @ profile / 64)
    return jnp.hstack([jnp.sqrt(profile.mean()) + 0 * x[:, None], scales * jnp.cos(angles), scales * jnp.sin(angles)])


def compute_kernel_sum(lengthscale, x):
    r = jnp.abs(x[:, None] - (POINTS + 0.4)) / lengthscale
    s3, s5 = 3**0.5 * r, 5**0.5 * r
    matern = jnp.exp(-r) + (1 + s3) * jnp.exp(-s3) + (1 + s5 + s5**2 / 3) * jnp.exp(-s5)
    return matern + jnp.exp(-2 * (jnp.sin(np.pi * r * lengthscale) / lengthscale) ** 2) / (1 + r**2 / 2)


def call_kernel_sum(lengthscale, x):
    k12, k32, k52, periodic, ratquad = (
        kind(lengthscale)
        for kind in (kernels.Matern12, kernels.Matern32, kernels.Matern52, kernels.Periodic, kernels.RatQuad)
    )
    return (k12 + k32 + k52 + periodic * ratquad)(x, POINTS + 0.4)


# Each routine, its baseline, and their two or more arguments.
ROUTINES = {
    "kernels": (call_kernel_sum, compute_kernel_sum, SCALAR, POINTS),
    "large gram": (
        lambda ls, variance: kernels.ExpQuad(ls, variance)(MANY_POINTS),
        lambda ls, variance: variance * compute_gram(ls, MANY_POINTS),
        SCALAR,
        SCALAR,
    ),
    "cholesky": (lambda a, b: linalg.cholesky(a + b), lambda a, b: jnp.linalg.cholesky(a + b), MATRIX, MATRIX),
    "solve_triangular": (linalg.solve_triangular, partial(solve_triangular, lower=True), MATRIX, VECTOR),
    "solve_triangular, transposed": (
        partial(linalg.solve_triangular, transpose=True),
        partial(solve_triangular, lower=True, trans=1),
        MATRIX,
        ROOT,
    ),
    "matvec": (linalg.matvec, jnp.matmul, ROOT, VECTOR),
    "correlate": (
        lambda ls, z: linalg.correlate(kernels.ExpQuad(ls), POINTS, z),
        partial(compute_correlated, POINTS),
        SCALAR,
        VECTOR,
    ),
    "correlate on a grid": (
        lambda ls, z: linalg.correlate(kernels.ExpQuad(ls), linalg.Grid(0, 1, N), z),
        partial(compute_correlated, np.arange(N)),
        SCALAR,
        VECTOR,
    ),
    "gaussian_log_density": (
        linalg.gaussian_log_density,
        lambda y, covariance: multivariate_normal.logpdf(y, np.zeros(N), covariance),
        VECTOR,
        MATRIX,
    ),
    "condition": (
        lambda ls, y: tuple(linalg.condition(kernels.ExpQuad(ls), POINTS, y, POINTS + 0.3, 0.1)),
        compute_conditional,
        SCALAR,
        VECTOR,
    ),
    "kronecker_product": (linalg.kronecker_product, lambda a, b, z: a @ z @ b.T, MATRIX, ROOT, ROOT),
    "kronecker_log_density": (
        lambda y, a, b: linalg.kronecker_log_density(y, (a + a.T) / 2, (b + b.T) / 2, 0.3),
        lambda y, a, b: multivariate_normal.logpdf(
            y.ravel(), np.zeros(N * N), jnp.kron(a + a.T, b + b.T) / 4 + 0.3 * np.eye(N * N)
        ),
        ROOT,
        MATRIX,
        MATRIX + np.eye(N),
    ),
    "Basis": (lambda x, ls: BASIS(x) * BASIS.scales(kernels.ExpQuad(ls)), compute_basis, POINTS, SCALAR),
    "PeriodicBasis": (
        lambda x, ls: (basis := hsgp.PeriodicBasis(5, 2))(x) * basis.scales(kernels.Periodic(ls, period=5)),
        compute_harmonics,
        POINTS,
        SCALAR,
    ),
    "transform": (
        lambda *arguments: tuple(whiten.transform(*arguments)),
        compute_whitened,
        MATRIX,
        VECTOR,
        OTHER_VECTOR,
    ),
    "diagonal": (
        lambda information, u: tuple(whiten.diagonal(information, VECTOR, u)),
        lambda information, u: compute_whitened(information * np.eye(N), VECTOR, u),
        POINTS + 1,
        OTHER_VECTOR,
    ),
    "latent": (
        lambda factor, u: tuple(whiten.latent(factor, VECTOR, 2.0, u)),
        lambda factor, u: compute_whitened(2 * factor.T @ factor, 2 * VECTOR @ factor, u),
        ROOT,
        OTHER_VECTOR,
    ),
    "StandIn": (
        lambda scales, u: tuple(whiten.StandIn(MATRIX, VECTOR)(scales, u)),
        lambda scales, u: compute_whitened(scales[:, None] * MATRIX * scales, scales * VECTOR, u),
        POINTS + 1,
        OTHER_VECTOR,
    ),
}


def reduce_to_scalar(function):
    return lambda *arguments: sum(jnp.sin(leaf).sum() for leaf in jax.tree.leaves(function(*arguments)))


def apply_reverse(function, arguments, rng):
    return jax.grad(reduce_to_scalar(function), range(len(arguments))), arguments


def apply_forward(function, arguments, rng):
    return (lambda *primals: jax.jvp(function, primals, tuple(map(jnp.cos, primals)))[1]), arguments


def apply_jacobian(function, arguments, rng):
    """Forward mode over a batch of tangents, as in `jax.hessian`."""
    scaled = lambda weights, *rest: function(*(x * weights[i % 2] for i, x in enumerate(rest)))  # noqa: E731
    return partial(jax.jacfwd(scaled), np.ones(2)), arguments


def add_batch(arguments, rng):
    """Give a random, non-empty subset of the arguments a leading axis; the others are shared."""
    mask = rng.integers(1, 2 ** len(arguments))
    axes = [0 if mask >> i & 1 else None for i in range(len(arguments))]
    return axes, [x if axis is None else np.multiply.outer([0.9, 1, 1.05, 1.1], x) for x, axis in zip(arguments, axes)]  # noqa: B905


def apply_vmap(function, arguments, rng):
    axes, arguments = add_batch(arguments, rng)
    return jax.vmap(function, axes), arguments


def apply_shard_map(function, arguments, rng):
    axes, arguments = add_batch(arguments, rng)
    mesh = jax.make_mesh((2,), ("i",), axis_types=(jax.sharding.AxisType.Auto,))
    specs = tuple(jax.P() if axis is None else jax.P("i") for axis in axes)

    def call_shard(*shards):
        return jax.vmap(function, axes)(*shards)

    return jax.shard_map(call_shard, mesh=mesh, in_specs=specs, out_specs=jax.P("i")), arguments


TRANSFORMATIONS = {
    "reverse": apply_reverse,
    "forward": apply_forward,
    "jacobian": apply_jacobian,
    "vmap": apply_vmap,
    "shard_map": apply_shard_map,
}
# The innermost comes first. "sharded" is a vmap over an axis that is sharded on `jax.make_mesh`'s default axis types.
COMBINATIONS = [
    "vmap vmap reverse",
    "vmap reverse jacobian",
    "shard_map reverse",
    "reverse sharded",
]
EXHAUSTIVE_COMBINATIONS = [
    "forward vmap reverse",
    "reverse vmap reverse",
    "vmap vmap forward",
    "vmap forward forward",
    "reverse vmap vmap",
    "reverse jacobian vmap",
    "vmap reverse vmap",
    "jacobian reverse vmap",
    "reverse shard_map",
    "shard_map forward",
    "vmap sharded",
    "forward sharded",
    "sharded reverse",
]


def evaluate_transformed(function, arguments, combination, seed, *, use_devices):
    """Apply the transformations in `combination`. Without `use_devices`, a "sharded" batch stays on one device."""
    rng, shardings = np.random.default_rng(seed), None
    for name in combination.split():
        if name == "sharded":
            axes, arguments = add_batch(arguments, rng)
            function, shardings = jax.vmap(function, axes), [jax.P() if axis is None else jax.P("i") for axis in axes]
        else:
            transformation = TRANSFORMATIONS[name]
            function, arguments = transformation(function, arguments, rng)
    options = {"xla_backend_optimization_level": 0}
    if shardings and use_devices:
        with jax.set_mesh(jax.make_mesh((2,), ("i",))):
            return jax.device_get(
                jax.jit(function, compiler_options=options)(*map(jax.device_put, arguments, shardings))
            )
    return jax.device_get(jax.jit(function, compiler_options=options)(*arguments))


@pytest.mark.parametrize(
    "combination",
    [
        *COMBINATIONS,
        *(pytest.param(combination, marks=pytest.mark.exhaustive) for combination in EXHAUSTIVE_COMBINATIONS),
    ],
)
@pytest.mark.parametrize("name", ROUTINES)
def test_routine_matches_baseline_under_transformations(name, combination):
    routine, baseline, *arguments = ROUTINES[name]
    seed = [*f"{name}{combination}".encode()]
    expected = evaluate_transformed(baseline, arguments, combination, seed, use_devices=False)
    actual = evaluate_transformed(routine, arguments, combination, seed, use_devices=True)
    np.testing.assert_allclose(
        ravel_pytree(actual)[0], ravel_pytree(expected)[0], rtol=1e-7, atol=1e-8, equal_nan=False
    )


@pytest.mark.parametrize("n", [3, 75])
def test_kronecker_log_density_batched_hessian_matches_dense(n):
    y, b = np.random.default_rng(n).normal(size=(N, N, n)), np.asarray(compute_gram(1.0, np.arange(n)))

    def compute_dense(y, a, b, noise):
        return multivariate_normal.logpdf(y.reshape(N, -1), np.zeros(N * n), jnp.kron(a, b) + noise * np.eye(N * n))

    def compute_hessian(log_density):
        return jax.jit(jax.hessian(lambda p: log_density(y, MATRIX * p[0], b + p[1] * np.eye(n), 0.3).sum()))(
            np.ones(2)
        )

    np.testing.assert_allclose(compute_hessian(linalg.kronecker_log_density), compute_hessian(compute_dense), 1e-8)
