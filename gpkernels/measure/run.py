"""Measuring one fit in a fresh process."""

from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, NamedTuple

from gpkernels import samplers
from gpkernels.measure import machine, process
from gpkernels.measure.cell import Cell
from gpkernels.measure.machine.contention import ContentionMeter, describe_contention
from gpkernels.measure.record import Record

MAX_PARALLEL_CHAINS = 64  # each is a thread

# When an `ok` fit also returns its moments, which are slow to estimate. "unreferenced": only if it has no reference.
type MomentsPolicy = Literal["never", "unreferenced", "always"]


class FitResult(NamedTuple):
    """The record of a fit, with its moments if they were requested."""

    record: Record
    moments: str | None = None
    """The posterior's means and standard deviations, in the format of a reference file."""


def run(cell: Cell) -> Record:
    """Fit a benchmark configuration in a fresh process, and measure it.

    Args:
        cell: The model, the sampler and the settings of the fit.

    Returns:
        The fit's metrics and status. After a crash or a timeout, the status is `failed` and `reason` gives the cause.

    Raises:
        UsageError: The model, its data or its arguments are invalid, or the device is not available.
    """
    return measure_fit(cell).record


def measure_fit(cell: Cell, *, moments: MomentsPolicy = "never", working_directory: Path | None = None) -> FitResult:
    """Fit `cell` as `run` does, in `working_directory`, and also estimate the moments if `moments` requires it."""
    meter = ContentionMeter()
    try:
        record, moments_csv = call_for_cell(
            "gpkernels.measure.fit.sampling:run_fit", cell, moments, working_directory=working_directory
        )
    except process.WorkerError as failure:
        return FitResult(build_failed_record(cell, failure))
    contention = meter.measure()
    notes = [*record.notes, cause] if (cause := describe_contention(contention)) else record.notes
    return FitResult(replace(record, cpu_contention=contention, notes=notes), moments_csv)


def call_for_cell(function: str, cell: Cell, *arguments: Any, working_directory: Path | None = None) -> Any:
    """Return `function(cell, chain_method, *arguments)`, called in a fresh process that is configured for `cell`."""
    return process.call_in_subprocess(
        function,
        cell,
        choose_chain_method(cell),
        *arguments,
        settings=build_environment(cell),
        timeout=cell.timeout + (cell.budget if cell.until_ess else 0),
        working_directory=working_directory,
    )


def build_environment(cell: Cell) -> dict[str, str]:
    """Return the environment variables for the process that fits `cell`."""
    parallel_chains = cell.chains if choose_chain_method(cell) == "parallel" else 1
    # While each of XLA's threads is inside a chain's loop, the helper tasks of large matrix products stay queued,
    # each holding its buffers, until memory runs out. One extra thread drains the queue.
    threads = {"PJRT_NPROC": str(max(machine.get_cpu_count(), parallel_chains + 1))}
    return process.build_worker_environment(cell.device, cell.dtype, parallel_chains) | threads


def build_failed_record(cell: Cell, failure: process.WorkerError) -> Record:
    """Return a `failed` record for `cell`, with `failure` as its reason."""
    return Record.from_cell(cell, chain_method=None, status="failed", reason=str(failure), machine=machine.describe())


def choose_chain_method(cell: Cell) -> str:
    """Return the chain method that will run `cell`. Parallel chains need a device each: only a CPU emulates that."""
    if samplers.SAMPLERS[cell.sampler].is_ensemble:
        return "vectorised"
    can_parallelize = cell.device == "cpu" and cell.chains <= MAX_PARALLEL_CHAINS
    if cell.chain_method is not None:
        return "in-turn" if cell.chain_method == "parallel" and not can_parallelize else cell.chain_method
    if not can_parallelize:
        return "vectorised"
    return "parallel" if machine.get_cpu_count() > 1 else "in-turn"
