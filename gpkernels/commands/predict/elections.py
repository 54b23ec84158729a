"""Predictions of the election case study: vote shares of the fitted states, in any year."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
import xarray
from scipy.special import expit

from gpkernels._io.csv_table import CsvTable
from gpkernels.commands.fit import storage
from gpkernels.commands.fit.elections import compute_beta_parameters
from gpkernels.commands.fit.replay import Arrays, thin_draws
from gpkernels.commands.predict import output
from gpkernels.errors import UsageError
from gpkernels.models.elections.common import JITTER
from gpkernels.output import pages

MAX_NEW_YEARS = 50
_MAX_PLOTTED_ROWS = 100


def save_predictions(request: output.Request, tree: xarray.DataTree) -> list[str]:
    """Write the shares that the saved fit `tree` predicts for `request`, and return notes for the user."""
    indexes = tree["posterior"].indexes
    states, fitted_years = indexes["state"], indexes["year"]
    table = CsvTable.read(request.rows, ["state", "year"])
    state_indices = states.str.casefold().get_indexer(pd.Index(table.parse_labels("state")).str.casefold())
    table.require_valid(state_indices >= 0, "state", "does not occur in the training data")
    row_years = table.parse_counts("year").astype(int)
    table.require_valid(row_years >= 100, "year", "has no century: write years with four digits")
    years = fitted_years.append(pd.Index(np.setdiff1d(row_years, fitted_years)))
    if (new_count := len(years) - len(fitted_years)) > MAX_NEW_YEARS:
        raise UsageError(f"the number of years that were not fitted must be <= {MAX_NEW_YEARS}, got {new_count:,}")

    posterior, rng = storage.read_arrays(tree, "posterior"), np.random.default_rng(request.seed)
    step, notes = output.plan_thinning(posterior, 2 * len(row_years))
    draws = {name: values.astype(float) for name, values in thin_draws(posterior, step).items()}
    regions = storage.read_arrays(tree, "constant_data")["region_of_state"]
    region_indices = indexes["region"].get_indexer(regions)
    mean = np.empty((*draws["mu"].shape, len(row_years)))
    for state_index, log_odds in _extend_log_odds(draws, region_indices, years.to_numpy(), rng):
        is_selected = state_indices == state_index
        mean[..., is_selected] = expit(log_odds[..., years.get_indexer(row_years[is_selected])])
    groups = {
        "predictions": {"mean": mean, "y": rng.beta(*compute_beta_parameters(mean, draws["nu"]))},
        "predictions_constant_data": {"state": states[state_indices].to_numpy(str), "year": row_years},
    }
    dims = {name: ["row"] for arrays in groups.values() for name in arrays}
    labels = [
        f"{states[index]} {year}" for index, year in zip(state_indices[:_MAX_PLOTTED_ROWS], row_years, strict=False)
    ]
    with pages.use_plot_style():
        figure = _plot_shares(labels, groups["predictions"]["y"][..., :_MAX_PLOTTED_ROWS])
        output.write_predictions(request, storage.build_tree(groups, dims, {}, {"predictions": step}), figure, notes)
    return notes


def _extend_log_odds(
    draws: Arrays, region_indices: np.ndarray, years: np.ndarray, rng: np.random.Generator
) -> Iterator[tuple[int, np.ndarray]]:
    """Yield each state's index and draws of its log odds in `years`, which start with the fitted years."""
    fitted_count = draws["mean"].shape[-1]
    noise_shape = *draws["mu"].shape, len(years) - fitted_count

    def compute_gram(variance: np.ndarray, lengthscale: np.ndarray) -> np.ndarray:
        correlation = np.exp(-0.5 * ((years[:, None] - years) / lengthscale[..., None, None]) ** 2)
        return variance[..., None, None] * correlation + JITTER * np.eye(len(years))

    def extend_effect(effect: np.ndarray, gram: np.ndarray, noise: np.ndarray) -> np.ndarray:
        """Append a draw of the GP in the new years, conditional on its values `effect` in the fitted years."""
        factor = np.linalg.cholesky(gram)
        whitened = np.linalg.solve(factor[..., :fitted_count, :fitted_count], effect[..., None])[..., 0]
        return np.matvec(factor, np.concatenate([whitened, noise], -1))

    is_coregional, pair_start = "var_region" in draws, 0
    if is_coregional:
        variances = [draws["var_region"]]
    else:
        variances = list(3 * draws["var_total"] * np.moveaxis(draws["var_share"], -1, 0))
    region_gram = compute_gram(variances[0], draws["ls_region"])
    for region in range(draws["region_effect"].shape[2]):
        members = np.flatnonzero(region_indices == region)
        effect = extend_effect(draws["region_effect"][:, :, region], region_gram, rng.standard_normal(noise_shape))
        noise = rng.standard_normal((*noise_shape, len(members)))
        if is_coregional:  # the covariance is separable, so the states' innovations have the states' covariance
            rows, columns = np.tril_indices(len(members), -1)
            correlation = np.tile(np.eye(len(members)), (*draws["mu"].shape, 1, 1))
            correlation[..., rows, columns] = draws["corr"][..., pair_start : (pair_start := pair_start + len(rows))]
            noise = noise @ np.linalg.cholesky(correlation).mT * np.sqrt(draws["var_state"][..., None, members])
        for position, state in enumerate(members):
            if is_coregional:
                gram = compute_gram(np.ones(()), draws["ls_within"][..., region])
            else:
                gram = compute_gram(variances[1], draws["ls_state"])
                gram += compute_gram(variances[2], draws["ls_own"][..., state])
            state_effect = extend_effect(draws["state_effect"][:, :, state], gram, noise[..., position])
            yield int(state), draws["mu"][..., None] + effect + state_effect


def _plot_shares(labels: list[str], shares: np.ndarray) -> pages.Figure:
    figure, (axes,) = pages.create_panels(1, 1, 1 + 0.16 * len(labels))
    low, median, high = np.quantile(100 * shares, [0.05, 0.5, 0.95], (0, 1))
    positions = np.arange(len(labels))
    axes.hlines(positions, low, high, color=pages.BLUE, alpha=0.5, label="90% interval")
    axes.plot(median, positions, ".", color=pages.BLUE, label="median")
    axes.set_yticks(positions, labels)
    axes.set(xlabel="Democratic share, %", ylim=(len(labels), -1))
    return figure
