"""PyMC models in the styles of the library's GP notebooks. Each takes the columns of rows.csv that it names."""

import numpy as np
import pymc as pm


def hsgp(x, y):
    with pm.Model(coords={"row": range(len(x))}) as model:
        inputs = pm.Data("x", x, dims="row")
        kernel = pm.gp.cov.Matern52(1, ls=pm.LogNormal("length", 0, 0.3))
        f = pm.gp.HSGP(m=[8], c=2.0, cov_func=kernel).prior("f", X=inputs[:, None], dims="row")
        pm.Normal("y", f, 0.5, observed=y, dims="row")
    return model


def hsgp_rational_quadratic(x, y):
    with pm.Model() as model:
        kernel = pm.gp.cov.RatQuad(1, alpha=pm.LogNormal("alpha", 1, 0.2), ls=1.0)
        pm.Normal("y", pm.gp.HSGP(m=[6], c=2.0, cov_func=kernel).prior("f", X=x[:, None]), 0.5, observed=y)
    return model


def hsgp_periodic(x, y):
    with pm.Model() as model:
        kernel = pm.gp.cov.Periodic(1, period=np.pi, ls=pm.LogNormal("length", -0.5, 0.3))
        pm.Normal("y", pm.gp.HSGPPeriodic(m=4, scale=1.0, cov_func=kernel).prior("f", X=x[:, None]), 0.5, observed=y)
    return model


def marginal(x, y):
    with pm.Model() as model:
        kernel = pm.LogNormal("amplitude", 0, 0.5) ** 2 * pm.gp.cov.ExpQuad(1, pm.Gamma("length", 8, 8))
        pm.gp.Marginal(cov_func=kernel).marginal_likelihood("y", X=x[:, None], y=y, sigma=pm.HalfNormal("noise"))
    return model


def latent(x, count):
    with pm.Model() as model:
        f = pm.gp.Latent(cov_func=pm.gp.cov.Matern32(1, pm.Gamma("length", 8, 8))).prior("f", X=x[:, None])
        pm.Poisson("count", pm.math.exp(f), observed=count)
    return model


def kronecker(y):
    axes = [np.arange(4.0)[:, None], np.arange(len(y) / 4)[:, None]]
    with pm.Model() as model:
        kernels = [pm.gp.cov.Matern32(1, pm.Gamma(f"length_{axis}", 8, 8)) for axis in range(2)]
        pm.gp.MarginalKron(cov_funcs=kernels).marginal_likelihood("y", Xs=axes, y=y, sigma=0.5)
    return model


def labelled_groups(group, y):
    with pm.Model(coords={"site": ["north", "east", "west"], "row": range(len(y))}) as model:
        effect = pm.Normal("effect", dims="site")
        pm.Potential("soft_sum_to_zero", -(effect.sum() ** 2))
        pm.Normal("y", effect[pm.Data("group", group, dims="row")], 0.7, observed=y, dims="row")
    return model


def imputation(dose, y):
    with pm.Model() as model:
        complete = pm.Normal("dose", 0, 1.5, observed=dose)
        pm.Normal("y", pm.Normal("slope") * complete, 0.7, observed=y)
    return model
