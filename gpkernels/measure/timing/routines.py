"""Each numerical routine as a function to time, with a baseline in standard JAX operations and seeded inputs."""

from collections.abc import Callable
from functools import partial
from pkgutil import resolve_name
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import cho_solve, solve_triangular
from jax.scipy.stats import multivariate_normal
from jaxtyping import Array

from gpkernels import hsgp, linalg, whiten
from gpkernels.kernels import ExpQuad
from gpkernels.measure.workloads import OWN_IMPLEMENTATION, Core

JITTER = 1e-3  # large enough for float32
HALF_WIDTH = 1.3  # of the HSGP domain


class Problem(NamedTuple):
    """Two implementations of a routine, which both take `(*parameters, *batched_inputs, *shared_inputs)`.

    Attributes:
        implementation: The gpkernels routine, for one element of the batch.
        baseline: The same computation in standard JAX operations.
        parameters: The arguments to differentiate with respect to, each with a leading batch axis.
        batched_inputs: The other arguments that have a leading batch axis.
        shared_inputs: The arguments that are the same for the whole batch.
    """

    implementation: Callable[..., Any]
    baseline: Callable[..., Any]
    parameters: tuple[np.ndarray, ...] = ()
    batched_inputs: tuple[np.ndarray, ...] = ()
    shared_inputs: tuple[np.ndarray, ...] = ()


class InputGenerator:
    """Seeded random inputs with the dimensions of `routine`. The values depend on the order of the calls."""

    def __init__(self, routine: Core) -> None:
        self.size, self.width, self.batch = routine.size, routine.width, routine.batch
        self.rng = np.random.default_rng(0)

    def sample_normal(self, *shape: int) -> np.ndarray:
        """Return standard normal values of shape (batch, *shape)."""
        return self.rng.normal(size=(self.batch, *shape))

    def sample_positive(self, *shape: int) -> np.ndarray:
        """Return positive values near 1, of shape (batch, *shape)."""
        return self.rng.uniform(0.8, 1.6, (self.batch, *shape))

    def sample_positive_definite(self, size: int) -> np.ndarray:
        """Return well-conditioned matrices of shape (batch, size, size)."""
        factor = self.sample_normal(size, min(size, 16))
        return factor @ factor.mT / factor.shape[-1] + np.eye(size)

    def sample_points(self, column_count: int) -> np.ndarray:
        """Return input locations of shape (size, column_count).

        They span at most a few length scales, so that no kernel value is subnormal, which is slow to compute with.
        """
        return self.rng.uniform(0, min(8, self.size ** (1 / column_count)), (self.size, column_count))


def compute_baseline_gram(lengthscale: Array, variance: Array, x: Array, x_other: Array | None = None) -> Array:
    """Return the exponentiated quadratic covariance between `x` and `x_other`, which defaults to `x`."""
    scaled = (x[:, None] - (x if x_other is None else x_other)) / lengthscale
    return variance * jnp.exp(-0.5 * (scaled**2 if x.ndim == 1 else (scaled**2).sum(-1)))


def _build_gram_problem(inputs: InputGenerator) -> Problem:
    return Problem(
        lambda lengthscale, variance, x: ExpQuad(lengthscale, variance)(x),
        compute_baseline_gram,
        parameters=(inputs.sample_positive(inputs.width), inputs.sample_positive()),
        shared_inputs=(inputs.sample_points(inputs.width),),
    )


def _build_cholesky_problem(inputs: InputGenerator) -> Problem:
    return Problem(linalg.cholesky, jnp.linalg.cholesky, (inputs.sample_positive_definite(inputs.size),))


def _build_solve_problem(inputs: InputGenerator) -> Problem:
    parameters = np.linalg.cholesky(inputs.sample_positive_definite(inputs.size)), inputs.sample_normal(inputs.size)
    return Problem(linalg.solve_triangular, partial(solve_triangular, lower=True), parameters)


