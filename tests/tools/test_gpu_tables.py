"""`tools/gpu-tables`, without a GPU."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

from gpu_tables import plan, schedule

ROOT = Path(__file__).parents[2]


def run_tool(*arguments):
    command = [ROOT / "tools" / "gpu-tables", *arguments]
    return subprocess.run(command, env=os.environ | {"PYTHON": sys.executable}, capture_output=True, text=True)


def test_run_batch_times_jobs_in_order_after_compiling_even_if_one_fails(monkeypatch):
    monkeypatch.setattr(schedule.signal, "alarm", lambda _: None)
    events = []

    def launch_job(job, slot):
        time.sleep(0.1 * (3 - job))
        events.append("compile")
        if job == 1:
            return "failed"
        with slot.run_exclusively():
            events.append(f"start {job}")
            time.sleep(0.2)
            events.append(f"end {job}")
        events.append("diagnose")
        return "done"

    assert dict(schedule.run_batch([0, 1, 2], launch_job, time.time() + 60)) == {0: "done", 1: "failed", 2: "done"}
    assert events == [*["compile"] * 3, "start 0", "end 0", "start 2", "end 2", *["diagnose"] * 2]


def test_job_keys_are_unique():
    keys = [job.key for job in plan.list_jobs()]
    assert len(keys) == len(set(keys))


def test_dry_run_stores_rows_and_resumes_with_the_missing_ones(tmp_path):
    assert run_tool(tmp_path, "--rehearse", "--only", "methods: cholesky 200$").returncode == 0
    first = (tmp_path / "rows.jsonl").read_text()
    result = run_tool(tmp_path, "--rehearse", "--only", "cholesky 200$|bikes numpyro gpu")
    assert result.returncode == 0, result.stderr
    stored = (tmp_path / "rows.jsonl").read_text()
    assert stored.startswith(first)
    assert json.loads(stored.removeprefix(first))["record"]["chain_method"] == "vectorised"
    assert run_tool(tmp_path, "--markdown").stdout == result.stdout
    assert all(text in result.stdout for text in ("A dry run.", "| `bikes` | CPU | `numpyro` |", "unrolled µs"))
