"""The hardware and software that a measurement runs on."""

import math
import os
import platform
import re
import resource
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import metadata, util
from pathlib import Path
from typing import Any

from gpkernels._io import limits
from gpkernels._io.limits import get_memory_bytes
from gpkernels.measure.machine.gpu import find_gpu

LIBRARIES = ("jax", "jaxlib", "numpyro", "blackjax", "pymc", "pytensor", "arviz-stats", "numpy", "scipy")
NO_GPU_MESSAGE = 'JAX finds no GPU: on a machine with an NVIDIA GPU, install CUDA JAX with pip install "jax[cuda13]"'


def list_allowed_cpus() -> set[int]:
    """Return the indices of the CPU cores in this process's affinity mask."""
    return os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else set(range(os.cpu_count() or 1))


def get_cpu_count() -> int:
    """Return the number of CPU cores that this process's affinity mask and cgroup quota allow."""
    return math.ceil(min(len(list_allowed_cpus()), limits.get_cpu_limit()))


@contextmanager
def restrict_to_one_cpu(enabled: bool = True) -> Iterator[None]:
    """If `enabled` and supported, pin the calling thread and the processes that it starts to one CPU core."""
    allowed = os.sched_getaffinity(0) if enabled and hasattr(os, "sched_getaffinity") else None
    try:
        if allowed:
            os.sched_setaffinity(0, [min(allowed)])
        yield
    finally:
        if allowed:
            os.sched_setaffinity(0, allowed)


def get_machine_id() -> str:
    """Return the key of this machine's history: its host name, and its GPU's name, memory and driver version."""
    parts = [os.environ.get("GPKERNELS_MACHINE") or platform.node(), *(find_gpu() or ())[:3]]
    return re.sub(r"[^\w.-]+", "-", "-".join(parts))


def may_have_gpu() -> bool:
    """Return whether a GPU and a JAX plugin are present, without importing JAX. The worker process checks again."""
    return util.find_spec("jax_plugins") is not None and find_gpu() is not None


def get_peak_memory() -> int:
    """Return this process's peak resident set size, in bytes."""
    # On Linux getrusage also counts the parent's size at the moment of the fork.
    kilobytes = _read_proc_field("self/status", "VmHWM")
    return int(kilobytes.split()[0]) * 1024 if kilobytes else resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def describe() -> dict[str, Any]:
    """Return the hardware and the library versions, as stored in `Record.machine`."""
    gpu, gpu_memory, driver = (find_gpu() or (None, None, None))[:3]
    return {
        "host": platform.node(),
        "cpu": _read_proc_field("cpuinfo", "model name") or platform.machine(),
        "cores": get_cpu_count(),
        "memory_bytes": get_memory_bytes(),
        "gpu": gpu,
        "gpu_memory": gpu_memory,
        "driver": driver,
        "python": platform.python_version(),
        "libraries": {library: _get_library_version(library) for library in LIBRARIES},
    }


def _get_library_version(library: str) -> str | None:
    try:
        return metadata.version(library)
    except metadata.PackageNotFoundError:
        return None


def _read_proc_field(filename: str, key: str) -> str | None:
    path = Path("/proc", filename)
    lines = path.read_text().splitlines() if path.exists() else []
    return next((line.partition(":")[2].strip() for line in lines if line.startswith(key)), None)
