"""The election case study: the groups of its saved fit, and its score on the held-out year."""

from typing import Any

import numpy as np
import scipy.stats

from gpkernels import models
from gpkernels.commands.fit import predictive
from gpkernels.commands.fit.predictive import Groups
from gpkernels.commands.fit.replay import Arrays
from gpkernels.measure.cell import Cell
from gpkernels.models.elections.common import HELD_OUT_YEAR, Elections

SAMPLE_DIMENSIONS = "chain", "draw"


def build_groups(cell: Cell, target: Any, posterior: Arrays) -> Groups:
    """Return `posterior` with the prior, predictive and data groups of `target`, labelled by state and year."""
    data: Elections = (target.plain or target).data[0]
    names = [*models.get_builtin(str(cell.model)).reported, *cell.report, "region_effect", "state_effect"]
    rng = np.random.default_rng(cell.seed)

    def sample_shares(draws: Arrays) -> Arrays:
        return {"y": rng.beta(*compute_beta_parameters(draws["mean"], draws["nu"]))}

    observed_mean = posterior["mean"].reshape(*posterior["nu"].shape, -1)[..., data.observed_indices]
    log_likelihood = scipy.stats.beta.logpdf(data.observed, *compute_beta_parameters(observed_mean, posterior["nu"]))
    prior, share = predictive.sample_prior(target, names, cell.seed), np.asarray(data.share)
    pairs = [(j, i) for i in range(len(share)) for j in range(i) if data.region_index[i] == data.region_index[j]]
    return Groups(
        {
            "posterior": {name: posterior[name] for name in names},
            "posterior_predictive": sample_shares(posterior),
            "prior": prior,
            "prior_predictive": sample_shares(prior),
            "log_likelihood": {"y": log_likelihood},
            "observed_data": {"y": np.where(np.equal(data.years, HELD_OUT_YEAR), np.nan, share)},
            "constant_data": {"share": share, "region_of_state": np.array(data.regions)[data.region_index]},
        },
        dims={name: ["state", "year"] for name in ("mean", "state_effect", "y", "share")}
        | {name: ["state"] for name in ("ls_own", "var_state", "region_of_state")}
        | {"region_effect": ["region", "year"], "ls_within": ["region"], "corr": ["pair"], "var_share": ["part"]},
        coords={
            "state": list(data.states),
            "year": list(data.years),
            "region": list(data.regions),
            "pair": [f"{data.states[j]}, {data.states[i]}" for j, i in pairs],
            "part": ["region", "state", "own"],
        },
    )


def compute_beta_parameters(mean: np.ndarray, nu: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the Beta parameters for draws of `mean`, of shape (chain, draw, ...), and of the precision `nu`."""
    mean, nu = mean.astype(float).clip(1e-12, 1 - 1e-12), np.expand_dims(nu, tuple(range(2, mean.ndim)))
    return nu * mean, nu * (1 - mean)


def score_held_out_year(tree: Any) -> tuple[float, float]:
    """Return the predictive mean's mean absolute error, and the fraction of states inside their 90% interval."""
    actual = tree["constant_data"]["share"].sel(year=HELD_OUT_YEAR).dropna("state")
    draws = tree["posterior_predictive"]["y"].sel(year=HELD_OUT_YEAR, state=actual.state)
    low, high = draws.quantile([0.05, 0.95], SAMPLE_DIMENSIONS).to_numpy()
    return float(abs(draws.mean(SAMPLE_DIMENSIONS) - actual).mean()), float(((low <= actual) & (actual <= high)).mean())
