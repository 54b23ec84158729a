"""`gpkernels track`: asv machine, asv run and asv publish as one step that can be interrupted and resumed."""

import json
import os
import shutil
import signal
import subprocess
import sys
import sysconfig
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, TextIO

from gpkernels import suite
from gpkernels._io.files import lock_exclusively, write_text_atomically
from gpkernels._io.git import Repository
from gpkernels.analysis.formats import classify_measurement
from gpkernels.commands import gate
from gpkernels.errors import UsageError, require_choice
from gpkernels.measure import machine
from gpkernels.measure.cell import DEVICES
from gpkernels.measure.launcher import start_process
from gpkernels.measure.record import Record

CACHE_DIRECTORY = Path(".asv", "unfinished")
ANCHOR_RATIOS_DIRECTORY = Path(".asv", "anchored")
LOG_FILE = Path(".asv", "track.log")
LOCK_FILE = Path(".asv", "track.lock")
_COMMITS_FILE = CACHE_DIRECTORY / "commits"
_ASV_CONFIG_FILE = "asv.conf.json"
_ASV_BENCHMARK_FAILED = 2  # the exit code of an `asv run` that completed with failed benchmarks
_POLL_SECONDS = 0.5

type ProgressCallback = Callable[[dict[str, Any]], None]


@dataclass(frozen=True)
class TrackResult:
    """The summary of one run.

    Attributes:
        commit: The newest commit that was measured.
        records: The fits of that commit.
        timing_count: The number of routines and densities that were timed at that commit.
        failures: One message for each failed measurement or wrong fit, at any commit.
        exit_code: 0 without failures, 1 if all of them are wrong fits, and 2 otherwise.
    """

    commit: str
    records: list[Record]
    timing_count: int
    failures: list[str]
    exit_code: int


class _CacheEntry(NamedTuple):
    """A file that `gpkernels.suite` wrote to `CACHE_DIRECTORY/MACHINE/COMMIT-ENVIRONMENT/`, with its content."""

    path: Path
    measurement: dict[str, Any]

    @property
    def status(self) -> str | None:
        """The status of a fit or an error. A timing has none."""
        return self.measurement.get("status")

    def is_from_commit(self, commit: str) -> bool:
        return self.path.parent.name.startswith(commit)

    def describe_failure(self) -> str:
        return f"{self.path.parent.name[:8]} {self.path.stem.replace('_', ' ')}: {self.measurement['reason']}"


def select_devices(requested: Sequence[str]) -> Sequence[str]:
    """Return `requested`, or all available devices if it is empty.

    A GPU is available even if this environment lacks CUDA, because asv's environment installs it.

    Raises:
        UsageError: If a requested device is unknown or unavailable.
    """
    available = DEVICES if machine.describe()["gpu"] else ["cpu"]
    for device in requested:
        require_choice("device", device, DEVICES)
        if device not in available:
            raise UsageError(machine.NO_GPU_MESSAGE)
    return requested or available


