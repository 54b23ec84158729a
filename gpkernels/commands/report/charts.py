"""The report's plots. Each function yields no section if its input has no data for it."""

import statistics
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib import ticker
from matplotlib.figure import Figure

from gpkernels.analysis import ranking, steps
from gpkernels.analysis.history import History
from gpkernels.measure.record import Record
from gpkernels.measure.workloads import OWN_IMPLEMENTATION
from gpkernels.output import pages, tables
from gpkernels.output.pages import Section

_PHASE_COLOURS = {"compile": pages.ORANGE, "warm-up": pages.SKY, "sampling": pages.BLUE, "not split": "#999999"}
_HISTORY_METRIC_LABELS = {"ess_per_second": "ESS/s", "wall_time": "wall time, s"}  # one column of panels each
_LINE_STYLES = "-", "--", ":", "-."
_MARKERS = "os^Dv<>"
_MARKER_COMMIT_LIMIT = 60  # a history with this many commits is drawn without markers
_MIN_STEP_RATIO = 1.25
_MAX_LISTED_EVENTS = 40


class _Event(NamedTuple):
    """A library upgrade or a step in a metric."""

    commit_index: int
    description: str


def plot_wall_times(records: Sequence[Record]) -> Iterator[Section]:
    """Yield stacked bars of the wall time by phase, with one panel for each group of comparable `records`."""
    timed = [record for record in records if record.wall_seconds and record.status in ("ok", "unconverged")]
    if not (groups := ranking.group_records(timed, ranking.get_comparison_key)):
        return
    bars_by_panel = [
        sorted(ranking.build_seed_groups(group), key=lambda seed_group: tables.list_labels(seed_group, tables.AXES))
        for group in groups
    ]
    figure, panels = pages.create_panels(len(groups), 2, 0.8 + 0.25 * max(map(len, bars_by_panel)))
    for axes, group, seed_groups in zip(panels, groups, bars_by_panel, strict=True):
        positions = range(len(seed_groups))
        seconds = np.array([_compute_phase_seconds(seed_group.records) for seed_group in seed_groups])
        for (phase, colour), width, end in zip(_PHASE_COLOURS.items(), seconds.T, seconds.cumsum(1).T, strict=True):
            axes.barh(positions, width, 0.7, end - width, color=colour, label=phase)
        varying_axes = tables.list_varying_axes(group)
        axes.set_yticks(positions, [tables.format_label(seed_group, varying_axes) for seed_group in seed_groups])
        first = group[0]
        title = first.title
        if sum(other[0].title == title for other in groups) > 1:
            title += f": {first.chains} × {first.draws:,}, {first.machine_kind}"
        axes.set(title=title, xlabel="seconds", ylim=(len(seed_groups) - 0.5, -0.5))
    pages.add_legend(figure)
    text = ["Means over the seeds. PyMC does not report warm-up and sampling separately."]
    yield Section("Wall time", text, figure=figure)


def _compute_phase_seconds(records: Sequence[Record]) -> list[float]:
    """Return the mean seconds of each phase in `_PHASE_COLOURS`. The last is the remainder of the wall time."""
    names = "compile_seconds", "warmup_seconds", "sampling_seconds", "wall_seconds"
    *phases, total = (statistics.fmean(getattr(record, name) or 0 for record in records) for name in names)
    return [*phases, total - sum(phases)]


def plot_commit_history(history: History) -> Iterator[Section]:
    """Yield each machine's ESS/s and wall time by commit, with a table of the newest steps and library upgrades."""
    table: Any = history.table
    fits = table[table["commit"].notna() & table["metric"].isin(list(_HISTORY_METRIC_LABELS))]
    for machine, rows in fits.groupby("machine"):
        commits = rows.drop_duplicates("commit")[["commit", "subject"]].astype(object).fillna("")
        hashes, subjects = list(commits["commit"]), list(commits["subject"])
        rows = rows.assign(commit_index=pd.Index(hashes).get_indexer(rows["commit"]), label=_build_series_labels(rows))
        upgrades = list(_find_upgrades([history.libraries.get((str(machine), commit)) for commit in hashes]))
        figure, step_events = _plot_series(rows, hashes, upgrades)
        changes = [
            {"commit": hashes[index][:8], "subject": subjects[index], "change": description}
            for index, description in sorted(upgrades + step_events, reverse=True)[:_MAX_LISTED_EVENTS]
        ]
        text = [
            f"A ring marks a step of {_MIN_STEP_RATIO - 1:.0%} or more, and a dotted line a library upgrade.",
            f"The newest commit is {hashes[-1][:8]} {subjects[-1]}".strip(),
        ]
        yield Section(f"Over commits on {machine}", text, pd.DataFrame(changes) if changes else None, figure)


def _build_series_labels(rows: Any) -> Any:
    """Return each row's legend label: its sampler, and the other parameters that vary among `rows`."""
    columns = rows[["form", "sampler", "chains", "device", "dtype"]].dropna(axis=1, how="all")
    columns = columns.loc[:, (columns.nunique() > 1) | (columns.columns == "sampler")]
    columns = columns.astype(object).fillna("").astype(str)
    return columns.iloc[:, 0].str.cat(columns.iloc[:, 1:], sep=" ") if columns.shape[1] > 1 else columns.iloc[:, 0]


def _find_upgrades(versions_by_commit: Sequence[dict[str, str] | None]) -> Iterator[_Event]:
    """Yield each commit whose library versions differ from those of the previous commit with known versions."""
    known = ((index, versions) for index, versions in enumerate(versions_by_commit) if versions)
    for (_, old), (index, new) in pairwise(known):
        changes = [f"{name} {old.get(name)} → {version}" for name, version in new.items() if old.get(name) != version]
        if changes:
            yield _Event(index, ", ".join(changes))


