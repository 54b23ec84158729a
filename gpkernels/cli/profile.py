"""`gpkernels profile`"""

import json
from pathlib import Path
from typing import Annotated

from typer import Exit, Option

from gpkernels.cli.options import Card, CompileOnly, FitOptions, Model, add_fit_options, resolve_card
from gpkernels.cli.progress import log_progress, show_spinner
from gpkernels.errors import UsageError
from gpkernels.measure.cell import Cell

_DEFAULT_TRACE = Path("gpkernels-trace.json.gz")
_RUNTIME_OPTIONS = "until_ess", "budget", "timeout", "report", "reference"  # --compile-only cannot apply these


@add_fit_options(exclude={"chain_method"})
def command(
    model: Model,
    options: FitOptions,
    sweep: Annotated[str, Option(metavar="N,...", help="Numbers of vectorised chains. [default: by device]")] = "",
    trace: Annotated[Path, Option(metavar="FILE", help="Where to write the trace for Perfetto.")] = _DEFAULT_TRACE,
    against: Annotated[str | None, Option(metavar="REF", help="Show what changed since this commit.")] = None,
    compile_only: CompileOnly = False,
    card: Card = None,
    as_json: Annotated[bool, Option("--json", help="Print one JSON object.")] = False,
) -> None:
    """Break down a model's time and memory use."""
    from gpkernels.commands import bench, profile
    from gpkernels.commands.profile import revision, summary
    from gpkernels.output import tables

    chain_counts = _parse_chain_counts(sweep)
    cell = options.build_cell(model)
    if card := resolve_card(compile_only, card, cell.device):
        if sweep or against or trace != _DEFAULT_TRACE:
            raise UsageError("--compile-only takes no --sweep, --trace or --against: use --chains, or gate to compare")
        for name in _RUNTIME_OPTIONS:
            if getattr(cell, name) != getattr(Cell, name):
                raise UsageError(f"--compile-only runs no fit, so it takes no --{name.replace('_', '-')}")
        _print_counts(cell, card, as_json)
        return
    base = None if against is None else revision.profile_commit(against, cell, log_progress)
    head = profile.run_profile(cell, trace, chain_counts, log_progress)
    log_progress(f"Open {trace} at ui.perfetto.dev.")
    if as_json:
        print(json.dumps(head.to_dict() | {"against": base.to_dict() if base else None}))
    else:
        changes = summary.render_changes(base, head, str(against)) if base else ()
        tables.print_renderables(*summary.render_profile(head), *changes)
        tables.print_renderables("", summary.describe_bottleneck(head))
    raise Exit(bench.get_exit_code([head.record]))


def _parse_chain_counts(sweep: str) -> list[int]:
    counts = [count.strip() for count in sweep.split(",")] if sweep else []
    if not all(count.isdecimal() for count in counts):
        raise UsageError(f"--sweep must be comma-separated integers, got {sweep!r}")
    return [int(count) for count in counts]


def _print_counts(cell: Cell, card: str, as_json: bool) -> None:
    from gpkernels.commands.profile.counts import CountProfile
    from gpkernels.output import tables

    with show_spinner(f"Compiling for {card}"):
        count_profile = CountProfile.from_cell(cell, card)
    if as_json:
        print(count_profile.to_json())
    else:
        tables.print_renderables(*count_profile.to_terminal())
