"""BlackJAX's ChEES-HMC. All chains take the same number of steps, so none waits for another when vectorised.

The warm-up is `blackjax.chees_adaptation(mass_matrix_estimation="diagonal")`, assembled from its components. That
function updates its variance estimate one chain at a time, which costs several GPU kernel launches per chain and
iteration. Here the variances are the diagonal of the covariance matrix, which it also maintains and updates in one
batch. A test checks that both give the same result.
"""

import math
from typing import Any

import jax
import jax.numpy as jnp
import optax
from blackjax.adaptation import chees_adaptation as chees
from blackjax.adaptation.mass_matrix import WelfordAlgorithmState
from blackjax.adaptation.metric_buffers import MomentBlock, cgl_update_batch
from blackjax.mcmc import dynamic_hmc
from jax import lax
from jaxtyping import Array

from gpkernels.samplers.ensemble import EnsembleSampler
from gpkernels.samplers.stepwise import Draw

INITIAL_STEP_SIZE = 0.1
LEARNING_RATE = 0.025  # of Adam on the trajectory length, as in the ChEES paper
JITTER_PERIOD = 2**20  # draws, after which the sequence of trajectory lengths repeats
_DECAY_RATE, _MAX_LEAPFROG_STEPS = 0.5, 1000  # BlackJAX's defaults
# The index into the jitter sequence is shared by all chains.
_STATE_AXES: Any = dynamic_hmc.DynamicHMCState(0, 0, 0, None)  # pyright: ignore[reportArgumentType]


class BlackJAXChEES(EnsembleSampler):
    """HMC with a jittered trajectory length, tuned by the ChEES criterion over all chains."""

    def step(self, keys: Array, chains: Any, **parameters: Any) -> tuple[Any, Draw]:
        chains, info = self._apply_kernel(keys, chains, **parameters)
        return chains, Draw(chains.position, info.num_integration_steps, info.is_divergent)

    def adapt(self, key: Array, positions: Array) -> tuple[Any, dict[str, Any]]:
        (chain_count, dimension), warmup = positions.shape, self.settings.warmup
        min_count = chees._mass_matrix_engagement_threshold(dimension)
        init, update = chees.base(
            self._compute_jitter,
            _increment_index,
            optax.adam(LEARNING_RATE),
            chees.OPTIMAL_TARGET_ACCEPTANCE_RATE,
            _DECAY_RATE,
            _MAX_LEAPFROG_STEPS,
        )

        def estimate_variances(moments: Any) -> Array:
            diagonal = WelfordAlgorithmState(moments.mean, jnp.diagonal(moments.m2), moments.count)
            return chees._diagonal_mass_matrix_or_fallback(diagonal, min_count, dimension)

        def build_parameters(step_size: Array, length: Array, moments: Any, eigenpair: Any) -> dict[str, Any]:
            length, _ = chees._apply_length_floor(
                length, eigenpair.lambda_max, moments.count >= min_count, True, _MAX_LEAPFROG_STEPS, step_size
            )
            return {
                "step_size": step_size,
                "inverse_mass_matrix": estimate_variances(moments),
                "integration_steps_params": (length / step_size,),
            }

        def run_iteration(carry: tuple[Any, ...], inputs: tuple[Array, Array]) -> tuple[tuple[Any, ...], None]:
            (chains, tuning, moments, eigenpair), (index, key) = carry, inputs
            parameters = build_parameters(tuning.step_size, tuning.trajectory_length, moments, eigenpair)
            next_chains, info = self._apply_kernel(jax.random.split(key, chain_count), chains, **parameters)
            variances, proposal = parameters["inverse_mass_matrix"], info.proposal
            statistics = info.acceptance_rate, info.is_divergent
            tuning = update(tuning, proposal.position, proposal.momentum, chains.position, *statistics, variances)
            in_window = index >= warmup // 2
            moments = lax.cond(in_window, lambda: cgl_update_batch(moments, next_chains.position), lambda: moments)
            eigenpair = lax.cond(
                in_window & (index % chees._LENGTH_FLOOR_RECOMPUTE_INTERVAL == 0),
                lambda: chees._recompute_eig_state(moments, variances, eigenpair),
                lambda: eigenpair,
            )
            return (next_chains, tuning, moments, eigenpair), None

        init_chain = jax.vmap(
            lambda x: dynamic_hmc.init(x, self.flat_target.log_density, jnp.asarray(0)), 0, _STATE_AXES
        )
        initial_moments = MomentBlock(jnp.zeros(()), jnp.zeros(dimension), jnp.zeros((dimension, dimension)))
        carry = init_chain(positions), init(0, INITIAL_STEP_SIZE), initial_moments, chees._eig_state_init(dimension)
        inputs = jnp.arange(warmup), jax.random.split(key, warmup)
        chains, tuning, moments, eigenpair = lax.scan(run_iteration, carry, inputs)[0]
        iteration_count = chees._LENGTH_FLOOR_FINAL_POWER_ITERATIONS
        eigenpair = chees._recompute_eig_state(moments, estimate_variances(moments), eigenpair, iteration_count)
        averages = tuning.log_step_size_moving_average, tuning.log_trajectory_length_moving_average
        return chains, build_parameters(jnp.exp(averages[0]), jnp.exp(averages[1]), moments, eigenpair)

    def _compute_jitter(self, index: Array) -> Any:
        return dynamic_hmc.halton_sequence(index, math.ceil(math.log2(self.settings.warmup + JITTER_PERIOD)))

    def _apply_kernel(self, keys: Array, chains: Any, **parameters: Any) -> tuple[Any, Any]:
        kernel = dynamic_hmc.build_kernel(
            next_random_arg_fn=_increment_index,
            integration_steps_fn=lambda index, steps: jnp.ceil(self._compute_jitter(index) * steps).astype(int),
        )
        return jax.vmap(
            lambda key, chain: kernel(key, chain, self.flat_target.log_density, **parameters),
            (0, _STATE_AXES),
            (_STATE_AXES, 0),
        )(keys, chains)


def _increment_index(index: Array) -> Array:
    return index + 1
