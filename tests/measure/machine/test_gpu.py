"""Finding the GPU, against a mock of the CUDA driver and of NVML."""

import os
import shutil
import subprocess
from types import SimpleNamespace

import pynvml
import pytest

from gpkernels import cuda
from gpkernels.measure import machine
from gpkernels.measure.machine import gpu

# Like the real driver, it lists the fastest GPU first. Each byte of a device's UUID encodes its index.
DRIVER_SOURCE = """
#include <stdlib.h>
#include <string.h>
static const char *visible(void) { return getenv("CUDA_VISIBLE_DEVICES"); }
int cuInit(int flags) { return visible() && !*visible() ? 100 : 0; }
int cuDeviceGet(int *device, int ordinal) { *device = visible() ? 3 : 1 + ordinal; return 0; }
int cuDeviceGetUuid_v2(char *uuid, int device) { memset(uuid, 17 * device, 16); return 0; }
int cuDeviceGetAttribute(int *value, int name, int device) { *value = name == 76 ? 0 : device == 2 ? 7 : 9; return 0; }
"""
MIG = "MIG-33333333-3333-3333-3333-333333333333"
DEVICES = {
    "GPU-22222222-2222-2222-2222-222222222222": ("Tesla V100-SXM2-16GB", 16384),
    "GPU-11111111-1111-1111-1111-111111111111": ("NVIDIA H100", 81559),
    MIG: ("NVIDIA H100 MIG 1g.10gb", 9984),
}


@pytest.fixture
def mock_host(tmp_path, monkeypatch):
    def get_handle(uuid):
        if uuid not in DEVICES:
            raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_FOUND)
        return DEVICES[uuid]

    if not shutil.which("cc"):
        pytest.skip("no C compiler is installed")
    subprocess.run(
        ["cc", "-shared", "-xc", "-o", tmp_path / "libcuda.so.1", "-"], input=DRIVER_SOURCE.encode(), check=True
    )
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(gpu, "_load_driver", lambda: None)
    for name, function in {
        "nvmlInit": lambda: None,
        "nvmlShutdown": lambda: None,
        "nvmlDeviceGetHandleByUUID": get_handle,
        "nvmlDeviceGetName": lambda handle: handle[0],
        "nvmlDeviceGetMemoryInfo": lambda handle: SimpleNamespace(total=handle[1] * 2**20),
        "nvmlSystemGetDriverVersion": lambda: "580.65.06",
    }.items():
        monkeypatch.setattr(pynvml, name, function)
    gpu.find_gpu.cache_clear()
    yield
    gpu.find_gpu.cache_clear()


@pytest.mark.parametrize(
    ("variables", "expected_id", "cuda_version"),
    [
        ({}, "lab-NVIDIA-H100-81559-MiB-580.65.06", 13),
        ({"JAX_CUDA_VISIBLE_DEVICES": "1"}, "lab-Tesla-V100-SXM2-16GB-16384-MiB-580.65.06", 12),
        ({"CUDA_VISIBLE_DEVICES": MIG}, "lab-NVIDIA-H100-MIG-1g.10gb-9984-MiB-580.65.06", 13),
        ({"CUDA_VISIBLE_DEVICES": ""}, "lab", None),
    ],
)
def test_machine_id_names_the_device_that_cuda_selects(mock_host, monkeypatch, variables, expected_id, cuda_version):
    for variable, value in (variables | {"GPKERNELS_MACHINE": "lab"}).items():
        monkeypatch.setenv(variable, value)
    assert machine.get_machine_id() == expected_id
    assert (gpu.find_gpu() and cuda.choose_cuda_version(gpu.find_gpu())) == cuda_version


def test_choose_cuda_version_returns_12_for_an_old_driver():
    assert cuda.choose_cuda_version(gpu.GPU("NVIDIA H100", "81559 MiB", "570.1", (9, 0))) == 12
