"""The request of a prediction, and its files."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import xarray
from matplotlib.figure import Figure

from gpkernels.commands.fit import storage
from gpkernels.commands.fit.replay import MAX_VALUE_COUNT, Arrays, choose_draw_step, count_draws
from gpkernels.errors import UsageError
from gpkernels.output import pages


class Request(NamedTuple):
    """The arguments of `predict`, and the files to write. Every path is absolute."""

    fitted: Path
    rows: Path
    seed: int
    predictions_path: Path
    plot_path: Path


def plan_thinning(posterior: Arrays, values_per_draw: int) -> tuple[int, list[str]]:
    """Return the thinning step that keeps the predictions within `MAX_VALUE_COUNT`, and a note if it exceeds 1."""
    if values_per_draw * count_draws(posterior)[0] > MAX_VALUE_COUNT:
        raise UsageError(f"one draw per chain exceeds the limit of {MAX_VALUE_COUNT:,} values: split the rows")
    step = choose_draw_step(posterior, values_per_draw)
    note = f"the predictions use one draw in {step:,}, to stay within {MAX_VALUE_COUNT:,} values"
    return step, [note] if step > 1 else []


def write_predictions(request: Request, tree: xarray.DataTree, figure: Figure, notes: Sequence[str]) -> None:
    """Write `tree`, with `notes` as an attribute, and `figure`. Call this inside `pages.use_plot_style`."""
    tree.attrs = {"gpkernels_schema": np.int64(storage.SCHEMA_VERSION), "notes": "\n".join(notes)}
    storage.write_tree(tree, request.predictions_path)
    pages.add_legend(figure)
    figure.savefig(request.plot_path)


def read_predictions(request: Request) -> xarray.Dataset:
    """Return the predictions that were written for `request`, under the model's own names."""
    dataset = xarray.load_dataset(request.predictions_path, group="predictions", engine="netcdf4")
    originals = {variable.name: name for name, variable in storage.get_variables(dataset).items()}
    return dataset.rename_vars({stored: name for stored, name in originals.items() if name not in dataset.coords})
