"""The report's tables. Each function yields no section if its input has no data for it."""

from collections.abc import Iterator, Sequence
from typing import Any

import pandas as pd

from gpkernels.analysis import ranking
from gpkernels.measure.record import Record
from gpkernels.output import tables
from gpkernels.output.pages import Section
from gpkernels.output.tables import format_number


def tabulate_rankings(records: Sequence[Record]) -> Iterator[Section]:
    """Yield a ranking table, fastest first, for each group of comparable `records`."""
    has_several_machines = len({record.machine_kind for record in records}) > 1
    for group in ranking.group_records(records, ranking.get_comparison_key):
        seed_groups = sorted(ranking.build_seed_groups(group), key=lambda seed_group: -seed_group.speed)
        max_speed = seed_groups[0].speed
        rows = [
            dict(zip(tables.AXES, tables.list_labels(seed_group, tables.AXES), strict=True))
            | {
                "status": tables.render_statuses(seed_group).plain,
                f"{tables.format_score_heading(group)} (95% interval)": tables.format_score(seed_group),
                "relative speed": f"{seed_group.speed / max_speed:.2f}×" if seed_group.speed else "–",
            }
            for seed_group in seed_groups
        ]
        first = group[0]
        title = f"{first.title} on {first.machine_kind}" if has_several_machines else first.title
        text = [
            tables.format_verdict(seed_groups, tables.list_varying_axes(group), cross_checked=False),
            f"{first.chains} × ({first.warmup:,} + {first.draws:,}) draws on {first.machine_kind}.",
        ]
        yield Section(title, text, pd.DataFrame(rows))


def tabulate_device_times(table: pd.DataFrame) -> Iterator[Section]:
    """Yield the newest CPU and GPU times of each benchmark in `table` that one host measured on both devices."""
    keys = ["machine", "model", "form", "sampler", "core", "size", "batch", "peer", "dtype", "metric", "chains"]
    times: Any = table[table["metric"].isin(["time", "gradient", "seconds_per_1000_ess", "wall_time"])]
    if not {"cpu", "gpu"} <= set(times["device"]):
        return
    newest = times.drop_duplicates([*keys, "seed", "device"], keep="last")
    medians = newest.groupby([*keys, "device"], dropna=False)["value"].median().unstack("device").dropna()
    rows = [
        {
            "benchmark": " ".join(str(part) for part in key if pd.notna(part)),
            "CPU, s": f"{cpu_seconds:.3g}",
            "GPU, s": f"{gpu_seconds:.3g}",
            "CPU over GPU": f"{format_number(cpu_seconds / gpu_seconds)}×",
        }
        for key, cpu_seconds, gpu_seconds in medians[["cpu", "gpu"]].itertuples()
    ]
    if rows:
        yield Section("CPU against GPU", ["Each benchmark's newest times, on one host."], pd.DataFrame(rows))


def tabulate_not_ok_fits(records: Sequence[Record]) -> Iterator[Section]:
    """Yield the reason and the advice of each of `records` whose status is not `ok`."""
    rows = [
        {
            "model": record.title,
            "configuration": " ".join(getattr(record, axis) for axis in tables.AXES),
            "seed": record.seed,
            "status": record.status,
            "reason": record.reason,
            "next": record.advice or "",
        }
        for record in records
        if record.status != "ok"
    ]
    title = "Fits that are not ok"
    if rows:
        yield Section(title, table=pd.DataFrame(rows))
    elif records:
        yield Section(title, ["None."])


def tabulate_machines(records: Sequence[Record]) -> Iterator[Section]:
    """Yield the distinct hardware and library versions in `records`."""
    rows = [
        {
            "host": record.machine.get("host"),
            "hardware": record.machine_kind,
            "Python": record.machine.get("python"),
            "libraries": ", ".join(
                f"{name} {version}" for name, version in record.machine.get("libraries", {}).items()
            ),
        }
        for record in records
    ]
    if rows:
        yield Section("Machines", table=pd.DataFrame(rows).drop_duplicates())
