"""A conjugate normal model in NumPyro, PyMC and JAX, and models that are invalid or hard to sample."""

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
from helper import PRIOR_SD, make_observations

print("a model that prints")


def in_numpyro(n=10):
    mu = numpyro.sample("mu", dist.Normal(0, PRIOR_SD))
    numpyro.deterministic("twice", 2 * mu)
    numpyro.sample("y", dist.Normal(mu, 1), obs=make_observations(n))


def in_pymc(n=10):
    import pymc as pm

    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mu", 0, PRIOR_SD), 1, observed=make_observations(n))
    return model


def in_jax(n=10):
    y = jnp.asarray(make_observations(n))
    return (lambda p: -((p["mu"] / PRIOR_SD) ** 2 + ((y - p["mu"]) ** 2).sum()) / 2), {"mu": 0}


def funnel():
    scale = jnp.exp(numpyro.sample("v", dist.Normal(0, 3)) / 2)
    numpyro.sample("x", dist.Normal(0, scale).expand([9]))


def discrete():
    numpyro.sample("y", dist.Normal(numpyro.sample("k", dist.Poisson(3)), 1), obs=2.0)


def discrete_in_pymc():
    import pymc as pm

    with pm.Model() as model:
        pm.Poisson("k", 3)
    return model


def nan():
    return (lambda x: jnp.log(-1 - x**2)), 0.0


def raises():
    numpyro.sample("x", dist.Normal(undefined, 1))


def nothing():
    return 3
