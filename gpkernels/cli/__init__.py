"""The command line: each module parses options, calls `gpkernels.commands` and prints the result.

Commands import their dependencies when they run, so that `--help` imports no JAX.
"""

import sys
from typing import Annotated

import typer

from gpkernels import __version__
from gpkernels.cli import bench, compare, cores, fit, gate, init, list, predict, profile, report, track, would_gpu_help
from gpkernels.errors import UsageError
from gpkernels.measure.process import WorkerError

app = typer.Typer(
    help="Benchmark Gaussian-process models on JAX.", add_completion=False, rich_markup_mode=None, no_args_is_help=True
)
app.command("list")(list.command)
app.command("bench")(bench.command)
app.command("track")(track.command)
app.command("gate")(gate.command)
app.command("init")(init.command)
app.command("profile")(profile.command)
app.command("would-gpu-help")(would_gpu_help.command)
app.command("fit")(fit.command)
app.command("predict")(predict.command)
app.command("compare")(compare.command)
app.command("report")(report.command)
app.command("cores")(cores.command)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print(f"gpkernels {__version__}")
        raise typer.Exit


@app.callback()
def _declare_global_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version and exit.")
    ] = False,
) -> None:
    pass


def main() -> None:
    """Run the command in `sys.argv`. A usage, worker or OS error prints one line to stderr and exits 2."""
    try:
        sys.exit(typer.main.get_command(app).main(prog_name="gpkernels", standalone_mode=False))
    except typer.TyperException as error:
        message = getattr(error, "format_message", error.__str__)()
    except (UsageError, WorkerError, OSError) as error:
        message = str(error)
    is_help_text = "\nCommands:" in message  # Typer raises the help as an error when there are no arguments
    print(message if is_help_text else f"gpkernels: {message}", file=sys.stderr)
    sys.exit(2)
