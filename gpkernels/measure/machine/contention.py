"""Detecting that other processes took CPU time from a measurement."""

import os
from time import monotonic

from gpkernels.errors import UsageError
from gpkernels.measure import machine

MAX_CONTENTION_VARIABLE = "GPKERNELS_MAX_CONTENTION"
_DEFAULT_MAX_CONTENTION = 0.1


class ContentionMeter:
    """Measures CPU use by other processes since its creation. This process and its reaped children are excluded."""

    def __init__(self) -> None:
        self._cpus = machine.list_allowed_cpus()
        self._start = self._read_counters()

    def measure(self) -> float:
        """Return the fraction of `machine.get_cpu_count()` that other processes left unavailable, from 0 to 1."""
        elapsed_seconds, busy_seconds, own_seconds = (
            now - start for now, start in zip(self._read_counters(), self._start, strict=True)
        )
        # Under a cgroup quota, other processes can use the CPU cores beyond the quota without slowing this one.
        available_cpus = len(self._cpus) - (busy_seconds - own_seconds) / elapsed_seconds
        return min(1.0, max(0.0, 1 - available_cpus / machine.get_cpu_count()))

    def _read_counters(self) -> tuple[float, float, float]:
        import psutil  # imported here, so that it does not slow the start of every command and asv process

        times, own = psutil.cpu_times(percpu=True), psutil.Process().cpu_times()
        busy = sum(cpu.user + cpu.nice + cpu.system for index, cpu in enumerate(times) if index in self._cpus)
        return monotonic(), busy, own.user + own.system + own.children_user + own.children_system


def describe_contention(contention: float) -> str | None:
    """Return a message if `contention` exceeds GPKERNELS_MAX_CONTENTION, and otherwise None."""
    text = os.environ.get(MAX_CONTENTION_VARIABLE) or _DEFAULT_MAX_CONTENTION
    try:
        limit = float(text)
    except ValueError:
        raise UsageError(f"{MAX_CONTENTION_VARIABLE} must be a number from 0 to 1, got {text!r}") from None
    return f"other processes used {contention:.0%} of the CPU during the measurement" if contention > limit else None
