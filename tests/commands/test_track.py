"""`track`, with the real asv in a temporary repository."""

import errno
import json
import os
import shutil
import signal
import subprocess
import sys
import sysconfig
import time
from pathlib import Path

import psutil
import pytest
from asv.commands import compare
from uv import find_uv_bin

import gpkernels
from gpkernels import asv_plugin
from gpkernels._io.git import Repository
from gpkernels.commands import track

ROOT = Path(__file__).parents[2]
BENCH_PATTERN = r"Fits\.track_(wall_time|ess_per_second)\('gp-regr', 'tuned', '(numpyro|blackjax)'"


@pytest.fixture
def clone(tmp_path):
    root = tmp_path / "clone"
    for name in "gpkernels", "benchmarks", "data":
        shutil.copytree(ROOT / name, root / name, ignore=shutil.ignore_patterns("__pycache__"), symlinks=True)
    for name in "asv.conf.json", "pyproject.toml", "README.md", ".gitignore":
        shutil.copy(ROOT / name, root)
    identity = "-c", "user.name=test", "-c", "user.email=test@example.com"
    for command in ["init", "--initial-branch=main"], ["add", "."], [*identity, "commit", "--message=First"]:
        subprocess.run(["git", *command], cwd=root, check=True, capture_output=True)
    return root


@pytest.fixture
def isolated_environment(tmp_path):
    """Variables that isolate asv's machine file in HOME. The package cache is shared, and PATH has only git."""
    cache = os.environ.get("XDG_CACHE_HOME", str(Path.home() / ".cache"))
    return {"HOME": str(tmp_path), "XDG_CACHE_HOME": cache, "PATH": str(Path(shutil.which("git")).parent)}


def read_published_values(root, series):
    """Return the values of `series`, one per parameter combination, at the only commit on asv's site."""
    (graph,) = (path for path in root.glob(f".asv/html/graphs/**/*track_{series}.json") if "summary" not in path.parts)
    ((_, values),) = json.loads(graph.read_text())
    return values


def wait_until(condition, timeout=120):
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline, f"the condition was still false after {timeout} s"
        time.sleep(0.1)


def is_running(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_track_stops_its_processes_on_sigint_then_resumes_and_publishes(cli, clone, isolated_environment):
    command = [sys.executable, "-m", "gpkernels", "track", "--bench", BENCH_PATTERN]
    # A shell's background job inherits SIG_IGN for SIGINT.
    options = {"stderr": subprocess.PIPE, "preexec_fn": lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)}
    with subprocess.Popen(command, cwd=clone, env=os.environ | isolated_environment, text=True, **options) as first:
        assert any("gp-regr tuned numpyro" in line for line in first.stderr), (clone / ".asv/track.log").read_text()
        parent = psutil.Process(first.pid)
        wait_until(lambda: "blackjax" in (clone / track.CACHE_DIRECTORY / "progress.jsonl").read_text())
        wait_until(lambda: len(parent.children(recursive=True)) >= 3)  # asv, its benchmark and the fit's worker
        descendants = parent.children(recursive=True)
        first.send_signal(signal.SIGINT)
        assert first.wait() == 130
    wait_until(lambda: not any(map(is_running, descendants)), timeout=5)
    (record_path,) = clone.glob(".asv/records/*/*/*.json")
    first_record = json.loads(record_path.read_text())

    second = cli("track", "--bench", BENCH_PATTERN, "--json", cwd=clone, env=isolated_environment)
    assert second.returncode == 0, second.stderr
    assert "preview" in second.stderr
    numpyro, blackjax = map(json.loads, second.stdout.splitlines())
    assert numpyro == first_record
    for series, attribute in ("wall_time", "wall_seconds"), ("ess_per_second", "ess_per_second"):
        values = read_published_values(clone, series)
        assert [value for value in values if value] == pytest.approx(
            [numpyro[attribute], blackjax[attribute]], rel=1e-4
        )

    assert 'href="report.html"' in (clone / ".asv/html/index.html").read_text()
    assert 'href="index.html"' in (clone / ".asv/html/report.html").read_text(encoding="utf-8")
    unmatched = cli("track", "--bench", "no such benchmark", cwd=clone, env=isolated_environment)
    assert unmatched.returncode == 2
    assert "nothing was measured" in unmatched.stderr


