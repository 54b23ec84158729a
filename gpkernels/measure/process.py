"""Calling a function in a new process, since JAX's settings are fixed at import and PyMC's import changes them."""

import os
import pickle
import signal
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from gpkernels.errors import UsageError
from gpkernels.measure import launcher, machine

# By default XLA returns to the host in every iteration of a loop. With these it captures the loop in a CUDA graph,
# unless the loop contains a library call that cannot be captured.
_DEVICE_LOOP_FLAGS = "--xla_gpu_enable_command_buffer=+WHILE,+CONDITIONAL --xla_gpu_graph_min_graph_size=1"
_BLAS_THREAD_VARIABLES = "OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "MKL_NUM_THREADS"
_STDERR_FD = 2


class WorkerError(RuntimeError):
    """A worker process crashed, timed out or raised an exception. The message gives the cause."""


def build_worker_environment(device: str, dtype: str, parallel_chains: int = 1) -> dict[str, str]:
    """Return the environment variables of a measured process.

    Args:
        device: "cpu" or "gpu".
        dtype: "float64" or "float32".
        parallel_chains: The number of JAX CPU devices. The available CPU cores are divided among them for BLAS.

    Raises:
        UsageError: If `device` is "gpu" and the machine has none.
    """
    if device == "gpu" and not machine.may_have_gpu():
        raise UsageError(machine.NO_GPU_MESSAGE)
    settings = {
        "JAX_PLATFORMS": "cuda,cpu" if device == "gpu" else "cpu",
        "JAX_ENABLE_X64": str(dtype == "float64"),
        "JAX_ENABLE_COMPILATION_CACHE": "False",
        "JAX_NUM_CPU_DEVICES": str(parallel_chains),
        "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
        # No C is compiled on this path, so PyTensor need not look for a compiler or a BLAS.
        "PYTENSOR_FLAGS": f"{os.environ.get('PYTENSOR_FLAGS', '')},floatX={dtype},cxx=,blas__ldflags=",
    }
    if device == "gpu":
        settings |= build_gpu_compiler_settings()
    # Thread counts are always set, so that they do not depend on the caller's environment (such as a Dask worker's)
    # or on CPU cores that this process cannot use.
    blas_thread_count = max(1, machine.get_cpu_count() // parallel_chains)
    settings |= dict.fromkeys(_BLAS_THREAD_VARIABLES, str(blas_thread_count))
    return settings | {"PJRT_NPROC": str(machine.get_cpu_count())}


def build_gpu_compiler_settings() -> dict[str, str]:
    """Return the environment variables that affect GPU compilation. The user's `XLA_FLAGS` take precedence."""
    return {
        # Otherwise float32 matrix products in samplers, plain forms and user models have three significant digits.
        "JAX_DEFAULT_MATMUL_PRECISION": "highest",
        "XLA_FLAGS": f"{_DEVICE_LOOP_FLAGS} {os.environ.get('XLA_FLAGS', '')}",
    }


def call_in_subprocess(
    function: str, *arguments: Any, settings: Mapping[str, str], timeout: float, working_directory: Path | None = None
) -> Any:
    """Call a function in a new Python process, and return its result. Its stdout is redirected to stderr.

    Args:
        function: The function, as "module:function".
        *arguments: Its positional arguments, which are serialized with cloudpickle.
        settings: Environment variables to add, usually from `build_worker_environment`.
        timeout: Seconds after which the process group is killed.
        working_directory: That of the new process. The default is the current one.

    Raises:
        UsageError: If `arguments` cannot be serialized, or the function raises a `UsageError`.
        WorkerError: If the function raises any other exception, or the process crashes or times out.
    """
    import cloudpickle

    try:
        payload = cloudpickle.dumps((function, arguments))
    except (TypeError, pickle.PicklingError) as error:
        raise UsageError(f"the model cannot be sent to a subprocess ({error}): give it as file.py:function") from error
    python_path = os.pathsep.join(str(Path(entry).resolve()) for entry in sys.path)
    environment = os.environ | settings | {"PYTHONPATH": python_path}
    environment.pop("MALLOC_TRIM_THRESHOLD_", None)  # Dask sets it for its workers, and it slows large allocations
    with tempfile.TemporaryDirectory(prefix="gpkernels-") as directory:
        job_path, result_path = Path(directory, "job"), Path(directory, "result")
        job_path.write_bytes(payload)
        command = [sys.executable, "-P", "-m", "gpkernels.measure.worker", job_path, result_path]
        with launcher.start_process(command, stdout=_STDERR_FD, env=environment, cwd=working_directory) as child:
            try:
                exit_code = child.wait(timeout)
            except subprocess.TimeoutExpired:
                raise WorkerError(f"timed out after {timeout:g} s") from None
        if exit_code or not result_path.exists():
            raise WorkerError(_describe_exit(exit_code))
        result = pickle.loads(result_path.read_bytes())
    if isinstance(result, Exception):
        raise result
    return result


def _describe_exit(exit_code: int) -> str:
    if exit_code >= 0:
        return f"the process exited with status {exit_code} and no result"
    hint = ", as happens when memory runs out" if -exit_code == signal.SIGKILL else ""
    return f"the process was killed by {signal.Signals(-exit_code).name}{hint}"
