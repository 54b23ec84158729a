"""Reading stored results: asv's history with its records, and the lines that `--json` prints."""

from __future__ import annotations

import ast
import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from gpkernels._io.git import Repository
from gpkernels.analysis.formats import classify_output_line
from gpkernels.analysis.metrics import FIT_METRICS
from gpkernels.errors import UsageError
from gpkernels.measure.record import Record
from gpkernels.measure.workloads import OWN_IMPLEMENTATION

COLUMNS = [
    *("machine", "commit", "date", "subject", "suite", "model", "form", "sampler", "chains", "seed"),
    *("core", "size", "batch", "width", "peer", "device", "dtype", "metric", "value", "unit"),
]
_INTEGER_COLUMNS = "chains", "seed", "size", "batch", "width"

type _Row = dict[str, Any]


@dataclass
class History:
    """The results of all sources.

    Attributes:
        table: One row per value, oldest commit first, with `COLUMNS` and any further asv parameters.
        records: The fits in the JSON files, and those of each machine's newest commit that has any.
        libraries: The library versions, by machine and commit.
        site: The index page of asv's site, if it has been published.
    """

    table: pd.DataFrame = field(default_factory=pd.DataFrame)
    records: list[Record] = field(default_factory=list)
    libraries: dict[tuple[str, str], dict[str, str]] = field(default_factory=dict)
    site: Path | None = None


def read_history(sources: Sequence[Path]) -> History:
    """Read `sources`: asv result directories or their parents, files of `--json` output, or directories of such files.

    Raises:
        UsageError: If a source is missing, empty or malformed.
    """
    history, tables = History(), []
    for source in dict.fromkeys(path.resolve() for path in sources):
        if not source.exists():
            raise UsageError(f"there is no {source}: run gpkernels track, or pass files from bench --json")
        candidates = source / ".asv" / "results", source / "results", source
        if results_directory := next((path for path in candidates if (path / "benchmarks.json").is_file()), None):
            tables.append(_read_asv_results(results_directory, history))
        else:
            paths = sorted([*source.glob("*.json"), *source.glob("*.jsonl")]) if source.is_dir() else [source]
            tables.append(pd.DataFrame([row for path in paths for row in _read_json_lines(path, history)]))
        if tables[-1].empty:
            raise UsageError(f"{source} holds no results")
    table = pd.concat(tables, ignore_index=True)
    table = table.reindex(columns=[*COLUMNS, *table.columns.difference(COLUMNS)])
    history.table = table.astype(dict.fromkeys(_INTEGER_COLUMNS, "Int64"))
    return history


def _read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise UsageError(f"{path} is not UTF-8 text") from error


def _parse_json(text: str, location: str) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        raise UsageError(f"{location} is truncated or is not JSON: {error.msg}") from error


def _read_json(path: Path) -> Any:
    return _parse_json(_read_text(path), str(path))


def _read_json_lines(path: Path, history: History) -> Iterator[_Row]:
    """Yield the rows of the `--json` output in `path`, and append its records to `history`."""
    for line_number, line in enumerate(_read_text(path).split("\n"), 1):
        if not line.strip():
            continue
        location = f"{path}, line {line_number},"
        stored = _parse_json(line, location)
        try:
            if classify_output_line(stored) == "peer_comparison":
                yield from _build_peer_comparison_rows(stored)
                continue
            record = Record.from_dict(stored)
        except (KeyError, TypeError, AttributeError) as error:
            raise UsageError(f"{location} is not from bench --json or cores --json") from error
        history.records.append(record)
        yield from _build_fit_rows(record)


def _build_fit_rows(record: Record) -> Iterator[_Row]:
    shared = {name: getattr(record, name) for name in ("form", "sampler", "chains", "seed", "device", "dtype")}
    shared |= {"machine": record.machine.get("host"), "suite": "bench", "model": record.title}
    yield shared | {"metric": "not_ok", "value": float(record.status != "ok"), "unit": "not ok"}
    for metric in FIT_METRICS:
        if (value := metric.get_value(record)) is not None:
            yield shared | {"metric": metric.name, "value": value, "unit": metric.unit}


def _build_peer_comparison_rows(stored: dict[str, Any]) -> Iterator[_Row]:
    shared = {name: stored[name] for name in ("size", "batch", "width", "device", "dtype")}
    shared |= {"suite": "cores", "core": stored["name"], "metric": "time", "unit": "seconds"}
    for peer, ratio in ({OWN_IMPLEMENTATION: 1.0} | stored["ratios"]).items():
        yield shared | {"peer": peer, "value": ratio * stored["seconds"]}


