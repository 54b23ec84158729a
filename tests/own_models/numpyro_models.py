"""NumPyro models in the styles of the library's examples. Each takes the columns of rows.csv that it names."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro import handlers
from numpyro.contrib.control_flow import scan
from numpyro.contrib.hsgp.approximation import hsgp_matern
from numpyro.contrib.module import eqx_module, random_eqx_module
from numpyro.infer.reparam import LocScaleReparam


def exact_gp(X, Y=None):
    amplitude = numpyro.sample("amplitude", dist.LogNormal(0, 0.5))
    length = numpyro.sample("length", dist.LogNormal(0, 0.3))
    noise = numpyro.sample("noise", dist.LogNormal(-1, 0.3))
    covariance = amplitude**2 * jnp.exp(-0.5 * ((X[:, None] - X) / length) ** 2) + noise**2 * jnp.eye(len(X))
    numpyro.sample("Y", dist.MultivariateNormal(jnp.zeros(len(X)), covariance), obs=Y)


def hilbert_space_gp(x, y=None, m=8):
    length = numpyro.sample("length", dist.LogNormal(0, 0.3))
    f = numpyro.deterministic("f", hsgp_matern(x, nu=2.5, alpha=1.0, length=length, ell=4.0, m=m))
    with numpyro.plate("rows", x.shape[0]):
        numpyro.sample("y", dist.Normal(f, 0.5), obs=y)


def local_level(y):
    drift = numpyro.sample("drift", dist.LogNormal(-1, 0.2))

    def advance(level, observation):
        level = numpyro.sample("level", dist.Normal(level, drift))
        numpyro.sample("y", dist.Normal(level, 0.5), obs=observation)
        return level, level

    scan(advance, 0.0, y)


def scoped_components(x, y=None):
    def sample_component(feature):
        return numpyro.sample("weight", dist.Normal()) * feature

    trend = handlers.scope(sample_component, "trend")(x)
    season = handlers.scope(sample_component, "season")(jnp.sin(2 * x))
    numpyro.sample("y", dist.Normal(trend + season, numpyro.param("noise", 0.5)), obs=y)
    numpyro.factor("shrinkage", -0.1 * jnp.sum(trend**2))


@handlers.reparam(config={"effect": LocScaleReparam(0)})
def varying_intercepts(group, y=None):
    spread = numpyro.sample("spread", dist.LogNormal(-1, 0.3))
    with numpyro.plate("groups", len(np.unique(group))):
        effect = numpyro.sample("effect", dist.Normal(0, spread))
    with numpyro.plate("rows", len(group)):
        numpyro.sample("y", dist.Normal(effect[group], 0.7), obs=y)


def imputed_covariate(dose, y=None):
    (missing,) = np.isnan(dose).nonzero()
    imputed = numpyro.sample("imputed", dist.Normal().expand([len(missing)]).mask(False))
    dose = jnp.asarray(dose).at[missing].set(imputed)
    numpyro.sample("dose", dist.Normal(0, 1.5), obs=dose)
    numpyro.sample("y", dist.Normal(numpyro.sample("slope", dist.Normal()) * dose, 0.7), obs=y)


def neural_network(x, y=None):
    features = eqx_module("features", eqx.nn.Linear("scalar", 3, key=jax.random.key(0)))
    output = random_eqx_module("output", eqx.nn.Linear(3, "scalar", key=jax.random.key(1)), dist.Normal())
    numpyro.sample("y", dist.Normal(jax.vmap(lambda row: output(jnp.tanh(features(row))))(x), 0.5), obs=y)
