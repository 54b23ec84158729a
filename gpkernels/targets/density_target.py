"""An unconstrained JAX log density as a target."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, PyTree

from gpkernels.errors import UsageError
from gpkernels.targets.base import STATIC, Target, name_leaves


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class DensityTarget(Target):
    """A target defined directly by its log density.

    Attributes:
        density: Maps an unconstrained point to its scalar log density.
        quantities: Maps an unconstrained point to a pytree, whose leaves are the quantities, named by their keys.
            The default is the identity.
    """

    density: Callable[[PyTree[Array]], Any] = field(metadata=STATIC)
    quantities: Callable[[PyTree[Array]], PyTree[Array]] = field(metadata=STATIC, default=lambda u: u)

    def _log_density(self, u: PyTree[Array]) -> Array:
        value = self.density(u)
        if jnp.shape(value):
            raise UsageError(f"the log density must be a scalar, got shape {jnp.shape(value)}")
        return value

    def _quantities(self, u: PyTree[Array]) -> dict[str, Array]:
        return dict(name_leaves(self.quantities(u)))

    def _log_joint(self, parameters: Mapping[str, Any]) -> Array:
        raise UsageError("log_joint requires a NumPyro or PyMC model, got a JAX log density: call log_density")
