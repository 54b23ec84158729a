"""`gpkernels report`: the results as one HTML page that opens offline."""

import gzip
import os
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import quote

from gpkernels._io.files import write_text_atomically
from gpkernels.analysis.history import History, read_history
from gpkernels.commands.report import charts, summaries
from gpkernels.output import pages
from gpkernels.output.pages import Section

REPORT_FILE = "report.html"
_MAX_UNCOMPRESSED_CSV_BYTES = 2_000_000


def write_report(sources: Sequence[Path], output_directory: Path) -> Path:
    """Write the report on `sources`, as `read_history` takes them, into `output_directory`, and return its path."""
    history = read_history(sources)
    with pages.use_plot_style():
        sections = [
            *summaries.tabulate_rankings(history.records),
            *charts.plot_wall_times(history.records),
            *charts.plot_commit_history(history),
            *charts.plot_routine_times(history.table),
            *summaries.tabulate_device_times(history.table),
            *summaries.tabulate_not_ok_fits(history.records),
            *summaries.tabulate_machines(history.records),
            _build_data_section(history, output_directory),
        ]
    path = output_directory / REPORT_FILE
    write_text_atomically(path, pages.render_page("gpkernels report", sections))
    return path


def _build_data_section(history: History, output_directory: Path) -> Section:
    content = pages.to_csv(history.table.dropna(axis=1, how="all")).encode()
    if len(content) > _MAX_UNCOMPRESSED_CSV_BYTES:
        links = {"results.csv.gz": pages.to_data_url(gzip.compress(content, 1), "application/gzip")}
    else:
        links = {"results.csv": pages.to_data_url(content, "text/csv")}
    if history.site:
        site_url = quote(os.path.relpath(history.site, output_directory.resolve()))
        links["asv's site, which needs a network and a web server"] = site_url
    return Section("The data", [f"{len(history.table):,} rows, as gpkernels.results returns them."], links=links)
