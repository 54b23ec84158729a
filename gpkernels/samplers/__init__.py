"""The registry of samplers, and the `Sampler` protocol that they implement."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

if TYPE_CHECKING:
    import numpy as np

    from gpkernels.targets.base import Target


class SamplerEntry(NamedTuple):
    """What is known about a sampler without importing it.

    Attributes:
        path: The sampler's class, as `module:name`.
        summary: The description that `gpkernels list` prints.
        is_standard_nuts: Whether it is NUTS with a diagonal or dense mass matrix. `bench` runs these by default.
        is_ensemble: Whether adaptation pools statistics across chains, which must then be vectorised.
    """

    path: str
    summary: str
    is_standard_nuts: bool = True
    is_ensemble: bool = False


# The classes are imported on demand, because importing PyMC changes JAX's settings.
SAMPLERS = {
    "numpyro": SamplerEntry("gpkernels.samplers.numpyro_nuts:NumPyroNUTS", "NumPyro's NUTS"),
    "blackjax": SamplerEntry("gpkernels.samplers.blackjax_nuts:BlackJAXNUTS", "BlackJAX's NUTS with window adaptation"),
    "pymc": SamplerEntry("gpkernels.samplers.pymc_nuts:PyMCNumPyro", 'pm.sample(nuts_sampler="numpyro")'),
    "blackjax-low-rank": SamplerEntry(
        "gpkernels.samplers.blackjax_low_rank:BlackJAXLowRank",
        "BlackJAX's NUTS with low-rank adaptation",
        is_standard_nuts=False,
    ),
    "blackjax-mclmc": SamplerEntry(
        "gpkernels.samplers.blackjax_mclmc:BlackJAXMCLMC", "BlackJAX's adjusted MCLMC", is_standard_nuts=False
    ),
    "blackjax-chees": SamplerEntry(
        "gpkernels.samplers.blackjax_chees:BlackJAXChEES",
        "BlackJAX's ChEES-HMC, for many chains",
        is_standard_nuts=False,
        is_ensemble=True,
    ),
    "blackjax-laps": SamplerEntry(
        "gpkernels.samplers.blackjax_laps:BlackJAXLAPS",
        "BlackJAX's LAPS, for hundreds of chains",
        is_standard_nuts=False,
        is_ensemble=True,
    ),
}
CHAIN_METHODS = ("in-turn", "parallel", "vectorised")


@dataclass(frozen=True, kw_only=True)
class SamplerSettings:
    """The settings that every sampler receives.

    Attributes:
        seed: The random seed.
        warmup: The number of warm-up iterations per chain.
        draws: The number of draws per chain in one block. A fit consists of one or more blocks.
        target_accept: The target acceptance probability of NUTS.
        max_tree_depth: The maximum tree depth of NUTS.
        dense_mass: Whether NUTS adapts a dense mass matrix instead of a diagonal one.
        chain_method: One of `CHAIN_METHODS`. "in-turn" means sequential.
        execution_context: A context manager factory, entered after compilation and held while the chains run. The
            time to enter and exit it is not measured, so several fits can compile concurrently and still be timed
            one at a time.
    """

    seed: int
    warmup: int
    draws: int
    target_accept: float
    max_tree_depth: int
    dense_mass: bool
    chain_method: str
    execution_context: Callable[[], AbstractContextManager[Any]] = nullcontext


@dataclass(frozen=True, kw_only=True)
class SamplerOutput:
    """The draws on the host, and their cost. A value that the sampler cannot report is None.

    Attributes:
        draws: Each reported quantity, with shape (chain, draw, ...).
        steps: The number of gradient evaluations for each draw, with shape (chain, draw).
        diverging: Whether each transition diverged, with shape (chain, draw).
        wall_seconds: The total time, from before compilation until the draws are on the host.
        compile_seconds: The time to trace, lower and compile.
        warmup_seconds: The time to run the compiled warm-up.
        sampling_seconds: The time to run the compiled sampling programs.
        trace_seconds: The part of `compile_seconds` that JAX spent tracing and lowering.
        transfer_seconds: The time to copy the draws to the host.
        coordinate_ranges: Each unconstrained coordinate's minimum and maximum in each chain, with shape
            (2, chain, coordinate).
        wrapped: Whether PyMC sampled a JAX density through `wrap_jax` instead of a native PyMC model.
    """

    draws: dict[str, np.ndarray]
    steps: np.ndarray
    diverging: np.ndarray
    wall_seconds: float
    compile_seconds: float
    warmup_seconds: float | None
    sampling_seconds: float | None
    trace_seconds: float | None = None
    transfer_seconds: float | None = None
    coordinate_ranges: np.ndarray | None = None
    wrapped: bool = False


class Sampler(Protocol):
    """An MCMC sampler for one target.

    Attributes:
        prefers_native_pymc: Whether it samples the native PyMC version of a built-in model that has one.
        is_nuts: Whether `target_accept` and `max_tree_depth` apply.
    """

    prefers_native_pymc: bool
    is_nuts: bool

    def __init__(self, target: Target, starting_points: np.ndarray, settings: SamplerSettings) -> None:
        """Set up the sampler, which is not timed. `starting_points` is unconstrained, of shape (chain, coordinate)."""

    def draw_samples(self, draw_count: int) -> SamplerOutput:
        """Return `draw_count` draws per chain, a multiple of `settings.draws`, possibly extending the previous call."""
        ...


def get_sampler_class(name: str) -> type[Sampler]:
    """Import and return the class of the sampler `name`, a key of `SAMPLERS`."""
    return resolve_name(SAMPLERS[name].path)
