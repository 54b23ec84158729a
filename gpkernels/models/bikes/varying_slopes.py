"""Bike rentals as a trend plus weather effects whose slopes vary, all of them Hilbert-space GPs."""

from pathlib import Path
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import scipy.linalg
from jaxtyping import Array, Float, Int

from gpkernels import hsgp, kernels, whiten
from gpkernels.linalg.triangular import matmul
from gpkernels.models.bikes import rentals
from gpkernels.models.bikes.rentals import CATEGORIES, WEATHER
from gpkernels.models.model import Model, compute_parameter_scales
from gpkernels.models.sites import sample_site, sample_standard_normal

TREND_BASIS_SIZE = 10
SLOPE_BASIS_SIZE = 20
HARMONIC_COUNT = 11
BOUNDARY_FACTOR = 1.3
# The (shape, scale) of each length scale's inverse gamma prior.
LS_TREND_PRIOR = 3.358202, 0.389351  # 95% of the mass is in [0.05, 0.5]
LS_SLOPE_PRIOR = 4.526414, 0.955029  # 95% of the mass is in [0.1, 0.7]


class SmoothTerm(eqx.Module):
    """A covariate `x`, the HSGP basis of `m` functions around its range, and the basis evaluated at `x`."""

    x: Float[Array, " n"]
    basis: hsgp.Basis
    values: Float[Array, "n m"]

    def __init__(self, x: np.ndarray, m: int) -> None:
        self.x = jnp.asarray(x)
        self.basis = hsgp.Basis.around(self.x, m, BOUNDARY_FACTOR)
        self.values = self.basis(self.x)


class Bikes(eqx.Module):
    """The model's inputs. The response `y`, time and the weather are each divided by their largest absolute value."""

    y: Float[Array, " n"]
    trend: SmoothTerm
    slopes: list[SmoothTerm]
    end_of_year: Float[Array, " n"]
    level_indices: dict[str, Int[Array, " n"]]
    """For each categorical covariate, the index of each row's level."""
    hour: Int[Array, " n"] | None
    """The hour of the day, or None for daily data."""
    level_counts: tuple[int, ...] = eqx.field(static=True)
    """The number of levels of each categorical covariate, in the order of `CATEGORIES`."""


def compute_end_of_year(timestamps: pd.DatetimeIndex) -> np.ndarray:
    """Return the end-of-year covariate at `timestamps`: a Gaussian centred on 25 December, zero in other months."""
    days = timestamps.to_series().dt
    return ((days.month == 12) * np.exp(-(((days.day - 25) / 7) ** 2))).to_numpy()


def _read_bikes(path: Path, hourly: bool, n: int | None = None) -> Bikes:
    def normalize_column(column: np.ndarray) -> np.ndarray:
        return column / np.abs(column).max()

    rows = rentals.read_rentals(path, hourly=hourly, n=n)
    level_indices = {name: np.unique(rows.columns[name], return_inverse=True)[1] for name in CATEGORIES}
    return Bikes(
        y=jnp.asarray(normalize_column(np.log1p(rows.count) if hourly else rows.count)),
        trend=SmoothTerm(normalize_column(rows.hours), TREND_BASIS_SIZE),
        slopes=[SmoothTerm(normalize_column(rows.columns[name]), SLOPE_BASIS_SIZE) for name in WEATHER],
        end_of_year=jnp.asarray(compute_end_of_year(rows.timestamps)),
        level_indices=jax.device_put(level_indices),
        hour=jnp.asarray(rows.timestamps.to_series().dt.hour.to_numpy()) if hourly else None,
        level_counts=tuple(int(level_indices[name].max()) + 1 for name in CATEGORIES),
    )


class Prior(NamedTuple):
    """The prior standard deviations of each GP's basis weights, and the parameters of the Student t noise."""

    trend: Array
    slopes: list[Array]
    hour: Array | None
    nu: Array
    sigma: Array


@jax.named_scope("prior")
def sample_prior(data: Bikes) -> Prior:
    """Declare the hyperparameter sites, which both forms share."""

    def sample_kernel(name: str, lengthscale_prior: tuple[float, float]) -> kernels.Kernel:
        amplitude = sample_site(f"amp_{name}", dist.Exponential(2))
        return kernels.ExpQuad(sample_site(f"ls_{name}", dist.InverseGamma(*lengthscale_prior)), amplitude**2)

    trend, slope, hour = sample_kernel("trend", LS_TREND_PRIOR), sample_kernel("slope", LS_SLOPE_PRIOR), None
    if data.hour is not None:
        amplitude = sample_site("amp_hour", dist.Exponential(2))
        lengthscale = sample_site("ls_hour", dist.LogNormal(-0.5, 0.5))
        hour = hsgp.PeriodicBasis(24, HARMONIC_COUNT).scales(kernels.Periodic(lengthscale, amplitude**2, period=24))
    noise = sample_site("nu", dist.Gamma(4, 1)), sample_site("sigma", dist.Exponential(5))
    return Prior(data.trend.basis.scales(trend), [term.basis.scales(slope) for term in data.slopes], hour, *noise)


@jax.named_scope("likelihood")
def observe_rentals(data: Bikes, p: Prior, mean: Array) -> None:
    """Record `mean`, and add the Student t likelihood with the noise parameters of `p`."""
    # Thousands of hourly means would cost more to store and diagnose than to sample.
    reported_rows = slice(None) if data.hour is None else np.linspace(0, len(mean) - 1, min(100, len(mean))).astype(int)
    numpyro.deterministic("mean", mean[reported_rows])
    numpyro.sample("y", dist.StudentT(p.nu, mean, p.sigma), obs=data.y)


