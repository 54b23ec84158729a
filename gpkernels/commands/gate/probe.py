"""The script that a gate worker runs, in one revision's virtual environment.

Each line of stdin is a JSON request, `[method, *arguments]`, which names a method of `Probe`. Each line of stdout is a
JSON response, `{"result": ...}` or `{"error": "Type: message"}`. The script exits at the end of stdin, so it needs no
watchdog to stop with its parent.

The current script runs against the gpkernels package of older commits, so it may use only the names that
docs/architecture.md lists as fixed.
"""

import gc
import json
import os
from dataclasses import asdict
from time import perf_counter, process_time
from typing import Any

import gpkernels
from gpkernels.measure.machine import describe


class Probe:
    """The request handlers. `kind` and `arguments` are those of a `config.Benchmark`."""

    def __init__(self) -> None:
        self.jax_events: list[str] = []

    def describe_machine(self) -> dict[str, Any]:
        """Return the machine's properties, and the versions of the measured `libraries`."""
        return describe()

    def initialize_jax(self) -> None:
        """Import JAX and compile a small routine, so that start-up costs are not part of any compile time."""
        import jax

        jax.monitoring.register_event_duration_secs_listener(lambda event, *_, **__: self.jax_events.append(event))
        gpkernels.compiled(gpkernels.Core("hsgp-scales", 2))
        gc.freeze()

    def compile_workload(self, kind: str, arguments: dict[str, Any]) -> dict[str, Any]:
        """Compile a benchmark for `time_calls`. Return the CPU seconds to `compile`, and the `seconds` of one call."""
        import jax

        jax.clear_caches()
        gc.collect()
        wall_start, cpu_start = perf_counter(), process_time()
        self.compiled = gpkernels.compiled((gpkernels.Core if kind == "core" else gpkernels.Density)(**arguments))
        # Scaling by this fraction excludes the time for which other processes had the CPU core.
        cpu_fraction = (process_time() - cpu_start) / (perf_counter() - wall_start)
        return {"compile": self.compiled.compile_seconds * cpu_fraction, "seconds": self.compiled.seconds()}

    def time_calls(self, call_count: int) -> dict[str, Any]:
        """Return the mean `seconds` of `call_count` calls, and the number of `compiles` that happened during them."""
        if warmup_call_count := call_count // 5:  # these refill the CPU caches after the other revision's sample
            self.compiled.seconds(warmup_call_count)
        self.jax_events.clear()
        seconds = self.compiled.seconds(call_count)
        return {"seconds": seconds, "compiles": sum("backend_compile" in event for event in self.jax_events)}

    def run_fit(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """Return the fit's record as a dict. `Record.to_dict` is not available in older commits."""
        return json.loads(gpkernels.run(gpkernels.Cell(**arguments)).to_json())

    def compile_for_gpu(self, kind: str, arguments: dict[str, Any], card: str) -> dict[str, Any] | None:
        """Return the counts of each program for the GPU `card`, or None if this revision does not support that."""
        if not hasattr(gpkernels, "compile_for_gpu"):
            return None
        workload = {"core": gpkernels.Core, "gradient": gpkernels.Density, "fit": gpkernels.Cell}[kind](**arguments)
        return {name: asdict(counts) for name, counts in gpkernels.compile_for_gpu(workload, card=card).items()}


def main() -> None:
    """Serve requests until stdin is closed."""
    # The protocol uses private descriptors, so that a model that reads stdin or prints cannot corrupt it.
    requests, responses = os.fdopen(os.dup(0)), os.fdopen(os.dup(1), "w")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    probe = Probe()
    for line in requests:
        method, *arguments = json.loads(line)
        try:
            response = {"result": getattr(probe, method)(*arguments)}
        except Exception as error:
            response = {"error": f"{type(error).__name__}: {str(error).strip()}"}
        print(json.dumps(response), file=responses, flush=True)


if __name__ == "__main__":
    main()
