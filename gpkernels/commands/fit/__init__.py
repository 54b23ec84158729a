"""`gpkernels fit`: run a fit and save its draws, summary, plots and HTML page."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from gpkernels.commands.fit.directory import FIT_FILE, replace_fit
from gpkernels.errors import require_choice
from gpkernels.measure import process, run
from gpkernels.measure.cell import Cell
from gpkernels.measure.record import Record
from gpkernels.targets.spec import File

if TYPE_CHECKING:
    import xarray


def fit(cell: Cell, out: File, *, overwrite: bool = False) -> Record:
    """Run a fit in a new process, and save its draws, summary, plots and HTML page.

    A fit whose status is not "ok" is saved too. The draws are written first, so they survive an error in the
    diagnostics, the predictions or the plots.

    Args:
        cell: The benchmark configuration: the model, the sampler and their options.
        out: The output directory, which is created if it does not exist.
        overwrite: Whether `out` may be non-empty. An earlier fit's files are replaced; other files are kept.

    Returns:
        The fit's record. If the worker process failed, its `status` is "failed" and its `reason` gives the cause.

    Raises:
        UsageError: `out` is a file, another fit is writing to it, or it is not empty and `overwrite` is False; or
            the model or its data is invalid.
    """
    with replace_fit(Path(out).resolve(), overwrite=overwrite) as staging_directory:
        try:
            return run.call_for_cell("gpkernels.commands.fit.worker:save_fit", cell, staging_directory)
        except process.WorkerError as error:
            draws_note = f"; the draws are in {Path(out, FIT_FILE)}" if (staging_directory / FIT_FILE).exists() else ""
            return run.build_failed_record(cell, process.WorkerError(f"{error}{draws_note}"))


def read_fit(fitted: File, group: str = "posterior") -> dict[str, xarray.DataArray]:
    """Read one group of a saved fit.

    Args:
        fitted: The output directory of `fit`, or the path of its `fit.nc`.
        group: The name of an ArviZ group, such as "posterior", "prior" or "observed_data".

    Returns:
        The group's variables, keyed by their names in the model, even where the file stores an escaped name. Draws
        have the dimensions (chain, draw, ...).

    Raises:
        UsageError: `fitted` is not a saved fit, or has no group named `group`.
    """
    from gpkernels.commands.fit import storage

    with storage.open_tree(fitted) as tree:
        require_choice("group", group, tree.children)
        return storage.get_variables(tree[group].load())
