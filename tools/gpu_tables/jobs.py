"""Measuring one row in a fresh process."""

import os
import statistics
import subprocess
import sys
import time
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from gpkernels import Cell, Core, UsageError
from gpkernels.measure import process, run
from gpu_tables.plan import Job
from gpu_tables.schedule import Slot

_GPU_TEST_FILE = Path(__file__).parents[2] / "tests" / "test_on_gpu.py"
_COMPILE_TIMEOUT_SECONDS = 240  # the whole batch waits for its slowest compile
_DIAGNOSTICS_TIMEOUT_SECONDS = 60


def launch_job(job: Job, slot: Slot) -> dict[str, Any]:
    """Run `job` in a subprocess, and return its measurements or a dict with the key `error`."""
    workload, timeout = job.workload, slot.deadline - time.time()
    if workload is None:
        return _run_tests(min(timeout, _COMPILE_TIMEOUT_SECONDS))
    if isinstance(workload, Cell):
        settings = run.build_environment(workload)
    else:
        settings = process.build_worker_environment(workload.device, workload.dtype)
    flags = f"{settings.get('XLA_FLAGS', '')} {job.variables.get('XLA_FLAGS', '')}".strip()
    settings |= job.variables | {"XLA_FLAGS": flags}
    try:
        timeout += _DIAGNOSTICS_TIMEOUT_SECONDS
        return process.call_in_subprocess("gpu_tables.jobs:measure_job", job, slot, settings=settings, timeout=timeout)
    except (process.WorkerError, UsageError) as error:
        return {"error": str(error)}


def measure_job(job: Job, slot: Slot) -> dict[str, Any]:
    """Compile `job` in this process, and time it when `slot` grants exclusive use of the machine."""
    slot.set_alarm(_COMPILE_TIMEOUT_SECONDS)
    if isinstance(job.workload, Core):
        return _time_routine(job.workload, job.methods, slot)
    from gpkernels.measure.fit import sampling

    assert job.workload is not None
    record, _, _ = sampling.sample_cell(
        job.workload, run.choose_chain_method(job.workload), execution_context=slot.run_exclusively
    )
    if not (slot.directory / f"{slot.index}.timed").exists():
        raise RuntimeError(
            "the sampler never entered its execution context, so it was timed concurrently with other jobs"
        )
    return {"record": record.to_dict()}


def _time_routine(routine: Core, methods: tuple[str, ...], slot: Slot) -> dict[str, Any]:
    import jax

    from gpkernels.measure.timing import timer

    functions = {"jax": timer.compile_workload(replace(routine, implementation="jax"))}
    for method in methods:
        os.environ["GPKERNELS_GPU_METHOD"] = method
        jax.clear_caches()
        functions[method] = timer.compile_workload(routine)
    timer.require_agreement(routine, functions)
    with slot.run_exclusively():
        samples = timer.time_interleaved(list(functions.values()))
    return {
        "core": asdict(routine),
        "seconds": {name: statistics.median(times) for name, times in zip(functions, samples, strict=True)},
        "compile_seconds": {name: function.compile_seconds for name, function in functions.items()},
    }


def _run_tests(timeout: float) -> dict[str, Any]:
    options = "--override-ini=addopts=", "--override-ini=testpaths=", "--noconftest", "--numprocesses=6", "--quiet"
    command = [sys.executable, "-m", "pytest", *options, "-p", "no:cacheprovider", _GPU_TEST_FILE]
    try:
        result = subprocess.run(command, capture_output=True, text=True, timeout=timeout, check=False)
    except subprocess.TimeoutExpired:
        return {"error": f"timed out after {timeout:.0f} s"}
    if result.returncode:
        print(result.stdout, result.stderr, file=sys.stderr)
    return {"error" if result.returncode else "tests": result.stdout.strip().rpartition("\n")[2]}
