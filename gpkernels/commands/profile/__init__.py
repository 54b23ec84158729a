"""`gpkernels profile`: a breakdown of a model's time and memory use."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, fields, replace
from pathlib import Path
from typing import Any, Self

from gpkernels.measure import machine, process
from gpkernels.measure.cell import Cell
from gpkernels.measure.record import Record
from gpkernels.measure.run import run
from gpkernels.measure.workloads import Density

DEFAULT_CHAIN_COUNTS = {"cpu": (1, 4, 16), "gpu": (1, 4, 64, 512, 4096)}


@dataclass(frozen=True, kw_only=True)
class Profile:
    """The measurements of one `profile` run. The field names are JSON keys that other commits read."""

    record: Record
    """A fit, with the profiler off."""
    chains_at_once: int
    """The number of chains that the fit vectorises, or 1 if they run sequentially."""
    gradient_seconds: float
    """The time for the gradients of `chains_at_once` chains, with the profiler off."""
    parts: dict[str, float]
    """Seconds per gradient by part of the model, in descending order."""
    operations: dict[str, float]
    """Seconds per gradient by operation, in descending order."""
    sweep: dict[str, float | None]
    """By the number of vectorised chains, the seconds for all their gradients; None where memory ran out."""

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> Self:
        """Invert `to_dict`, ignoring unknown keys in `stored`."""
        values = {field.name: stored[field.name] for field in fields(cls)}
        values["record"] = Record.from_dict(stored["record"])
        return cls(**values)

    def to_dict(self) -> dict[str, Any]:
        """Return the object that `profile --json` prints."""
        return {"schema": 1, "phases": self.phases, "overhead_seconds": self.overhead_seconds} | asdict(self)

    @property
    def phases(self) -> dict[str, float]:
        """The seconds of each phase of the fit that the sampler reports."""
        record = self.record
        phases = {"automatic whitening": record.setup_seconds, "trace": record.trace_seconds}
        phases["compile"] = (record.compile_seconds or 0) - (record.trace_seconds or 0)
        if record.sampling_seconds is None:
            preparation_seconds = (record.setup_seconds or 0) + (record.compile_seconds or 0)
            phases["warm-up, sampling and transfer"] = (record.wall_seconds or 0) - preparation_seconds
        phases["warm-up"] = record.warmup_seconds
        phases["sampling"] = record.sampling_seconds
        phases["transfer"] = record.transfer_seconds
        return {name: seconds for name, seconds in phases.items() if seconds is not None}

    @property
    def overhead_seconds(self) -> float | None:
        """The time that the sampler adds to each gradient of each chain, or None if it reports no sampling time."""
        step_seconds = self.record.seconds_per_gradient
        return None if step_seconds is None else max(0.0, step_seconds - self.gradient_seconds / self.chains_at_once)


def run_profile(
    cell: Cell,
    trace_path: Path,
    chain_counts: Sequence[int] = (),
    log_progress: Callable[[str], None] = lambda _: None,
) -> Profile:
    """Fit `cell`, trace its gradient to `trace_path`, and time that gradient for each of `chain_counts`.

    On a CPU everything runs on one core, where operations do not overlap and so their times add up.

    Raises:
        WorkerError: The fit or the trace failed.
    """
    cell = replace(cell, chain_method="in-turn" if cell.device == "cpu" else "vectorised")
    densities = [Density.from_cell(cell, chains) for chains in chain_counts or DEFAULT_CHAIN_COUNTS[cell.device]]
    with machine.restrict_to_one_cpu(cell.device == "cpu"):
        settings = process.build_worker_environment(cell.device, cell.dtype)
        if cell.device == "gpu":  # a trace cannot distinguish the operations inside a CUDA graph
            settings["XLA_FLAGS"] += " --xla_gpu_enable_command_buffer="
        log_progress("Fitting")
        record = run(cell)
        if record.status == "failed":
            raise process.WorkerError(record.reason)
        chains_at_once = cell.chains if record.chain_method == "vectorised" else 1
        log_progress("Tracing the gradient, and sweeping the number of chains")
        arguments = Density.from_cell(cell, chains_at_once), densities, trace_path.resolve()
        timings = process.call_in_subprocess(
            "gpkernels.commands.profile.gradient:profile_gradient", *arguments, settings=settings, timeout=cell.timeout
        )
    return Profile(record=record, chains_at_once=chains_at_once, **timings)
