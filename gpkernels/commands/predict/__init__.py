"""`gpkernels predict`: posterior predictive draws at new inputs, from a saved fit."""

from __future__ import annotations

import shutil
import tempfile
import warnings
from pathlib import Path
from typing import TYPE_CHECKING

from gpkernels._io.files import atomic_write
from gpkernels.errors import UsageError
from gpkernels.targets.spec import File, ModelName

if TYPE_CHECKING:
    import xarray

PREDICTIONS_FILE, PLOT_FILE = "predictions.nc", "predictions.png"
_MAX_SEED = 2**31 - 1


def predict(
    fitted: File,
    rows: File,
    out: File | None = None,
    *,
    model: ModelName | None = None,
    seed: int = 0,
    overwrite: bool = False,
) -> xarray.Dataset:
    """Draw from the posterior predictive distribution at new inputs.

    A user's model is imported again, in a new process. A `UserWarning` reports that its file has changed since the fit,
    or that the draws were thinned to 50 million values.

    Args:
        fitted: The output directory of `fit`, or the path of its `fit.nc`.
        rows: A CSV or `.npz` file with the model's covariates, named like its parameters or its `pm.Data`. For `bikes`
            the columns are `dteday`, `holiday`, `workingday`, `weathersit`, `temp`, `hum` and `windspeed`, and for
            the election models they are `state` and `year`.
        out: A directory in which to save `predictions.nc` and `predictions.png`, or None.
        model: The fitted model, if its file has moved or it was defined in a notebook, a function or the main script.
        seed: The random seed.
        overwrite: Whether earlier predictions in `out` may be replaced.

    Returns:
        Draws with the dimensions (chain, draw, row, ...): each observed variable, its mean as `<name>_mean`, and each
            deterministic that has a value per row. For `bikes` they are `mean` and `count` in rentals, by `date`.

    Raises:
        UsageError: `fitted` is not a saved fit, `rows` is malformed, `out` holds earlier predictions, or the fit does
            not determine the model at `rows`, as when the model standardizes its inputs.
    """
    from gpkernels.commands.predict import dispatch, output

    if not 0 <= seed <= _MAX_SEED:
        raise UsageError(f"seed must be an integer from 0 to {_MAX_SEED:,}, got {seed!r}")
    if out is not None and Path(out).is_file():
        raise UsageError(f"{out} is a file: --out takes a directory")
    for name in () if out is None or overwrite else (PREDICTIONS_FILE, PLOT_FILE):
        if (path := Path(out or ".", name)).exists():
            raise UsageError(f"{path} exists: choose another directory, or pass --overwrite")
    with tempfile.TemporaryDirectory(prefix="gpkernels-") as directory:
        paths = Path(directory, PREDICTIONS_FILE), Path(directory, PLOT_FILE)
        request = output.Request(Path(fitted).resolve(), Path(rows).resolve(), seed, *paths)
        for note in dispatch.save_predictions(request, model):
            warnings.warn(note, stacklevel=2)
        if out is not None:
            for path in paths:
                with atomic_write(Path(out, path.name)) as destination:
                    shutil.copyfile(path, destination)
        return output.read_predictions(request)
