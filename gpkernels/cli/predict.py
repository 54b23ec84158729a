"""`gpkernels predict`"""

import warnings
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from gpkernels.cli.options import OutputDirectory
from gpkernels.cli.progress import log_progress, show_spinner


def command(
    fitted: Annotated[Path, Argument(metavar="FIT_DIR", help="The output directory of `fit`.")],
    data: Annotated[Path, Option(metavar="FILE", help="The new inputs, as CSV columns or .npz arrays.")],
    out: OutputDirectory,
    model: Annotated[
        str | None, Option(metavar="FILE.py:FUNCTION", help="The fitted model, if its file has moved.")
    ] = None,
    seed: Annotated[int, Option(help="The random seed.")] = 0,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace earlier predictions.")] = False,
) -> None:
    """Predict at new inputs from a saved fit, and save the draws and a plot."""
    from gpkernels.commands.predict import PLOT_FILE, PREDICTIONS_FILE, predict

    with show_spinner(f"Predicting from {fitted}"), warnings.catch_warnings(record=True) as notices:
        predict(fitted, data, out, model=model, seed=seed, overwrite=overwrite)
    for notice in notices:
        log_progress(f"Note: {notice.message}.")
    log_progress(f"Open {out / PLOT_FILE}. The draws are in {out / PREDICTIONS_FILE}.")
