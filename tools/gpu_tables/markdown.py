"""The measured rows as the Markdown tables of docs/gpu.md."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from gpkernels import Record
from gpkernels.output.tables import format_number

type Row = dict[str, Any]


def format_tables(rows: Sequence[Row]) -> Iterator[str]:
    """Yield a table for each section measured in `rows`, after a line that names the machine."""
    for machine in dict.fromkeys(map(_describe_machine, rows)):
        measured = [row for row in rows if _describe_machine(row) == machine and "error" not in row]
        yield machine + "".join(f" GPU tests: {row['tests']}." for row in measured if "tests" in row)
        for section, format_row in _FORMATTERS.items():
            if table_rows := [format_row(row) for row in measured if row["section"] == section and "tests" not in row]:
                if section == "fits":
                    table_rows.sort(key=lambda row: (row["model"], row["device"]))
                yield _format_table(table_rows)
    if failed := [f"- {row['key']}: {row['error']}" for row in rows if "error" in row]:
        yield "\n".join(["Not measured:", "", *failed])


def _describe_machine(row: Row) -> str:
    machine = row["machine"]
    gpu = f"{machine['gpu']}, driver {machine['driver']}" if machine["gpu"] else "No GPU"
    jax = machine["libraries"]["jax"]
    description = f"{gpu}; {machine['cores']} CPU cores of {machine['cpu']}; JAX {jax}."
    return f"{description} A dry run." if row["rehearsal"] else description


def _format_fit(row: Row) -> dict[str, str]:
    record = Record.from_dict(row["record"])
    return {
        "model": f"`{record.model}`",
        "device": record.device.upper(),
        "sampler": f"`{record.sampler}`",
        "status": record.status,
        "chains × draws": f"{record.chains} × {record.draws:,}",
        "wall s": format_number(record.wall_seconds),
        "compile s": format_number(record.compile_seconds),
        "ESS": format_number(record.ess_bulk),
        "ESS/s": format_number(record.ess_per_second),
    }


def _format_setting(row: Row) -> dict[str, str]:
    record = Record.from_dict(row["record"])
    seconds = record.seconds_per_gradient
    return {
        "model and setting": row["key"].partition(": ")[2],
        "compile s": format_number(record.compile_seconds),
        "µs per gradient": format_number(seconds and seconds * 1e6),
    }


def _format_shape(row: Row) -> dict[str, str]:
    routine = row["core"]
    return {"routine": f"`{routine['name']}`", "size": f"{routine['size']:,}", "batch": f"{routine['batch']:,}"}


def _format_methods(row: Row) -> dict[str, str]:
    names = {"jax": "plain JAX"}
    return _format_shape(row) | {
        f"{names.get(name, name)} µs": format_number(seconds * 1e6) for name, seconds in row["seconds"].items()
    }


def _format_routine(row: Row) -> dict[str, str]:
    seconds = row["seconds"]
    timing = {
        "µs": format_number(seconds["auto"] * 1e6),
        "speed-up over plain JAX": f"{seconds['jax'] / seconds['auto']:.2f}×",
    }
    return _format_shape(row) | {"dtype": row["core"]["dtype"]} | timing


def _format_table(rows: Sequence[dict[str, str]]) -> str:
    def format_line(cells: Iterable[str]) -> str:
        return f"| {' | '.join(cells)} |"

    alignments = ("--:" if all(row[name][0] in "0123456789–" for row in rows) else "---" for name in rows[0])
    return "\n".join(map(format_line, [rows[0], alignments, *(row.values() for row in rows)]))


_FORMATTERS = {
    "fits": _format_fit,
    "settings": _format_setting,
    "methods": _format_methods,
    "routines": _format_routine,
}
