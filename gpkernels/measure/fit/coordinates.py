"""Checks of individual unconstrained coordinates, for failures that the diagnostics miss or misattribute."""

import jax
import numpy as np

from gpkernels.measure.fit.diagnostics import format_label, is_varying
from gpkernels.targets.base import Target, name_leaves
from gpkernels.targets.flat import SKIP_OPTIMIZATION, FlatTarget

_DISTANT_VALUE = 1e6


def find_immobile_coordinates(target: Target, ranges: np.ndarray) -> list[str]:
    """Return the labels of the coordinates that are constant in one chain, or constant up to rounding over all.

    Args:
        target: The posterior that was sampled.
        ranges: Each coordinate's minimum and maximum in each chain, with shape (2, chain, coordinate).
    """
    can_move = (ranges[0] < ranges[1]).all(0) & is_varying(ranges.transpose(2, 0, 1))
    return _label_coordinates(target, ~can_move)


def find_flat_coordinates(target: Target, start: np.ndarray) -> list[str]:
    """Return the labels of the coordinates that the density does not depend on, which make the posterior improper.

    Their gradient at the vector `start` is zero, and setting them to `_DISTANT_VALUE` leaves the density unchanged.
    """
    value_and_grad = jax.jit(jax.value_and_grad(FlatTarget(target).log_density), compiler_options=SKIP_OPTIMIZATION)
    log_density, gradient = jax.device_get(value_and_grad(start))
    is_flat = gradient == 0
    distant_log_density, _ = value_and_grad(np.where(is_flat, _DISTANT_VALUE, start).astype(start.dtype))
    return _label_coordinates(target, is_flat & (distant_log_density == log_density))


def _label_coordinates(target: Target, is_selected: np.ndarray) -> list[str]:
    if not is_selected.any():
        return []
    labels = [
        format_label(name, " ".join(map(str, index)))
        for name, leaf in name_leaves(target.centre)
        for index in np.ndindex(leaf.shape)
    ]
    return [labels[index] for index in np.flatnonzero(is_selected)]
