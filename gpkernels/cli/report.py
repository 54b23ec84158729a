"""`gpkernels report`"""

from pathlib import Path
from typing import Annotated

from typer import Argument

from gpkernels.cli.options import OutputDirectory


def command(
    out: OutputDirectory,
    sources: Annotated[
        list[Path] | None, Argument(metavar="[PATH]...", help="asv results or --json output. [default: .asv]")
    ] = None,
) -> None:
    """Write the results as one HTML page that opens offline."""
    from gpkernels.commands import report

    print(report.write_report(sources or [Path(".asv")], out))
