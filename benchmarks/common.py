"""The suites' base classes. They also run against older versions of gpkernels, so they import only fixed names."""

from collections.abc import Callable

from gpkernels import Record, suite


def unit[Method: Callable[..., object]](name: str) -> Callable[[Method], Method]:
    """Return a decorator that sets the unit which asv shows for a benchmark."""

    def set_unit(method: Method) -> Method:
        method.unit = name
        return method

    return set_unit


def _define_metric(attribute: str, unit_name: str, *, needs_convergence: bool) -> Callable[..., float]:
    """Return a benchmark method that reports `attribute` of the suite's `record`."""

    @unit(unit_name)
    def get_value(self: "_FitSeries", *_: object) -> float:
        if not hasattr(self.record, attribute):  # the commit is older than the metric
            return float("nan")
        return suite.speed(self.record, attribute, converged=needs_convergence)

    return get_value


class Suite:
    """The asv settings that all suites share."""

    version = "1"
    timeout = 4000  # seconds; longer than the worker process's own timeout, which reports a reason

    def setup_cache(self) -> None:
        """Make asv run all of a suite's benchmarks in one working directory, where measurements are cached."""


class _FitSeries(Suite):
    """The metrics of one fit, which a subclass's `setup` assigns to `record`. The underscore hides this from asv."""

    record: Record

    track_wall_time = _define_metric("wall_seconds", "seconds", needs_convergence=False)
    track_ess_per_second = _define_metric("ess_per_second", "ESS/s", needs_convergence=True)
    track_seconds_per_1000_ess = _define_metric("seconds_per_1000_ess", "seconds", needs_convergence=True)
    track_gradients_per_ess = _define_metric("gradients_per_ess", "gradients", needs_convergence=True)
    track_compile_time = _define_metric("compile_seconds", "seconds", needs_convergence=False)
    track_seconds_per_gradient = _define_metric("seconds_per_gradient", "seconds", needs_convergence=False)
    track_peak_memory = _define_metric("peak_memory_bytes", "bytes", needs_convergence=False)
    track_peak_device_memory = _define_metric("peak_device_memory_bytes", "bytes", needs_convergence=False)

    @unit("not ok")
    def track_not_ok(self, *_: object) -> int:
        return int(self.record.status != "ok")