class Project:
    """The git repository whose asv.conf.json is in `directory` or in its nearest parent that has one."""

    def __init__(self, directory: Path) -> None:
        root = next((path for path in (directory, *directory.parents) if (path / _ASV_CONFIG_FILE).exists()), None)
        if root is None:
            raise UsageError(
                f"there is no {_ASV_CONFIG_FILE} in {directory} or its parents: "
                "run track in a clone, or run gpkernels init first"
            )
        self.root = root
        self.repository = Repository(root)
        self.cache_directory = root / CACHE_DIRECTORY

    def lock(self) -> AbstractContextManager[None]:
        """Return a context that holds the project's lock, or raises UsageError if another process holds it."""
        return lock_exclusively(self.root / LOCK_FILE, f"another track is running in {self.root}: wait for it to end")

    def list_warnings(self, commits: Sequence[str]) -> Iterator[str]:
        """Yield the warnings to print before `commits`, newest first, are measured."""
        if self.repository.run_git("status", "--porcelain", "--untracked-files=no"):
            yield "Uncommitted changes to the package are not measured: track measures commits."
        if self.cache_directory.exists():
            yield f"Resuming an interrupted run. Delete {CACHE_DIRECTORY} to restart it."
        branches = [branch or "HEAD" for branch in self._load_asv_config().branches]
        if commits[0] not in self.repository.run_git("rev-list", "--first-parent", *branches, "--").split():
            yield f"{commits[0][:8]} is not on {' or '.join(branches)}: its results are stored, but not on the site."

    def store_anchor_ratios(self, anchor: str, commits: Sequence[str], log_progress: Callable[[str], None]) -> None:
        """Time each of `commits` interleaved with `anchor`, and store the ratios for benchmarks/anchored.py."""
        for commit in commits:
            ratios = gate.measure_time_ratios(self.repository, anchor, commit, log_progress)
            write_text_atomically(self.root / ANCHOR_RATIOS_DIRECTORY / f"{commit}.json", json.dumps(ratios))

    def track_commits(
        self,
        commits: Sequence[str],
        patterns: Sequence[str],
        devices: Sequence[str],
        full: bool,
        on_progress: ProgressCallback,
    ) -> TrackResult:
        """Measure `commits` with asv, reusing the results of an interrupted run, and publish the site.

        Args:
            commits: Full hashes, newest first.
            patterns: Regular expressions that select benchmarks by name and parameters. Empty selects all.
            devices: The devices whose benchmarks run.
            full: Whether to measure the full tier too.
            on_progress: Called with each "started" and "finished" event of `gpkernels.suite`.

        Raises:
            UsageError: If nothing was measured, or if `asv run` or `asv publish` did not complete.
        """
        for entry in self._read_cache():
            if entry.status == "failed":  # the interruption may have caused the failure
                entry.path.unlink()
        write_text_atomically(self.root / _COMMITS_FILE, "\n".join(commits))
        write_text_atomically(self.cache_directory / suite.PROGRESS_FILE, "")
        arguments = ["run", f"HASHFILE:{_COMMITS_FILE}", "--show-stderr", *_build_bench_options(patterns, devices)]
        variables = {suite.CACHE_DIRECTORY_VARIABLE: str(self.cache_directory)}
        if full:
            variables[suite.FULL_TIER_VARIABLE] = "1"
        with (self.root / LOG_FILE).open("w", encoding="utf-8") as log:
            asv_exit_code = self._run_asv(arguments, log, variables, on_progress)
            entries = [entry for commit in commits for entry in self._read_cache(commit)]
            if not entries:
                shutil.rmtree(self.cache_directory)
                raise UsageError(self._format_asv_error("nothing was measured"))
            if asv_exit_code not in (0, _ASV_BENCHMARK_FAILED):
                raise UsageError(f"{self._format_asv_error('asv run stopped')}, and run track again to resume")
            if self._run_asv(["publish"], log):
                raise UsageError(self._format_asv_error("asv publish failed"))
        self._add_report_to_site()
        shutil.rmtree(self.cache_directory)
        return _summarize_run(commits, entries, asv_exit_code)

    def _load_asv_config(self) -> Any:
        from asv.config import Config

        return Config.load(self.root / _ASV_CONFIG_FILE)

    def _add_report_to_site(self) -> None:
        """Write the report into asv's site, and link each to the other."""
        from gpkernels.commands import report

        config = self._load_asv_config()
        index_path = self.root / config.html_dir / "index.html"
        with suppress(UsageError):  # raised if every measurement failed, which the summary reports
            report.write_report([self.root / config.results_dir], index_path.parent)
            next_item = '<li id="nav-li-regressions">'
            report_item = f'<li><a href="{report.REPORT_FILE}">Report</a></li>'
            page = index_path.read_text(encoding="utf-8")
            write_text_atomically(index_path, page.replace(next_item, report_item + next_item))

    def _read_cache(self, commit_prefix: str = "") -> list[_CacheEntry]:
        """Return this machine's cached measurements of the commits that start with `commit_prefix`, oldest first."""
        paths = (self.cache_directory / machine.get_machine_id()).glob(f"{commit_prefix}*/*.json")
        return [
            _CacheEntry(path, json.loads(path.read_text(encoding="utf-8")))
            for path in sorted(paths, key=lambda path: path.stat().st_mtime)
        ]

    def _format_asv_error(self, message: str) -> str:
        """Return `message` followed by the last line of asv's log and the log's path."""
        lines = (self.root / LOG_FILE).read_text(encoding="utf-8").strip().splitlines()
        detail = f": {lines[-1].strip('· ')}" if lines else ""
        return f"{message}{detail}; see {LOG_FILE}"

    def _run_asv(
        self,
        arguments: Sequence[str],
        log: TextIO,
        variables: dict[str, str] | None = None,
        on_progress: ProgressCallback = lambda _: None,
    ) -> int:
        """Run asv with `arguments` and the extra environment `variables`, and return its exit code."""
        # asv searches PATH for uv, and this environment may not be activated.
        search_path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ.get("PATH", "")])
        environment = os.environ | (variables or {}) | {"PATH": search_path, "PYTHONUTF8": "1"}
        command = [sys.executable, "-P", "-m", "gpkernels.asv_plugin", *arguments]
        # asv runs each benchmark in a separate process group, which it stops on SIGINT. SIGKILL would orphan it.
        with (
            (self.cache_directory / suite.PROGRESS_FILE).open(encoding="utf-8") as events,
            start_process(
                command, stop_signal=signal.SIGINT, cwd=self.root, env=environment, stdout=log, stderr=log
            ) as asv,
        ):
            while asv.returncode is None:
                with suppress(subprocess.TimeoutExpired):
                    asv.wait(_POLL_SECONDS)
                for line in events.readlines():
                    on_progress(json.loads(line))
        return asv.returncode


def _build_bench_options(patterns: Sequence[str], devices: Sequence[str]) -> list[str]:
    """Return asv's `--bench` options. They exclude the other devices, since a skipped benchmark costs a process."""
    device_filter = "".join(f"(?!.*'{device}')" for device in DEVICES if device not in devices)
    return [f"--bench=^{device_filter}.*?(?:{pattern})" for pattern in patterns or [""]]


def _summarize_run(commits: Sequence[str], entries: Sequence[_CacheEntry], asv_exit_code: int) -> TrackResult:
    measured_commits = [commit for commit in commits if any(entry.is_from_commit(commit) for entry in entries)]
    newest = [entry.measurement for entry in entries if entry.is_from_commit(measured_commits[0])]
    records = [Record.from_dict(measurement) for measurement in newest if classify_measurement(measurement) == "fit"]
    timing_count = sum(classify_measurement(measurement) == "timing" for measurement in newest)

    failures = [entry.describe_failure() for entry in entries if entry.status in ("wrong", "failed")]
    failures += [
        f"{commit[:8]}: nothing was measured; see {LOG_FILE}" for commit in commits if commit not in measured_commits
    ]
    if asv_exit_code and not failures:
        failures.append(f"a benchmark failed; see {LOG_FILE}")

    if not failures:
        exit_code = 0
    elif len(failures) == sum(entry.status == "wrong" for entry in entries):
        exit_code = 1
    else:
        exit_code = 2
    return TrackResult(measured_commits[0], records, timing_count, failures, exit_code)
