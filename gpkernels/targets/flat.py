"""A target as functions of one flat vector."""

import jax
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, PyTree

from gpkernels.targets.base import Target

# Compiler options for a program that runs only a few times, where optimization costs more than it saves.
SKIP_OPTIMIZATION = {"xla_backend_optimization_level": 0}


class FlatTarget:
    """A target as functions of one vector, for which NUTS has far less overhead than for a pytree of many leaves.

    Attributes:
        centre: The target's `centre` as a vector.
        unravel: Maps a vector to the target's unconstrained pytree.
        log_density: The jitted `Target.log_density` of a vector.
        constrain: The jitted `Target.constrain` of a vector.
    """

    def __init__(self, target: Target) -> None:
        self.centre, self.unravel = ravel_pytree(target.centre)

        # Profiles match this function's name to separate the model's operations from the sampler's.
        def flat_log_density(x: Array) -> Array:
            return target.log_density(self.unravel(x))

        # Jitted, so that the model is traced and differentiated once, however many programs call it.
        self.log_density = jax.jit(flat_log_density)
        self.constrain = jax.jit(lambda x: target.constrain(self.unravel(x)))

    def constrain_chain(self, positions: Array) -> PyTree[Array]:
        """Return the reported quantities at each row of `positions`, which has shape (draw, coordinate)."""
        return jax.lax.map(self.constrain, positions)
