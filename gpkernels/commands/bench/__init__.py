"""`gpkernels bench`: planning and running a set of fits, and checking their posteriors against each other."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import combinations, product
from pathlib import Path
from typing import Any

from gpkernels import models, samplers
from gpkernels._io.files import write_text_atomically
from gpkernels.analysis.ranking import get_posterior_key
from gpkernels.commands.bench.arguments import parse_argument_sweep
from gpkernels.commands.bench.executors import Executor, ProgressCallback
from gpkernels.errors import UsageError
from gpkernels.measure.cell import Cell
from gpkernels.measure.record import Record
from gpkernels.measure.run import FitResult

MAX_CELLS = 10_000


def plan_cells(
    base_cells: Sequence[Cell],
    *,
    forms: Sequence[str],
    sampler_names: Sequence[str],
    devices: Sequence[str],
    dtypes: Sequence[str],
    assignments: Sequence[str],
    repeat: int,
) -> list[Cell]:
    """Expand each of `base_cells` into all combinations of the swept options, in execution order.

    Samplers vary faster than seeds, so that a drift in the machine's speed favours no sampler.

    Args:
        base_cells: One for each model, with the options that are not swept.
        forms: The forms of each model. Empty selects the default, as for `devices` and `dtypes`.
        sampler_names: Empty selects the standard NUTS samplers.
        devices: Each is "cpu" or "gpu".
        dtypes: Each is "float64" or "float32".
        assignments: The values of `--arg`.
        repeat: The number of consecutive seeds, starting at the base configuration's seed.
    """
    argument_sets = parse_argument_sweep(assignments)
    if not 1 <= (count := repeat * len(argument_sets)) <= MAX_CELLS:
        raise UsageError(f"--repeat times the combinations of --arg must be from 1 to {MAX_CELLS:,}, got {count:,}")
    sampler_names = sampler_names or [name for name, entry in samplers.SAMPLERS.items() if entry.is_standard_nuts]
    cells = []
    for base in base_cells:
        model_forms = forms or [base.form]
        if not models.is_builtin(base.model) and {"tuned", "plain"} <= set(model_forms):
            raise UsageError(
                f"--form tuned and --form plain both run {base.model_name} as written: use --form plain --form auto"
            )
        axes = model_forms, sampler_names, devices or [base.device], dtypes or [base.dtype]
        seeds = range(base.seed, base.seed + repeat)
        for args, seed, form, sampler, device, dtype in product(argument_sets, seeds, *map(dict.fromkeys, axes)):
            cells.append(replace(base, args=args, seed=seed, form=form, sampler=sampler, device=device, dtype=dtype))
    return cells


@dataclass
class BenchRun:
    """The configurations of one `bench` run, and the results so far by their index in `cells`."""

    cells: list[Cell]
    save_reference: bool = False
    finished: dict[int, FitResult] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not self.save_reference:
            return
        posterior_by_path = {}
        for cell in self.cells:
            path = _get_reference_path(cell)
            if path.exists():
                raise UsageError(f"{path} exists: delete it to save a new reference")
            if posterior_by_path.setdefault(path, (cell.model, cell.args)) != (cell.model, cell.args):
                raise UsageError(f"{path} can hold the reference of one model and one set of arguments, got several")

    @property
    def results(self) -> list[tuple[Cell, FitResult]]:
        """Each finished configuration with its result, in the order of `cells`."""
        return [(self.cells[index], self.finished[index]) for index in sorted(self.finished)]

    @property
    def records(self) -> list[Record]:
        """The records of the finished fits, in the order of `cells`."""
        return [result.record for _, result in self.results]

    def run(self, executor: Executor, show_progress: ProgressCallback) -> Iterator[tuple[int, Record]]:
        """Run the fits on `executor`, and yield the index and record of each in order of completion."""
        if self.save_reference:
            cells, moments = [replace(cell, reference=None) for cell in self.cells], "always"
        else:
            has_several_samplers = len({cell.sampler for cell in self.cells}) > 1
            cells, moments = self.cells, "unreferenced" if has_several_samplers else "never"
        for index, result in executor.run(cells, moments, show_progress):
            self.finished[index] = result
            yield index, result.record

    def find_disagreements(self) -> dict[Any, str]:
        """Describe the largest difference for each posterior without a reference on which two samplers disagree."""
        fits = [(result.record, result.moments) for _, result in self.results if result.moments]
        if len(fits) < 2:
            return {}
        from gpkernels.measure.fit import reference

        parsed_fits = [(record, reference.from_csv(text)) for record, text in fits]
        largest_errors: dict[Any, float] = {}
        messages: dict[Any, str] = {}
        for (first, first_moments), (second, second_moments) in combinations(parsed_fits, 2):
            key = get_posterior_key(first)
            if key != get_posterior_key(second) or first.sampler == second.sampler:
                continue
            difference = reference.find_largest_difference(first_moments, second_moments)
            if difference.standard_errors > largest_errors.get(key, reference.MAX_STANDARD_ERRORS):
                largest_errors[key] = difference.standard_errors
                messages[key] = f"{first.sampler} and {second.sampler} disagree: {difference} apart, so one is wrong"
        return messages

    def save_references(self) -> Iterator[Path]:
        """For each posterior, write the moments of the `ok` fit with the largest ESS, and yield the file's path.

        Raises:
            UsageError: A posterior has no `ok` fit, or samplers disagree on it. The others are saved first.
        """
        disagreements, unsaved_paths = self.find_disagreements(), []
        for path in dict.fromkeys(map(_get_reference_path, self.cells)):
            fits = [result for cell, result in self.results if result.moments and _get_reference_path(cell) == path]
            best = max(fits, key=lambda result: result.record.ess_bulk or 0, default=None)
            if best is None or best.moments is None or get_posterior_key(best.record) in disagreements:
                unsaved_paths.append(path)
                continue
            write_text_atomically(path, best.moments)
            yield path
        if unsaved_paths:
            raise UsageError(f"{unsaved_paths[0]} is not saved: that requires an ok fit, and samplers that agree")


def _get_reference_path(cell: Cell) -> Path:
    path = cell.reference or cell.default_reference_path
    if path is None:
        raise UsageError(f"--save-reference requires --reference FILE for the built-in model {cell.model_name!r}")
    return Path(path)


def get_exit_code(records: Sequence[Record], has_disagreement: bool = False) -> int:
    """Return 2 if any of `records` failed, 1 if any is wrong or `has_disagreement` is set, and 0 otherwise."""
    statuses = {record.status for record in records}
    if "failed" in statuses:
        return 2
    return 1 if "wrong" in statuses or has_disagreement else 0