def _build_correlate_problem(inputs: InputGenerator, is_grid: bool) -> Problem:
    def implementation(lengthscale: Array, variance: Array, z: Array, x: Array) -> Array:
        points = linalg.Grid(x[0], x[1] - x[0], len(x)) if is_grid else x
        return linalg.correlate(ExpQuad(lengthscale, variance), points, z, JITTER)

    def baseline(lengthscale: Array, variance: Array, z: Array, x: Array) -> Array:
        return jnp.linalg.cholesky(compute_baseline_gram(lengthscale, variance, x) + JITTER * jnp.eye(len(x))) @ z

    x = np.arange(inputs.size) + (0.0 if is_grid else inputs.rng.uniform(-0.3, 0.3, inputs.size))
    parameters = inputs.sample_positive(), inputs.sample_positive(), inputs.sample_normal(inputs.size)
    return Problem(implementation, baseline, parameters, shared_inputs=(x,))


def _build_log_density_problem(inputs: InputGenerator) -> Problem:
    def implementation(lengthscale: Array, variance: Array, noise: Array, y: Array, x: Array) -> Array:
        return linalg.gaussian_log_density(y, ExpQuad(lengthscale, variance)(x) + noise * jnp.eye(len(x)))

    def baseline(lengthscale: Array, variance: Array, noise: Array, y: Array, x: Array) -> Any:
        return multivariate_normal.logpdf(
            y, jnp.zeros_like(y), compute_baseline_gram(lengthscale, variance, x) + noise * jnp.eye(len(x))
        )

    return Problem(
        implementation,
        baseline,
        parameters=tuple(inputs.sample_positive() for _ in range(3)),
        batched_inputs=(inputs.sample_normal(inputs.size),),
        shared_inputs=(inputs.sample_points(1)[:, 0],),
    )


def _build_kronecker_problem(inputs: InputGenerator) -> Problem:
    def baseline(y: Array, row_covariance: Array, column_covariance: Array, noise: Array) -> Any:
        return multivariate_normal.logpdf(
            y.ravel(), jnp.zeros(y.size), jnp.kron(row_covariance, column_covariance) + noise * jnp.eye(y.size)
        )

    parameters = (
        inputs.sample_normal(inputs.width, inputs.size),
        inputs.sample_positive_definite(inputs.width),
        inputs.sample_positive_definite(inputs.size),
        inputs.sample_positive(),
    )
    return Problem(linalg.kronecker_log_density, baseline, parameters)


def _build_condition_problem(inputs: InputGenerator) -> Problem:
    def implementation(lengthscale: Array, variance: Array, noise: Array, y: Array, x: Array, x_new: Array) -> Any:
        return tuple(linalg.condition(ExpQuad(lengthscale, variance), x, y, x_new, noise))

    def baseline(lengthscale: Array, variance: Array, noise: Array, y: Array, x: Array, x_new: Array) -> Any:
        factor = jnp.linalg.cholesky(compute_baseline_gram(lengthscale, variance, x) + noise * jnp.eye(len(x)))
        cross_covariance = compute_baseline_gram(lengthscale, variance, x, x_new)
        projection = solve_triangular(factor, cross_covariance, lower=True)
        return cho_solve((factor, True), y) @ cross_covariance, variance - (projection**2).sum(0)

    return Problem(
        implementation,
        baseline,
        batched_inputs=(*(inputs.sample_positive() for _ in range(3)), inputs.sample_normal(inputs.size)),
        shared_inputs=(inputs.sample_points(1)[:, 0], inputs.sample_points(1)[:, 0]),
    )


def _create_basis(function_count: int) -> hsgp.Basis:
    return hsgp.Basis(jnp.zeros(1), jnp.full(1, HALF_WIDTH), (function_count,))


def _compute_frequencies(function_count: int) -> Array:
    return jnp.pi * jnp.arange(1, function_count + 1) / (2 * HALF_WIDTH)


def _build_hsgp_basis_problem(inputs: InputGenerator) -> Problem:
    def baseline(x: Array) -> Array:
        return jnp.sin(_compute_frequencies(inputs.width) * (x[:, None] + HALF_WIDTH)) / HALF_WIDTH**0.5

    points = inputs.rng.uniform(-1, 1, (inputs.batch, inputs.size))
    return Problem(lambda x: _create_basis(inputs.width)(x), baseline, batched_inputs=(points,))


def _build_hsgp_scales_problem(inputs: InputGenerator) -> Problem:
    def implementation(lengthscale: Array, variance: Array) -> Array:
        return _create_basis(inputs.size).scales(ExpQuad(lengthscale, variance))

    def baseline(lengthscale: Array, variance: Array) -> Array:
        amplitude = jnp.sqrt(variance * (2 * jnp.pi) ** 0.5 * lengthscale)
        return amplitude * jnp.exp(-0.25 * (lengthscale * _compute_frequencies(inputs.size)) ** 2)

    return Problem(implementation, baseline, (inputs.sample_positive() / inputs.size, inputs.sample_positive()))


