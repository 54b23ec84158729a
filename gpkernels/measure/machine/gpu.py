"""The GPU that JAX would use, found without importing JAX.

The CUDA driver selects it: the driver applies `CUDA_VISIBLE_DEVICES` and orders GPUs by speed, whereas `nvidia-smi`
orders them by PCI bus. The driver is queried by running this file as a subprocess, because a process that has
initialized CUDA cannot fork safely.
"""

import ctypes
import json
import os
import subprocess
import sys
import uuid
from contextlib import suppress
from functools import cache
from typing import Any, NamedTuple

_COMPUTE_CAPABILITY_ATTRIBUTES = 75, 76  # CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR and _MINOR


class GPU(NamedTuple):
    """A physical GPU or a MIG instance, with the version of its driver."""

    name: str
    memory: str
    """As `nvidia-smi` prints it, such as "81559 MiB". It is part of the key of a machine's history."""
    driver: str
    compute_capability: tuple[int, int]


@cache
def find_gpu() -> GPU | None:
    """Return the first device that is visible to JAX, which may be a MIG instance, or None if there is none."""
    try:
        _load_driver()
    except OSError:
        return None
    result = subprocess.run([sys.executable, "-I", __file__], capture_output=True, text=True, check=True)
    if (device := json.loads(result.stdout)) is None:
        return None
    import pynvml

    nvml: Any = pynvml
    nvml.nvmlInit()
    try:
        for prefix in "GPU", "MIG":
            with suppress(nvml.NVMLError_NotFound):
                handle = nvml.nvmlDeviceGetHandleByUUID(f"{prefix}-{device['uuid']}")
                memory = f"{nvml.nvmlDeviceGetMemoryInfo(handle).total // 2**20} MiB"
                name, driver = nvml.nvmlDeviceGetName(handle), nvml.nvmlSystemGetDriverVersion()
                return GPU(name, memory, driver, tuple(device["compute_capability"]))
    finally:
        nvml.nvmlShutdown()
    raise OSError(f"NVML has no GPU or MIG instance with the UUID {device['uuid']}, which the CUDA driver reports")


def _load_driver() -> ctypes.CDLL:
    return ctypes.CDLL("libcuda.so.1")


def _query_driver() -> dict[str, Any] | None:
    ordinals = os.environ.get("JAX_CUDA_VISIBLE_DEVICES", "all").replace("all", "0").split(",")
    driver, device, identifier = _load_driver(), ctypes.c_int(), ctypes.create_string_buffer(16)
    # Each call returns a status, which is 0 for success.
    if not all(ordinals) or driver.cuInit(0) or driver.cuDeviceGet(ctypes.byref(device), min(map(int, ordinals))):
        return None
    driver.cuDeviceGetUuid_v2(identifier, device)
    capability = [ctypes.c_int() for _ in _COMPUTE_CAPABILITY_ATTRIBUTES]
    for value, attribute in zip(capability, _COMPUTE_CAPABILITY_ATTRIBUTES, strict=True):
        driver.cuDeviceGetAttribute(ctypes.byref(value), attribute, device)
    return {"uuid": str(uuid.UUID(bytes=identifier.raw)), "compute_capability": [part.value for part in capability]}


if __name__ == "__main__":
    print(json.dumps(_query_driver()))
