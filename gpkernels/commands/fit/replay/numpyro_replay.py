"""`Replay` for a NumPyro model."""

from collections.abc import Collection
from contextlib import suppress
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import checkify
from numpyro import handlers
from numpyro.distributions import MultivariateNormal, Unit
from numpyro.infer import init_to_feasible
from numpyro.primitives import Messenger

from gpkernels.commands.fit.replay import Arrays, Kind, Outputs, Selector, count_draws
from gpkernels.errors import get_first_line
from gpkernels.targets.numpyro_target import NumPyroTarget


class ResampleObserved(Messenger):
    """Samples each observed site with the shape of its observations, even if it has no plate.

    The key comes from an outer `seed`. `handlers.uncondition` calls `numpyro.prng_key`, which a user's target fixes.
    """

    def process_message(self, msg: dict[str, Any]) -> None:
        if _is_observation(msg):
            shape = jnp.shape(msg["value"])
            batch_shape = shape[: len(shape) - len(msg["fn"].event_shape)]
            msg["fn"] = msg["fn"].expand(jnp.broadcast_shapes(batch_shape, msg["fn"].batch_shape))
            msg.update(value=None, is_observed=False)


def trace_sites(target: NumPyroTarget) -> dict[str, Any]:
    """Return the sites of `target` at a feasible point."""
    model = handlers.substitute(handlers.seed(target.model, 0), substitute_fn=init_to_feasible)
    return dict(handlers.trace(model).get_trace(*target.data))


def _is_observation(site: dict[str, Any]) -> bool:
    return site["type"] == "sample" and site["is_observed"] and not isinstance(site["fn"], Unit)


class NumPyroReplay:
    """Implements `Replay` for `target`."""

    def __init__(self, target: NumPyroTarget) -> None:
        self.target, sites = target, trace_sites(target)
        self.observed = {name: np.asarray(site["value"]) for name, site in sites.items() if _is_observation(site)}
        self.latent_shapes = {name: np.shape(sites[name]["value"]) for name in target.centre}

    def evaluate(
        self,
        draws: Arrays,
        kinds: Collection[Kind],
        *,
        seed: int = 0,
        observed: Arrays | None = None,
        select: Selector = lambda outputs: outputs,
    ) -> Outputs:
        def evaluate_draw(draw: Arrays, key: jax.Array) -> Outputs:
            outputs: Outputs = {kind: {} for kind in kinds}
            sites = self._trace(self.target.model, draw, jax.random.key(0))
            if "log_likelihood" in kinds:
                values = observed or self.observed
                outputs["log_likelihood"] = {name: sites[name]["fn"].log_prob(values[name]) for name in values}
            if "sample" in kinds:
                sites = self._trace(ResampleObserved(self.target.model), draw, key)
                outputs["sample"] = {name: sites[name]["value"] for name in self.observed}
            if "mean" in kinds:
                for name, values in self.observed.items():
                    with suppress(NotImplementedError):
                        outputs["mean"][name] = jnp.broadcast_arrays(sites[name]["fn"].mean, values)[0]
            if "covariance" in kinds:
                outputs["covariance"] = {
                    name: sites[name]["fn"].covariance_matrix
                    for name, values in self.observed.items()
                    if isinstance(sites[name]["fn"], MultivariateNormal) and values.ndim == 1
                }
            if "deterministic" in kinds:
                outputs["deterministic"] = {
                    name: site["value"] for name, site in sites.items() if site["type"] == "deterministic"
                }
            return select(outputs)

        sample_shape = count_draws(draws)
        keys = jax.random.split(jax.random.key(seed), sample_shape).ravel()
        latent = {name: draws[name].reshape(len(keys), *shape) for name, shape in self.latent_shapes.items()}
        stacked = jax.lax.map(lambda arguments: evaluate_draw(*arguments), (latent, keys))
        return jax.tree.map(lambda values: np.asarray(values).reshape(sample_shape + values.shape[1:]), stacked)

    def find_index_error(self, draws: Arrays) -> str | None:
        def compute_log_likelihood(draw: Arrays) -> list[jax.Array]:
            sites = self._trace(self.target.model, draw, jax.random.key(0))
            return [sites[name]["fn"].log_prob(sites[name]["value"]) for name in self.observed]

        # JAX clamps an out-of-bounds index instead of raising.
        checked = jax.jit(checkify.checkify(compute_log_likelihood, checkify.index_checks))
        message = checked({name: draws[name][0, 0] for name in self.latent_shapes})[0].get()
        return message and get_first_line(message)

    def _trace(self, model: Any, draw: Any, key: jax.Array) -> dict[str, Any]:
        return dict(handlers.trace(handlers.substitute(handlers.seed(model, key), draw)).get_trace(*self.target.data))
