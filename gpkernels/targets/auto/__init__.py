"""The automatic form: any target, in coordinates that whiten its weights given its hyperparameters.

`structure` finds the weights in the traced log density, `pilot` fits a Gaussian surrogate for them, and `surrogate`
maps the sampler's coordinates to the model's. The model's own density is evaluated there, plus the log Jacobian of that
map, so the posterior is exact however poor the surrogate is.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from time import perf_counter
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, PyTree

from gpkernels.errors import summarize_error
from gpkernels.linalg.triangular import matmul
from gpkernels.targets.auto import cost
from gpkernels.targets.auto.graph import Graph
from gpkernels.targets.auto.pilot import Pilot, run_pilot
from gpkernels.targets.auto.simplify import fold_constants, hoist_scalars, split_inputs
from gpkernels.targets.auto.structure import NotWhitened, Structure, find_structure
from gpkernels.targets.base import STATIC, Target, name_leaves

MIN_WEIGHTS = 8  # with fewer, the pilot takes longer than it saves
MAX_WEIGHTS = 4000  # the pilot factorizes their joint precision
_MAX_SURROGATE_ERROR = 10.0


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class WhitenedTarget(Target):
    """`original` in the coordinates {"hyperparameters": ..., "weights": ...}, both near standard normal."""

    original: Target
    graph: Graph = field(metadata=STATIC)
    """From a point to its log density, and then to the parts of the original's point."""

    def to_original(self, u: PyTree[Array]) -> PyTree[Array]:
        """Return the unconstrained point of `original` that `u` stands for."""
        _, unravel = ravel_pytree(self.original.centre)
        return unravel(ravel_pytree(self.graph.call(self.graph.outputs[1:], u))[0])

    def get_original(self) -> Target:
        return self.original

    def has_observations(self) -> bool:
        return self.original.has_observations()

    def _log_density(self, u: PyTree[Array]) -> Array:
        return self.graph.call(self.graph.outputs[:1], u)[0]

    def _quantities(self, u: PyTree[Array]) -> dict[str, Array]:
        return self.original._quantities(self.to_original(u))

    def _log_joint(self, parameters: Mapping[str, Any]) -> Array:
        return self.original.log_joint(parameters)


def whiten_target(target: Target) -> Target:
    """Return `target` whitened or, where that would not pay, as it is. Either has `setup_seconds` and `setup_note`."""
    start = perf_counter()
    try:
        with np.errstate(all="ignore"):
            target, note = _whiten(target)
    except NotWhitened as reason:
        note = f"left as written: {reason}"
    except Exception as error:  # the model runs as written, such as one whose `custom_vjp` has no second derivative
        note = f"left as written: the analysis failed with {summarize_error(error)}"
    return replace(target, setup_seconds=perf_counter() - start, setup_note=note)


def _whiten(target: Target) -> tuple[Target, str]:
    graph = split_inputs(Graph.trace(target.log_density, target.centre))
    structure = find_structure(graph)
    weight_count = structure.count(structure.weights)
    if not weight_count:
        raise NotWhitened("no latent variable enters a linear predictor")
    if not MIN_WEIGHTS <= weight_count <= MAX_WEIGHTS:
        raise NotWhitened(f"it has {weight_count:,} weights, and whitening takes {MIN_WEIGHTS} to {MAX_WEIGHTS:,}")
    structure = replace(structure, graph=fold_constants(graph))
    leaves = name_leaves(jax.device_get(target.centre))
    start = np.concatenate([np.ravel(leaf) for _, leaf in leaves]).astype(float)
    is_weight = structure.select(graph.inputs, structure.weights)
    pilot = run_pilot(structure, start[~is_weight], start[is_weight])
    if not pilot.error < _MAX_SURROGATE_ERROR:
        raise NotWhitened("given the hyperparameters, the weights are far from Gaussian")
    centre = {"hyperparameters": np.zeros(pilot.theta.shape, pilot.floor.dtype), "weights": np.zeros_like(pilot.floor)}
    whitened = fold_constants(hoist_scalars(Graph.trace(lambda u: _compute_density(structure, pilot, u), centre)))
    step_ratio, cost_ratio = cost.estimate_step_ratio(pilot.covariance), cost.estimate_cost_ratio(graph, whitened)
    if step_ratio < cost_ratio and cost_ratio > cost.MAX_FREE_RATIO:
        raise NotWhitened(f"an estimated {step_ratio:,.1f}× fewer gradients would each cost {cost_ratio:,.1f}× as much")
    fields = {name: getattr(target, name) for name in ("reported", "target_accept", "reference")}
    owners = np.repeat([name for name, _ in leaves], [leaf.size for _, leaf in leaves])
    names = ", ".join(dict.fromkeys(owners[is_weight]))
    note = f"whitened {weight_count:,} weights ({names}), {len(pilot.surrogate.dense):,} of them jointly"
    return WhitenedTarget(jax.device_put(centre), target, whitened, **fields), note


def _compute_density(structure: Structure, pilot: Pilot, u: dict[str, Array]) -> list[Array]:
    """Return the log density at the sampler's point `u`, and then the model's inputs there."""
    standardized = u["hyperparameters"]
    mode, root = (jnp.asarray(each, standardized.dtype) for each in (pilot.theta, pilot.theta_root))
    step = matmul(root, standardized) if root.ndim == 2 else root * standardized
    shared = structure.evaluate_shared(mode + step, {})
    coefficients, floor = jax.tree.map(jnp.asarray, (pilot.coefficients, pilot.floor))
    weights = pilot.surrogate.transform(shared, [each.extrapolate(step) for each in coefficients], floor, u["weights"])
    values = shared | structure.unflatten(structure.weights, weights.x)
    log_density, *inputs = structure.graph.evaluate([*structure.graph.outputs, *structure.graph.inputs], values)
    log_determinant = np.linalg.slogdet(pilot.theta_root)[1] if root.ndim == 2 else np.log(pilot.theta_root).sum()
    return [log_density + weights.log_jacobian + float(log_determinant), *inputs]
