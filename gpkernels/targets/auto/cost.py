"""Whether whitening pays: the gradients that it saves, against what it adds to each.

Costs are estimated from shapes and never timed, so that the same model gets the same form on every run.
"""

import math

import numpy as np
from jax.extend import core

from gpkernels.targets.auto.graph import Graph

MAX_FREE_RATIO = 1.3  # a cost ratio up to which whitening is used regardless, since it also removes funnels

# In nanoseconds of one CPU core for a value and its gradient; only their ratios matter.
_STEP_COST = 5000  # the sampler's own work
_ELEMENT_COST, _MEMORY_COST, _MULTIPLICATION_COST = 1.0, 0.5, 0.15
_FACTORIZATION_COST = 0.08  # times n³
_FACTORIZATIONS = "cholesky", "triangular_solve", "gpkernels", "eigh", "lu"


def estimate_step_ratio(covariance: np.ndarray) -> float:
    """Return how many times the steps of a standard normal NUTS needs for `covariance`, with a diagonal mass matrix.

    Its step must fit the narrowest direction, and its trajectory must cross the widest.
    """
    deviations = np.sqrt(np.diag(covariance))
    values = np.linalg.eigvalsh(covariance / deviations / deviations[:, None])
    return math.sqrt(values[-1] / values[0]) if values[0] > 0 else math.inf


def estimate_cost_ratio(original: Graph, whitened: Graph) -> float:
    """Return the time of a sampler's step on `whitened` over that on `original`."""
    old, new = (_estimate_cost(graph) for graph in (original, whitened))
    return (_STEP_COST + new) / (_STEP_COST + old)


def _estimate_cost(graph: Graph) -> float:
    varying = graph.find_dependents(graph.inputs)
    return sum(_estimate_equation(node.equation) for node in graph.nodes if varying.intersection(node.inputs))


def _estimate_equation(equation: core.JaxprEqn) -> float:
    if bodies := [*core.jaxprs_in_params(equation.params)]:
        return equation.params.get("length", 1) * sum(_estimate_equation(each) for body in bodies for each in body.eqns)
    shapes = [getattr(atom.aval, "shape", ()) for atom in (*equation.invars, *equation.outvars)]
    sizes = [*map(math.prod, shapes)]
    if equation.primitive.name == "dot_general":
        return _MEMORY_COST * max(sizes) + _MULTIPLICATION_COST * math.sqrt(math.prod(sizes))
    if equation.primitive.name in _FACTORIZATIONS and len(shapes[0]) > 1:
        return _ELEMENT_COST * max(sizes) + _FACTORIZATION_COST * shapes[0][-1] * sizes[-1]
    return _ELEMENT_COST * sizes[-1] if sizes else 0
