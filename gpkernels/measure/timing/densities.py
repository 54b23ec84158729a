"""Converting a `Density` workload to a function that can be compiled."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from gpkernels import models
from gpkernels.measure.workloads import Density
from gpkernels.targets.base import Target
from gpkernels.targets.flat import FlatTarget


def load_target(density: Density) -> Target:
    """Load the model that `density` names, in its form and dtype.

    Raises:
        NotImplementedError: If the form is "pymc" and the model has no native PyMC form. asv treats this as a skip.
    """
    is_native = density.form == "pymc"
    if is_native and not models.has_native_pymc_form(density.model):
        raise NotImplementedError(f"form 'pymc' requires a native PyMC model, and {density.model} has none")
    form = "plain" if is_native else density.form
    return models.load(density.model, form, data=density.data, args=density.args, dtype=density.dtype, native=is_native)


def build_function(
    density: Density, flat_target: FlatTarget, points: np.ndarray
) -> tuple[Callable[..., Any], np.ndarray]:
    """Return the function and its argument, given `points` of shape (chains, dimension). One chain needs no `vmap`."""
    function = jax.value_and_grad(flat_target.log_density) if density.gradient else flat_target.log_density
    return (function, points[0]) if density.chains == 1 else (jax.vmap(function), points)
