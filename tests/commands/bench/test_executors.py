"""`bench --scheduler`, on a real Dask cluster on loopback."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import distributed
import pytest

MODEL = """
import os, pathlib
from trial import in_jax

def model(data, started):
    pathlib.Path(started, os.environ["WORKER"]).touch()
    assert not pathlib.Path(".env").exists()
    return in_jax(int(pathlib.Path(data).read_text()))
"""


def find_free_address():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return f"tcp://127.0.0.1:{server.getsockname()[1]}"


@pytest.fixture
def cluster(tmp_path):
    address = find_free_address()
    with ExitStack() as stack:

        def start_dask(role, *arguments, name=""):
            command = [sys.executable, "-m", f"distributed.cli.dask_{role}", *arguments, "--no-dashboard"]
            dashboard_options = "--dashboard-address", "127.0.0.1:0"
            process = subprocess.Popen([*command, *dashboard_options], cwd=tmp_path, env=os.environ | {"WORKER": name})
            stack.enter_context(process)
            stack.callback(process.kill)
            return process

        start_dask("scheduler", "--host", address)
        options = address, "--nthreads=1", "--no-nanny", "--host=127.0.0.1"
        workers = {name: start_dask("worker", *options, name=name) for name in ("a", "b")}
        with distributed.Client(address, timeout=60) as client:
            client.wait_for_workers(2, timeout=60)
        yield address, workers


def test_dask_executor_reports_each_fit_once_after_worker_is_killed(cluster, tmp_path):
    address, workers = cluster
    directory = shutil.copytree(Path(__file__).parents[2] / "own_models", tmp_path / "client" / "work")
    (directory / "model.py").write_text(MODEL)
    (directory / ".env").write_text("SECRET=1")
    (directory.parent / "n.txt").write_text("20")
    (started := tmp_path / "started").mkdir()
    options = "--data=../n.txt", f"--arg=started={started}", "--sampler=numpyro", "--repeat=3", "--json"
    command = [sys.executable, "-m", "gpkernels", "bench", "model.py:model", *options, "--scheduler", address]
    with subprocess.Popen(command, cwd=directory, stdout=subprocess.PIPE, text=True) as bench:
        while not (started / "a").exists():
            assert bench.poll() is None
            time.sleep(0.05)
        workers["a"].send_signal(signal.SIGKILL)
        records = [json.loads(line) for line in bench.stdout]
    assert bench.returncode == 0
    assert sorted((record["seed"], record["status"], record["model"], record["data"]) for record in records) == [
        (seed, "ok", "model.py:model", "../n.txt") for seed in range(3)
    ]


def test_unreachable_scheduler_exits_2(cli):
    result = cli("bench", "gp-regr", "--scheduler", address := find_free_address())
    assert (result.returncode, result.stderr) == (2, f"gpkernels: cannot connect to a Dask scheduler at {address}\n")
