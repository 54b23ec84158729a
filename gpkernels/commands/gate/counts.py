"""The compile-only gate: each revision's programs are compiled for a GPU, and their counts are compared.

A count is exact, so one compilation of each revision decides, with no statistical test.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from gpkernels.commands.gate.config import Benchmark
from gpkernels.commands.gate.findings import Finding
from gpkernels.commands.gate.worker import WorkerProcess
from gpkernels.errors import UsageError
from gpkernels.measure.compile_only import Counts

MAX_LAUNCH_RATIO = 1.05
MAX_MEMORY_RATIO = 1.1
MIN_MEMORY_INCREASE_BYTES = 2**16  # in a small program, buffer alignment alone can exceed the ratio


def compare_revisions(
    workers: Sequence[WorkerProcess],
    benchmarks: Sequence[Benchmark],
    dtype: str,
    card: str,
    log_progress: Callable[[str], None],
) -> Iterator[Finding]:
    """Compile `benchmarks` for the GPU `card` in the base's and the head's `workers`, and yield the findings."""
    for number, benchmark in enumerate(benchmarks, 1):
        log_progress(f"[{number}/{len(benchmarks)}] Compiling {benchmark.name}")
        arguments = benchmark.arguments | {"device": "gpu", "dtype": dtype}
        for worker in workers:
            worker.send_request("compile_for_gpu", benchmark.kind, arguments, card)
        responses = [worker.receive_response() for worker in workers]
        for worker, response in zip(workers, responses, strict=True):
            if response == {"result": None}:
                raise UsageError(f"the gpkernels version of {worker.checkout.label} does not support --compile-only")
        yield from compare_responses(benchmark.name, *responses)


def compare_responses(benchmark_name: str, base: dict[str, Any], head: dict[str, Any]) -> Iterator[Finding]:
    """Yield the findings for two responses, each with a `result` (counts by program) or a compilation `error`."""
    base_error, head_error = (response.get("error", "").removeprefix("UsageError: ") for response in (base, head))
    if head_error:
        verdict = "failed" if base_error else "regression"
        yield Finding(benchmark_name, "compiles", verdict, None, None, None, head_error, [])
    elif base_error:
        detail = f"no counts to compare, since the base does not compile: {base_error}"
        yield Finding(benchmark_name, "compiles", "pass", None, None, None, detail, [])
    else:
        for program, head_counts in head["result"].items():
            name = f"{benchmark_name} {program}" if benchmark_name.startswith("fit ") else benchmark_name
            if program in base["result"]:
                yield from compare_counts(
                    name, Counts.from_dict(base["result"][program]), Counts.from_dict(head_counts)
                )


def compare_counts(name: str, base: Counts, head: Counts) -> Iterator[Finding]:
    """Yield the "launches" and "memory" findings of the program `name`, and "loops" if either revision has a loop."""

    def build_finding(check: str, base_count: int, head_count: int, limit: float, cause: str = "") -> Finding:
        detail = f"{base_count:,} → {head_count:,}" + (f": {cause}" if cause else "")
        verdict = "regression" if head_count > limit else "pass"
        return Finding(name, check, verdict, head_count / base_count if base_count else None, None, None, detail, [])

    launch_changes = Counter(head.parts)
    launch_changes.subtract(base.parts)
    changed_parts = ", ".join(f"{part} {change:+}" for part, change in launch_changes.most_common() if change)
    yield build_finding("launches", base.launches, head.launches, MAX_LAUNCH_RATIO * base.launches, changed_parts)

    max_bytes = max(MAX_MEMORY_RATIO * base.temporary_bytes, base.temporary_bytes + MIN_MEMORY_INCREASE_BYTES)
    yield build_finding("memory", base.temporary_bytes, head.temporary_bytes, max_bytes)

    if base.loops or head.loops:
        blocking_calls = ", ".join(sorted({call for loop in head.host_loops for call in loop.blocked_by}))
        base_loop_count = len(base.host_loops)
        yield build_finding("loops", base_loop_count, len(head.host_loops), base_loop_count, blocking_calls)
