"""Other libraries' implementations of the numerical routines, each used as its documentation advises.

`routines.prepare_routine` looks up `build_<peer>_<routine>` by name. The function that it returns has the signature of
that routine's baseline. tinygp and GPJax are development dependencies, so each peer is imported on demand.
"""

from collections.abc import Callable
from importlib import import_module
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from gpkernels.measure.timing.routines import HALF_WIDTH, compute_baseline_gram
from gpkernels.measure.workloads import Core

type Function = Callable[..., Any]


def build_tinygp_gram(routine: Core) -> Function:
    """Evaluate `ExpSquared`. Its length scale is a scalar, so several input columns require a `Linear` transform."""
    tinygp = import_module("tinygp")

    def compute_gram(lengthscale: Array, variance: Array, x: Array) -> Array:
        if routine.width == 1:
            return (variance * tinygp.kernels.ExpSquared(lengthscale[0]))(x[:, 0], x[:, 0])
        return (variance * tinygp.transforms.Linear(1 / lengthscale, tinygp.kernels.ExpSquared()))(x, x)

    return compute_gram


def _create_tinygp_process(lengthscale: Array, variance: Array, noise: Array, x: Array) -> Any:
    tinygp = import_module("tinygp")
    return tinygp.GaussianProcess(variance * tinygp.kernels.ExpSquared(lengthscale), x, diag=noise)


def build_tinygp_log_density(_: Core) -> Function:
    """Use `GaussianProcess.log_probability`."""

    def compute_log_density(lengthscale: Array, variance: Array, noise: Array, y: Array, x: Array) -> Array:
        return _create_tinygp_process(lengthscale, variance, noise, x).log_probability(y)

    return compute_log_density


def build_tinygp_condition(_: Core) -> Function:
    """Use `GaussianProcess.predict`, with marginal variances."""

    def condition(lengthscale: Array, variance: Array, noise: Array, y: Array, x: Array, x_new: Array) -> Any:
        return _create_tinygp_process(lengthscale, variance, noise, x).predict(y, x_new, return_var=True)

    return condition


def build_gpjax_gram(_: Core) -> Function:
    """Use `RBF.gram`, as a dense matrix."""
    gpjax = import_module("gpjax")

    def compute_gram(lengthscale: Array, variance: Array, x: Array) -> Array:
        return gpjax.kernels.RBF(lengthscale=lengthscale, variance=variance).gram(x).as_matrix()

    return compute_gram


def build_gpjax_log_density(_: Core) -> Function:
    """Use `conjugate_mll`, with no jitter so that it computes the same value."""
    gpjax = import_module("gpjax")

    def compute_log_density(lengthscale: Array, variance: Array, noise: Array, y: Array, x: Array) -> Array:
        kernel = gpjax.kernels.RBF(lengthscale=lengthscale, variance=variance)
        prior = gpjax.gps.Prior(mean_function=gpjax.mean_functions.Zero(), kernel=kernel, jitter=0.0)
        model = prior * gpjax.likelihoods.Gaussian(obs_stddev=jnp.sqrt(noise))
        return gpjax.objectives.conjugate_mll(model, gpjax.Dataset(X=x[:, None], y=y[:, None]))

    return compute_log_density


def build_numpyro_log_density(_: Core) -> Function:
    """Use `MultivariateNormal.log_prob` on the baseline's Gram matrix."""
    multivariate_normal = import_module("numpyro.distributions").MultivariateNormal

    def compute_log_density(lengthscale: Array, variance: Array, noise: Array, y: Array, x: Array) -> Array:
        covariance = compute_baseline_gram(lengthscale, variance, x) + noise * jnp.eye(len(x))
        return multivariate_normal(covariance_matrix=covariance, validate_args=False).log_prob(y)

    return compute_log_density


def build_numpyro_hsgp_basis(routine: Core) -> Function:
    """Use the Laplacian eigenfunctions of `numpyro.contrib.hsgp`."""
    laplacian = import_module("numpyro.contrib.hsgp.laplacian")
    return lambda x: laplacian.eigenfunctions(x, HALF_WIDTH, routine.width)


def build_numpyro_hsgp_scales(routine: Core) -> Function:
    """Use the square root of the spectral density of `numpyro.contrib.hsgp`."""
    density = import_module("numpyro.contrib.hsgp.spectral_densities").diag_spectral_density_squared_exponential
    return lambda lengthscale, variance: jnp.sqrt(density(variance, lengthscale, HALF_WIDTH, routine.size, dim=1))


def build_pymc_hsgp_basis(routine: Core) -> Function:
    """Use the graph that `pm.gp.HSGP` builds, translated to JAX as PyMC's JAX samplers translate it."""
    approximation, tensor = import_module("pymc.gp.hsgp_approx"), import_module("pytensor.tensor")
    x = tensor.matrix(shape=(routine.size, 1), dtype=routine.dtype)
    half_width = np.array([HALF_WIDTH], routine.dtype)
    eigenvalues = approximation.calc_eigenvalues(half_width, [routine.width])
    basis = approximation.calc_eigenvectors(x, half_width, eigenvalues, [routine.width])
    function = import_module("pymc.sampling.jax").get_jaxified_graph([x], [basis])
    return lambda x: function(x[:, None])[0]
