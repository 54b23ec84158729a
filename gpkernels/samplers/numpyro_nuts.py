"""NumPyro's NUTS."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array
from numpyro.infer import NUTS
from numpyro.infer.hmc import HMCState

from gpkernels.samplers.stepwise import Draw, Program, Runner, StepwiseSampler


class NumPyroNUTS(StepwiseSampler):
    """NumPyro's kernel adapts during its first `warmup` iterations, so one program runs both warm-up and sampling."""

    def warm_up(self, run: Runner) -> HMCState:
        state = run(Program(self._init_state, skip_optimization=True), self.keys, self.starting_points)
        return self._run_steps(run, state, self.settings.warmup)[0]

    def sample_block(self, run: Runner, state: HMCState) -> tuple[HMCState, Draw]:
        return self._run_steps(run, state, self.settings.draws)

    def _run_steps(self, run: Runner, state: HMCState, step_count: int) -> tuple[HMCState, Draw]:
        return run(Program(self._sample_chain, in_axes=(0, None)), state, np.int32(step_count))

    def _init_state(self, key: Array, position: Array) -> HMCState:
        return self._init_kernel(key, position)[1]

    def _init_kernel(self, key: Array, position: Array) -> tuple[NUTS, Any]:
        kernel = NUTS(
            potential_fn=lambda x: -self.flat_target.log_density(x),
            target_accept_prob=self.settings.target_accept,
            max_tree_depth=self.settings.max_tree_depth,
            dense_mass=self.settings.dense_mass,
        )
        return kernel, kernel.init(key, self.settings.warmup, position)

    def _sample_chain(self, state: HMCState, step_count: Array) -> tuple[HMCState, Draw]:
        """Run `step_count` transitions of one chain, storing the draws in a ring buffer of size `settings.draws`."""
        # `sample` requires a prior call of `init`. The state that `init` returns is unused, so it is not compiled.
        kernel, _ = self._init_kernel(state.rng_key, state.z)
        buffer_size = self.settings.draws

        def run_step(index: Array, carry: tuple[HMCState, Draw]) -> tuple[HMCState, Draw]:
            state: Any = kernel.sample(carry[0], (), {})
            return state, jax.tree.map(
                lambda draws, new: draws.at[index % buffer_size].set(new), carry[1], _extract_draw(state)
            )

        buffer = jax.tree.map(lambda leaf: jnp.zeros((buffer_size, *leaf.shape), leaf.dtype), _extract_draw(state))
        return jax.lax.fori_loop(0, step_count, run_step, (state, buffer))


def _extract_draw(state: HMCState) -> Draw:
    return Draw(state.z, state.num_steps, state.diverging)
