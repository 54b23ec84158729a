"""`gpkernels would-gpu-help`: the time to an ESS of 1,000, including compilation, on all CPU cores and on the GPU.

ESS per second would mislead here: thousands of chains raise it with far more draws than are needed.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from rich.console import RenderableType
from rich.text import Text

from gpkernels.analysis import ranking
from gpkernels.measure import machine, process
from gpkernels.measure.cell import Cell
from gpkernels.measure.record import Record
from gpkernels.measure.run import MAX_PARALLEL_CHAINS
from gpkernels.output import tables

TARGET_ESS = 1000
_MIN_SPEEDUP = 1.2  # the time of a single fit varies by about this factor


class DeviceComparison(NamedTuple):
    """Each device's fastest `ok` fit of one posterior, or None where it has no `ok` fit."""

    label: str
    cpu: Record | None
    gpu: Record | None

    @property
    def speedup(self) -> float | None:
        """The CPU's wall time divided by the GPU's, or None if either is missing."""
        seconds = [record.wall_seconds for record in (self.cpu, self.gpu) if record and record.wall_seconds]
        return seconds[0] / seconds[1] if len(seconds) == 2 else None


def plan_cells(cell: Cell) -> list[Cell]:
    """Return the variants of `cell` that use each device best.

    These are NUTS with a chain for each CPU core, and on the GPU both four chains of NUTS and many short chains of
    ChEES-HMC. The NUTS options of `cell` apply only to the first two.

    Raises:
        UsageError: There is no GPU. Its time is measured, never estimated.
    """
    process.build_worker_environment("gpu", cell.dtype)
    cpu_chains = min(max(4, machine.get_cpu_count()), MAX_PARALLEL_CHAINS)
    variants = (
        (replace(cell, device="cpu", sampler="numpyro"), cpu_chains),
        (replace(cell, device="gpu", sampler="numpyro"), 4),
        (replace(cell, device="gpu", sampler="blackjax-chees", dense_mass=False), 128),
    )
    return [
        replace(variant, chains=chains, draws=max(32, TARGET_ESS // chains), until_ess=TARGET_ESS)
        for variant, chains in variants
    ]


def compare_devices(records: Sequence[Record]) -> list[DeviceComparison]:
    """Return a comparison for each posterior in `records`, in order of first appearance."""

    def find_fastest(group: Sequence[Record], device: str) -> Record | None:
        ok_records = (record for record in group if record.device == device and record.status == "ok")
        return min(ok_records, key=lambda record: record.wall_seconds or 0, default=None)

    groups = ranking.group_records(records, ranking.get_posterior_key)
    return [
        DeviceComparison(group[0].title, find_fastest(group, "cpu"), find_fastest(group, "gpu")) for group in groups
    ]


def render_comparison(records: Sequence[Record]) -> Iterator[RenderableType]:
    """Yield a table of `records`, the reason for each fit that is not `ok`, and the conclusion."""
    number_columns = ["chains", f"s to ESS {TARGET_ESS:,}", "compile"]
    table = tables.create_table(["model", "device", "sampler", "status"], number_columns)
    for record in records:
        wall_seconds = record.wall_seconds if record.status == "ok" else None
        times = map(tables.format_number, (wall_seconds, record.compile_seconds))
        table.add_row(Text(record.title), record.device, record.sampler, record.status, f"{record.chains:,}", *times)
    yield table
    for record in records:
        if record.reason:
            yield Text(f"{record.title}, {record.sampler} on the {record.device.upper()}: {record.reason}")
    yield Text(format_answer(records))


def format_answer(records: Sequence[Record]) -> str:
    """State whether the GPU is faster on the last problem size in `records`, and where the crossover is."""
    host = records[0].machine
    setup = f"{host['gpu']} against {host['cores']} cores of {host['cpu']}, in {records[0].dtype}"
    speedups = [
        (comparison.label, speedup) for comparison in compare_devices(records) if (speedup := comparison.speedup)
    ]
    if not speedups:
        return f"{setup}: no answer, since no size has an ok fit on both."
    labels = [label for label, _ in speedups]
    label, speedup = speedups[-1]
    if speedup < _MIN_SPEEDUP:
        verdict = "no" if speedup < 1 / _MIN_SPEEDUP else "too close to call"
        return f"{setup}: {verdict}. On {label} the GPU takes {1 / speedup:.2f}× the CPU's time."
    answer = f"{setup}: yes. On {label} the GPU is {speedup:.2f}× as fast."
    if indices := [index for index, (_, ratio) in enumerate(speedups) if ratio < _MIN_SPEEDUP]:
        return f"{answer} It overtakes between {labels[indices[-1]]} and {labels[indices[-1] + 1]}."
    return f"{answer} It is already faster on {labels[0]}." if len(labels) > 1 else answer
