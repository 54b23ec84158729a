"""Faster implementations of NumPyro's likelihoods for the tuned forms. They agree up to rounding error."""

from typing import Any

import jax
import jax.numpy as jnp
import numpyro.distributions as dist
from jaxtyping import Array

from gpkernels._numerics.special import log_gamma


class BetaProportion(dist.BetaProportion):
    """A `BetaProportion` that evaluates log Γ of the concentration once instead of once per observation."""

    def log_prob(self, value: Any) -> Array:
        a, b = jnp.asarray(self.concentration1), jnp.asarray(self.concentration0)
        with jax.ensure_compile_time_eval():
            log_value, log_complement = jnp.log(value), jnp.log1p(-value)
        unnormalized = (a - 1) * log_value + (b - 1) * log_complement
        return unnormalized - log_gamma(a) - log_gamma(b) + log_gamma(jnp.asarray(self.concentration))
