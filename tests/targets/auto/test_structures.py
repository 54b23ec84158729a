"""One small model for each structure that the automatic form covers."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from jax.flatten_util import ravel_pytree
from numpyro.contrib.control_flow import scan
from numpyro.contrib.hsgp.approximation import hsgp_matern

import gpkernels
from gpkernels import hsgp, kernels, linalg
from gpkernels.targets.flat import SKIP_OPTIMIZATION

RANDOM = np.random.default_rng(0)
X = np.linspace(0, 10, 300)
Y = np.sin(X) + RANDOM.normal(0, 0.2, 300)
COUNTS = RANDOM.poisson(np.exp(3 + np.sin(X)))
GROUPS = np.arange(300) % 60
GROUP_Y = Y + RANDOM.normal(0, 1, 60)[GROUPS]
CLASSES = np.argmax(3 * np.c_[np.sin(X), np.cos(X), 0 * X] + RANDOM.gumbel(size=(300, 3)), axis=1)
DESIGN = np.exp(-0.5 * (X[:, None] - np.linspace(0, 10, 12)) ** 2)


def sample_normal(name, *shape):
    return numpyro.sample(name, dist.Normal().expand(shape))


def sample_positive(name):
    return numpyro.sample(name, dist.LogNormal())


def observe_normal(mean, y=Y):
    numpyro.sample("y", dist.Normal(mean, sample_positive("sigma")), obs=y)


def sample_hsgp(**options):
    return hsgp_matern(X - 5, 2.5, sample_positive("variance"), sample_positive("ls"), 7.5, 20, **options)


def centred_hsgp():
    observe_normal(sample_normal("intercept") + sample_hsgp(non_centered=False))


def own_basis_with_amplitude():
    basis = hsgp.Basis.around(X, 20, 1.5)
    f = basis(X) @ (basis.scales(kernels.Matern32(sample_positive("ls"))) * sample_normal("z", 20))
    mean = jnp.exp(3 * sample_normal("intercept") + sample_positive("amplitude") * f)
    numpyro.sample("y", dist.NegativeBinomial2(mean, 30 * sample_positive("concentration")), obs=COUNTS)


def centred_random_effects():
    effects = numpyro.sample("effects", dist.Normal(sample_normal("mean"), sample_positive("tau")).expand([60]))
    observe_normal(effects[GROUPS] + sample_hsgp(), GROUP_Y)


def centred_groups():
    effects = numpyro.sample("effects", dist.Normal(sample_normal("mean"), sample_positive("tau")).expand([60]))
    numpyro.sample("y", dist.Normal(effects, 1.0), obs=GROUP_Y[:60])


def noise_by_group():
    noise = numpyro.sample("noise", dist.LogNormal().expand([3]))
    numpyro.sample("y", dist.Normal(sample_hsgp(), noise[GROUPS % 3]), obs=Y)


def two_observed_variables():
    f = sample_hsgp()
    observe_normal(f)
    numpyro.sample("counts", dist.Poisson(jnp.exp(3 * sample_normal("level") + f)), obs=COUNTS)


def multiclass():
    logits = DESIGN @ (sample_positive("tau") * sample_normal("z", 12, 3))
    numpyro.sample("y", dist.Categorical(logits=logits), obs=CLASSES)


def large_units():
    weights = numpyro.sample("tau", dist.HalfNormal(5000)) * sample_normal("z", 12)
    mean = 1e4 * sample_normal("intercept") + DESIGN @ weights
    numpyro.sample("y", dist.StudentT(5, mean, numpyro.sample("sigma", dist.HalfNormal(1000))), obs=2e4 + 3000 * Y)


def latent_gp():
    kernel = kernels.Matern52(sample_positive("ls"), sample_positive("variance"))
    f = linalg.correlate(kernel, X[::10], sample_normal("z", 30))
    numpyro.sample("y", dist.Poisson(jnp.exp(3 * sample_normal("intercept") + f)), obs=COUNTS[::10])


def centred_latent_gp():
    covariance = kernels.Matern52(sample_positive("ls"), sample_positive("variance"))(X[::10]) + 1e-6 * jnp.eye(30)
    f = numpyro.sample("f", dist.MultivariateNormal(3.0, covariance))
    numpyro.sample("y", dist.Poisson(jnp.exp(f)), obs=COUNTS[::10])


def random_walk_in_scan():
    step = sample_positive("step")

    def advance(level, _):
        level += step * sample_normal("z")
        return level, level

    observe_normal(scan(advance, 0.0, None, length=30)[1][np.arange(300) // 10])


def spline_with_random_walk_prior():
    observe_normal(DESIGN @ numpyro.sample("weights", dist.GaussianRandomWalk(sample_positive("step"), 12)))


def flat_vector():
    def log_density(v):
        residuals = Y - DESIGN @ (jnp.exp(v[0]) * v[2:])
        return -((v[:2] ** 2).sum() + (v[2:] ** 2).sum() + ((residuals / jnp.exp(v[1])) ** 2).sum()) / 2 - 300 * v[1]

    return log_density, np.zeros(14)


def pymc_latent_gp():
    import pymc as pm

    with pm.Model() as model:
        kernel = pm.LogNormal("variance") * pm.gp.cov.Matern52(1, pm.LogNormal("ls"))
        f = pm.gp.Latent(cov_func=kernel).prior("f", X=X[::10, None])
        pm.Poisson("y", pm.math.exp(3 + f), observed=COUNTS[::10])
    return model


def pymc_hsgp():
    import pymc as pm

    with pm.Model() as model:
        kernel = pm.LogNormal("variance") * pm.gp.cov.Matern52(1, pm.LogNormal("ls"))
        f = pm.gp.HSGP(m=[20], c=1.5, cov_func=kernel).prior("f", X=X[:, None])
        effects = pm.ZeroSumNormal("effects", sigma=pm.HalfNormal("tau"), shape=60)
        pm.Normal("y", f + effects[GROUPS], pm.HalfNormal("sigma"), observed=GROUP_Y)
    return model


def pymc_negative_binomial():
    import pymc as pm

    with pm.Model() as model:
        mean = pm.math.exp(pm.Normal("level", 0, 3) + DESIGN @ (pm.HalfNormal("tau") * pm.Normal("z", shape=12)))
        pm.NegativeBinomial("y", mu=mean, alpha=pm.LogNormal("alpha", 3, 1), observed=COUNTS)
    return model


def slow(*arguments):
    return pytest.param(*arguments, marks=pytest.mark.exhaustive)


@pytest.mark.parametrize(
    ("model", "weight_count"),
    [
        (centred_random_effects, 81),
        slow(own_basis_with_amplitude, 21),
        slow(multiclass, 36),
        (latent_gp, 31),
        (flat_vector, 12),
        (pymc_negative_binomial, 13),
        slow(pymc_hsgp, 79),
        slow(centred_hsgp, 21),
        slow(centred_groups, 61),
        slow(noise_by_group, 20),
        slow(two_observed_variables, 21),
        slow(large_units, 13),
        slow(centred_latent_gp, 30),
        slow(random_walk_in_scan, 30),
        slow(spline_with_random_walk_prior, 12),
        slow(pymc_latent_gp, 30),
    ],
)
def test_whitened_density_is_exact_and_near_standard_normal(model, weight_count, check_change_of_variables):
    target = gpkernels.load(model, "auto")
    assert target.setup_note.startswith(f"whitened {weight_count} weights")
    check_change_of_variables(target)
    centre, unravel = ravel_pytree(target.centre)
    gradient = jax.jit(jax.grad(lambda u: target.log_density(unravel(u))), compiler_options=SKIP_OPTIMIZATION)
    hessian = [np.subtract(gradient(step), gradient(-step)) / 2e-4 for step in 1e-4 * np.eye(centre.size)]
    curvatures = np.linalg.eigvalsh(-np.array(hessian))
    assert 0.2 < curvatures[0] < curvatures[-1] < 5
