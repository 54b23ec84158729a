"""The worker process of `profile`: it reads the time of each operation of a gradient from a JAX trace."""

import shutil
import statistics
import tempfile
from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import jax

from gpkernels._io.files import atomic_write
from gpkernels.measure import labels
from gpkernels.measure.timing import timer
from gpkernels.measure.workloads import Density

_TRACE_SECONDS = 0.2
_MIN_TRACED_CALLS, _MAX_TRACED_CALLS = 3, 300


class _Event(NamedTuple):
    start_ns: float
    end_ns: float
    instruction: str


def profile_gradient(density: Density, sweep: Sequence[Density], trace_path: Path) -> dict[str, Any]:
    """Trace `density` to `trace_path`, time each density of `sweep`, and return the timing fields of `Profile`."""
    compiled = timer.compile_workload(density, labels.add_site_scopes)
    gradient_seconds, instruction_seconds = _time_instructions(compiled, trace_path)
    descriptions = labels.describe_instructions(
        compiled.executable.as_text() or "", compiled.lowered.as_text("hlo", debug_info=True)
    )
    parts, operations = defaultdict(float), defaultdict(float)
    for name, seconds in instruction_seconds.items():
        if label := descriptions.get(name, (labels.OTHER, name)):
            part, operation = label
            parts[part] += seconds
            operations[f"{part}: {operation}"] += seconds
    return {
        "gradient_seconds": gradient_seconds,
        "parts": dict(Counter(parts).most_common()),
        "operations": dict(Counter(operations).most_common()),
        "sweep": {str(swept.chains): gradient_seconds if swept == density else _time_density(swept) for swept in sweep},
    }


def _measure_median_seconds(compiled: timer.Compiled) -> float:
    return statistics.median(timer.time_interleaved([compiled])[0])


def _time_density(density: Density) -> float | None:
    """Return the seconds per call of `density`, or None if the device runs out of memory."""
    try:
        return _measure_median_seconds(timer.compile_workload(density))
    except jax.errors.JaxRuntimeError as error:
        if "RESOURCE_EXHAUSTED" in str(error):
            return None
        raise


def _time_instructions(compiled: timer.Compiled, trace_path: Path) -> tuple[float, dict[str, float]]:
    """Return the seconds per call of `compiled` with the profiler off, and the seconds of each HLO instruction."""
    initial_seconds = _measure_median_seconds(compiled)
    call_count = max(_MIN_TRACED_CALLS, min(_MAX_TRACED_CALLS, int(_TRACE_SECONDS / initial_seconds)))
    options = jax.profiler.ProfileOptions()
    options.python_tracer_level = 0
    with tempfile.TemporaryDirectory() as directory:
        with jax.profiler.trace(directory, create_perfetto_trace=True, profiler_options=options):
            traced_seconds = compiled.seconds(call_count)
        with atomic_write(trace_path) as temporary_path:
            shutil.copy(next(Path(directory).rglob("perfetto_trace.json.gz")), temporary_path)
        events = _read_leaf_events(next(Path(directory).rglob("*.xplane.pb")))
    untraced_seconds = (initial_seconds + _measure_median_seconds(compiled)) / 2
    # Recording an event takes longer than a small operation, so the profiler's overhead is subtracted from each.
    event_overhead = max(0.0, traced_seconds - untraced_seconds) * call_count / len(events)
    instruction_seconds = defaultdict(float)
    next_starts = [event.start_ns for event in events[1:]] + [events[-1].end_ns]
    for event, next_start in zip(events, next_starts, strict=True):
        instruction_seconds[event.instruction] += ((next_start - event.start_ns) * 1e-9 - event_overhead) / call_count
    return untraced_seconds, {name: max(0.0, seconds) for name, seconds in instruction_seconds.items()}


def _read_leaf_events(path: Path) -> list[_Event]:
    """Return the HLO events in `path` that contain no other event, by start time: the GPU's, if it has a plane."""
    planes = list(jax.profiler.ProfileData.from_file(str(path)).planes)
    planes = [plane for plane in planes if plane.name.startswith("/device:GPU")] or planes
    all_events = (event for plane in planes for line in plane.lines for event in line.events)
    events = [
        _Event(event.start_ns, event.end_ns, name) for event in all_events if (name := dict(event.stats).get("hlo_op"))
    ]
    if not events:
        raise RuntimeError("the trace contains no HLO operation")
    events.sort(key=lambda event: (event.start_ns, -event.end_ns))
    return [event for event, following in pairwise(events) if following.start_ns >= event.end_ns] + events[-1:]
