"""The driver for samplers that expose their transition, which times each phase separately and can resume chains."""

import abc
from collections import defaultdict
from collections.abc import Callable
from time import perf_counter
from typing import Any, ClassVar, NamedTuple, Protocol

import jax
import numpy as np
from jaxtyping import Array

from gpkernels.samplers import SamplerOutput, SamplerSettings
from gpkernels.samplers.chains import ChainAxes, compute_ranges, map_over_chains
from gpkernels.targets.base import Target
from gpkernels.targets.flat import SKIP_OPTIMIZATION, FlatTarget

_TIMED_PHASES = "wall", "compile", "trace", "warmup", "sampling", "transfer"


class Draw(NamedTuple):
    """The result of one transition, or of a block of them stacked along leading axes."""

    position: Array
    gradient_count: Array
    diverging: Array


class Program(NamedTuple):
    """A function that a fit compiles once.

    Attributes:
        function: The function to compile.
        in_axes: The chain axis of each argument: 0, or None for an argument that all chains share.
        is_batched: Whether `function` takes all chains at once. Otherwise it takes one chain, and is mapped according
            to the chain method.
        skip_optimization: Whether to compile it without backend optimization.
    """

    function: Callable[..., Any]
    in_axes: ChainAxes = 0
    is_batched: bool = False
    skip_optimization: bool = False


class Runner(Protocol):
    """Executes or lowers programs, so that a sampler describes its sequence of calls once for both."""

    def __call__(self, program: Program, /, *arguments: Any) -> Any:
        """Return the result of `program` for all chains: arrays in a fit, abstract values while it is lowered."""


class StepwiseSampler(abc.ABC):
    """A `Sampler` whose programs are compiled ahead of time. A subclass implements `warm_up` and `sample_block`."""

    prefers_native_pymc = False
    is_nuts = True
    compiler_options: ClassVar[dict[str, Any]] = {}

    def __init__(self, target: Target, starting_points: np.ndarray, settings: SamplerSettings) -> None:
        self.flat_target, self.starting_points, self.settings = FlatTarget(target), starting_points, settings
        self.keys = np.asarray(
            jax.random.key_data(jax.random.split(jax.random.key(settings.seed), len(starting_points)))
        )
        self._executables: dict[Program, Any] = {}
        self._seconds: dict[str, float] = defaultdict(float)
        self._blocks: list[tuple[dict[str, np.ndarray], np.ndarray, np.ndarray]] = []
        self._block_extrema: list[np.ndarray] = []
        self._state: Any = None

    @abc.abstractmethod
    def warm_up(self, run: Runner) -> Any:
        """Run warm-up through `run`, and return the state of all chains."""

    @abc.abstractmethod
    def sample_block(self, run: Runner, state: Any) -> tuple[Any, Draw]:
        """Take `settings.draws` draws per chain from `state` through `run`, and return the new state and the draws."""

    def lower_programs(
        self, lower: Callable[..., Any] = lambda jitted, *args: jitted.lower(*args)
    ) -> dict[Program, Any]:
        """Lower every program of a fit without running any.

        Args:
            lower: Lowers a jitted function for its arguments; by default for this process's device.

        Returns:
            Each program's `jax.stages.Lowered`, in the order of first use. The last one computes the reported
            quantities, and the one before it draws the samples.
        """
        lowered: dict[Program, Any] = {}

        def run_abstractly(program: Program, *arguments: Any) -> Any:
            if program not in lowered:
                function, method = program.function, self.settings.chain_method
                jitted = jax.jit(function) if program.is_batched else map_over_chains(function, method, program.in_axes)
                lowered[program] = lower(jitted, *arguments)
            return jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype), lowered[program].out_info)

        _, block = self.sample_block(run_abstractly, self.warm_up(run_abstractly))
        run_abstractly(Program(self.flat_target.constrain_chain), block.position)
        return lowered

    def draw_samples(self, draw_count: int) -> SamplerOutput:
        """Extend the chains to `draw_count` draws each, and return all their draws with cumulative timings."""
        if not self._executables:
            self._compile_programs()
        positions = []
        with self.settings.execution_context():
            start = perf_counter()
            if self._state is None:
                self._state = self.warm_up(self._make_runner("warmup"))
            run = self._make_runner("sampling")
            while len(self._blocks) * self.settings.draws < draw_count:
                self._state, block = self.sample_block(run, self._state)
                quantities = run(Program(self.flat_target.constrain_chain), block.position)
                positions.append(block.position)
                transfer_start = perf_counter()
                self._blocks.append(jax.device_get((quantities, block.gradient_count, block.diverging)))
                self._seconds["transfer"] += perf_counter() - transfer_start
            concatenated = jax.tree.map(lambda *blocks: np.concatenate(blocks, axis=1), *self._blocks)
            self._seconds["wall"] += perf_counter() - start
        draws, gradient_counts, diverging = concatenated
        self._block_extrema += [extremum for block in positions for extremum in compute_ranges(block)]
        ranges = compute_ranges(np.stack(self._block_extrema, axis=1))
        seconds = {f"{phase}_seconds": self._seconds[phase] for phase in _TIMED_PHASES}
        return SamplerOutput(
            draws=draws, steps=gradient_counts, diverging=diverging, coordinate_ranges=ranges, wrapped=False, **seconds
        )

    def _compile_programs(self) -> None:
        """Compile ahead of time, so that no compilation is counted as warm-up or sampling."""
        start = perf_counter()
        programs = self.lower_programs()
        self._seconds["trace"] = perf_counter() - start
        for program, lowered in programs.items():
            options = self.compiler_options | (SKIP_OPTIMIZATION if program.skip_optimization else {})
            self._executables[program] = lowered.compile(options)
        self._seconds["wall"] = self._seconds["compile"] = perf_counter() - start

    def _make_runner(self, phase: str) -> Runner:
        """Return a runner that executes the compiled programs, and adds their run time to `phase`."""

        def run(program: Program, *arguments: Any) -> Any:
            start = perf_counter()
            result = jax.block_until_ready(self._executables[program](*arguments))
            self._seconds[phase] += perf_counter() - start
            return result

        return run