def _plot_series(rows: Any, commits: list[str], upgrades: Sequence[_Event]) -> tuple[Figure, list[_Event]]:
    """Return a figure with one panel per model and metric in `rows`, and the steps that it marks."""
    models, labels, metrics = list(rows["model"].unique()), list(rows["label"].unique()), list(_HISTORY_METRIC_LABELS)
    figure, panels = pages.create_panels(len(metrics) * len(models), len(metrics), 1.7, sharex=True)
    step_events = []
    for (model, metric, label), series in rows.groupby(["model", "metric", "label"], sort=False):
        axes = panels[len(metrics) * models.index(model) + metrics.index(metric)]
        indices, values = series["commit_index"].to_numpy(), series["value"].to_numpy()
        style_index, colour_index = divmod(labels.index(label), len(pages.COLOURS))
        colour, line_style = pages.COLOURS[colour_index], _LINE_STYLES[style_index % len(_LINE_STYLES)]
        marker = _MARKERS[colour_index] if len(commits) < _MARKER_COMMIT_LIMIT else ""
        style = {"color": colour, "linestyle": line_style, "linewidth": 1, "marker": marker, "markersize": 3.5}
        axes.plot(indices, values, label=label, **style)
        for before, after in pairwise(steps.detect_segments(values)):
            ratio = after.median / before.median
            if not 1 / _MIN_STEP_RATIO < ratio < _MIN_STEP_RATIO:
                index = int(indices[after.start])
                axes.plot(index, values[after.start], "o", color=colour, fillstyle="none", markersize=10)
                step_events.append(_Event(index, f"{model} {label}: {metric.replace('_', ' ')} {ratio:.2f}×"))
    ticks = np.unique(np.linspace(0, len(commits) - 1, 5).round().astype(int))
    for panel_index, axes in enumerate(panels):
        model_index, metric_index = divmod(panel_index, len(metrics))
        axes.set(title=models[model_index], ylabel=_HISTORY_METRIC_LABELS[metrics[metric_index]])
        axes.set_ylim(0, 1.1 * axes.get_ylim()[1])
        axes.vlines([event.commit_index for event in upgrades], 0, 1, "grey", ":", transform=axes.get_xaxis_transform())
        axes.set_xticks(ticks, [commits[index][:8] for index in ticks])
    figure.supxlabel("commit", fontsize=9)
    pages.add_legend(figure)
    return figure, step_events


def plot_routine_times(table: pd.DataFrame) -> Iterator[Section]:
    """Yield the newest time by size of each routine in `table` and its peers, per machine, device and dtype."""
    timings: Any = table[table["core"].notna() & (table["metric"] == "time")]
    for (machine, device, dtype), rows in timings.groupby(["machine", "device", "dtype"], dropna=False):
        rows = rows.fillna({"peer": OWN_IMPLEMENTATION})
        rows = rows.drop_duplicates(["core", "peer", "batch", "width", "size"], keep="last")
        implementations = [OWN_IMPLEMENTATION, *sorted(set(rows["peer"]) - {OWN_IMPLEMENTATION})]
        has_peers = len(implementations) > 1
        if dtype != "float64" and not has_peers and "float64" in set(timings["dtype"]):
            continue
        text = ["Lower is faster. Both axes are logarithmic."]
        if not has_peers:
            text.append("For the peers, run track --full, or add a file from cores --json.")
        host = "" if pd.isna(machine) else f" of {machine}"
        title = f"Routines on the {str(device).upper()}{host}, {dtype}"
        yield Section(title, text, figure=_plot_times_by_size(rows, implementations))


def _plot_times_by_size(rows: Any, implementations: list[str]) -> Figure:
    groups = rows.sort_values("size").groupby(["core", "batch", "width"], dropna=False)
    figure, panels = pages.create_panels(groups.ngroups, 4, 1.8)
    for axes, ((routine, batch, width), group) in zip(panels, groups, strict=True):
        for peer, series in group.groupby("peer"):
            index = implementations.index(peer) % len(pages.COLOURS)
            style = {"marker": _MARKERS[index], "markersize": 4, "color": pages.COLOURS[index], "linewidth": 1}
            axes.plot(series["size"].to_numpy(float), 1e6 * series["value"].to_numpy(), label=peer, **style)
        dimensions = {"batch": batch, "width": width}
        details = [f"{name} {value:,}" for name, value in dimensions.items() if pd.notna(value) and value > 1]
        axes.set(title=", ".join([routine, *details]), xscale="log", yscale="log")
        _format_log_axes(axes, group["size"].unique())
    figure.supxlabel("size, n", fontsize=9)
    figure.supylabel("µs per call", fontsize=9)
    pages.add_legend(figure, 6)
    return figure


def _format_log_axes(axes: Any, sizes: Any) -> None:
    """Label the logarithmic `axes` without exponents, with an x tick at each of `sizes`."""
    axes.set(xlim=(min(sizes) / 1.4, max(sizes) * 1.4), ylim=np.multiply(axes.get_ylim(), (0.6, 1.6)))
    axes.set_xticks(sizes, [f"{size:,}" for size in sizes])
    decade_count = np.ptp(np.log10(axes.get_ylim()))
    axes.yaxis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5) if decade_count < 1.7 else [1]))
    axes.yaxis.set_major_formatter(ticker.FuncFormatter(lambda value, _: f"{value:,.10g}"))
    axes.minorticks_off()
