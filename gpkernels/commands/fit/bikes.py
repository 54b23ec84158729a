"""The bikes case study: the groups of its saved fit, and the model's terms in rentals at new dates and weather."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import scipy.stats
import xarray

from gpkernels import hsgp
from gpkernels._io.files import DATA_DIRECTORY
from gpkernels.commands.fit import predictive
from gpkernels.commands.fit.predictive import Groups
from gpkernels.commands.fit.replay import Arrays
from gpkernels.errors import UsageError
from gpkernels.measure.cell import Cell
from gpkernels.models.bikes import rentals, varying_slopes
from gpkernels.models.bikes.rentals import CATEGORIES, WEATHER

_CHUNK_ROW_COUNT = 2000  # each of the mean's terms is held for this many rows at once


def build_groups(cell: Cell, target: Any, posterior: Arrays) -> Groups:
    """Return `posterior` with the prior, predictive and data groups of `target`, labelled by date.

    `mean`, `y` and the effects are in units of the largest count.
    """
    rows = rentals.read_rentals(Path(cell.data or DATA_DIRECTORY / varying_slopes.MODEL.data_file), hourly=False)
    rng, names = np.random.default_rng(cell.seed), [*varying_slopes.MODEL.reported, *cell.report, "w_trend", "w_slope"]
    prior = predictive.sample_prior(target, names, cell.seed)
    y, nu, sigma = rows.count / rows.count.max(), posterior["nu"][..., None], posterior["sigma"][..., None]
    return Groups(
        {
            "posterior": {name: posterior[name] for name in names},
            "posterior_predictive": {"y": _add_noise(posterior["mean"], posterior, rng)},
            "prior": prior,
            "prior_predictive": {"y": _add_noise(prior["mean"], prior, rng)},
            "log_likelihood": {"y": scipy.stats.t.logpdf(y, nu, posterior["mean"], sigma)},
            "observed_data": {"y": y},
            "constant_data": {"count": rows.count, **rows.columns},
        },
        dims={name: ["date"] for name in ("mean", "y", "count", *rows.columns)}
        | {f"b_{name}": [f"{name}_code"] for name in CATEGORIES}
        | {"w_trend": ["trend_function"], "w_slope": ["weather", "slope_function"]},
        coords={"date": rows.timestamps.to_numpy(), "weather": list(WEATHER)}
        | {f"{name}_code": np.unique(rows.columns[name]).astype(int) for name in CATEGORIES},
    )


def get_covariates(tree: Any) -> pd.DataFrame:
    """Return the covariates of the training data in the saved fit `tree`, indexed by date."""
    return tree["constant_data"].to_dataset()[[*CATEGORIES, *WEATHER]].to_dataframe()


def get_largest_count(tree: Any) -> float:
    """Return the largest training count in `tree`, which converts the model's units to rentals."""
    return float(tree["constant_data"]["count"].max())


def compute_trend(tree: Any, dates: Any) -> np.ndarray:
    """Return draws of the trend at `dates` in rentals, of shape (chain, draw, date)."""
    fitted = get_covariates(tree).index
    fitted_days, new = (
        np.asarray((timestamps - fitted[0]) / pd.Timedelta(days=1)) for timestamps in (fitted, pd.DatetimeIndex(dates))
    )
    description = f"the days since {fitted[0]:%Y-%m-%d}"
    return get_largest_count(tree) * _evaluate_hsgp(tree["posterior"]["w_trend"], fitted_days, new, description)


def compute_slope(tree: Any, name: str, values: Any) -> np.ndarray:
    """Return draws of the slope of the weather covariate `name` at `values`, in rentals per °C, % or km/h."""
    fitted = get_covariates(tree)[name].to_numpy()
    smooth = _evaluate_hsgp(tree["posterior"]["w_slope"].sel(weather=name), fitted, np.asarray(values), name)
    return get_largest_count(tree) / np.abs(fitted).max() * smooth


def compute_terms(tree: Any, rows: pd.DataFrame) -> dict[str, np.ndarray]:
    """Return draws of each term of the mean in rentals, for the covariates `rows`, which are indexed by date."""
    posterior, scale = tree["posterior"], get_largest_count(tree)
    terms = {"trend": compute_trend(tree, rows.index)}
    terms |= {name: compute_slope(tree, name, rows[name]) * rows[name].to_numpy() for name in WEATHER}
    for name in CATEGORIES:
        levels = posterior[f"{name}_code"].to_index()
        if (indices := levels.get_indexer(rows[name])).min() < 0:
            raise UsageError(f"{name} = {rows[name].iloc[indices.argmin()]:g} does not occur in the training data")
        terms[name] = scale * posterior[f"b_{name}"].to_numpy()[..., indices]
    end_of_year = varying_slopes.compute_end_of_year(pd.DatetimeIndex(rows.index))
    return terms | {"end of year": scale * posterior["b_eoy"].to_numpy()[..., None] * end_of_year}


def predict_rentals(tree: Any, rows: pd.DataFrame, seed: int = 0) -> xarray.Dataset:
    """Return draws of `mean` and `count` in rentals, for the covariates `rows`. `seed` seeds the noise."""
    chunks = (rows.iloc[start : start + _CHUNK_ROW_COUNT] for start in range(0, len(rows), _CHUNK_ROW_COUNT))
    mean = np.concatenate([sum(compute_terms(tree, chunk).values()) for chunk in chunks], axis=-1)
    scale = get_largest_count(tree)
    count = scale * _add_noise(mean / scale, tree["posterior"], np.random.default_rng(seed))
    dims = "chain", "draw", "date"
    return xarray.Dataset({"mean": (dims, mean), "count": (dims, count)}, {"date": rows.index.to_numpy()})


def _add_noise(mean: np.ndarray, draws: Any, rng: np.random.Generator) -> np.ndarray:
    """Return `mean` plus Student t noise with the `nu` and `sigma` of `draws`."""
    nu, sigma = (np.asarray(draws[name])[..., None] for name in ("nu", "sigma"))
    return mean + sigma * rng.standard_t(nu, mean.shape)


def _evaluate_hsgp(weights: Any, fitted: np.ndarray, new: np.ndarray, description: str) -> np.ndarray:
    """Evaluate the HSGP with `weights` at `new`, on the basis built from the training values `fitted`."""
    import jax

    with jax.enable_x64(True):
        scale = np.abs(fitted).max()
        basis = hsgp.Basis.around(fitted / scale, weights.shape[-1], varying_slopes.BOUNDARY_FACTOR)
        low, high = (scale * (basis.centre[0] + sign * basis.half_width[0]).item() for sign in (-1, 1))
        is_inside = (low <= new) & (new <= high)
        if not np.all(is_inside):
            raise UsageError(
                f"{description} must lie between {low:.4g} and {high:.4g}, the boundary of the fitted basis, "
                f"got {new[~is_inside][0]:.4g}"
            )
        return weights.to_numpy() @ np.asarray(basis(new / scale)).T
