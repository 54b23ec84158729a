"""`gpkernels fit`"""

from pathlib import Path
from typing import Annotated

from typer import Exit, Option

from gpkernels.cli.options import FitOptions, Model, OutputDirectory, add_fit_options
from gpkernels.cli.progress import log_progress, show_spinner


@add_fit_options()
def command(
    model: Model,
    out: OutputDirectory,
    options: FitOptions,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace an earlier fit's files.")] = False,
    as_json: Annotated[bool, Option("--json", help="Print the fit's record.")] = False,
) -> None:
    """Fit a model, and save its draws, a summary, plots and an HTML page."""
    from gpkernels.commands import bench, fit
    from gpkernels.output import tables

    cell = options.build_cell(model)
    with show_spinner(f"Fitting and plotting {cell.model_name}"):
        record = fit.fit(cell, out, overwrite=overwrite)
    if as_json:
        print(record.to_json())
    else:
        tables.print_renderables(*tables.render_fits([record]))
    if record.status != "failed":
        log_progress(f"Open {Path(out, 'index.html')}. The draws are in {Path(out, fit.FIT_FILE)}.")
    raise Exit(bench.get_exit_code([record]))
