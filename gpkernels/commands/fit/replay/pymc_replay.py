"""`Replay` for a PyMC model."""

from collections.abc import Collection
from contextlib import suppress
from typing import Any

import jax
import numpy as np
import pymc as pm
from pymc.distributions.moments.means import mean
from pymc.pytensorf import extract_obs_data
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph.replace import clone_replace
from pytensor.tensor.random.basic import MvNormalRV

from gpkernels.commands.fit.replay import Arrays, Kind, Outputs, Selector, count_draws

_MAX_INTERPRETED_DRAWS = 200  # for this many draws, compiling takes longer than it saves


def get_data(model: pm.Model) -> Arrays:
    """Return the value of each `pm.Data` of `model`."""
    return {str(data.name): data.get_value() for data in model.data_vars if isinstance(data, SharedVariable)}


def set_data(model: pm.Model, arrays: Arrays) -> None:
    """Set the `pm.Data` of `model` to `arrays`, in place. A resized dimension gets integer labels."""
    for name, values in arrays.items():
        sizes = zip(model.named_vars_to_dims.get(name, ()), values.shape, strict=False)
        labels = {
            dimension: np.arange(size)
            for dimension, size in sizes
            if (current := model.coords.get(dimension)) is not None and len(current) != size
        }
        model.set_data(name, values, coords=labels)


class PyMCReplay:
    """Implements `Replay` for `model`. It is valid until the model's data changes."""

    def __init__(self, model: pm.Model) -> None:
        self.model = model
        self.observed = {
            str(variable.name): extract_obs_data(model.rvs_to_values[variable]) for variable in model.observed_RVs
        }
        shapes = model.eval_rv_shapes()
        self.latent_shapes = {str(variable.name): tuple(map(int, shapes[variable.name])) for variable in model.free_RVs}

    def evaluate(
        self,
        draws: Arrays,
        kinds: Collection[Kind],
        *,
        seed: int = 0,
        observed: Arrays | None = None,
        select: Selector = lambda outputs: outputs,
    ) -> Outputs:
        model, sample_shape, values = self.model, count_draws(draws), observed or self.observed
        latent_inputs = {variable: variable.type() for variable in model.free_RVs}
        observed_inputs = {variable: variable.type() for variable in model.observed_RVs}
        graphs: Outputs = {kind: {} for kind in kinds}
        for variable, value in observed_inputs.items():
            others = {other: given for other, given in observed_inputs.items() if other is not variable}
            conditioned = clone_replace(variable, latent_inputs | others, rebuild_strict=False)
            if "log_likelihood" in kinds:
                graphs["log_likelihood"][variable.name] = pm.logp(conditioned, value)
            if "covariance" in kinds and variable.ndim == 1 and isinstance(variable.owner.op, MvNormalRV):
                graphs["covariance"][variable.name] = conditioned.owner.inputs[-1]
            if "mean" in kinds and not others:  # otherwise it could depend on another variable's observations
                with suppress(NotImplementedError, ValueError):
                    graphs["mean"][variable.name] = mean(conditioned)
        # These are cloned together, so that a deterministic uses the same draw of an observed variable.
        forward: list[tuple[Any, Any]] = [("sample", variable) for variable in model.observed_RVs]
        forward += [("deterministic", variable) for variable in model.deterministics]
        clones = clone_replace([variable for _, variable in forward], latent_inputs, rebuild_strict=False)
        for (kind, variable), clone in zip(forward, clones, strict=True):
            if kind in kinds:
                graphs[kind][variable.name] = clone

        leaves, structure = jax.tree.flatten(graphs)
        mode = "FAST_COMPILE" if np.prod(sample_shape) <= _MAX_INTERPRETED_DRAWS else None
        inputs = [*latent_inputs.values(), *observed_inputs.values()]
        function = pm.compile(inputs, leaves, random_seed=seed, mode=mode, on_unused_input="ignore")
        observations = [values[variable.name].astype(variable.dtype) for variable in observed_inputs]
        results = []
        for index in np.ndindex(sample_shape):
            draw = [np.array(draws[variable.name][index], variable.dtype) for variable in latent_inputs]
            results.append(jax.tree.map(np.array, select(structure.unflatten(function(*draw, *observations)))))
        return jax.tree.map(lambda *arrays: np.reshape(arrays, sample_shape + arrays[0].shape), *results)

    def find_index_error(self, draws: Arrays) -> str | None:
        return None  # PyTensor raises an IndexError
