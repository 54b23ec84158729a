"""The plain forms of the election models, in idiomatic PyMC."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor

from gpkernels.models.elections.common import JITTER, Elections
from gpkernels.models.elections.coregional import LKJ_CONCENTRATION

pt: Any = pytensor.tensor  # its operators are generated at import time, so a type checker cannot resolve them


def _compute_factor(data: Elections, variance: Any, lengthscale: Any) -> Any:
    """Return the Cholesky factor of an ExpQuad kernel over the years, batched over `lengthscale`.

    The kernel is computed explicitly, because `pm.gp.cov.ExpQuad` does not support a batch of length scales.
    """
    time = np.asarray(data.time)
    gram = variance * pt.exp(-0.5 * pt.square((time[:, None] - time) / lengthscale[..., None, None]))
    return pt.linalg.cholesky(gram + JITTER * np.eye(len(time), dtype=time.dtype))


def _observe_votes(data: Elections, field: Any) -> None:
    mu, nu = pm.Normal("mu", 0, 0.5), pm.Gamma("nu", 5, 0.01)
    mean = pt.flatten(pm.Deterministic("mean", pt.sigmoid(mu + field)))[np.asarray(data.observed_indices)]
    pm.Beta("y", nu * mean, nu * (1 - mean), observed=np.asarray(data.observed))


def _sample_region_field(data: Elections, variance: Any) -> Any:
    z = pm.Normal("z_region", shape=(len(data.region_sizes), len(data.time)))
    return (z @ _compute_factor(data, variance, pm.LogNormal("ls_region")).T)[data.region_index]


def build_multilevel_model(data: Elections) -> pm.Model:
    """Return the PyMC equivalent of `multilevel.plain_model` on `data`."""
    with pm.Model() as model:
        variances = pt.mul(3, pm.Gamma("var_total", 3, 3), pm.Dirichlet("var_share", np.full(3, 2.0)))
        shared = (
            pm.Normal("z_state", shape=data.share.shape)
            @ _compute_factor(data, variances[1], pm.LogNormal("ls_state")).T
        )
        own_factors = _compute_factor(data, variances[2], pm.LogNormal("ls_own", shape=len(data.share)))
        own = pt.matvec(own_factors, pm.Normal("z_own", shape=data.share.shape))
        _observe_votes(data, _sample_region_field(data, variances[0]) + shared + own)
    return model


def build_coregional_model(data: Elections) -> pm.Model:
    """Return the PyMC equivalent of `coregional.plain_model` on `data`, parameterized by covariance factors."""
    with pm.Model() as model:
        time_factors = _compute_factor(data, 1, pm.LogNormal("ls_within", shape=len(data.region_sizes)))
        z: Any = pm.Normal("z_state", shape=data.share.shape)
        fields, correlations, standard_deviations, start = [], [], [], 0
        for region, size in enumerate(data.region_sizes):
            # A LogNormal(0, 1) variance is equivalent to a LogNormal(0, ½) standard deviation.
            prior: Any = pm.LKJCholeskyCov(
                f"chol_{region}", eta=LKJ_CONCENTRATION, n=size, sd_dist=pm.LogNormal.dist(0, 0.5), store_in_trace=False
            )
            state_factor, correlation, standard_deviation = prior
            fields.append(state_factor @ z[start : start + size] @ time_factors[region].T)
            correlations.append(correlation[np.tril_indices(size, -1)])
            standard_deviations.append(standard_deviation)
            start += size
        pm.Deterministic("corr", pt.concatenate(correlations))
        pm.Deterministic("var_state", pt.concatenate(standard_deviations) ** 2)
        _observe_votes(data, _sample_region_field(data, pm.LogNormal("var_region")) + pt.concatenate(fields))
    return model
