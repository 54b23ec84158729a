"""Ten models that were written after the automatic form was tuned, on simulated data. Two have nothing to whiten."""

from typing import Any

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro.contrib.hsgp.approximation import hsgp_matern, hsgp_squared_exponential
from scipy.interpolate import BSpline
from scipy.special import expit


def sample_normal(name: str, scale: Any = 1.0, *shape: int) -> Any:
    return numpyro.sample(name, dist.Normal(0, scale).expand(shape))


def sample_scale(name: str, log_median: float = 0.0) -> Any:
    return numpyro.sample(name, dist.LogNormal(log_median, 1))


def build_splines(x: np.ndarray, count: int) -> np.ndarray:
    """Return `count` cubic B-splines on [0, 1] at `x`."""
    return BSpline.design_matrix(x, np.pad(np.linspace(0, 1, count - 2), 3, "edge"), 3).toarray()


def classifier() -> None:
    random = np.random.default_rng(10)
    x = random.uniform(-1, 1, (1500, 2))
    labels = random.binomial(1, expit(6 * (0.6 - np.hypot(*x.T)) + 2 * x[:, 0]))
    f = hsgp_squared_exponential(x, sample_scale("variance", 1), sample_scale("ls", -0.5), 2.0, [6, 6])
    numpyro.sample("y", dist.Bernoulli(logits=sample_normal("intercept", 2) + f), obs=labels)


def sales() -> Any:
    import pymc as pm

    random, days = np.random.default_rng(11), np.arange(400)
    mean = np.exp(4 + 0.6 * np.sin(days / 45) + 0.002 * days + 0.3 * (days % 7 > 4))
    with pm.Model() as model:
        kernel = pm.HalfNormal("amplitude") ** 2 * pm.gp.cov.Matern52(1, pm.LogNormal("ls", 4, 0.7))
        trend = pm.gp.HSGP(m=[30], c=1.6, cov_func=kernel).prior("trend", X=days[:, None].astype(float))
        log_mean = pm.Normal("level", 4, 2) + trend + pm.ZeroSumNormal("weekday", shape=7)[days % 7]
        counts = random.negative_binomial(40, 40 / (40 + mean))
        pm.NegativeBinomial("y", mu=pm.math.exp(log_mean), alpha=pm.Gamma("alpha", 2, 0.05), observed=counts)
    return model


def sensor() -> None:
    random = np.random.default_rng(12)
    x = random.uniform(0, 1, 50_000)
    y = 10 + 2 * x + np.sin(7 * x) + random.normal(0, 0.5, x.size)
    curve = build_splines(x, 9) @ (sample_scale("tau") * sample_normal("z", 1, 9))
    numpyro.sample("y", dist.Normal(sample_normal("level", 10) + curve, sample_scale("sigma")), obs=y)


def stores() -> None:
    random = np.random.default_rng(13)
    groups, x = np.arange(6000) % 995, random.normal(1, 1, (6000, 4))
    counts = random.poisson(np.exp(2.5 + x @ [0.2, -0.1, 0.3, 0.0] + random.normal(0, 0.7, 995)[groups]))
    effects = numpyro.sample("tau", dist.HalfNormal()) * sample_normal("z", 1, 995)
    log_rate = sample_normal("intercept", 5) + x @ sample_normal("slopes", 1, 4) + effects[groups]
    numpyro.sample("y", dist.Poisson(jnp.exp(log_rate)), obs=counts)


def latent_counts() -> None:
    x = np.linspace(0, 10, 100)
    counts = np.random.default_rng(14).poisson(np.exp(3 + np.sin(x) * np.exp(-x / 8)))
    distances = np.sqrt(3) * np.abs(x[:, None] - x) / sample_scale("ls", 0.5)
    covariance = sample_scale("variance") * (1 + distances) * jnp.exp(-distances) + 1e-6 * np.eye(100)
    f = jnp.linalg.cholesky(covariance) @ sample_normal("z", 1, 100)
    numpyro.sample("y", dist.Poisson(jnp.exp(sample_normal("intercept", 5) + f)), obs=counts)


def robust_volume() -> None:
    random = np.random.default_rng(15)
    x = random.uniform(-1, 1, (600, 3))
    y = np.sin(2 * x[:, 0]) + x[:, 1] * x[:, 2] + 0.1 * random.standard_t(3, 600)
    f = hsgp_matern(x, 2.5, sample_scale("variance"), sample_scale("ls"), 2.0, [4, 4, 4])
    likelihood = dist.StudentT(numpyro.sample("nu", dist.Gamma(2, 0.1)), f, sample_scale("sigma", -1))
    numpyro.sample("y", likelihood, obs=y)


def proportions() -> Any:
    import pymc as pm

    random = np.random.default_rng(16)
    x, groups = random.uniform(0, 1, 300), np.arange(300) % 12
    mean = expit(np.cos(6 * x) + random.normal(0, 0.5, 12)[groups])
    with pm.Model() as model:
        curve = build_splines(x, 15) @ (pm.HalfNormal("tau") * pm.Normal("z", shape=15)).cumsum()
        effects = pm.Normal("effects", 0, pm.HalfNormal("group_sd"), shape=12)
        share, precision = pm.math.sigmoid(pm.Normal("level", 0, 2) + curve + effects[groups]), pm.Gamma("nu", 2, 0.02)
        pm.Beta("y", share * precision, (1 - share) * precision, observed=random.beta(80 * mean, 80 * (1 - mean)))
    return model


def waiting_times() -> Any:
    """A bare log density: a Gamma regression on a Fourier series."""
    t = np.linspace(0, 0.8, 1000)
    y = np.random.default_rng(17).gamma(8, np.exp(1 + np.sin(9 * t) + t) / 8)
    orders = np.arange(1, 13)
    design = np.hstack([wave(2 * np.pi * t[:, None] * orders) for wave in (np.sin, np.cos)])

    def compute_log_density(point: dict[str, Any]) -> Any:
        scales = jnp.exp(point["log_amplitude"] - jnp.exp(point["log_decay"]) * np.log(np.tile(orders, 2)))
        log_mean = 3 * point["level"] + design @ (scales * point["z"])
        return -8 * (log_mean + y * jnp.exp(-log_mean)).sum() - sum((each**2).sum() for each in point.values()) / 2

    return compute_log_density, {"level": 0.0, "log_amplitude": 0.0, "log_decay": 0.0, "z": np.zeros(24)}


def marginal_gp() -> None:
    x = np.linspace(0, 10, 100)
    y = np.sin(x) + np.random.default_rng(18).normal(0, 0.3, 100)
    covariance = sample_scale("variance") * jnp.exp(-0.5 * ((x[:, None] - x) / sample_scale("ls")) ** 2)
    numpyro.sample("y", dist.MultivariateNormal(0, covariance + sample_scale("sigma") ** 2 * np.eye(100)), obs=y)


def independent_regression() -> None:
    random = np.random.default_rng(19)
    x = random.normal(size=(2000, 20))
    labels = random.binomial(1, expit(x @ random.normal(0, 0.3, 20)))
    numpyro.sample("y", dist.Bernoulli(logits=x @ sample_normal("slopes", 2, 20)), obs=labels)
