"""The command line of `tools/gpu-tables`."""

import json
import signal
import sys
import time
from itertools import batched
from pathlib import Path
from typing import Annotated

import typer

from gpkernels._io.files import write_text_atomically
from gpkernels.errors import UsageError, compile_pattern
from gpkernels.measure import machine
from gpu_tables import jobs, markdown, plan, schedule

_MIN_BATCH_SECONDS = 25  # with less time left, no job would finish compiling
_EXIT_SECONDS = 20  # reserved for the last batch's diagnostics


def main(
    output_directory: Annotated[Path, typer.Argument(help="Directory of rows.jsonl. Measured rows are skipped.")],
    minutes: Annotated[float, typer.Option(help="Time limit.")] = 10,
    only: Annotated[str, typer.Option(metavar="REGEX", help="Only rows whose key matches.")] = "",
    rehearse: Annotated[
        bool, typer.Option("--rehearse", help="Dry run: every row on the CPU, at a tiny size.")
    ] = False,
    as_markdown: Annotated[bool, typer.Option("--markdown", help="Print the stored rows, and run none.")] = False,
) -> None:
    """Run the GPU tests and measure the tables of docs/gpu.md. Exits 1 if a row failed."""
    path, pattern = output_directory / "rows.jsonl", compile_pattern("--only", only)
    lines = path.read_text(encoding="utf-8").splitlines() if as_markdown or path.exists() else []
    rows = {row["key"]: row for row in map(json.loads, lines)}
    planned = list(plan.list_jobs())
    if not as_markdown:
        if not (rehearse or machine.may_have_gpu()):
            raise UsageError(machine.NO_GPU_MESSAGE)
        if any(row["rehearsal"] != rehearse for row in rows.values()):
            raise UsageError(f"{path} cannot mix --rehearse rows with measurements: use another output directory")
        pending = [job for job in planned if pattern.search(job.key) and "error" in rows.get(job.key, ["error"])]
        _measure_jobs([*map(plan.shrink_for_dry_run, pending)] if rehearse else pending, rows, path, minutes, rehearse)
    print(*markdown.format_tables([rows[job.key] for job in planned if job.key in rows]), sep="\n\n")
    if missing := [job for job in planned if pattern.search(job.key) and job.key not in rows]:
        print(f"{len(missing)} rows remain: run the command again to measure them.", file=sys.stderr)
    raise typer.Exit(any("error" in row for row in rows.values()))


def _measure_jobs(
    pending: list[plan.Job], rows: dict[str, markdown.Row], path: Path, minutes: float, rehearse: bool
) -> None:
    start, description, batch_size = time.time(), machine.describe(), max(2, machine.get_cpu_count() - 2)
    for section, fraction in plan.SECTION_DEADLINES.items():
        is_last = not pending or pending[-1].section == section
        deadline = start + (60 * minutes - _EXIT_SECONDS) * (1 if is_last else fraction)
        for batch in batched((job for job in pending if job.section == section), batch_size):
            if deadline - time.time() < _MIN_BATCH_SECONDS:
                break
            for job, result in schedule.run_batch(batch, jobs.launch_job, deadline):
                if "SIGALRM" in result.get("error", "") and time.time() >= deadline:
                    continue
                context = {"section": section, "rehearsal": rehearse, "batch_size": len(batch), "machine": description}
                rows[job.key] = {"key": job.key} | context | result
                write_text_atomically(path, "".join(json.dumps(row) + "\n" for row in rows.values()))
                print(f"{time.time() - start:4.0f} s  {job.key}: {result.get('error', 'done')}", file=sys.stderr)


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # the jobs' processes exit when this one does
    try:
        app = typer.Typer(add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False)
        app.command()(main)
        app(prog_name="tools/gpu-tables")
    except (UsageError, OSError) as error:
        print(f"gpu-tables: {error}", file=sys.stderr)
        sys.exit(2)