def test_track_exits_2_for_an_unknown_commit(cli, clone):
    result = cli("track", "nowhere", cwd=clone)
    assert result.returncode == 2
    assert "nowhere" in result.stderr


def test_asv_plugin_keeps_earlier_results_on_a_full_disk(tmp_path, monkeypatch):
    def raise_disk_full(data, file, **_):
        file.write("{")
        raise OSError(errno.ENOSPC, "No space left on device")

    asv_plugin._write_json_atomically(str(path := tmp_path / "results.json"), {"earlier": 1})
    monkeypatch.setattr(json, "dump", raise_disk_full)
    with pytest.raises(OSError, match="No space"):
        asv_plugin._write_json_atomically(str(path), {"later": 2})
    assert [json.loads(file.read_text()) for file in tmp_path.iterdir()] == [{"earlier": 1}]


SKIPPING_SUITE = """
import os
from gpkernels.errors import Skip

class Skipping:
    params = ["absent", "present"]

    def setup(self, case):
        with open(os.environ["STARTED"], "a") as log:
            print(case, file=log)
        if case == "absent":
            raise Skip("it is absent")

    def track_a(self, case):
        return 1

    def track_b(self, case):
        return 2

    def track_c(self, case):
        return 3

    track_c.params = ["other"]
"""


def test_asv_plugin_starts_one_process_for_a_skipped_configuration(clone, isolated_environment):
    shutil.rmtree(clone / "benchmarks")
    (clone / "benchmarks").mkdir()
    (clone / "benchmarks/__init__.py").write_text(SKIPPING_SUITE)
    command = [sys.executable, "-m", "asv", "run", "--python=same", "--set-commit-hash=HEAD"]
    subprocess.run(command, cwd=clone, env=isolated_environment | {"STARTED": clone / "started"}, check=True)
    assert (clone / "started").read_text().split() == ["absent", "present", "present", "other"]
    (path,) = clone.glob(".asv/results/*/*-existing*.json")
    values = {name: str(row[0]) for name, row in json.loads(path.read_text())["results"].items()}
    assert values == {"Skipping.track_a": "[nan, 1]", "Skipping.track_b": "[nan, 2]", "Skipping.track_c": "[3]"}


PYPROJECT = """
[project]
name = "theirs"
version = "1"
requires-python = ">=3.12"

[build-system]
requires = ["hatchling"]
build-backend = "hatchling.build"
"""


def commit_all(root):
    Repository(root).run_git("add", "--all")
    Repository(root).run_git("-c", "user.name=test", "-c", "user.email=test@example.com", "commit", "--message=Change")


def test_track_exits_2_while_another_holds_the_lock(cli, tmp_path):
    Repository(tmp_path).run_git("init")
    (tmp_path / "asv.conf.json").write_text('{"version": 1, "repo": "."}')
    commit_all(tmp_path)
    with track.Project(tmp_path).lock():
        result = cli("track", cwd=tmp_path)
    assert (result.returncode, "another track is running" in result.stderr) == (2, True)


def test_track_measures_each_commits_own_code_in_a_locked_src_layout(cli, tmp_path, isolated_environment):
    root = tmp_path / "theirs"
    (package := root / "src" / "theirs").mkdir(parents=True)
    Repository(root).run_git("init", "--initial-branch=main")
    (root / "pyproject.toml").write_text(PYPROJECT)
    (root / "model.py").write_text("from theirs import model\n")
    subprocess.run([find_uv_bin(), "lock", "--quiet", "--python", sys.executable], cwd=root, check=True)
    (package / "__init__.py").write_text("def model(): pass\n")
    assert cli("init", "model.py:model", cwd=root, env={"PYTHONPATH": str(root / "src")}).returncode == 0
    commit_all(root)
    for version in "first", "second":
        (package / "__init__.py").write_text(f"def model(): raise ValueError('the {version} version')\n")
        commit_all(root)
    result = cli("track", "HEAD~2..HEAD", "--bench", "track_gradient\\(", cwd=root, env=isolated_environment)
    log = (root / track.LOG_FILE).read_text()
    assert ("the first version" in log, "the second version" in log) == (True, True), result.stderr + log


