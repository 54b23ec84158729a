"""`gpkernels cores`"""

import json
from typing import Annotated

from typer import Argument, Option

from gpkernels.cli.options import Device, Dtype
from gpkernels.cli.progress import show_spinner


def command(
    names: Annotated[
        list[str] | None, Argument(metavar="[ROUTINE]...", help="Routine names, as in `gpkernels list`.")
    ] = None,
    grid: Annotated[bool, Option("--grid", help="A grid of sizes and batches, against the JAX baseline only.")] = False,
    large: Annotated[bool, Option("--large", help="Sizes for a GPU, against the JAX baseline only.")] = False,
    device: Device = "cpu",
    dtype: Dtype = "float64",
    as_json: Annotated[bool, Option("--json", help="Print each row as one line of JSON.")] = False,
) -> None:
    """Time the numerical routines against other libraries."""
    from gpkernels.commands import cores
    from gpkernels.output import tables

    if large:
        shapes = cores.LARGE_SHAPES
    elif grid:
        shapes = None
    else:
        shapes = cores.DEFAULT_SHAPES
    routines = cores.plan_routines(names or [], shapes, device, dtype)
    rows = []
    try:
        with show_spinner(f"[0/{len(routines)}]") as set_label:
            for row in cores.compare_routines(routines, baseline_only=grid or large):
                rows.append(row)
                set_label(f"[{len(rows)}/{len(routines)}] {row['name']}")
                if as_json:
                    print(json.dumps(row), flush=True)
    finally:
        if rows and not as_json:
            tables.print_renderables(tables.render_peer_comparisons(rows))
