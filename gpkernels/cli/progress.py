"""Progress output on stderr: log lines, and a spinner if stderr is a terminal."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

INTERRUPTED_EXIT_CODE = 130  # the exit code for SIGINT, by shell convention


def log_progress(line: str) -> None:
    """Print `line` to stderr, which keeps stdout for results."""
    print(line, file=sys.stderr, flush=True)


@contextmanager
def show_spinner(label: str) -> Iterator[Callable[[str], None]]:
    """Show a spinner with `label` and the elapsed time, and yield a function that restarts it with a new label."""
    from rich.console import Console
    from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

    console = Console(stderr=True)
    columns = SpinnerColumn(), TextColumn("{task.description}", markup=False), TimeElapsedColumn()
    # One refresh per second, because rendering competes for the CPU cores that are being timed.
    with Progress(
        *columns,
        console=console,
        transient=True,
        redirect_stdout=False,
        refresh_per_second=1,
        disable=not console.is_terminal,
    ) as progress:
        task = progress.add_task(label)
        yield lambda label: progress.reset(task, description=label)
