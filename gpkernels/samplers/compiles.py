"""Measuring compile time from JAX's events, for code that compiles and runs in a single call."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import jax.monitoring


@dataclass
class CompileEvents:
    """The start and end of each tracing, lowering and compilation event, in seconds since the epoch."""

    spans: list[tuple[float, float]] = field(default_factory=list)

    @property
    def first_start_time(self) -> float:
        return min(self.spans)[0]

    @property
    def seconds(self) -> float:
        """The length of the union of the spans, which overlap when one jitted function calls another."""
        total, latest_end = 0.0, -math.inf
        for start, end in sorted(self.spans):
            total += max(0.0, end - max(start, latest_end))
            latest_end = max(latest_end, end)
        return total


@contextmanager
def watch_compiles(on_compiled: Callable[[str], None]) -> Iterator[CompileEvents]:
    """Record JAX's compile events, and call `on_compiled` with the name of each program before it first runs."""
    events = CompileEvents()

    def record_event(event: str, start_time: float, end_time: float, **details: Any) -> None:
        if event.startswith("/jax/core/compile/"):
            events.spans.append((start_time, end_time))
        if event == "/jax/core/compile/backend_compile_duration":
            on_compiled(details["fun_name"])

    jax.monitoring.register_event_time_span_listener(record_event)
    try:
        yield events
    finally:
        jax.monitoring.unregister_event_time_span_listener(record_event)
