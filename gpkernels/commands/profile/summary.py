"""Rendering a profile for the terminal."""

from collections.abc import Iterator, Mapping

from rich.console import RenderableType
from rich.table import Table
from rich.text import Text

from gpkernels.commands.profile import Profile
from gpkernels.output import tables
from gpkernels.output.tables import format_number

_MAX_ROWS = 10
_NOISE_FRACTION = 0.05
_MAX_GRADIENTS_PER_DRAW = 64  # above this, the posterior's geometry is the bottleneck
_MAX_ATTRIBUTION_ERROR = 0.25  # of the sum of a gradient's parts; other processes inflate the traced times
_SECONDS_PER_UNIT = {"s": 1, "µs": 1e-6}


def render_profile(profile: Profile) -> Iterator[RenderableType]:
    """Yield the tables of `profile`, then its gradient time, sampler overhead and peak memory."""
    record, gradient_seconds, overhead = profile.record, profile.gradient_seconds, profile.overhead_seconds
    slowest_operations = dict(list(profile.operations.items())[:_MAX_ROWS])
    yield from tables.render_fits([record])
    yield from (_build_share_table("phase", "s", profile.phases, record.wall_seconds or 1), "")
    yield from (_build_share_table("part of a gradient", "µs", profile.parts, gradient_seconds), "")
    yield from (_build_share_table("operation", "µs", slowest_operations, gradient_seconds), "")
    yield from (_build_sweep_table(profile.sweep), "")
    coverage = sum(profile.parts.values()) / gradient_seconds
    yield (
        f"A gradient takes {format_number(gradient_seconds * 1e6)} µs with the profiler off; "
        f"its parts add up to {coverage:.0%} of that."
    )
    if overhead is not None and overhead < _NOISE_FRACTION * gradient_seconds / profile.chains_at_once:
        yield f"The sampler's overhead is within the noise: under {_NOISE_FRACTION:.0%} per gradient."
    elif overhead is not None:
        yield f"The sampler's overhead is {format_number(overhead * 1e6)} µs per gradient."
    peak_bytes = {"host": record.peak_memory_bytes, "GPU": record.peak_device_memory_bytes}
    peaks = (f"{format_number(size / 1e6)} MB on the {device}" for device, size in peak_bytes.items() if size)
    yield f"Peak memory: {', '.join(peaks)}."


def describe_bottleneck(profile: Profile) -> str:
    """Return one sentence that names the bottleneck of the fit in `profile`."""
    record = profile.record
    compile_fraction = (record.compile_seconds or 0) / (record.wall_seconds or 1)
    gradients_per_draw = (record.gradients or 0) / record.chains / record.draws
    if record.status != "ok":
        bottleneck = f"its draws, which are {record.status}: {record.reason}"
    elif compile_fraction > 0.5:
        bottleneck = f"compilation, which takes {compile_fraction:.0%} of the fit"
    elif gradients_per_draw > _MAX_GRADIENTS_PER_DRAW:
        bottleneck = f"its geometry: a draw takes {gradients_per_draw:.0f} gradients, which whitening may reduce"
    elif (profile.overhead_seconds or 0) > profile.gradient_seconds / profile.chains_at_once:
        bottleneck = "the sampler, whose overhead exceeds the time of the gradients"
    elif abs(sum(profile.parts.values()) / profile.gradient_seconds - 1) > _MAX_ATTRIBUTION_ERROR:
        bottleneck = "the cost of its gradient, whose parts do not add up: repeat the profile on an idle machine"
    else:
        part, seconds = next(iter(profile.parts.items()))
        share = seconds / profile.gradient_seconds
        bottleneck = f"the cost of its gradient, of which the largest part is {part}, at {share:.0%}"
    return f"This model is limited by {bottleneck}."


def render_changes(base: Profile, head: Profile, ref: str) -> Iterator[RenderableType]:
    """Yield tables of the largest changes from `base`, the profile of the commit `ref`, to `head`."""
    yield from ("", _build_change_table("phase", "s", base.phases, head.phases))
    yield from ("", _build_change_table("part of a gradient", "µs", base.parts, head.parts))
    yield from ("", _build_change_table("operation", "µs", base.operations, head.operations))
    ratio = head.gradient_seconds / base.gradient_seconds
    yield Text(f"A gradient takes {ratio:.2f}× its time at {ref}, from one run of each. Use gate to rule out noise.")


def _build_share_table(heading: str, unit: str, seconds_by_name: Mapping[str, float], total_seconds: float) -> Table:
    table = tables.create_table([heading], [unit, "share"])
    for name, seconds in seconds_by_name.items():
        table.add_row(Text(name), format_number(seconds / _SECONDS_PER_UNIT[unit]), f"{seconds / total_seconds:.0%}")
    return table


def _build_sweep_table(sweep: Mapping[str, float | None]) -> Table:
    table = tables.create_table([], ["vectorised chains", "µs for all", "µs per chain"])
    for chains, seconds in sweep.items():
        if seconds is None:
            table.add_row(chains, "out of memory", "")
        else:
            table.add_row(chains, format_number(seconds * 1e6), format_number(seconds * 1e6 / int(chains)))
    return table


def _build_change_table(heading: str, unit: str, before: Mapping[str, float], after: Mapping[str, float]) -> Table:
    table = tables.create_table([heading], [f"{unit} before", f"{unit} now", "change"])
    scale = _SECONDS_PER_UNIT[unit]
    changes = {name: after.get(name, 0) - before.get(name, 0) for name in {**before, **after}}
    for name in sorted(changes, key=lambda name: -abs(changes[name]))[:_MAX_ROWS]:
        values = (format_number(seconds[name] / scale if name in seconds else None) for seconds in (before, after))
        sign = "+" if changes[name] > 0 else ""
        table.add_row(Text(name), *values, sign + format_number(changes[name] / scale))
    return table
