"""Compiling workloads and timing them in this process."""

from __future__ import annotations

import gc
import statistics
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from time import perf_counter
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from gpkernels.errors import UsageError
from gpkernels.measure import machine
from gpkernels.measure.timing import densities, interleaving, routines
from gpkernels.measure.workloads import OWN_IMPLEMENTATION, ROUTINE_PEERS, SAMPLE_SECONDS, Core, Density
from gpkernels.samplers.chains import draw_starting_points
from gpkernels.targets.base import Target
from gpkernels.targets.flat import FlatTarget

_AGREEMENT_TOLERANCES = {"float64": 1e-6, "float32": 2e-2}  # relative to the largest entry of a result
_TIMING_BUDGET = interleaving.TimingBudget(seconds=2, min_rounds=7, max_rounds=21)


@dataclass(frozen=True)
class Compiled:
    """An executable and its arguments. It is compiled ahead of time, so a timing cannot include a recompilation.

    Attributes:
        executable: Takes the number of calls, followed by `arguments`.
        arguments: The function's inputs, on the device.
        compile_seconds: The time taken by tracing, lowering and compilation.
        lowered: The program before XLA optimized it.
    """

    executable: jax.stages.Compiled
    arguments: tuple[Any, ...]
    compile_seconds: float
    lowered: jax.stages.Lowered

    @classmethod
    def from_function(cls, function: Callable[..., Any], *arguments: Any, device: str = "cpu") -> Compiled:
        """Compile `function` for `arguments` on `device`, and run it once.

        Raises:
            UsageError: If JAX has no such device.
            FloatingPointError: If the result is not finite.
        """
        try:
            # The inputs are passed as arguments, because XLA would constant-fold a closure over them.
            arguments = jax.device_put(arguments, jax.devices(device)[0])
        except RuntimeError as error:
            raise UsageError(machine.NO_GPU_MESSAGE) from error
        start_time = perf_counter()
        lowered = jax.jit(partial(_repeat, jax.jit(function))).lower(np.int32(1), *arguments)
        compiled = cls(lowered.compile(), arguments, perf_counter() - start_time, lowered)
        if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(compiled())):
            raise FloatingPointError(
                "the result is not finite, so it is not timed: a matrix that is not positive definite in its dtype "
                "needs more jitter, or float64"
            )
        return compiled

    def __call__(self, calls: int = 1) -> Any:
        """Run the function `calls` times, block until it finishes, and return the last result."""
        return jax.block_until_ready(self.executable(np.int32(calls), *self.arguments))

    def seconds(self, calls: int = 1) -> float:
        """Run the function `calls` times, and return the mean wall time per call."""
        start_time = perf_counter()
        self(calls)
        return (perf_counter() - start_time) / calls


def _repeat(function: Callable[..., Any], call_count: Array, *arguments: Any) -> Any:
    """Call `function` in a compiled loop, as a sampler does. Dispatch from Python costs more than a small routine.

    `measure.labels` recognizes the loop's own operations by this function's name.
    """

    def run_iteration(index: Array, result: Any) -> Any:
        # XLA cannot prove that this predicate is true, so it cannot hoist the call out of the loop. The sort also
        # prevents it from merging the whole loop into one native function, which it would not do to a user's call.
        is_in_range = jnp.sort(jnp.stack([index, call_count]))[0] < call_count
        return jax.lax.cond(is_in_range, lambda: function(*arguments), lambda: result)

    initial_result = jax.tree.map(jnp.zeros_like, jax.eval_shape(function, *arguments))
    return jax.lax.fori_loop(0, call_count, run_iteration, initial_result)


def time_interleaved(functions: Sequence[Compiled]) -> list[list[float]]:
    """Time `functions` in alternation, and return the seconds per call, indexed by [function][round]."""
    estimates = [min(function.seconds() for _ in range(2)) for function in functions]
    timers = []
    for function, seconds in zip(functions, estimates, strict=True):
        call_count = interleaving.calibrate_call_count(function.seconds, seconds) if seconds < SAMPLE_SECONDS else 1
        timers.append(partial(function.seconds, call_count))
    gc.disable()
    try:
        return interleaving.collect_samples(timers, _TIMING_BUDGET.get_round_count(sum(estimates)))
    finally:
        gc.enable()


