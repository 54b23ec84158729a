"""Running fits: sequentially on this machine, or on the workers of a Dask cluster."""

import io
import tempfile
import threading
import zipfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any, Protocol

from gpkernels.errors import UsageError
from gpkernels.measure import process, run
from gpkernels.measure.cell import Cell
from gpkernels.measure.record import Record
from gpkernels.measure.run import FitResult, MomentsPolicy
from gpkernels.targets.spec import FunctionPath

MAX_ARCHIVE_BYTES = 500_000_000
_CONNECT_TIMEOUT_SECONDS = 5
_WORKER_LOCK = threading.Lock()  # concurrent fits on one worker would disturb each other's timings

# Takes the index of a fit, and returns a context manager that is held while waiting for that fit.
type ProgressCallback = Callable[[int], AbstractContextManager[Any]]


class Executor(Protocol):
    """Runs benchmark configurations, each in a fresh process."""

    def run(
        self, cells: Sequence[Cell], moments: MomentsPolicy, show_progress: ProgressCallback
    ) -> Iterator[tuple[int, FitResult]]:
        """Yield the index and result of each of `cells` exactly once, in order of completion."""
        ...


class LocalExecutor:
    """Runs fits sequentially on this machine."""

    def run(
        self, cells: Sequence[Cell], moments: MomentsPolicy, show_progress: ProgressCallback
    ) -> Iterator[tuple[int, FitResult]]:
        """Implement `Executor.run`. A missing GPU raises UsageError before any fit starts."""
        for cell in cells:
            process.build_worker_environment(cell.device, cell.dtype)
        for index, cell in enumerate(cells):
            with show_progress(index):
                result = run.measure_fit(cell, moments=moments)
            yield index, result


@dataclass(frozen=True)
class DaskExecutor:
    """Runs fits on the workers of the Dask scheduler at `address`."""

    address: str

    def run(
        self, cells: Sequence[Cell], moments: MomentsPolicy, show_progress: ProgressCallback
    ) -> Iterator[tuple[int, FitResult]]:
        """Implement `Executor.run`. An unreachable scheduler or unsuitable workers raise UsageError."""
        try:
            import distributed
        except ModuleNotFoundError as error:
            raise UsageError('--scheduler requires Dask: pip install "gpkernels[cluster]"') from error
        payloads = [_build_payload(cell) for cell in cells]
        try:
            client: Any = distributed.Client(self.address, timeout=_CONNECT_TIMEOUT_SECONDS)
        except (OSError, ValueError) as error:
            raise UsageError(f"cannot connect to a Dask scheduler at {self.address}") from error
        with client:
            self._check_workers(client.scheduler_info(n_workers=-1)["workers"], cells)
            pending = _submit_jobs(client, payloads, moments)
            while pending:
                with show_progress(min(pending.values())):
                    future = next(iter(distributed.wait(list(pending), return_when="FIRST_COMPLETED").done))
                    index = pending.pop(future)
                    # The worker's record names paths inside the archive, and this one has the user's paths.
                    failure = Record.from_cell(cells[index], status="failed", reason="its workers died")
                    try:
                        result = future.result()  # if the worker has died since, this waits for the rerun
                    except distributed.KilledWorker:
                        result = FitResult(failure)
                    except (distributed.CancelledError, OSError) as error:
                        raise UsageError(f"lost the connection to the scheduler at {self.address}") from error
                yield index, result._replace(record=replace(result.record, model=failure.model, data=failure.data))

    def _check_workers(self, workers: dict[str, Any], cells: Sequence[Cell]) -> None:
        if not workers:
            raise UsageError(f"{self.address} has no worker: start one with dask worker {self.address} --nthreads 1")
        if (thread_count := max(worker["nthreads"] for worker in workers.values())) > 1:
            raise UsageError(f"a fit requires a whole worker: start each with --nthreads 1, got {thread_count}")
        has_gpu_worker = any("GPU" in worker["resources"] for worker in workers.values())
        if any(cell.device == "gpu" for cell in cells) and not has_gpu_worker:
            raise UsageError("no worker has a GPU: start one for each GPU with --resources GPU=1")


def _submit_jobs(client: Any, payloads: Sequence[tuple[Cell, bytes]], moments: MomentsPolicy) -> dict[Any, int]:
    """Submit a job for each of `payloads`, and return each future with its payload's index."""
    # Dask recomputes a task's result when the worker that held it dies, but loses scattered data.
    archive_futures = {archive: client.submit(bytes, archive) for archive in {archive for _, archive in payloads}}
    indices = {}
    for index, (cell, archive) in enumerate(payloads):
        resources = {"GPU": 1} if cell.device == "gpu" else None
        job = _Job(cell, moments)
        indices[client.submit(job, archive_futures[archive], pure=False, priority=-index, resources=resources)] = index
    return indices


@dataclass(frozen=True)
class _Job:
    cell: Cell
    moments: MomentsPolicy

    def __call__(self, archive: bytes) -> FitResult:
        with _WORKER_LOCK, tempfile.TemporaryDirectory(prefix="gpkernels-") as directory:
            zipfile.ZipFile(io.BytesIO(archive)).extractall(directory)
            return run.measure_fit(self.cell, moments=self.moments, working_directory=Path(directory))


def _build_payload(cell: Cell) -> tuple[Cell, bytes]:
    """Return `cell` with paths relative to a ZIP archive of the user's files, and that archive."""
    files: dict[str, Path] = {}
    changes: dict[str, Any] = {}
    if function := FunctionPath.parse(cell.model):
        if not (path := function.file.resolve()).is_file():
            raise UsageError(f"there is no Python file {str(function.file)!r}")
        # Keeping the layout below the working directory keeps the model's own relative paths valid.
        root = Path.cwd() if path.is_relative_to(Path.cwd()) else path.parent
        files |= {str(file.relative_to(root)): file for file in _list_model_files(path.parent)}
        changes["model"] = str(function.relative_to(root))
    for name in "data", "reference":
        if (file := getattr(cell, name)) is not None:
            changes[name] = f".{name}/{Path(file).name}"
            files[changes[name]] = Path(file)
    return replace(cell, **changes), _build_archive(tuple(files.items()))


@cache
def _list_model_files(directory: Path) -> list[Path]:
    """List the files under `directory`, except virtual environments and hidden files, which may hold secrets."""
    paths, total_bytes = [], 0
    for parent, subdirectories, names in directory.walk():
        subdirectories[:] = [
            name
            for name in subdirectories
            if not name.startswith(".") and name != "__pycache__" and not (parent / name / "pyvenv.cfg").exists()
        ]
        for path in (parent / name for name in names if not name.startswith(".") and (parent / name).is_file()):
            paths.append(path)
            total_bytes += path.stat().st_size
            if total_bytes > MAX_ARCHIVE_BYTES:
                raise UsageError(
                    f"{directory} exceeds {MAX_ARCHIVE_BYTES // 10**6} MB: move the model to its own directory"
                )
    return paths


@cache
def _build_archive(files: tuple[tuple[str, Path], ...]) -> bytes:
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", strict_timestamps=False) as archive:
        for name, path in files:
            archive.write(path, name)
    return buffer.getvalue()
