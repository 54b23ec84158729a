"""BlackJAX's Late-Adjusted Parallel Sampler: unadjusted microcanonical steps bring an ensemble of chains near the
posterior, and Metropolis-adjusted ones then remove the bias.

`blackjax.adaptation.laps.laps` draws its own starting points, cannot be jitted, and returns one draw of each chain
without the tuned parameters. So its two phases are run here from its components, with its defaults, and sampling
continues with its adjusted kernel.
"""

from typing import Any

import jax
import jax.numpy as jnp
from blackjax.adaptation import laps, laps_burn_in
from blackjax.eca import eca_step
from blackjax.mcmc import adjusted_mclmc, integrators
from blackjax.mcmc.hmc import HMCState
from jax import lax
from jaxtyping import Array

from gpkernels.samplers.blackjax_mclmc import MICROCANONICAL_COMPILER_OPTIONS
from gpkernels.samplers.ensemble import EnsembleSampler
from gpkernels.samplers.stepwise import Draw

_BURN_IN_OPTIONS: dict[str, Any] = {"microcanonical": True, "alpha": 1.9, "bias_type": 3, "C": 0.1, "r_end": 0.01}
_HISTORY_FRACTION = 0.2  # the window of the stopping rule, as a fraction of the burn-in
_STEPS_PER_DRAW, _NOISE_LENGTH_FACTOR = 15, 1.25
_MAX_LOW_DIMENSION = 200  # above this, a fourth-order integrator is faster despite five gradients per step


class BlackJAXLAPS(EnsembleSampler):
    """An unadjusted burn-in, followed by adjusted microcanonical transitions with a fixed number of steps."""

    compiler_options = MICROCANONICAL_COMPILER_OPTIONS

    def step(self, keys: Array, chains: Any, **parameters: Any) -> tuple[Any, Draw]:
        chains, info = jax.vmap(lambda key, chain: self._apply_kernel(key, chain, **parameters))(keys, chains)
        gradient_counts = info.num_integration_steps * (len(self._choose_integrator()[0]) // 2)
        return chains, Draw(chains.position, gradient_counts, info.is_divergent)

    def adapt(self, key: Array, positions: Array) -> tuple[Any, dict[str, Any]]:
        """Take up to `warmup` unadjusted steps, then tune the adjusted kernel for about as many integration steps."""
        burn_in_key, tuning_key = jax.random.split(key)
        warmup, dimension = self.settings.warmup, positions.shape[1]
        history_length = max(1, round(_HISTORY_FRACTION * warmup))
        burn_in = laps_burn_in.Adaptation(dimension, save_num=history_length, **_BURN_IN_OPTIONS)
        kernel = laps_burn_in.build_kernel(self.flat_target.log_density, dimension)
        chains, burn_in_state = _run_adaptation(
            burn_in_key, self._init_chains(positions), kernel, burn_in, warmup, burn_in.while_cond
        )

        variances = burn_in_state.inverse_mass_matrix
        burn_in_state = burn_in_state._replace(step_size=burn_in_state.step_size / jnp.sqrt(variances.mean()))
        draw_count = -(-warmup // _STEPS_PER_DRAW)
        chains, tuned = _run_adaptation(
            tuning_key,
            HMCState(chains.position, chains.logdensity, chains.logdensity_grad),
            lambda key, chain, tuning: self._apply_kernel(key, chain, tuning.step_size, variances),
            _StepSizeAdaptation(burn_in_state, draw_count, _STEPS_PER_DRAW, self._choose_integrator()[1]),
            draw_count,
        )
        return chains, {"step_size": tuned.step_size, "variances": variances}

    def _choose_integrator(self) -> tuple[Any, float]:
        """Return the integrator's coefficients and its target acceptance rate."""
        if self.starting_points.shape[1] > _MAX_LOW_DIMENSION:
            return integrators.omelyan_coefficients, 0.9
        return integrators.mclachlan_coefficients, 0.7

    def _init_chains(self, positions: Array) -> Any:
        """Return states with velocities along the gradient, negated in coordinates where the ensemble is too narrow."""
        values, gradients = jax.vmap(jax.value_and_grad(self.flat_target.log_density))(positions)
        signs = jnp.where((-positions * gradients).mean(0) < 1, -1, 1)
        velocities = signs * gradients / jnp.linalg.norm(gradients, axis=1, keepdims=True)
        return integrators.IntegratorState(positions, velocities, values, gradients)

    def _apply_kernel(self, key: Array, chain: Any, step_size: Any, variances: Any) -> tuple[Any, Any]:
        kernel = adjusted_mclmc.build_kernel(integrators.generate_isokinetic_integrator(self._choose_integrator()[0]))
        return kernel(
            key, chain, self.flat_target.log_density, step_size, (_STEPS_PER_DRAW,), variances, _NOISE_LENGTH_FACTOR
        )


class _StepSizeAdaptation(laps.Adaptation):
    def update(self, adaptation_state: Any, Etheta: Any) -> tuple[Any, Any]:
        """Keep the step size that met the target. BlackJAX's bisection freezes the next one, which may be double."""
        updated, info = super().update(adaptation_state, Etheta)
        _, has_converged = updated.stepsize_adaptation_state
        return updated._replace(step_size=jnp.where(has_converged, adaptation_state.step_size, updated.step_size)), info


def _run_adaptation(
    key: Array, chains: Any, kernel: Any, adaptation: Any, max_steps: int, should_continue: Any = lambda *_: True
) -> tuple[Any, Any]:
    """Return the chains and the adaptation's state after `max_steps`, or once `should_continue(info, index)` fails."""
    chain_count = len(chains.position)
    step = eca_step(kernel, adaptation.summary_statistics_fn, adaptation.update, chain_count)

    def run_iteration(carry: tuple[Any, Array, Any]) -> tuple[Any, Array, Any]:
        state, index, _ = carry
        keys = jax.random.split(jax.random.fold_in(key, index), chain_count + 1)
        # `eca_step` sums over a named axis of devices, which here has size 1.
        batched = jax.vmap(lambda: step(state, (index, keys[1:], keys[0])), axis_name="chains", axis_size=1)()
        state, info = jax.tree.map(lambda leaf: leaf[0], batched)
        return state, index + 1, should_continue(info, index)

    initial = (chains, adaptation.initial_state), jnp.asarray(0), True
    return lax.while_loop(lambda carry: carry[2] & (carry[1] < max_steps), run_iteration, initial)[0]
