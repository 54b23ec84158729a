"""Results as terminal tables. User-supplied names are wrapped in `Text`, so that Rich never parses them as markup."""

import statistics
import sys
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from rich import box
from rich.console import Console, RenderableType
from rich.table import Table
from rich.text import Text

from gpkernels.analysis import ranking
from gpkernels.analysis.ranking import SeedGroup
from gpkernels.measure.record import Record

AXES = ("form", "sampler", "device", "dtype")
MISSED_MODE_NOTE = "A mode that every chain missed cannot be seen."
_STATUS_COLOURS = {"ok": "green", "unconverged": "yellow", "wrong": "red", "failed": "red"}
# Each column's heading, `Record` attribute and divisor.
_MEDIAN_COLUMNS = (
    ("wall s", "wall_seconds", 1),
    ("compile", "compile_seconds", 1),
    ("warm-up", "warmup_seconds", 1),
    ("sampling", "sampling_seconds", 1),
    ("µs/grad", "seconds_per_gradient", 1e-6),
    ("grad/ESS", "gradients_per_ess", 1),
    ("ESS", "ess_bulk", 1),
)


def print_renderables(*renderables: RenderableType) -> None:
    """Print `renderables` to stdout. A table wider than the terminal is not truncated: the terminal wraps it."""
    console = Console(highlight=False, markup=False, emoji=False, width=1000)
    for renderable in renderables:
        console.print(renderable)
    sys.stdout.flush()


def format_number(value: float | None) -> str:
    """Format `value` with three significant digits, or as an integer from 100 up. None gives a dash."""
    if value is None:
        return "–"
    return f"{value:,.0f}" if abs(value) >= 99.95 else f"{value:#.3g}"


