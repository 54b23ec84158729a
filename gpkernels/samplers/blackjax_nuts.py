"""BlackJAX's NUTS with window adaptation."""

from typing import Any, NamedTuple

import blackjax
import jax
from jaxtyping import Array

from gpkernels.samplers.stepwise import Draw, Program, Runner, StepwiseSampler


class ChainState(NamedTuple):
    """One chain between blocks of draws: its next random key, its kernel's state and its tuned parameters."""

    key: Array
    state: Any
    parameters: dict[str, Any]


class BlackJAXNUTS(StepwiseSampler):
    """Each chain adapts independently. Other BlackJAX samplers override `build_adaptation`, or `adapt` and `step`."""

    def warm_up(self, run: Runner) -> ChainState:
        return run(Program(self._warm_up), self.keys, self.starting_points)

    def sample_block(self, run: Runner, state: ChainState) -> tuple[ChainState, Draw]:
        return run(Program(self._sample_block), state)

    def build_adaptation(self, **options: Any) -> Any:
        """Return BlackJAX's adaptation algorithm, configured with `options`."""
        is_diagonal = not self.settings.dense_mass
        return blackjax.window_adaptation(
            blackjax.nuts, self.flat_target.log_density, is_diagonal, adaptation_info_fn=lambda *_: None, **options
        )

    def adapt(self, key: Array, position: Array) -> tuple[Any, dict[str, Any]]:
        """Return one chain's state after warm-up from `position`, and the parameters that `step` takes."""
        (state, parameters), _ = self.build_adaptation(
            target_acceptance_rate=self.settings.target_accept,
            max_num_doublings=self.settings.max_tree_depth,
        ).run(key, position, self.settings.warmup)
        return state, {name: parameters[name] for name in ("step_size", "inverse_mass_matrix")}

    def step(self, key: Array, state: Any, **parameters: Any) -> tuple[Any, Draw]:
        """Make one transition of one chain from `state`, and return the new state and the draw."""
        kernel: Any = blackjax.nuts(
            self.flat_target.log_density, max_num_doublings=self.settings.max_tree_depth, **parameters
        )
        state, info = kernel.step(key, state)
        return state, Draw(state.position, info.num_integration_steps, info.is_divergent)

    def _warm_up(self, key: Array, position: Array) -> ChainState:
        warmup_key, sampling_key = jax.random.split(key)
        return ChainState(sampling_key, *self.adapt(warmup_key, position))

    def _sample_block(self, chain: ChainState) -> tuple[ChainState, Draw]:
        keys = jax.random.split(chain.key, self.settings.draws + 1)
        state, draws = jax.lax.scan(lambda state, key: self.step(key, state, **chain.parameters), chain.state, keys[1:])
        return ChainState(keys[0], state, chain.parameters), draws
