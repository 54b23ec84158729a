"""`gpkernels compare`"""

import json
from pathlib import Path
from typing import Annotated

from typer import Argument, Option


def command(
    fits: Annotated[list[Path], Argument(metavar="FIT_DIR...", help="Two or more output directories of `fit`.")],
    as_json: Annotated[bool, Option("--json", help="Print each row as one line of JSON.")] = False,
) -> None:
    """Rank saved fits of the same observations by leave-one-out cross-validation."""
    from gpkernels.commands.compare import compare
    from gpkernels.output import tables

    ranking = compare(*fits)
    rows = ranking.astype(object).where(ranking.notna(), None).to_dict("records")
    if as_json:
        print(*map(json.dumps, rows), sep="\n")
    else:
        tables.print_renderables(*tables.render_loo_ranking(rows))
