"""`python -m gpkernels.cuda` installs JAX's CUDA plugin in this environment if the machine has an NVIDIA GPU.

With `--compile-only` it installs the plugin even without a GPU. It is the last install step of the environments that
asv and the gate build.
"""

import subprocess
import sys
from importlib import metadata

from uv import find_uv_bin

from gpkernels.measure.machine.gpu import GPU, find_gpu

_CUDA_13_MIN_DRIVER, _CUDA_13_MIN_COMPUTE_CAPABILITY = 580, (7, 5)


def choose_cuda_version(gpu: GPU) -> int:
    """Return 13 if the driver and the compute capability of `gpu` support CUDA 13, and otherwise 12."""
    is_new_driver = int(gpu.driver.partition(".")[0]) >= _CUDA_13_MIN_DRIVER
    return 13 if is_new_driver and gpu.compute_capability >= _CUDA_13_MIN_COMPUTE_CAPABILITY else 12


def install_cuda(version: int) -> int:
    """Install the plugin for CUDA `version` that matches the installed JAX, and return uv's exit status."""
    requirement = f"jax[cuda{version}]=={metadata.version('jax')}"
    return subprocess.call([find_uv_bin(), "pip", "install", "--python", sys.executable, requirement])


if __name__ == "__main__":
    if "--compile-only" in sys.argv[1:]:
        sys.exit(install_cuda(13))
    elif gpu := find_gpu():
        sys.exit(install_cuda(choose_cuda_version(gpu)))
