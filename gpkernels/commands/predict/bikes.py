"""Predictions of the bikes case study."""

import xarray

from gpkernels.commands.fit import bikes, checks
from gpkernels.commands.predict import output
from gpkernels.models.bikes import rentals
from gpkernels.output import pages


def save_predictions(request: output.Request, tree: xarray.DataTree) -> list[str]:
    """Write the rentals that the saved fit `tree` predicts for `request`, and return notes for the user."""
    rows = rentals.read_covariates(request.rows)
    step, notes = output.plan_thinning({"nu": tree["posterior"]["nu"].to_numpy()}, 2 * len(rows))
    posterior = tree["posterior"].to_dataset().drop_vars("mean").isel(draw=slice(None, None, step)).load()
    thinned = xarray.DataTree.from_dict({"posterior": posterior, "constant_data": tree["constant_data"].load()})
    draws = bikes.predict_rentals(thinned, rows, request.seed).assign_coords(chain=posterior.chain, draw=posterior.draw)
    covariates = xarray.Dataset({name: ("date", column) for name, column in rows.items()}, {"date": draws.date})
    saved = xarray.DataTree.from_dict({"predictions": draws, "predictions_constant_data": covariates})
    with pages.use_plot_style():
        figure = checks.plot_curve("date", draws.date.values, "rentals", draws["count"].values, draws["mean"].values)
        output.write_predictions(request, saved, figure, notes)
    return notes
