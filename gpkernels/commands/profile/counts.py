"""`gpkernels profile --compile-only`: what a model's gradient and its sampler would launch on a GPU."""

import json
from collections.abc import Callable, Iterator, Mapping
from dataclasses import asdict, dataclass
from typing import Self

from rich.console import RenderableType
from rich.table import Table
from rich.text import Text

from gpkernels.measure.cell import Cell
from gpkernels.measure.compile_only import Counts, compile_for_gpu
from gpkernels.measure.compile_only.cards import CARDS
from gpkernels.measure.workloads import Density
from gpkernels.output import tables


@dataclass(frozen=True)
class CountProfile:
    """The compiler's counts for each program of `cell`, on the GPU model `card`."""

    cell: Cell
    card: str
    programs: dict[str, Counts]

    @classmethod
    def from_cell(cls, cell: Cell, card: str) -> Self:
        """Compile the gradient and the sampler of `cell` for the GPU model `card`."""
        return cls(cell, card, compile_for_gpu(Density.from_cell(cell, cell.chains), cell, card=card))

    def to_json(self) -> str:
        """Return the object that `profile --compile-only --json` prints."""
        cell = self.cell
        header = {"schema": 1, "compile_only": True, "card": self.card, "model": cell.model_name}
        settings = {"form": cell.form_name, "sampler": cell.sampler, "dtype": cell.dtype, "chains": cell.chains}
        programs = {name: asdict(counts) for name, counts in self.programs.items()}
        return json.dumps(header | settings | {"programs": programs})

    def to_terminal(self) -> Iterator[RenderableType]:
        """Yield tables of the totals, the launches by part, the library calls and the loops."""
        cell = self.cell
        title = f"{cell.model_name}: {cell.form_name}, {cell.sampler}, {cell.dtype}, {cell.chains:,} vectorised chains"
        yield Text(title, style="bold")
        yield f"Counts from XLA's compiler for an {CARDS[self.card].name}. Nothing was run: they are not timings."
        yield from ("", self._build_table("count", _get_totals))
        yield from ("", self._build_table("launches by part", lambda counts: counts.parts))
        if any(counts.library_calls for counts in self.programs.values()):
            yield from ("", self._build_table("library calls", lambda counts: counts.library_calls))
        loops = tables.create_table(["loops", "runs on", "kept off the GPU by"], ["iterations", "launches in each"])
        for name, counts in self.programs.items():
            for loop in counts.loops:
                cause = Text(", ".join(loop.blocked_by))
                sizes = f"{loop.trip_count:,}" if loop.trip_count else "varies", f"{loop.launches:,}"
                loops.add_row("  " * loop.depth + name, "host" if loop.on_host else "GPU", cause, *sizes)
        yield from ("", loops, "")
        yield "A loop whose iterations vary counts once. A library call is one launch, but may start several kernels."
        seconds = (f"{name} {tables.format_number(counts.compile_seconds)} s" for name, counts in self.programs.items())
        yield f"This machine's CPU time to compile, without autotuning: {', '.join(seconds)}."

    def _build_table(self, heading: str, get_column: Callable[[Counts], Mapping[str, int]]) -> Table:
        table, columns = tables.create_table([heading], list(self.programs)), [*map(get_column, self.programs.values())]
        for name in dict.fromkeys(name for column in columns for name in column):
            table.add_row(Text(name), *(f"{column.get(name, 0):,}" for column in columns))
        return table


def _get_totals(counts: Counts) -> dict[str, int]:
    return {
        "launches": counts.launches,
        "  library calls among them": sum(counts.library_calls.values()),
        "memory copies": counts.copies,
        "loops on the host": len(counts.host_loops),
        "temporary bytes": counts.temporary_bytes,
    }