SINE_MODEL = """
import jax.numpy as jnp

def model():
    return (lambda x: jnp.sin(x * jnp.arange({term_count})).sum() - x**2), 0.0
"""


def test_track_anchor_stores_and_publishes_the_time_ratio(cli, tmp_path, isolated_environment):
    (root := tmp_path / "theirs").mkdir()
    Repository(root).run_git("init", "--initial-branch=main")
    # The project's wheel only adds this environment to `sys.path`, so its three installs download and compile nothing.
    (root / "pyproject.toml").write_text(f"{PYPROJECT}\n[tool.hatch.build.targets.wheel]\ninclude = ['theirs.pth']\n")
    (root / "theirs.pth").write_text(f"import site; site.addsitedir({sysconfig.get_path('purelib')!r})\n")
    (root / "model.py").write_text(SINE_MODEL.format(term_count=200_000))
    assert cli("init", "model.py:model", cwd=root).returncode == 0
    (root / "benchmarks/requirements.txt").write_text("")
    (root / "benchmarks/gate.toml").write_text("[core]\n[fit]\n[gradient]\nsine = { model = 'model.py:model' }\n")
    shutil.copy(ROOT / "benchmarks/anchored.py", root / "benchmarks")
    commit_all(root)
    (root / "model.py").write_text(SINE_MODEL.format(term_count=20))
    commit_all(root)

    result = cli(
        "track", "--anchor", "HEAD~", "--bench", r"track_(ratio|gradient)\(", cwd=root, env=isolated_environment
    )
    assert result.returncode == 0, result.stderr + result.stdout
    commit = Repository(root).resolve_commit("HEAD")
    ratios = json.loads((root / track.ANCHOR_RATIOS_DIRECTORY / f"{commit}.json").read_text())
    assert list(ratios) == ["gradient sine"]
    assert 0 < ratios["gradient sine"] < 0.5  # HEAD does 10,000 times less work, far beyond any timing noise
    assert read_published_values(root, "ratio") == pytest.approx([ratios["gradient sine"]], rel=1e-4)
    rows = gpkernels.results(root).query("metric == 'ratio'")
    assert rows[["commit", "benchmark", "value"]].to_numpy().tolist() == [[commit, *ratios, *ratios.values()]]


@pytest.mark.parametrize(("series", "is_worse"), [("track_ess_per_second", False), ("track_wall_time", True)])
def test_asv_compare_ignores_higher_is_better_series(monkeypatch, series, is_worse):
    def list_results(value):
        values = {"track_not_ok": 1.0, series: value}
        return [(f"fits.Fits.{name}", [], [result], None, None, "1", "lab", "env") for name, result in values.items()]

    monkeypatch.setattr(compare, "unroll_result", asv_plugin._unroll_unless_higher_is_better)
    monkeypatch.setattr(compare.Benchmarks, "load", lambda _: {})
    worsened, _ = compare.Compare.print_table(None, "a", "b", 1.1, False, list_results(1.0), list_results(2.0))
    assert worsened == is_worse


def test_summarize_run_does_not_count_an_error_as_a_timing():
    entries = [
        track._CacheEntry(Path("abc/fit.json"), {"status": "failed", "reason": "busy"}),
        track._CacheEntry(Path("abc/core.json"), {"seconds": [1]}),
    ]
    result = track._summarize_run(["abc"], entries, 2)
    assert (result.timing_count, result.failures, result.exit_code) == (1, ["abc fit: busy"], 2)
