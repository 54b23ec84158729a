"""A gate worker that runs in this virtual environment."""

import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from gpkernels.commands.gate.worker import start_worker
from gpkernels.environments.checkouts import Checkout
from gpkernels.measure.process import WorkerError, build_worker_environment

MODEL = """
import os, pathlib, subprocess

def invalid():
    print("output that is not a response")
    raise RuntimeError("invalid model")

def crashing():
    pathlib.Path("child.pid").write_text(str(subprocess.Popen(["sleep", "60"]).pid))
    os._exit(1)
"""


def is_running(pid):
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    return False


def test_worker_reports_errors_and_kills_process_group_after_crash(tmp_path):
    checkout = Checkout("head", tmp_path / "tree")
    checkout.tree.mkdir()
    checkout.venv_directory.symlink_to(sys.prefix)
    (checkout.tree / "model.py").write_text(MODEL)
    with start_worker(checkout, build_worker_environment("cpu", "float64"), cpu_index=0) as worker:
        worker.send_request("compile_workload", "gradient", {"model": "model.py:invalid"})
        assert "invalid model" in worker.receive_response()["error"]

        worker.send_request("first line\nsecond line")  # the AttributeError quotes this method name
        assert worker.receive_response()["error"].endswith("first line")

        worker.send_request("compile_workload", "gradient", {"model": "model.py:crashing"})
        with pytest.raises(WorkerError, match="the worker for head exited"):
            worker.receive_response()
        child_pid = int(Path(checkout.tree, "child.pid").read_text())
        assert is_running(child_pid)
    deadline = time.monotonic() + 10
    while is_running(child_pid) and time.monotonic() < deadline:
        time.sleep(0.05)
    assert not is_running(child_pid)
