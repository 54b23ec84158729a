"""The metrics of a fit that are stored in a history. This module imports no pandas.

`benchmarks/common.py` repeats the table, because it also runs against older commits' packages. A test compares the two.
"""

from typing import NamedTuple

from gpkernels.measure.record import Record


class Metric(NamedTuple):
    """One number that is derived from a fit's record.

    Attributes:
        name: The asv series, without its `track_` prefix.
        attribute: The `Record` attribute that holds the value.
        unit: The unit shown on asv's site and in `gpkernels.results`.
        needs_convergence: Whether only an `ok` fit has a valid value. Otherwise an `unconverged` fit has one too.
    """

    name: str
    attribute: str
    unit: str
    needs_convergence: bool

    def get_value(self, record: Record) -> float | None:
        """Return the value in `record`, or None if it was not measured or is invalid for the fit's status."""
        is_valid = record.status == "ok" or (record.status == "unconverged" and not self.needs_convergence)
        return getattr(record, self.attribute) if is_valid else None


FIT_METRICS = (
    Metric("wall_time", "wall_seconds", "seconds", needs_convergence=False),
    Metric("ess_per_second", "ess_per_second", "ESS/s", needs_convergence=True),
    Metric("seconds_per_1000_ess", "seconds_per_1000_ess", "seconds", needs_convergence=True),
    Metric("gradients_per_ess", "gradients_per_ess", "gradients", needs_convergence=True),
    Metric("compile_time", "compile_seconds", "seconds", needs_convergence=False),
    Metric("seconds_per_gradient", "seconds_per_gradient", "seconds", needs_convergence=False),
    Metric("peak_memory", "peak_memory_bytes", "bytes", needs_convergence=False),
    Metric("peak_device_memory", "peak_device_memory_bytes", "bytes", needs_convergence=False),
)
