"""The models on which the automatic form was tuned, in NumPyro and in PyMC, as their authors would write them."""

from typing import Any

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro.contrib.hsgp.approximation import hsgp_matern, hsgp_squared_exponential
from scipy.special import expit

from gpkernels import hsgp, kernels


def simulate_counts(n: int) -> tuple[np.ndarray, np.ndarray]:
    x = np.linspace(-5, 5, n)
    return x, np.random.default_rng(0).poisson(np.exp(2 + np.sin(x) + 0.5 * np.cos(2.3 * x)))


def simulate_field() -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    random = np.random.default_rng(1)
    points, groups = random.uniform(-1, 1, (3000, 2)), random.integers(0, 10, 3000)
    logits = np.sin(3 * points[:, 0]) * np.cos(2 * points[:, 1]) + random.normal(0, 0.5, 10)[groups]
    return points, groups, random.binomial(20, expit(logits))


def poisson_series(n: int = 2000) -> None:
    x, counts = simulate_counts(n)
    variance, lengthscale = numpyro.sample("variance", dist.LogNormal()), numpyro.sample("ls", dist.LogNormal())
    log_rate = numpyro.sample("intercept", dist.Normal(0, 3)) + hsgp_matern(x, 2.5, variance, lengthscale, 7.5, 40)
    numpyro.sample("y", dist.Poisson(jnp.exp(log_rate)), obs=counts)


def poisson_series_pymc() -> Any:
    import pymc as pm

    x, counts = simulate_counts(2000)
    with pm.Model() as model:
        kernel = pm.LogNormal("variance") * pm.gp.cov.Matern52(1, ls=pm.LogNormal("ls"))
        f = pm.gp.HSGP(m=[40], L=[7.5], cov_func=kernel).prior("f", X=x[:, None])
        pm.Poisson("y", pm.math.exp(pm.Normal("intercept", 0, 3) + f), observed=counts)
    return model


def binomial_field() -> None:
    points, groups, successes = simulate_field()
    variance = numpyro.sample("variance", dist.LogNormal())
    f = hsgp_squared_exponential(points, variance, numpyro.sample("ls", dist.LogNormal(-0.7, 0.5)), 1.6, [8, 8])
    effects = numpyro.sample("tau", dist.HalfNormal()) * numpyro.sample("z", dist.Normal().expand([10]))
    logits = numpyro.sample("intercept", dist.Normal(0, 3)) + f + effects[groups]
    numpyro.sample("y", dist.Binomial(20, logits=logits), obs=successes)


def binomial_field_pymc() -> Any:
    import pymc as pm

    points, groups, successes = simulate_field()
    with pm.Model() as model:
        kernel = pm.LogNormal("variance") * pm.gp.cov.ExpQuad(2, ls=pm.LogNormal("ls", -0.7, 0.5))
        f = pm.gp.HSGP(m=[8, 8], L=[1.6, 1.6], cov_func=kernel).prior("f", X=points)
        effects = pm.HalfNormal("tau") * pm.Normal("z", shape=10)
        pm.Binomial("y", 20, logit_p=pm.Normal("intercept", 0, 3) + f + effects[groups], observed=successes)
    return model


def trend_and_season() -> None:
    t = np.linspace(-5, 5, 2000)
    y = 0.3 * t + np.sin(0.8 * t) + 0.5 * np.sin(2 * np.pi * t) + np.random.default_rng(2).normal(0, 0.2, t.size)
    scales = {name: numpyro.sample(name, dist.LogNormal()) for name in ("var_trend", "ls_trend", "var_year", "ls_year")}
    trend = hsgp_squared_exponential(t, scales["var_trend"], scales["ls_trend"], 7.5, 30)
    basis = hsgp.PeriodicBasis(1.0, 10)
    deviations = basis.scales(kernels.Periodic(scales["ls_year"], scales["var_year"], period=1.0))
    season = basis(t) @ (deviations * numpyro.sample("z_year", dist.Normal().expand([basis.size])))
    mean = numpyro.sample("intercept", dist.Normal(0, 2)) + trend + season
    numpyro.sample("y", dist.Normal(mean, numpyro.sample("sigma", dist.HalfNormal())), obs=y)


def heteroscedastic() -> None:
    x = np.linspace(-1.7, 1.7, 133)
    y = np.sin(3 * x) * np.exp(-x * x) + np.random.default_rng(3).normal(0, 0.05 + 0.4 * np.exp(-2 * x * x))

    def sample_function(name: str) -> Any:
        with numpyro.handlers.scope(prefix=name):
            variance, lengthscale = numpyro.sample("variance", dist.LogNormal()), numpyro.sample("ls", dist.LogNormal())
            return numpyro.sample("intercept", dist.Normal()) + hsgp_matern(x, 1.5, variance, lengthscale, 2.6, 30)

    numpyro.sample("y", dist.Normal(sample_function("mean"), jnp.exp(sample_function("log_sd"))), obs=y)
