"""The options and output of `gpkernels gate`."""

import signal
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from gpkernels.cli.options import Card, CompileOnly, Device, Dtype, Patterns, resolve_card
from gpkernels.cli.progress import log_progress
from gpkernels.errors import UsageError


def command(
    base: Annotated[str, Argument(help="The revision to compare against.")],
    head: Annotated[str | None, Argument(help="The revision to check. [default: the working tree]")] = None,
    bench: Patterns = None,
    base_with: Annotated[
        list[str] | None, Option(metavar="REQUIREMENT", help="Override a pinned version in the base. Repeatable.")
    ] = None,
    head_with: Annotated[
        list[str] | None, Option(metavar="REQUIREMENT", help="Override a pinned version in the head. Repeatable.")
    ] = None,
    device: Device = "cpu",
    dtype: Dtype = "float64",
    compile_only: CompileOnly = False,
    card: Card = None,
    as_json: Annotated[bool, Option("--json", help="Print one JSON object.")] = False,
    markdown: Annotated[bool, Option("--markdown", help="Print Markdown, for a pull request.")] = False,
) -> None:
    """Check a change for regressions in time, compile time, sampling efficiency and status.

    Exits with 1 for a regression, and with 2 if a benchmark could not be measured or its samples are too noisy.
    """
    from gpkernels._io.git import Repository
    from gpkernels.commands import gate
    from gpkernels.output import tables

    if as_json and markdown:
        raise UsageError("--json and --markdown are mutually exclusive, got both")
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that a cancelled CI job also cleans up
    result = gate.run_gate(
        Repository.discover(Path.cwd()),
        base,
        head,
        patterns=bench or [],
        base_with=base_with or [],
        head_with=head_with or [],
        device=device,
        dtype=dtype,
        card=resolve_card(compile_only, card, device),
        log_progress=log_progress,
    )
    if as_json or markdown:
        print(result.to_json() if as_json else result.to_markdown())
    else:
        tables.print_renderables(*result.to_terminal())
    raise Exit(result.exit_code)
