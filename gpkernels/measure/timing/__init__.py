"""Timing of compiled numerical routines and log densities."""

from __future__ import annotations

from typing import TYPE_CHECKING

from gpkernels.measure.workloads import Core, Density

if TYPE_CHECKING:
    from gpkernels.measure.timing.timer import Compiled


def compiled(workload: Core | Density) -> Compiled:
    """Compile a workload in this process, with seeded inputs, so that it can be timed.

    A float64 workload enables JAX's 64-bit mode for the process.

    Args:
        workload: A numerical routine (`Core`) or a model's log density (`Density`).

    Returns:
        The executable with its inputs. Calling it runs the workload, blocks until it finishes and returns its
            result. Its `seconds(calls)` method returns the mean time per call, and `compile_seconds` is the time that
            tracing and compilation took.

    Raises:
        UsageError: If the model cannot be loaded, or the device is "gpu" and JAX finds no GPU.
        FloatingPointError: If the result is not finite.
        NotImplementedError: If the form is "pymc" and the model has no native PyMC form.
    """
    from gpkernels.measure.timing import timer

    return timer.compile_workload(workload)
