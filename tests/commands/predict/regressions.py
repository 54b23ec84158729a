"""One conjugate regression, in each form that `predict` accepts."""

import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd

NOISE = 0.5


def linear(x, y=None):
    weights = numpyro.sample("weights", dist.Normal().expand([2]))
    mu = numpyro.deterministic("mu", np.vander(x, 2) @ weights)
    numpyro.sample("y", dist.Normal(mu, NOISE), obs=y)


def linear_in_pymc(x, y):
    import pymc as pm

    with pm.Model(coords={"point": [f"p{index}" for index in range(len(x))]}) as model:
        data, weights = pm.Data("x_data", x, dims="point"), pm.Normal("weights", shape=2)
        mu = pm.Deterministic("mu", weights[0] * data + weights[1], dims="point")
        pm.Normal("y", mu, NOISE, observed=y, dims="point")
    return model


def linear_from_file(data):
    table = pd.read_csv(data)
    linear(table["x"].to_numpy(), table["y"].to_numpy())
