"""`gpkernels track`"""

import os
import shlex
import sysconfig
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Context, Exit, Option

from gpkernels.cli.options import Patterns
from gpkernels.cli.progress import INTERRUPTED_EXIT_CODE, log_progress, show_spinner
from gpkernels.errors import compile_pattern


def command(
    context: Context,
    revisions: Annotated[str, Argument(metavar="[RANGE]", help="One commit, or a range A..B.")] = "HEAD",
    bench: Patterns = None,
    device: Annotated[list[str] | None, Option(help="cpu or gpu; repeatable. [default: all available]")] = None,
    anchor: Annotated[str | None, Option(metavar="REF", help="Also track the time ratio to this fixed commit.")] = None,
    full: Annotated[bool, Option("--full", help="Measure the full tier too, which takes hours.")] = False,
    as_json: Annotated[bool, Option("--json", help="Print the newest commit's fit records, one per line.")] = False,
) -> None:
    """Measure commits with asv, and publish the site.

    Ctrl-C keeps the finished measurements, and the next run resumes after them.
    """
    from gpkernels.commands import track
    from gpkernels.output import tables

    for pattern in bench or []:
        compile_pattern("--bench", pattern)
    devices = track.select_devices(device or [])
    project = track.Project(Path.cwd())
    context.with_resource(project.lock())
    commits = project.repository.list_commits(revisions)
    for warning in project.list_warnings(commits):
        log_progress(warning)
    if anchor:
        project.store_anchor_ratios(anchor, commits, log_progress)
    log_progress(
        f"Building asv's environment, then measuring {len(commits)} commit(s). asv's output is in {track.LOG_FILE}."
    )
    try:
        with show_spinner("asv") as set_label:

            def show_event(event: dict[str, Any]) -> None:
                set_label(event.get("started", "asv"))
                if "finished" in event:
                    log_progress(f"{event['finished']}: {event['status'] or 'timed'} ({event['seconds']:.0f} s)")

            result = project.track_commits(commits, bench or [], devices, full, show_event)
    except KeyboardInterrupt:
        log_progress("Interrupted. The finished measurements are kept: run track again to resume.")
        raise Exit(INTERRUPTED_EXIT_CODE) from None

    asv_path = shlex.quote(os.path.relpath(Path(sysconfig.get_path("scripts"), "asv"), project.root))
    summary = [
        *result.failures,
        f"{result.commit[:8]}: {len(result.records)} fits and {result.timing_count} timings of routines and densities.",
        f"To open the site, run this in {project.root}: {asv_path} preview --browser",
        "The report opens offline: .asv/html/report.html",
    ]
    if as_json:
        print(*(record.to_json() for record in result.records), sep="\n")
        log_progress("\n".join(summary))
    else:
        tables.print_renderables(*tables.render_fits(result.records), *summary)
    raise Exit(result.exit_code)