def _compute_baseline_whitening(information: Array, shift: Array, u: Array) -> tuple[Array, Array]:
    factor = jnp.linalg.cholesky(information + jnp.eye(len(u)))
    z = solve_triangular(factor, solve_triangular(factor, shift, lower=True) + u, lower=True, trans=1)
    return z, (u @ u - z @ z) / 2 - jnp.log(jnp.diag(factor)).sum()


def _build_whiten_problem(inputs: InputGenerator) -> Problem:
    size = inputs.size
    parameters = inputs.sample_positive_definite(size), inputs.sample_normal(size), inputs.sample_normal(size)
    return Problem(lambda *arguments: tuple(whiten.transform(*arguments)), _compute_baseline_whitening, parameters)


def _build_surrogate_problem(inputs: InputGenerator) -> Problem:
    def implementation(scales: Array, u: Array, gram: Array, projection: Array) -> Any:
        return tuple(whiten.StandIn(gram, projection)(scales, u))

    def baseline(scales: Array, u: Array, gram: Array, projection: Array) -> Any:
        return _compute_baseline_whitening(scales[:, None] * gram * scales, scales * projection, u)

    return Problem(
        implementation,
        baseline,
        parameters=(inputs.sample_positive(inputs.size), inputs.sample_normal(inputs.size)),
        shared_inputs=(inputs.sample_positive_definite(inputs.size)[0], inputs.sample_normal(inputs.size)[0]),
    )


_PROBLEM_BUILDERS: dict[str, Callable[[InputGenerator], Problem]] = {
    "gram": _build_gram_problem,
    "cholesky": _build_cholesky_problem,
    "solve": _build_solve_problem,
    "correlate": partial(_build_correlate_problem, is_grid=False),
    "correlate-grid": partial(_build_correlate_problem, is_grid=True),
    "log-density": _build_log_density_problem,
    "kronecker": _build_kronecker_problem,
    "condition": _build_condition_problem,
    "hsgp-basis": _build_hsgp_basis_problem,
    "hsgp-scales": _build_hsgp_scales_problem,
    "whiten": _build_whiten_problem,
    "stand-in": _build_surrogate_problem,
}


def prepare_routine(routine: Core) -> tuple[Callable[..., Any], tuple[Any, ...]]:
    """Return the function to time for `routine`, and its arguments.

    If the routine has parameters, the function also returns the vector-Jacobian product with a random cotangent, which
    is its first argument.
    """
    inputs = InputGenerator(routine)
    problem = _PROBLEM_BUILDERS[routine.name](inputs)
    function = _select_implementation(routine, problem)
    batched = (*problem.parameters, *problem.batched_inputs)
    if routine.batch == 1:
        batched = tuple(array[0] for array in batched)
    else:
        function = jax.vmap(function, (0,) * len(batched) + (None,) * len(problem.shared_inputs))
    arguments = tuple(np.asarray(array, routine.dtype) for array in (*batched, *problem.shared_inputs))
    if not (parameter_count := len(problem.parameters)):
        return function, arguments

    def compute_value_and_vjp(cotangent: Any, *arguments: Array) -> Any:
        parameters, constants = arguments[:parameter_count], arguments[parameter_count:]
        value, vjp_fn = jax.vjp(lambda *parameters: function(*parameters, *constants), *parameters)
        return value, vjp_fn(cotangent)

    output_shapes = jax.eval_shape(function, *arguments)
    jax.clear_caches()  # a cached trace would shorten the measured compile time
    cotangent = jax.tree.map(lambda leaf: np.asarray(inputs.rng.normal(size=leaf.shape), leaf.dtype), output_shapes)
    return compute_value_and_vjp, (cotangent, *arguments)


def _select_implementation(routine: Core, problem: Problem) -> Callable[..., Any]:
    if routine.implementation == OWN_IMPLEMENTATION:
        return problem.implementation
    if routine.implementation == "jax":
        return problem.baseline
    builder_name = f"build_{routine.implementation}_{routine.name.replace('-', '_')}"
    return resolve_name(f"gpkernels.measure.timing.peers:{builder_name}")(routine)
