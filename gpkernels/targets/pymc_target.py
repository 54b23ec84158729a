"""A PyMC model as a target."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pymc as pm
from jaxtyping import Array, PyTree
from pymc.model.transform.conditioning import remove_value_transforms
from pymc.sampling.jax import get_jaxified_graph

from gpkernels.errors import UsageError
from gpkernels.targets.base import STATIC, Target, require_parameters
from gpkernels.targets.pytensor_ops import register_bessel_functions

register_bessel_functions()


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class PyMCTarget(Target):
    """A PyMC model. PyMC samples `model` directly, and the other samplers use PyMC's translation of it to JAX."""

    model: pm.Model = field(metadata=STATIC)

    @classmethod
    def from_model(cls, model: pm.Model, *, use_initial_point: bool = False, **fields: Any) -> PyMCTarget:
        """Return the target of `model`. `fields` sets the other attributes.

        With `use_initial_point`, `centre` is the model's initial point, as in `pm.sample`. Otherwise it is zero, as in
        the NumPyro form of a built-in model, except where the model gives an `initval`.

        Raises:
            UsageError: The model has no latent variable, or has a discrete one.
        """
        if not model.free_RVs:
            raise UsageError("the model has no latent variable to sample")
        if model.discrete_value_vars:
            name = model.values_to_rvs[model.discrete_value_vars[0]].name
            raise UsageError(f"latent variable {name!r} is discrete, but NUTS needs gradients: marginalize it")
        point, centre = model.initial_point(random_seed=0), {}
        for variable in model.free_RVs:
            name = model.rvs_to_values[variable].name
            has_initval = model.rvs_to_initial_values.get(variable) is not None
            centre[name] = point[name] if use_initial_point or has_initval else np.zeros_like(point[name])
        return cls(jax.device_put(centre), model, **fields)

    def compute_initvals(self, u: PyTree[Array]) -> dict[str, np.ndarray]:
        """Convert the unconstrained point `u` to one chain's `initvals` for `pm.sample`."""
        quantities = self._quantities(u)
        return {variable.name: np.asarray(quantities[variable.name]) for variable in self.model.free_RVs}

    def has_observations(self) -> bool:
        return bool(self.model.observed_RVs or self.model.potentials)

    def _log_density(self, u: PyTree[Array]) -> Array:
        return _build_log_density(self.model)(u)

    def _quantities(self, u: PyTree[Array]) -> dict[str, Array]:
        return _build_quantities(self.model)(u)

    def _log_joint(self, parameters: Mapping[str, Any]) -> Array:
        values = {name: jnp.asarray(value, float) for name, value in parameters.items()}
        shapes = jax.eval_shape(_build_quantities(self.model), self.centre)
        require_parameters(values, {variable.name: shapes[variable.name].shape for variable in self.model.free_RVs})
        return _build_log_density(_remove_transforms(self.model))(values)


def convert_tuple_labels(model: pm.Model) -> None:
    """Convert tuple labels in `model.coords` to strings, in place. With tuples, PyMC fails to return its draws."""
    for name, labels in list(model.coords.items()):
        if labels is not None and any(isinstance(label, tuple) for label in labels):
            model.set_dim(name, len(labels), [*map(str, labels)])


_remove_transforms = cache(remove_value_transforms)


def _translate_to_jax(model: pm.Model, outputs: list[Any]) -> Callable[[Mapping[str, Array]], list[Array]]:
    """Return a JAX function from the value variables of `model`, by name, to the PyTensor variables `outputs`."""
    # The function is cached, so its constants must not be tracers of the trace that first calls this.
    with jax.ensure_compile_time_eval():
        function: Any = get_jaxified_graph(model.value_vars, outputs)
    names = [variable.name for variable in model.value_vars]
    return lambda u: function(*(u[name] for name in names))


@cache
def _build_log_density(model: pm.Model) -> Callable[[Mapping[str, Array]], Array]:
    function = _translate_to_jax(model, [model.logp()])
    return lambda u: function(u)[0]


@cache
def _build_quantities(model: pm.Model) -> Callable[[Mapping[str, Array]], dict[str, Array]]:
    names = {variable.name for variable in model.unobserved_RVs}
    variables = [variable for variable in model.unobserved_value_vars if variable.name in names]
    function = _translate_to_jax(model, variables)
    return jax.jit(lambda u: {variable.name: value for variable, value in zip(variables, function(u), strict=True)})
