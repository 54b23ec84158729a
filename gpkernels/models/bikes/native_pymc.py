"""The plain form of the daily bikes model, in idiomatic PyMC."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor

from gpkernels.models.bikes import varying_slopes
from gpkernels.models.bikes.rentals import CATEGORIES
from gpkernels.models.bikes.varying_slopes import Bikes, SmoothTerm

pt: Any = pytensor.tensor  # its operators are generated at import time, so a type checker cannot resolve them


def build_bikes_model(data: Bikes) -> pm.Model:
    """Return the PyMC equivalent of `varying_slopes.plain_model` on the daily `data`."""

    def sample_kernel(name: str, lengthscale_prior: tuple[float, float]) -> Any:
        amplitude = pm.Exponential(f"amp_{name}", scale=0.5)
        return pt.square(amplitude) * pm.gp.cov.ExpQuad(1, ls=pm.InverseGamma(f"ls_{name}", *lengthscale_prior))

    def evaluate_hsgp(term: SmoothTerm, cov_func: Any, z: Any) -> Any:
        gp = pm.gp.HSGP(m=term.basis.m, c=varying_slopes.BOUNDARY_FACTOR, cov_func=cov_func)  # pyright: ignore[reportArgumentType]
        basis, scales = gp.prior_linearized(np.asarray(term.x)[:, None])
        return basis @ (scales * z)

    with pm.Model() as model:
        trend = sample_kernel("trend", varying_slopes.LS_TREND_PRIOR)
        slope = sample_kernel("slope", varying_slopes.LS_SLOPE_PRIOR)
        mean = evaluate_hsgp(data.trend, trend, pm.Normal("z_trend", shape=varying_slopes.TREND_BASIS_SIZE))
        z: Any = pm.Normal("z_slope", shape=(len(data.slopes), varying_slopes.SLOPE_BASIS_SIZE))
        for index, term in enumerate(data.slopes):
            mean += evaluate_hsgp(term, slope, z[index]) * np.asarray(term.x)
        for name, level_count in zip(CATEGORIES, data.level_counts, strict=True):
            effects: Any = pm.ZeroSumNormal(f"b_{name}", shape=level_count)
            mean += effects[np.asarray(data.level_indices[name])]
        mean = pm.Deterministic("mean", mean + pm.Normal("b_eoy") * np.asarray(data.end_of_year))
        nu, sigma = pm.Gamma("nu", 4, 1), pm.Exponential("sigma", scale=0.2)
        pm.StudentT("y", nu=nu, mu=mean, sigma=sigma, observed=np.asarray(data.y))
    return model
