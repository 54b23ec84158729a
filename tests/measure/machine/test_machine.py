"""Container limits and CPU contention, and their effect on stored metrics."""

import json
import subprocess
import sys
import time

import pytest

import gpkernels
from gpkernels import Record, suite
from gpkernels._io import limits
from gpkernels.measure import machine
from gpkernels.measure.machine import contention


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        ("0::/job/task", {"job/cpu.max": "50000 100000", "job/task/cpu.max": "max 100000", "memory.max": "123456789"}),
        (
            "3:cpu,cpuacct:/docker/1\n2:memory:/docker/1",
            {
                "cpu,cpuacct/cpu.cfs_quota_us": "100000",
                "cpu,cpuacct/cpu.cfs_period_us": "100000",
                "memory/docker/1/memory.limit_in_bytes": "123456789",
            },
        ),
    ],
)
def test_cgroup_limits_are_recorded_and_select_the_chain_method(tmp_path, monkeypatch, membership, files):
    for name, text in (files | {"membership": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    monkeypatch.setattr(limits, "_CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(limits, "_MEMBERSHIP_FILE", tmp_path / "membership")
    assert (machine.describe()["cores"], machine.describe()["memory_bytes"]) == (1, 123456789)
    assert gpkernels.measure.run.choose_chain_method(gpkernels.Cell("bikes")) == "in-turn"


def test_contention_meter_detects_a_busy_process():
    with machine.restrict_to_one_cpu(), subprocess.Popen([sys.executable, "-c", "while True: pass"]) as busy:
        meter = contention.ContentionMeter()
        time.sleep(1)
        measured = meter.measure()
        busy.kill()
    assert measured > 0.1


@pytest.mark.parametrize(("contentions", "stored_seconds"), [([0.0], [1]), ([0.5, 0.0], [2]), ([0.5, 0.5], [])])
def test_suite_retries_or_discards_a_fit_under_contention(tmp_path, monkeypatch, contentions, stored_seconds):
    attempts, remaining = iter([1, 2]), iter(contentions)
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv(contention.MAX_CONTENTION_VARIABLE)
    monkeypatch.setattr(contention.ContentionMeter, "measure", lambda _: next(remaining))
    monkeypatch.setattr(suite, "run", lambda cell: Record.from_cell(cell, status="ok", wall_seconds=next(attempts)))
    for _ in range(2):  # asv calls once for each metric
        if stored_seconds:
            assert [suite.fit("bikes", "tuned", "numpyro", "cpu", "float64").wall_seconds] == stored_seconds
        else:
            with pytest.raises(RuntimeError, match=r"not stored.*other processes used 50% of the CPU"):
                suite.fit("bikes", "tuned", "numpyro", "cpu", "float64")
    assert [
        json.loads(path.read_text())["wall_seconds"] for path in suite.RECORDS_DIRECTORY.rglob("*.json")
    ] == stored_seconds
