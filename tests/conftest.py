import os
import subprocess
import sys

import jax
import pytest
from hypothesis import settings

jax.config.update("jax_enable_x64", True)
jax.config.update("jax_num_cpu_devices", 2)
os.environ["GPKERNELS_MAX_CONTENTION"] = "1"  # the tests run concurrently, and none asserts on a timing
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=20, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def cli():
    """A function that runs `gpkernels` in a subprocess, and returns its `CompletedProcess`."""

    def run_cli(*arguments, cwd=None, env=None):
        command = [sys.executable, "-m", "gpkernels", *map(str, arguments)]
        return subprocess.run(command, cwd=cwd, env=os.environ | (env or {}), capture_output=True, text=True)

    return run_cli