def _record_weights(trend: Array, slopes: Array) -> None:
    """Record the basis weights `trend` and `slopes`, from which a saved fit computes predictions."""
    numpyro.deterministic("w_trend", trend)
    numpyro.deterministic("w_slope", slopes.reshape(len(WEATHER), SLOPE_BASIS_SIZE))


@jax.named_scope("basis")
def plain_model(data: Bikes) -> None:
    """The non-centred NumPyro model."""
    prior = sample_prior(data)
    trend = prior.trend * sample_standard_normal("z_trend", TREND_BASIS_SIZE)
    z_slope = sample_standard_normal("z_slope", len(WEATHER), SLOPE_BASIS_SIZE)
    slopes = [scales * z for scales, z in zip(prior.slopes, z_slope, strict=True)]
    _record_weights(trend, jnp.stack(slopes))
    mean = data.trend.values @ trend + sample_standard_normal("b_eoy") * data.end_of_year
    for term, weights in zip(data.slopes, slopes, strict=True):
        mean += term.x * (term.values @ weights)
    for name, level_count in zip(CATEGORIES, data.level_counts, strict=True):
        mean += sample_site(f"b_{name}", dist.ZeroSumNormal(1.0, (level_count,)))[data.level_indices[name]]
    if prior.hour is not None:
        hour_basis = hsgp.PeriodicBasis(24, HARMONIC_COUNT)(jnp.arange(24))
        profiles = (prior.hour * sample_standard_normal("z_hour", data.level_counts[1], len(prior.hour))) @ hour_basis.T
        mean += profiles[data.level_indices["workingday"], data.hour]
    observe_rentals(data, prior, mean)


class Regression(eqx.Module):
    """The model as one linear regression. The columns of `design` are the GPs, the end of year and the categories."""

    bikes: Bikes
    design: Float[Array, "n m"]
    surrogate: whiten.StandIn

    def __init__(self, data: Bikes) -> None:
        columns = [data.trend.values, *(np.asarray(term.values) * np.c_[term.x] for term in data.slopes)]
        if data.hour is not None:
            hour_basis = np.asarray(hsgp.PeriodicBasis(24, HARMONIC_COUNT)(data.hour))
            columns += [
                hour_basis * np.c_[np.equal(data.level_indices["workingday"], level)]
                for level in range(data.level_counts[1])
            ]
        effects = [
            contrasts[np.asarray(data.level_indices[name])] for name, contrasts in _build_contrasts(data).items()
        ]
        self.bikes, self.design = data, jnp.asarray(np.column_stack([*columns, data.end_of_year, *effects]))
        self.surrogate = whiten.StandIn.of(self.design, data.y)


def _build_contrasts(data: Bikes) -> dict[str, np.ndarray]:
    """Return, for each categorical covariate, an orthonormal basis of the effects that sum to zero."""
    return {
        name: scipy.linalg.helmert(level_count).T
        for name, level_count in zip(CATEGORIES, data.level_counts, strict=True)
    }


@jax.named_scope("basis")
def tuned_model(regression: Regression) -> None:
    """The NumPyro model with all regression weights whitened jointly by the Gaussian surrogate likelihood."""
    data, m = regression.bikes, regression.design.shape[1]
    prior = sample_prior(data)
    # Each level of workingday has its own daily profile.
    hour_scales = [] if prior.hour is None else [prior.hour] * data.level_counts[1]
    gp_scales = jnp.concatenate([prior.trend, *prior.slopes, *hour_scales])
    scales = jnp.pad(gp_scales, (0, m - len(gp_scales)), constant_values=1)
    fisher_information = (prior.nu + 1) / (prior.nu + 3) / prior.sigma**2
    z, correction = regression.surrogate(scales, sample_standard_normal("u", m), fisher_information)
    numpyro.factor("whitening", correction)

    numpyro.deterministic("b_eoy", z[len(gp_scales)])
    start = len(gp_scales) + 1
    for name, contrasts in _build_contrasts(data).items():
        stop = start + contrasts.shape[1]
        numpyro.deterministic(f"b_{name}", matmul(contrasts, z[start:stop]))
        start = stop
    weights = scales * z
    _record_weights(weights[:TREND_BASIS_SIZE], weights[TREND_BASIS_SIZE:][: len(WEATHER) * SLOPE_BASIS_SIZE])
    observe_rentals(data, prior, matmul(regression.design, weights))


def _compute_scales(data: Bikes) -> dict[str, float]:
    noise_scales = compute_parameter_scales(len(data.y), "nu", "sigma")
    # A length scale is informed only by the basis weights, whose number does not depend on the number of rows.
    return noise_scales | compute_parameter_scales(3 * SLOPE_BASIS_SIZE, "ls_slope", "ls_trend")


_REPORTED = (
    *("amp_trend", "ls_trend", "amp_slope", "ls_slope", "nu", "sigma", "mean"),
    *(f"b_{name}" for name in (*CATEGORIES, "eoy")),
)
MODEL = Model(
    summary="Daily bike rentals: HSGPs for a trend and three varying slopes",
    data_file="bike_day.csv",
    read_data=lambda path: _read_bikes(path, hourly=False),
    plain=plain_model,
    tuned=tuned_model,
    prepare_data=Regression,
    compute_scales=_compute_scales,
    pymc_builder="gpkernels.models.bikes.native_pymc:build_bikes_model",
    reported=_REPORTED,
    target_accept=0.9,
)
HOURLY = Model(
    summary="The bikes model on 17,379 hours, with periodic daily profiles",
    data_file="bike_hour.csv",
    read_data=lambda path, n=None: _read_bikes(path, hourly=True, n=n),
    plain=plain_model,
    tuned=tuned_model,
    prepare_data=Regression,
    compute_scales=_compute_scales,
    reported=(*_REPORTED, "amp_hour", "ls_hour"),
    target_accept=0.9,
)
