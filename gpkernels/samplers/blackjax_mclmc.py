"""BlackJAX's microcanonical sampler, with the Metropolis step that removes its bias."""

from typing import Any

import blackjax
import jax
from blackjax.mcmc import adjusted_mclmc_dynamic as mclmc
from jaxtyping import Array

from gpkernels.samplers.blackjax_nuts import BlackJAXNUTS
from gpkernels.samplers.stepwise import Draw

_TARGET_ACCEPTANCE = 0.9
_GRADIENTS_PER_STEP = 2  # for the default McLachlan integrator
# This pass converts the consecutive normalizations in a microcanonical step to Triton fusions. For a low-dimensional
# target, XLA's GPU compiler takes minutes to tile them.
MICROCANONICAL_COMPILER_OPTIONS = {"xla_disable_hlo_passes": "triton-softmax-rewriter"}


class BlackJAXMCLMC(BlackJAXNUTS):
    """Adjusted MCLMC with random trajectory lengths, tuned independently for each chain."""

    is_nuts = False
    compiler_options = MICROCANONICAL_COMPILER_OPTIONS

    def adapt(self, key: Array, position: Array) -> tuple[Any, dict[str, Any]]:
        init_key, tuning_key = jax.random.split(key)
        state, tuned, _ = blackjax.adjusted_mclmc_find_L_and_step_size(
            _build_kernel(),
            self.flat_target.log_density,
            self.settings.warmup,
            mclmc.init(position, self.flat_target.log_density, init_key),
            tuning_key,
            target=_TARGET_ACCEPTANCE,
            # BlackJAX runs the first stage twice, so the stages total 2 × 0.3 + 0.4 = 1 times `warmup`.
            frac_tune1=0.3,
            frac_tune2=0.4,
        )
        return state, {
            "step_size": tuned.step_size,
            "inverse_mass_matrix": tuned.inverse_mass_matrix,
            "integration_steps_params": (tuned.L / tuned.step_size,),
        }

    def step(self, key: Array, state: Any, **parameters: Any) -> tuple[Any, Draw]:
        state, info = _build_kernel()(key, state, self.flat_target.log_density, **parameters)
        return state, Draw(state.position, _GRADIENTS_PER_STEP * info.num_integration_steps, info.is_divergent)


def _build_kernel() -> Any:
    return mclmc.build_kernel(mclmc.make_random_trajectory_length_fn(True))
