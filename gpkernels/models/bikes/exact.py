"""An exact GP on hourly bike rentals: a drift plus a daily cycle. Some hours are missing, so the grid is uneven."""

import math
from pathlib import Path
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jaxtyping import Array

from gpkernels import kernels
from gpkernels.models import dense
from gpkernels.models.bikes import rentals
from gpkernels.models.model import Model
from gpkernels.models.sites import sample_site

HOURS_PER_DAY = 24
_DEFAULT_ROW_COUNT = 336  # two weeks


class Hours(NamedTuple):
    """The time in hours and the standardized log(1 + count), both of shape (n,)."""

    time: Array
    y: Array


class Prior(NamedTuple):
    """The length scale and amplitude of each kernel, and the standard deviation of the noise."""

    ls_drift: Array
    ls_day: Array
    amp_drift: Array
    amp_day: Array
    sigma: Array


def read_hours(path: Path, n: int | None = None) -> Hours:
    """Read the earliest `n` rows of `path`, or at most `_DEFAULT_ROW_COUNT` if `n` is None."""
    rows = rentals.read_rentals(path, hourly=True, columns=(), n=n)
    n = n or min(_DEFAULT_ROW_COUNT, len(rows.count))
    dense.require_memory(n)
    y = np.log1p(rows.count[:n])
    return Hours(jnp.asarray(rows.hours[:n]), jnp.asarray((y - y.mean()) / y.std()))


def sample_prior() -> Prior:
    """Declare the parameter sites, which both forms share."""
    lengthscales = (
        sample_site("ls_drift", dist.LogNormal(math.log(12), 1)),
        sample_site("ls_day", dist.LogNormal(-0.5, 0.5)),
    )
    return Prior(*lengthscales, *(sample_site(name, dist.HalfNormal(1)) for name in ("amp_drift", "amp_day", "sigma")))


@jax.named_scope("kernel")
def plain_model(data: Hours) -> None:
    """The NumPyro model with the kernels written in `jax.numpy`."""
    prior = sample_prior()
    distance = jnp.abs(data.time[:, None] - data.time)
    scaled_distance = math.sqrt(3) * distance / prior.ls_drift
    drift = prior.amp_drift**2 * (1 + scaled_distance) * jnp.exp(-scaled_distance)
    day = prior.amp_day**2 * jnp.exp(-2 * (jnp.sin(jnp.pi * distance / HOURS_PER_DAY) / prior.ls_day) ** 2)
    dense.observe_plain(data.y, drift + day + prior.sigma**2 * jnp.eye(len(data.y)))


def tuned_model(data: Hours) -> None:
    """The same model on `gpkernels.kernels` and `gpkernels.linalg`."""
    prior = sample_prior()
    kernel = kernels.Matern32(prior.ls_drift, prior.amp_drift**2) + kernels.Periodic(
        prior.ls_day, prior.amp_day**2, period=HOURS_PER_DAY
    )
    dense.observe_tuned(data.y, kernel(data.time) + prior.sigma**2 * jnp.eye(len(data.y)))


MODEL = Model(
    summary="An exact GP on the first n = 336 hours of bike rentals: one large Cholesky",
    data_file="bike_hour.csv",
    read_data=read_hours,
    plain=plain_model,
    tuned=tuned_model,
    reported=Prior._fields,
)