def _read_asv_results(directory: Path, history: History) -> pd.DataFrame:
    """Return the rows of asv's results `directory`, and add its records, library versions and site to `history`.

    Each value is collected with an index into `runs` (one per result file) and one into `series` (one per metric and
    parameter combination), so that a long history needs no Python object per value.
    """
    benchmarks = _read_json(directory / "benchmarks.json")
    runs, series, chunks = [], [], []

    @cache
    def register_series(name: str, parameters: tuple[tuple[str, ...], ...]) -> int:
        """Append the series of benchmark `name` once for all commits, and return the index of the first."""
        first_index = len(series)
        series.extend(_describe_series(name, benchmarks[name], parameters))
        return first_index

    for path in sorted(directory.glob("*/*.json")):
        if path.name == "machine.json":
            continue
        stored = _read_json(path)
        try:
            for name, columns in stored["results"].items():
                entry = dict(zip(stored["result_columns"], columns, strict=False))
                # As on asv's site, results of another benchmark version are ignored: they measured something else.
                is_current = name in benchmarks and entry.get("version") == benchmarks[name].get("version")
                if is_current and entry.get("result"):
                    values = np.array(entry["result"], float)
                    indices = np.flatnonzero(np.isfinite(values))
                    first_index = register_series(name, tuple(map(tuple, entry.get("params") or ())))
                    chunks.append((np.full(len(indices), len(runs)), first_index + indices, values[indices]))
            runs.append((path.parent.name, stored["commit_hash"], stored["date"], stored["env_name"]))
        except (KeyError, TypeError, ValueError) as error:
            raise UsageError(f"{path} is not one of asv's result files") from error
    if not chunks:
        return pd.DataFrame()

    sorted_runs = _sort_runs(pd.DataFrame(runs, columns=["machine", "commit", "date", "environment"]), directory)
    _read_records(directory.parent / "records", sorted_runs, history)
    if (site := directory.parent / "html" / "index.html").exists():
        history.site = site
    run_indices, series_indices, values = map(np.concatenate, zip(*chunks, strict=True))
    order = np.argsort(sorted_runs.index.get_indexer(run_indices), kind="stable")
    run_columns = sorted_runs.drop(columns="environment").loc[run_indices[order]].reset_index(drop=True)
    series_columns = pd.DataFrame(series).iloc[series_indices[order]].reset_index(drop=True)
    return pd.concat([run_columns, series_columns], axis=1).assign(value=values[order])


def _describe_series(name: str, benchmark: dict[str, Any], parameters: Sequence[Sequence[str]]) -> Iterator[_Row]:
    """Yield the columns that identify each combination of `parameters`, in the order of asv's results."""
    suite, _, method_name = name.rpartition(".")
    shared = {"suite": suite, "metric": method_name.removeprefix("track_"), "unit": benchmark.get("unit")}
    for combination in product(*parameters):
        columns = dict(zip(benchmark["param_names"], map(_parse_literal, combination), strict=True))
        if "case" in columns:  # benchmarks/peers.py's "ROUTINE SIZExBATCHxWIDTH"
            columns["core"], shape = columns.pop("case").split()
            columns |= dict(zip(("size", "batch", "width"), map(int, shape.split("x")), strict=True))
        yield shared | columns


def _parse_literal(text: str) -> Any:
    try:
        return ast.literal_eval(text)
    except (ValueError, SyntaxError):
        return text


def _sort_runs(runs: Any, directory: Path) -> pd.DataFrame:
    """Add commit subjects to `runs`, and sort in git's order, or by date if git at `directory` lacks a commit."""
    subjects, hash_length = {}, len(runs["commit"][0])
    with suppress(UsageError):
        log = Repository(directory).run_git("log", "--all", "--reverse", "--date-order", "-z", "--format=%H%s")
        subjects = {entry[:hash_length]: entry[hash_length:] for entry in log.split("\0")}
    runs = runs.assign(date=pd.to_datetime(runs["date"], unit="ms", utc=True), subject=runs["commit"].map(subjects))
    log_indices = runs["commit"].map({commit: index for index, commit in enumerate(subjects)})
    sort_key = runs["date"] if log_indices.isna().any() else log_indices
    return runs.loc[sort_key.sort_values(kind="stable").index]


def _read_records(directory: Path, runs: pd.DataFrame, history: History) -> None:
    """Add to `history` the library versions of all `runs`, and the records of each machine's newest run with fits."""
    newest_paths = {}
    for machine, commit, environment in runs[["machine", "commit", "environment"]].itertuples(index=False):
        if paths := sorted((directory / machine / f"{commit}-{environment}").glob("fit_*.json")):
            history.libraries[machine, commit] = _read_json(paths[0])["machine"].get("libraries", {})
            newest_paths[machine] = paths
    history.records += [Record.from_dict(_read_json(path)) for paths in newest_paths.values() for path in paths]
