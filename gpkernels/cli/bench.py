"""`gpkernels bench`"""

import sys
from typing import Annotated

from typer import Argument, Exit, Option

from gpkernels.cli.options import ArgumentSweep, FitOptions, add_fit_options
from gpkernels.cli.progress import INTERRUPTED_EXIT_CODE, log_progress, show_spinner
from gpkernels.measure.cell import Cell


@add_fit_options()
def command(
    models: Annotated[list[str], Argument(metavar="MODEL...", help="A model's name, or path/to/file.py:function.")],
    *,
    sampler: Annotated[list[str] | None, Option(help="Repeatable. [default: numpyro, blackjax and pymc]")] = None,
    form: Annotated[list[str] | None, Option(help="tuned, plain or auto. Repeatable. [default: tuned]")] = None,
    device: Annotated[list[str] | None, Option(help="cpu or gpu. Repeatable. [default: cpu]")] = None,
    dtype: Annotated[list[str] | None, Option(help="float64 or float32. Repeatable. [default: float64]")] = None,
    arg: ArgumentSweep = None,
    options: FitOptions,
    repeat: Annotated[int, Option(help="Run this many seeds, and report intervals.")] = 1,
    save_reference: Annotated[bool, Option("--save-reference", help="Save this run as the reference.")] = False,
    scheduler: Annotated[str | None, Option(metavar="ADDRESS", help="Run the fits on a Dask cluster.")] = None,
    as_json: Annotated[bool, Option("--json", help="Print each fit's record as one line of JSON.")] = False,
) -> None:
    """Measure fits, and print a table.

    Exits 1 if a fit is wrong or samplers disagree, and 2 if a fit failed or the input is invalid.
    """
    from gpkernels.commands import bench
    from gpkernels.commands.bench import executors
    from gpkernels.output import tables

    cells = bench.plan_cells(
        [options.build_cell(model) for model in dict.fromkeys(models)],
        forms=form or [],
        sampler_names=sampler or [],
        devices=device or [],
        dtypes=dtype or [],
        assignments=arg or [],
        repeat=repeat,
    )
    bench_run = bench.BenchRun(cells, save_reference)
    labels = [f"[{number}/{len(cells)}] {_describe_cell(cell)}" for number, cell in enumerate(cells, 1)]
    executor = executors.DaskExecutor(scheduler) if scheduler else executors.LocalExecutor()
    try:
        for index, record in bench_run.run(executor, lambda index: show_spinner(labels[index])):
            duration = f" in {record.wall_seconds:.1f} s" if record.wall_seconds else ""
            log_progress(f"{labels[index]}: {record.status}{duration}")
            if as_json:
                print(record.to_json(), flush=True)
    except KeyboardInterrupt:
        raise Exit(INTERRUPTED_EXIT_CODE) from None
    finally:  # the finished fits are shown even after an interrupt or an error
        disagreements = bench_run.find_disagreements()
        if as_json:
            sys.stderr.writelines(f"{message}\n" for message in disagreements.values())
        else:
            tables.print_renderables(*tables.render_fits(bench_run.records, disagreements))
    if "auto" not in (form or []) and any(cell.form_name == "own" for cell in cells):
        log_progress("Next: add --form plain --form auto to compare this with the same model, whitened automatically.")
    if save_reference:
        for path in bench_run.save_references():
            log_progress(f"Saved {path}")
    raise Exit(bench.get_exit_code(bench_run.records, bool(disagreements)))


def _describe_cell(cell: Cell) -> str:
    arguments = (f"{name}={value}" for name, value in cell.args.items())
    words = cell.model_name, *arguments, cell.form_name, cell.sampler, cell.device, cell.dtype, f"seed {cell.seed}"
    return " ".join(word for word in words if word != "own")
