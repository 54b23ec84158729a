"""Starting points for chains, and mapping a single-chain function over all chains."""

from collections.abc import Callable
from typing import Any, Literal

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from gpkernels.errors import UsageError
from gpkernels.targets.base import Target
from gpkernels.targets.flat import SKIP_OPTIMIZATION, FlatTarget

# The radius of each attempt to draw a starting point, relative to the target's: 1 for the first ten, then halved each
# time down to 0. If the centre itself is invalid, the attempts at the full radius continue up to NumPyro's 100.
_RADII = (*[1.0] * 10, *(2.0**-k for k in range(1, 21)), 0.0, *[1.0] * 90)

type ChainAxes = Literal[0] | tuple[int | None, ...]

_MAX_UNGROUPED_CHAINS = 64
_MIN_SUPERCHAINS = 8


def map_over_chains(function: Callable[..., Any], chain_method: str, in_axes: ChainAxes = 0) -> Any:
    """Return a jitted program that maps the single-chain `function` over the leading axis of its arguments.

    An argument whose entry of `in_axes` is None is shared by all chains. Pass loop counts that way: under `vmap`, a
    loop with a batched count applies a select to its whole carry in every iteration.
    """
    if chain_method == "parallel":
        return jax.pmap(function, in_axes=in_axes)
    if chain_method == "vectorised":
        return jax.jit(jax.vmap(function, in_axes))

    def map_sequentially(*arguments: Any) -> Any:
        batched, shared = eqx.partition(arguments, in_axes == 0 or tuple(axis == 0 for axis in in_axes))
        return jax.lax.map(lambda chain: function(*eqx.combine(chain, shared)), batched)

    return jax.jit(map_sequentially)


def count_superchains(chains: int) -> int | None:
    """Return the number of superchains for `chains` chains, or None if ordinary R-hat applies.

    When there are many chains, each is too short for R-hat. They are then split into equal groups, the superchains,
    whose members share a starting point, and nested R-hat compares the groups.
    """
    if chains <= _MAX_UNGROUPED_CHAINS:
        return None
    return next(count for count in range(_MIN_SUPERCHAINS, chains + 1) if chains % count == 0)


def draw_starting_points(target: Target, chains: int, seed: int) -> np.ndarray:
    """Draw a point for each chain, uniformly around `target.centre`, with a finite log density and gradient.

    Returns:
        Unconstrained points with shape (chains, coordinate). The chains of a superchain share one point.

    Raises:
        UsageError: No attempt gave a finite log density and gradient.
    """
    flat_target = FlatTarget(target)
    centre = np.asarray(flat_target.centre)
    value_and_grad = jax.jit(jax.value_and_grad(flat_target.log_density), compiler_options=SKIP_OPTIMIZATION)

    def draw_point(rng: np.random.Generator) -> np.ndarray:
        value = np.nan
        for radius in target.start_radius * np.array(_RADII):
            point = (centre + rng.uniform(-radius, radius, centre.shape)).astype(centre.dtype)
            value, gradient = jax.device_get(value_and_grad(point))
            if np.isfinite(value) and np.isfinite(gradient).all():
                return point
        cause = "the log density's gradient is not finite" if np.isfinite(value) else f"the log density is {value}"
        advice = "use float64" if centre.dtype == jnp.float32 else "check the data and the support of each distribution"
        raise UsageError(
            f"{cause} at the start, and at {len(_RADII) - 1} points around it: {advice}; "
            "a Cholesky factor of a nearly singular matrix needs more jitter"
        )

    point_count = count_superchains(chains) or chains
    points = np.stack([draw_point(rng) for rng in np.random.default_rng(seed).spawn(point_count)])
    return points.repeat(chains // point_count, 0)


def compute_ranges(positions: Any) -> np.ndarray:
    """Return `SamplerOutput.coordinate_ranges` for `positions`, which has shape (chain, draw, coordinate)."""
    values = np.asarray(positions)
    return np.stack([values.min(1), values.max(1)])
