"""Running a batch of jobs so that they compile concurrently and are timed one at a time.

Each job is a process, and they synchronize through marker files. A job is timed once every job has compiled and every
earlier one has been timed. It then waits for the rest, so that its diagnostics do not disturb their timings.
"""

import math
import signal
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

_POLL_SECONDS = 0.1


@dataclass(frozen=True)
class Slot:
    """A job's position in its batch."""

    directory: Path
    index: int
    job_count: int
    deadline: float
    """The `time.time()` at which SIGALRM ends a job whose timing has not finished."""

    @contextmanager
    def run_exclusively(self) -> Iterator[None]:
        """Run the body while all other jobs of the batch wait."""
        self.set_marker("compiled")
        self.set_alarm()
        self._wait_until("compiled", self.job_count)
        self._wait_until("timed", self.index)
        yield
        signal.alarm(0)
        self.set_marker("timed")
        self._wait_until("timed", self.job_count)

    def set_alarm(self, max_seconds: float = math.inf) -> None:
        """Schedule SIGALRM after `max_seconds` or at the deadline, whichever comes first."""
        signal.alarm(max(1, math.ceil(min(max_seconds, self.deadline - time.time()))))

    def set_marker(self, stage: str) -> None:
        """Signal to the other jobs that this one has reached `stage`, "compiled" or "timed"."""
        (self.directory / f"{self.index}.{stage}").touch()

    def _wait_until(self, stage: str, job_count: int) -> None:
        while not all((self.directory / f"{index}.{stage}").exists() for index in range(job_count)):
            time.sleep(_POLL_SECONDS)


def run_batch[Job, Result](
    jobs: Sequence[Job], launch_job: Callable[[Job, Slot], Result], deadline: float
) -> Iterator[tuple[Job, Result]]:
    """Call `launch_job` for all `jobs` at once, and yield each result as it arrives."""

    def run_job(job: Job, slot: Slot) -> tuple[Job, Result]:
        try:
            return job, launch_job(job, slot)
        finally:  # a job that failed must not block the others
            slot.set_marker("compiled")
            slot.set_marker("timed")

    with tempfile.TemporaryDirectory(prefix="gpkernels-") as directory, ThreadPoolExecutor(len(jobs)) as pool:
        slots = (Slot(Path(directory), index, len(jobs), deadline) for index in range(len(jobs)))
        for future in as_completed([pool.submit(run_job, *pair) for pair in zip(jobs, slots, strict=True)]):
            yield future.result()
