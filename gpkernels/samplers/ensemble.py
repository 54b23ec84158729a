"""The driver for samplers that tune all chains jointly and share the tuned parameters among them."""

import abc
from typing import Any, NamedTuple

import jax
from jaxtyping import Array

from gpkernels.samplers.stepwise import Draw, Program, Runner, StepwiseSampler


class EnsembleState(NamedTuple):
    """The state of all chains between blocks of draws.

    Attributes:
        key: The random key of the next block.
        chains: The kernel's state, with a leading chain axis.
        parameters: The tuned parameters. They have no chain axis, so every chain takes the same number of steps and
            no loop count is batched.
    """

    key: Array
    chains: Any
    parameters: dict[str, Any]


class EnsembleSampler(StepwiseSampler):
    """A sampler whose programs take all chains at once. A subclass implements `adapt` and `step`."""

    is_nuts = False

    @abc.abstractmethod
    def adapt(self, key: Array, positions: Array) -> tuple[Any, dict[str, Any]]:
        """Return the chains' states after warm-up from `positions`, and the parameters that `step` takes."""

    @abc.abstractmethod
    def step(self, keys: Array, chains: Any, **parameters: Any) -> tuple[Any, Draw]:
        """Make one transition of all chains, each with its entry of `keys`, and return their states and draws."""

    def warm_up(self, run: Runner) -> EnsembleState:
        return run(Program(self._warm_up, is_batched=True), self.keys[0], self.starting_points)

    def sample_block(self, run: Runner, state: EnsembleState) -> tuple[EnsembleState, Draw]:
        return run(Program(self._sample_block, is_batched=True), state)

    def _warm_up(self, key: Array, positions: Array) -> EnsembleState:
        warmup_key, sampling_key = jax.random.split(key)
        return EnsembleState(sampling_key, *self.adapt(warmup_key, positions))

    def _sample_block(self, state: EnsembleState) -> tuple[EnsembleState, Draw]:
        def step_chains(chains: Any, key: Array) -> tuple[Any, Draw]:
            return self.step(jax.random.split(key, len(self.starting_points)), chains, **state.parameters)

        keys = jax.random.split(state.key, self.settings.draws + 1)
        chains, draws = jax.lax.scan(step_chains, state.chains, keys[1:])
        return EnsembleState(keys[0], chains, state.parameters), jax.tree.map(lambda x: x.swapaxes(0, 1), draws)
