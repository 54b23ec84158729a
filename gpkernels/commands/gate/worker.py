"""The parent's end of a worker: a long-lived process that runs `probe.py` in one revision's virtual environment."""

import itertools
import json
import os
import select
import subprocess
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from gpkernels.environments.checkouts import Checkout
from gpkernels.errors import get_first_line
from gpkernels.measure import launcher
from gpkernels.measure.process import WorkerError

_RESPONSE_TIMEOUT_SECONDS = 4000  # longer than a fit's own timeout, which gives a more specific error
_CPU_ROTATION_SECONDS = 0.05


@dataclass(frozen=True)
class WorkerProcess:
    """A running worker for `checkout`, with the pipes to its stdin and from its stdout."""

    checkout: Checkout
    pid: int
    request_pipe: IO[bytes]
    response_pipe: IO[bytes]

    def pin_to_cpu(self, cpu_index: int) -> None:
        """Restrict all its threads to one available CPU core; `cpu_index` wraps around. This works only on Linux."""
        for thread_directory in Path(f"/proc/{self.pid}/task").glob("*"):
            cpus = sorted(os.sched_getaffinity(0))
            with suppress(ProcessLookupError):  # the thread exited after it was listed
                os.sched_setaffinity(int(thread_directory.name), [cpus[cpu_index % len(cpus)]])

    def send_request(self, method: str, *arguments: Any) -> None:
        """Call the `Probe` method named `method` with JSON-serializable `arguments`, without waiting for it."""
        with suppress(BrokenPipeError):  # `receive_response` reports that the worker has exited
            self.request_pipe.write(json.dumps([method, *arguments]).encode() + b"\n")

    def receive_response(self) -> dict[str, Any]:
        """Wait for a response, which has either a `result` or the first line of an `error`.

        Raises:
            WorkerError: If the worker exits or times out.
        """
        if not select.select([self.response_pipe], [], [], _RESPONSE_TIMEOUT_SECONDS)[0]:
            raise WorkerError(f"the worker for {self.checkout.label} timed out after {_RESPONSE_TIMEOUT_SECONDS} s")
        if not (line := self.response_pipe.readline()):
            raise WorkerError(f"the worker for {self.checkout.label} exited without a response")
        response = json.loads(line)
        return {"error": get_first_line(response["error"])} if "error" in response else response


def rotate_cpus_until_ready(workers: Sequence[WorkerProcess]) -> None:
    """Rotate `workers` among CPU cores until each has a response to read, or the timeout expires.

    On a shared host one core can be much slower than another for seconds, so each worker gets equal time on each.
    """
    pipes = [worker.response_pipe for worker in workers]
    deadline = time.monotonic() + _RESPONSE_TIMEOUT_SECONDS
    for offset in itertools.count():
        if len(select.select(pipes, [], [], 0)[0]) == len(workers) or time.monotonic() > deadline:
            return
        for index, worker in enumerate(workers):
            worker.pin_to_cpu((offset + index) % len(workers))
        time.sleep(_CPU_ROTATION_SECONDS)


@contextmanager
def start_worker(checkout: Checkout, settings: Mapping[str, str], cpu_index: int) -> Iterator[WorkerProcess]:
    """Start a worker for `checkout` on one CPU core, with the added environment variables `settings`.

    On exit its whole process group is killed, even if the worker itself has already exited.
    """
    with launcher.start_process(
        [checkout.python, "-P", Path(__file__).with_name("probe.py")],
        always_signal=True,
        cwd=checkout.tree,
        env=checkout.build_environment() | dict(settings),
        stdout=subprocess.PIPE,
        bufsize=0,
    ) as child:
        assert child.stdin and child.stdout
        worker = WorkerProcess(checkout, child.pid, child.stdin, child.stdout)
        worker.pin_to_cpu(cpu_index)  # before it initializes JAX, which sizes its thread pools by the affinity mask
        yield worker