def compile_workload(
    workload: Core | Density, transform_target: Callable[[Target], Target] = lambda target: target
) -> Compiled:
    """Compile `workload` in its dtype. For a `Density`, `transform_target` is first applied to the loaded model."""
    if workload.dtype == "float64":
        jax.config.update("jax_enable_x64", True)
    with jax.enable_x64(workload.dtype == "float64"):
        if isinstance(workload, Density):
            return _compile_density(workload, transform_target)
        function, arguments = routines.prepare_routine(workload)
        return Compiled.from_function(function, *arguments, device=workload.device)


def _compile_density(density: Density, transform_target: Callable[[Target], Target]) -> Compiled:
    target = densities.load_target(density)

    def compile_at_points(points: np.ndarray) -> Compiled:
        function, argument = densities.build_function(density, FlatTarget(transform_target(target)), points)
        return Compiled.from_function(function, argument, device=density.device)

    centre = np.asarray(FlatTarget(target).centre)
    offsets = np.random.default_rng(0).uniform(-0.5, 0.5, (density.chains, len(centre)))
    try:
        return compile_at_points((centre + offsets).astype(centre.dtype))
    except FloatingPointError:  # for example PyMC's HSGP, whose gradient is NaN at a long length scale
        points = draw_starting_points(target, density.chains, seed=0)
        jax.clear_caches()
        return compile_at_points(points)


def time_routine(routine: Core) -> dict[str, Any]:
    """Return samples of the `seconds` per call of `routine`."""
    return {"seconds": time_interleaved([compile_workload(routine)])[0]}


def time_density(density: Density) -> dict[str, Any]:
    """Return samples of the seconds per `log_density` and per `gradient`, and the gradient's `compile` seconds."""
    # The gradient is compiled first, so that cached traces do not shorten its compile time.
    gradient = compile_workload(replace(density, gradient=True))
    value_seconds, gradient_seconds = time_interleaved([compile_workload(replace(density, gradient=False)), gradient])
    return {"log_density": value_seconds, "gradient": gradient_seconds, "compile": gradient.compile_seconds}


def compare_with_peers(routine: Core, peers: Sequence[str] | None = None) -> dict[str, dict[str, Any]]:
    """Time the gpkernels implementation of `routine` and its peers in alternation, on the same inputs.

    Args:
        routine: The numerical routine and its dimensions.
        peers: The other implementations. The default is all that offer the routine.

    Returns:
        For each implementation, samples of the `seconds` per call, and the median `ratio` of its time to that of
            gpkernels in the same round.

    Raises:
        ArithmeticError: If a peer's result differs from that of gpkernels.
    """
    names = [OWN_IMPLEMENTATION, *(ROUTINE_PEERS[routine.name] if peers is None else peers)]
    functions = [compile_workload(replace(routine, implementation=name)) for name in names]
    require_agreement(routine, dict(zip(names, functions, strict=True)))
    samples = np.array(time_interleaved(functions))
    jax.clear_caches()
    return {
        name: {"seconds": seconds.tolist(), "ratio": statistics.median((seconds / samples[0]).tolist())}
        for name, seconds in zip(names, samples, strict=True)
    }


def compare_each_with_peers(workloads: Sequence[Core], peers: Sequence[str]) -> list[dict[str, dict[str, Any]]]:
    """Apply `compare_with_peers` to each of `workloads`, so that one subprocess can time them all."""
    return [compare_with_peers(routine, peers) for routine in workloads]


def require_agreement(routine: Core, functions: Mapping[str, Compiled]) -> None:
    """Raise ArithmeticError unless all `functions` give the first one's result, to the tolerance of the dtype."""
    tolerance = _AGREEMENT_TOLERANCES[routine.dtype]
    results = [(name, [*map(np.asarray, jax.tree.leaves(function()))]) for name, function in functions.items()]
    reference_name, expected_leaves = results[0]
    for name, actual_leaves in results[1:]:
        for expected, actual in zip(expected_leaves, actual_leaves, strict=True):
            if expected.shape != actual.shape or np.abs(expected - actual).max() > tolerance * np.abs(actual).max():
                raise ArithmeticError(
                    f"{name}'s result differs from that of {reference_name} for {routine}: "
                    f"expected the same shape and a relative error <= {tolerance:g}"
                )