def create_table(left: Sequence[str], right: Sequence[str] = ()) -> Table:
    """Return an empty table with the left-aligned headings `left`, followed by the right-aligned headings `right`."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for heading in (*left, *right):
        table.add_column(heading, justify="left" if heading in left else "right", no_wrap=True)
    return table


def render_fits(records: Sequence[Record], disagreements: Mapping[Any, str] | None = None) -> Iterator[RenderableType]:
    """Yield a title, a table, notes and a verdict for each group of comparable fits.

    Args:
        records: The fits. A table row shows the medians over the seeds of one benchmark configuration.
        disagreements: By posterior key, a message that replaces the verdict because the samplers disagree. None means
            that they were not compared.
    """
    has_several_machines = len({record.machine_kind for record in records}) > 1
    for group in ranking.group_records(records, ranking.get_comparison_key):
        seed_groups, axes = ranking.build_seed_groups(group), list_varying_axes(group)
        title = _format_title(group, axes)
        yield Text(f"{title}, on {group[0].machine_kind}" if has_several_machines else title, style="bold")

        headings = [heading for heading, _, _ in _MEDIAN_COLUMNS]
        table = create_table([*axes, "status"], [*headings, format_score_heading(group)])
        for seed_group in seed_groups:
            labels = map(Text, list_labels(seed_group, axes))
            medians = (_format_median(seed_group.records, name, divisor) for _, name, divisor in _MEDIAN_COLUMNS)
            table.add_row(*labels, render_statuses(seed_group), *medians, format_score(seed_group))
        yield table

        for seed_group in seed_groups:
            yield from _render_notes(seed_group, format_label(seed_group, axes))
        if disagreement := (disagreements or {}).get(ranking.get_posterior_key(group[0])):
            yield Text(disagreement, style="red")
        else:
            yield Text(format_verdict(seed_groups, axes, cross_checked=disagreements is not None))
        yield ""
    if has_several_machines:
        yield "These tables are from different hardware: each is ranked separately, and speeds are not comparable."


def render_peer_comparisons(rows: Sequence[Mapping[str, Any]]) -> Table:
    """Return the table of `gpkernels cores`, from `rows` in the format of its `--json` output."""
    table = create_table(["routine"], ["size", "batch", "width", "µs", "over the best peer", "over each"])
    for row in rows:
        shape = (f"{row[name]:,}" for name in ("size", "batch", "width"))
        min_ratio = f"{min(row['ratios'].values()):.2f}×"
        ratios = ", ".join(f"{peer} {ratio:.2f}×" for peer, ratio in row["ratios"].items())
        table.add_row(row["name"], *shape, format_number(row["seconds"] * 1e6), min_ratio, ratios)
    return table


def render_loo_ranking(rows: Sequence[Mapping[str, Any]]) -> Iterator[RenderableType]:
    """Yield the table of `gpkernels compare` and its warnings, from `rows` in the format of its `--json` output."""
    headings = ["ELPD", "SE", "difference", "its SE", "parameters", "weight", "high k", "wall s", "ESS/s"]
    table = create_table(["fit", "status"], headings)
    for row in rows:
        table.add_row(
            Text(row["fit"]),
            Text(row["status"], _STATUS_COLOURS[row["status"]]),
            *(f"{row[name]:,.1f}" for name in ("elpd", "se", "elpd_diff", "dse", "p")),
            f"{row['weight']:.2f}",
            f"{row['high_pareto_k_count']:,}",
            *(format_number(row[name]) for name in ("wall_seconds", "ess_per_second")),
        )
    yield table
    yield from (Text(f"{row['fit']}: {warning}") for row in rows for warning in row["warnings"])


def list_varying_axes(records: Sequence[Record]) -> list[str]:
    """Return the `AXES` on which `records` differ, and always "sampler"."""
    return [axis for axis in AXES if axis == "sampler" or len({getattr(record, axis) for record in records}) > 1]


def list_labels(seed_group: SeedGroup, axes: Sequence[str]) -> list[str]:
    """Return the value of each of `axes` in `seed_group`, marking a sampler that ran a wrapped model."""
    labels = {axis: getattr(seed_group.records[0], axis) for axis in axes}
    if "sampler" in labels and any(record.wrapped for record in seed_group.records):
        labels["sampler"] += " (wrapped)"
    return list(labels.values())


def format_label(seed_group: SeedGroup, axes: Sequence[str]) -> str:
    """Return the name of `seed_group` in a sentence or a plot: its labels on `axes`, separated by spaces."""
    return " ".join(list_labels(seed_group, axes))


def render_statuses(seed_group: SeedGroup) -> Text:
    """Return the coloured statuses of `seed_group`, with their counts if it has several seeds."""
    counts = Counter(record.status for record in seed_group.records)
    has_several_seeds = len(seed_group.records) > 1
    return Text(", ").join(
        Text(f"{count} {status}" if has_several_seeds else status, _STATUS_COLOURS[status])
        for status, count in counts.items()
    )


def format_score_heading(records: Sequence[Record]) -> str:
    """Return the unit of the score by which the comparable `records` are ranked."""
    return f"s to ESS {records[0].until_ess:,}" if records[0].until_ess else "ESS/s"


def format_score(seed_group: SeedGroup) -> str:
    """Return the score of `seed_group`, followed by its confidence interval if it has one."""
    score = format_number(seed_group.score)
    if interval := seed_group.interval:
        return f"{score} ({format_number(interval[0])} to {format_number(interval[1])})"
    return score


def format_verdict(seed_groups: Sequence[SeedGroup], axes: Sequence[str], cross_checked: bool) -> str:
    """Return sentences on how the draws were checked and on which of `seed_groups` is fastest.

    Args:
        seed_groups: The benchmark configurations of one table.
        axes: The axes that name them.
        cross_checked: Whether the samplers' draws were compared with each other and agreed.
    """
    sentences = []
    ok_records = [record for group in seed_groups for record in group.records if record.status == "ok"]
    if ok_records and not any(record.reference for record in ok_records):
        agreed = cross_checked and len({record.sampler for record in ok_records}) > 1
        sentences.append(f"No reference posterior; {'the ok fits agree with each other' if agreed else 'not checked'}.")
        sentences.append(MISSED_MODE_NOTE)

    fastest, slower = ranking.rank_seed_groups(seed_groups)
    fastest_labels = [format_label(group, axes) for group in fastest]
    if len(fastest) > 1:
        sentences.append(f"A tie: {' and '.join(fastest_labels)} do not differ significantly on these seeds.")
    elif slower:
        speedup = fastest[0].speed / slower[0].speed
        sentences.append(f"Fastest: {fastest_labels[0]}, {speedup:.2f}× {format_label(slower[0], axes)}.")
    elif fastest and len(seed_groups) > 1:
        sentences.append(f"Only {fastest_labels[0]} has {ranking.MIN_SEEDS} ok seeds.")
    elif len(seed_groups) > 1:
        sentences.append(f"No winner is named from fewer than {ranking.MIN_SEEDS} ok seeds: see bench --repeat.")

    unranked = [format_label(group, axes) for group in seed_groups if 0 < len(group.scores) < ranking.MIN_SEEDS]
    if unranked and len(fastest + slower) > 1:
        sentences.append(f"Too few ok seeds to rank: {', '.join(unranked)}.")
    return " ".join(sentences)


def _format_title(records: Sequence[Record], varying_axes: Sequence[str]) -> str:
    first = records[0]
    shared = [getattr(first, axis) for axis in AXES if axis not in varying_axes and getattr(first, axis) != "own"]
    draws = " or ".join(f"{count:,}" for count in sorted({record.draws for record in records}))
    chain_methods = sorted({record.chain_method for record in records if record.chain_method})
    parts = [*shared, f"{first.chains} × ({first.warmup:,} + {draws})", *chain_methods]
    return f"{first.title}: {', '.join(parts)}"


def _format_median(records: Sequence[Record], attribute: str, divisor: float) -> str:
    values = [value for record in records if (value := getattr(record, attribute)) is not None]
    return format_number(statistics.median(values) / divisor if values else None)


def _render_notes(seed_group: SeedGroup, label: str) -> Iterator[Text]:
    """Yield the reason for each status in `seed_group`, and then its distinct notes and advice."""
    for record in seed_group.records:
        if record.reason:
            seed = f", seed {record.seed}" if len(seed_group.records) > 1 else ""
            yield Text(f"{label}{seed}: {record.reason}")
    for note in dict.fromkeys(note for record in seed_group.records for note in record.notes):
        yield Text(f"{label}: {note}")
    for advice in dict.fromkeys(record.advice for record in seed_group.records if record.advice):
        yield Text(f"  next: {advice}")
