"""ArviZ's diagnostics, each reduced to its worst value over all reported scalars."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
from arviz_stats.base import array_stats  # pyright: ignore[reportPrivateImportUsage]

from gpkernels.measure import machine

stats: Any = array_stats

MIN_DRAWS = 20  # per chain; with fewer, ArviZ has too few lags, and its ESS tends to the cap of N log₁₀ N

type Draws = Mapping[str, np.ndarray]  # by quantity, with shape (chain, draw, ...)


class WorstValue(NamedTuple):
    """The worst value of a diagnostic, and the label of the scalar that has it. NaN and "" if it was not computed."""

    value: float
    quantity: str


class Diagnostics(NamedTuple):
    """The convergence diagnostics of one fit.

    Attributes:
        ess_bulk: The minimum bulk effective sample size.
        ess_tail: The minimum tail effective sample size.
        rhat: The maximum R-hat, which is nested if there are superchains.
        nonfinite_scalar: The label of the first scalar with a non-finite draw, or None.
        stuck_chains: The indices of the chains in which every scalar is constant.
        excluded_scalars: The labels of the scalars that are NaN in every draw, such as the residual of a missing
            observation.
    """

    ess_bulk: WorstValue
    ess_tail: WorstValue
    rhat: WorstValue
    nonfinite_scalar: str | None = None
    stuck_chains: tuple[int, ...] = ()
    excluded_scalars: tuple[str, ...] = ()

    @classmethod
    def from_draws(cls, draws: Draws, superchains: int | None = None) -> Diagnostics:
        """Compute the diagnostics of the non-constant scalars in `draws`, nesting R-hat if `superchains` is given."""
        keys, values = flatten_scalars(draws)
        unknown = WorstValue(math.nan, "")
        is_missing = np.isnan(values).all((1, 2))
        if is_missing.all():
            is_missing[:] = False
        excluded_scalars = tuple(format_label(*keys[index]) for index in np.flatnonzero(is_missing))
        if excluded_scalars:
            keys, values = [keys[index] for index in np.flatnonzero(~is_missing)], values[~is_missing]
        is_finite = np.isfinite(values).all((1, 2))
        if not is_finite.all():
            return cls(unknown, unknown, unknown, nonfinite_scalar=format_label(*keys[is_finite.argmin()]))
        stuck_chains = tuple(np.flatnonzero((values == values[..., :1]).all((0, 2))).tolist())
        varying = np.flatnonzero(is_varying(values))
        if stuck_chains or not len(varying) or values.shape[2] < MIN_DRAWS:
            # ArviZ can give such draws a large ESS.
            return cls(unknown, unknown, unknown, stuck_chains=stuck_chains, excluded_scalars=excluded_scalars)

        def find_worst(metric_values: np.ndarray, find_index: Any) -> WorstValue:
            index = find_index(metric_values)  # `argmin` and `argmax` return the index of a NaN if there is one
            return WorstValue(float(metric_values[index]), format_label(*keys[varying[index]]))

        # NumPy releases the GIL, and thousands of chains take minutes on one CPU core.
        with ThreadPoolExecutor(machine.get_cpu_count()) as pool:
            rows = list(pool.map(lambda index: _compute_scalar_diagnostics(values[index], superchains), varying))
        bulk, tail, rhat = np.transpose(rows)
        return cls(
            find_worst(bulk, np.argmin),
            find_worst(tail, np.argmin),
            find_worst(rhat, np.argmax),
            excluded_scalars=excluded_scalars,
        )


def _compute_scalar_diagnostics(chains: np.ndarray, superchains: int | None) -> tuple[float, float, float]:
    """Return the bulk ESS, tail ESS and R-hat of `chains`, which has shape (chain, draw)."""
    with np.errstate(all="ignore"):
        rhat = _compute_nested_rhat(chains, superchains) if superchains else stats.rhat(chains)
        return stats.ess(chains), stats.ess(chains, method="tail", prob=(0.05, 0.95)), rhat


def _compute_nested_rhat(chains: np.ndarray, superchains: int) -> float:
    """Return the larger nested R-hat: between the superchains, or between all first and all second halves.

    The second detects a drift that is common to all chains, which the first cannot.
    """
    chain_count, half_length = len(chains), chains.shape[1] // 2
    between_groups = stats.rhat_nested(chains, np.arange(superchains).repeat(chain_count // superchains))
    halves = np.concatenate([chains[:, :half_length], chains[:, -half_length:]])
    return np.maximum(between_groups, stats.rhat_nested(halves, np.arange(2).repeat(chain_count)))


def flatten_scalars(draws: Draws) -> tuple[list[tuple[str, str]], np.ndarray]:
    """Return each scalar's name and space-separated index, and their values with shape (scalar, chain, draw)."""
    keys = [(name, " ".join(map(str, index))) for name, array in draws.items() for index in np.ndindex(array.shape[2:])]
    blocks = [
        np.moveaxis(array.reshape(*array.shape[:2], math.prod(array.shape[2:])), 2, 0) for array in draws.values()
    ]
    return keys, np.ascontiguousarray(np.concatenate(blocks), dtype=float)


def is_varying(values: np.ndarray) -> np.ndarray:
    """Return whether each scalar of `values`, with shape (scalar, chain, draw), varies by more than rounding error.

    The diagonal of a correlation matrix, for example, does not.
    """
    eps = np.finfo(np.float32 if np.array_equal(values, values.astype(np.float32), equal_nan=True) else float).eps
    return np.ptp(values, axis=(1, 2)) > 16 * eps * np.abs(values).max((1, 2))


def format_label(name: str, index: str) -> str:
    """Return a label such as "x[1, 2]" from `name` and a space-separated `index`, which is empty for a scalar."""
    return f"{name}[{index.replace(' ', ', ')}]" if index else name


def format_labels(labels: Sequence[str], limit: int = 5) -> str:
    """Join the first `limit` of `labels`, and append the number of remaining ones."""
    return ", ".join(labels[:limit]) + (f" and {len(labels) - limit:,} more" if len(labels) > limit else "")
