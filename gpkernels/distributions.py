"""Whitened weights as a site of a NumPyro model. Unlike the numerical routines, this module imports NumPyro."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
from jaxtyping import Array

from gpkernels.whiten import Whitened

__all__ = ["sample_whitened"]


def sample_whitened(name: str, transform: Callable[[Array], Whitened], shape: int | tuple[int, ...]) -> Array:
    """Sample weights z with a standard normal prior, in the coordinates u of a whitening transform.

    Call it inside a NumPyro model. The site's log density includes the transform's correction.

    Args:
        name: The name of the sample site, whose value is u.
        transform: A transform from `gpkernels.whiten`, with every argument except u bound.
        shape: The shape of u and of z.

    Returns:
        z, of shape `shape`. Under prior `Predictive` it is standard normal, for any data that `transform` was built
            from. It is NaN where `transform` returns NaN.

    Raises:
        ValueError: `transform` rejects a u of shape `shape`.
    """
    prior = _WhitenedNormal(transform, (shape,) if isinstance(shape, int) else tuple(shape))
    u: Any = numpyro.sample(name, prior)
    return prior.apply_transform(u).z


class _WhitenedNormal(dist.Distribution):
    """The distribution of u for which `transform(u).z` is standard normal."""

    pytree_aux_fields = ("_transform",)

    def __init__(self, transform: Callable[[Array], Whitened], shape: tuple[int, ...]) -> None:
        self._transform = transform
        self._last_call: tuple[Array, Whitened] | None = None
        super().__init__(event_shape=shape)

    @property
    def support(self) -> Any:  # pyright: ignore[reportIncompatibleVariableOverride]
        return dist.constraints.independent(dist.constraints.real, len(self.event_shape))

    def apply_transform(self, u: Array) -> Whitened:
        """Transform a batch of `u`, caching the last result, since the model and `log_prob` pass the same array."""
        if self._last_call is None or self._last_call[0] is not u:
            self._last_call = u, self._map_batch(self._transform, u)
        return self._last_call[1]

    def log_prob(self, value: Any, intermediates: Any = None) -> Array:
        """Return the standard normal log density of `value`, plus the transform's correction."""
        event_axes = tuple(range(-len(self.event_shape), 0))
        return jnp.sum(dist.Normal().log_prob(value), event_axes) + self.apply_transform(value).correction

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Array:
        """Draw a standard normal z, and map it to u by solving with the Jacobian, since z is affine in u."""

        def compute_z(u: Array) -> Array:
            return self._transform(u.reshape(self.event_shape)).z.ravel()

        zero = jnp.zeros(math.prod(self.event_shape))
        offset, jacobian = compute_z(zero), jax.jacfwd(compute_z)(zero)
        z = jax.random.normal(key, (math.prod(sample_shape), len(zero)), zero.dtype)
        return jnp.linalg.solve(jacobian, (z - offset).T).T.reshape(*sample_shape, *self.event_shape)

    def _map_batch(self, function: Callable[[Array], Any], u: Array) -> Any:
        for _ in range(jnp.ndim(u) - len(self.event_shape)):
            function = jax.vmap(function)
        return function(u)
