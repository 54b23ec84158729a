"""Evaluation of a model at its posterior draws, through one interface for NumPyro and PyMC."""

import math
from collections.abc import Callable, Collection
from typing import Any, Literal, Protocol

import numpy as np

MAX_VALUE_COUNT = 50_000_000  # per group of a saved file, which is 400 MB in float64

type Arrays = dict[str, np.ndarray]
type Kind = Literal["log_likelihood", "sample", "mean", "covariance", "deterministic"]
"""An observed variable's pointwise log likelihood, predictive draw or mean, or the value of a deterministic.

Only an observed vector with one multivariate normal distribution, as in a marginal GP, has a covariance.
"""
type Outputs = dict[Kind, dict[str, Any]]
type Selector = Callable[[Outputs], Outputs]


class Replay(Protocol):
    """A model with its inputs, which is evaluated for one draw at a time."""

    observed: Arrays
    """The value of each observed variable."""
    latent_shapes: dict[str, tuple[int, ...]]

    def evaluate(
        self,
        draws: Arrays,
        kinds: Collection[Kind],
        *,
        seed: int = 0,
        observed: Arrays | None = None,
        select: Selector = lambda outputs: outputs,
    ) -> Outputs:
        """Return arrays of shape (chain, draw, ...), by kind and name. A mean that has no closed form is omitted.

        Args:
            draws: The latent variables, of shape (chain, draw, ...). Other names are ignored.
            kinds: The outputs to compute.
            seed: The seed of the predictive draws.
            observed: The values at which to evaluate the log likelihood. The default is the model's own.
            select: Reduces the outputs of each draw before they are stored.
        """
        ...

    def find_index_error(self, draws: Arrays) -> str | None:
        """Return a description of an out-of-bounds index that `evaluate` would not raise for, or None."""
        ...


def count_draws(draws: Arrays) -> tuple[int, int]:
    """Return the number of chains in `draws`, and the number of draws per chain."""
    chain_count, draw_count, *_ = next(iter(draws.values())).shape
    return chain_count, draw_count


def choose_draw_step(draws: Arrays, values_per_draw: int, max_value_count: int = MAX_VALUE_COUNT) -> int:
    """Return the smallest thinning step that gives at most `max_value_count` values, or else one draw per chain."""
    chain_count, draw_count = count_draws(draws)
    return math.ceil(draw_count / max(1, max_value_count // max(1, chain_count * values_per_draw)))


def thin_draws(draws: Arrays, step: int) -> Arrays:
    """Return every `step`-th draw of each chain, starting with the first."""
    return {name: values[:, ::step] for name, values in draws.items()}
