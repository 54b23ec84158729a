"""`gpkernels would-gpu-help`"""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

from typer import Exit, Option

from gpkernels.cli.options import ArgumentSweep, FitOptions, Model, add_fit_options
from gpkernels.cli.progress import log_progress, show_spinner
from gpkernels.measure.run import run


@add_fit_options(exclude={"device", "sampler", "chains", "draws", "until_ess"})
def command(
    model: Model,
    *,
    data: Annotated[
        list[Path] | None, Option(metavar="FILE", help="Your own data. Repeatable, smallest first.")
    ] = None,
    arg: ArgumentSweep = None,
    options: FitOptions,
    as_json: Annotated[bool, Option("--json", help="Print each fit's record as one line of JSON.")] = False,
) -> None:
    """Compare the time to an ESS of 1,000 on all CPU cores and on the GPU.

    To find the problem size at which the GPU becomes faster, list sizes in --arg or --data, smallest first.
    """
    from gpkernels.commands import bench, would_gpu_help
    from gpkernels.commands.bench.arguments import parse_argument_sweep
    from gpkernels.output import tables

    base_cell = options.build_cell(model)
    cells = [
        cell
        for file in data or [None]
        for args in parse_argument_sweep(arg or [])
        for cell in would_gpu_help.plan_cells(replace(base_cell, data=file, args=args))
    ]
    records = []
    try:
        for number, cell in enumerate(cells, 1):
            with show_spinner(label := f"[{number}/{len(cells)}] {cell.device} {cell.sampler}"):
                records.append(run(cell))
            log_progress(f"{label}: {records[-1].status}")
            if as_json:
                print(records[-1].to_json(), flush=True)
    finally:  # the finished fits are shown even after an interrupt or an error
        if records and as_json:
            log_progress(would_gpu_help.format_answer(records))
        elif records:
            tables.print_renderables(*would_gpu_help.render_comparison(records))
    raise Exit(bench.get_exit_code(records))
