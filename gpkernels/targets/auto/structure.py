"""Finding a log density's weights: the inputs that reach its nonlinear operations through an affine map.

With the other inputs, the hyperparameters, held fixed, the density is a function of a few *predictors*, each affine in
the weights. A prior's (z − mean) / scale is one, and so is a likelihood's design @ (scales * z) + intercept.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend import core
from jax.interpreters import partial_eval

from gpkernels.targets.auto.graph import Graph, Node, Values

_ELEMENTWISE = "add", "sub", "mul", "div", "neg", "convert_element_type", "copy", "select_n"
_RESHAPES = "reshape", "squeeze", "broadcast_in_dim", "transpose"
# Affine operations whose result is zero where the operand that depends on the weights is, whatever the others are.
_HOMOGENEOUS = *_RESHAPES, "mul", "div", "dot_general", "gather", "dynamic_slice", "triangular_solve"


class NotWhitened(Exception):
    """The message says why the model is left as written."""


@dataclass(frozen=True)
class Structure:
    """A log density's graph, split at its predictors.

    Attributes:
        weights: The graph's inputs that are weights. The others are `hyperparameters`.
        predictors: For each predictor's variable, the weights that it depends on.
        anchors: For each variable that is affine in the weights, the earliest one of which it is a fixed elementwise
            function. Predictors are anchors, so that η and −η are one predictor.
        linear: The affine variables that are zero where the weights are.
        shared: The variables that depend on no weight, and are read by an operation that does.
    """

    graph: Graph
    weights: list[int]
    hyperparameters: list[int]
    predictors: dict[int, frozenset[int]]
    anchors: dict[int, int]
    linear: set[int]
    shared: list[int]

    def count(self, variables: Iterable[int]) -> int:
        """Return the number of scalars in `variables`."""
        return sum(self.graph.types[each].size for each in variables)

    def select(self, variables: Sequence[int], selected: Iterable[int]) -> np.ndarray:
        """Return whether each scalar of `variables`, laid end to end, belongs to one of `selected`."""
        return np.repeat(np.isin(variables, [*selected]), [self.graph.types[each].size for each in variables])

    def unflatten(self, variables: Sequence[int], vector: Any) -> Values:
        """Return the values of `variables`, which `vector` holds end to end."""
        types = [self.graph.types[each] for each in variables]
        parts = jax.lax.split(vector, [each.size for each in types]) if variables else []
        return {each: part.reshape(aval.shape) for each, part, aval in zip(variables, parts, types, strict=True)}

    def evaluate_shared(self, theta: Any, arrays: Values) -> Values:
        """Return the values that depend on the hyperparameters `theta` alone, with `arrays` for the constants."""
        values = self.graph.constants | arrays | self.unflatten(self.hyperparameters, theta)
        self.graph.evaluate(self.shared, values)
        return values

    def evaluate(self, variables: Sequence[int], shared: Values, x: Any) -> list[Any]:
        """Return `variables`, each flattened, at the weights `x`."""
        return [*map(jnp.ravel, self.graph.evaluate(variables, shared | self.unflatten(self.weights, x)))]

    def evaluate_offset(self, predictor: int, shared: Values) -> Any:
        """Return `predictor`, flattened, where the weights are zero. No design matrix is read for it."""
        required = {
            predictor,
            *(each for node in self.graph.find_nodes([predictor], self.linear) for each in node.inputs),
        }
        zeros = {each: jnp.zeros_like(self.graph.types[each]) for each in required & self.linear}
        return jnp.ravel(*self.graph.evaluate([predictor], shared | zeros))

    def evaluate_density(self, shared: Values, x: Any, predictors: Sequence[Any]) -> Any:
        """Return the log density as a function of flattened `predictors`. `x` affects only its comparisons."""
        values = shared | self.unflatten(self.weights, x)
        self.graph.evaluate(sorted(set(self.anchors.values())), values)
        values = {each: value for each, value in values.items() if self.anchors.get(each, each) == each}
        for each, value in zip(self.predictors, predictors, strict=True):
            values[each] = value.reshape(self.graph.types[each].shape)
        return self.graph.evaluate(self.graph.outputs, values)[0]


def find_structure(graph: Graph) -> Structure:
    """Choose the weights among the inputs of `graph`, the largest first.

    An input is a weight if it is combined with other values before a nonlinear operation, and leaves the predictors
    found so far affine. A log length scale fails the first test, and an amplitude that multiplies weights the second.
    """
    analysis = _Analysis(graph)
    structure = analysis.split([])
    for candidate in sorted(graph.inputs, key=lambda each: -graph.types[each].size):
        extended = analysis.split([each for each in graph.inputs if each == candidate or each in structure.weights])
        reached = [each for each, weights in extended.predictors.items() if candidate in weights]
        is_combined = len(reached) > 1 or any(each in analysis.combined for each in reached)
        if graph.types[candidate].size and is_combined and structure.predictors.keys() <= extended.anchors.keys():
            structure = extended
    return structure


class _Analysis:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.combined: set[int] = set()
        """After `split`, the affine variables that are more than an elementwise function of one input."""
        self._varying = graph.find_dependents(graph.inputs)
        self._is_affine: dict[Any, bool] = {}
        # The variables that the density has a derivative by. A check of a distribution's support has none.
        self._differentiable = set(graph.outputs)
        for node in reversed(graph.nodes):
            if self._differentiable.intersection(node.outputs):
                self._differentiable.update(filter(self._is_float, node.inputs))
        self._uniform = {each for each, aval in enumerate(graph.types) if aval.size == 1}
        for node in graph.nodes:
            if node.name in _ELEMENTWISE + _RESHAPES and self._uniform.issuperset(node.inputs):
                self._uniform.update(node.outputs)

    def split(self, weights: list[int]) -> Structure:
        graph = self.graph
        dependent = graph.find_dependents(weights)
        nodes = [node for node in graph.nodes if dependent.intersection(node.inputs)]
        curved = self._find_curved(nodes, dependent)
        sources = {each: frozenset([each]) for each in weights}
        anchors, linear, predictors = {each: each for each in weights}, set(weights), {}
        self.combined = set()
        for node in nodes:
            operands = [each for each in node.inputs if each in dependent]
            others = [each for each in node.inputs if each not in dependent]
            if not (all(each in anchors for each in operands) and curved.intersection(node.outputs)) or (
                not self._check_affine(node, dependent)
            ):
                if self._differentiable.intersection(node.outputs):
                    predictors.update((anchors[each], sources[each]) for each in operands if each in anchors)
                continue
            first, size = operands[0], graph.types[node.outputs[0]].size
            reached = frozenset().union(*(sources[each] for each in operands))
            is_elementwise = (
                node.name in _ELEMENTWISE + _RESHAPES
                and len({anchors[each] for each in operands}) == 1
                and graph.types[first].size == size
            )
            # A scale for each row of a tall predictor is no scale for each weight, so it is left to the curvature.
            is_tall = size > sum(graph.types[each].size for each in reached)
            is_fixed = all(
                each not in self._varying or (is_tall and node.name in ("mul", "div") and each not in self._uniform)
                for each in others
            )
            for output in node.outputs:
                sources[output], anchors[output] = reached, anchors[first] if is_elementwise and is_fixed else output
            if not is_elementwise or first in self.combined:
                self.combined.update(node.outputs)
            if linear.issuperset(operands) and (node.name in _HOMOGENEOUS or not any(map(self._is_float, others))):
                linear.update(node.outputs)
        shared = {each for node in nodes for each in node.inputs} - dependent
        hyperparameters = [each for each in graph.inputs if each not in weights]
        return Structure(graph, weights, hyperparameters, predictors, anchors, linear, sorted(shared))

    def _find_curved(self, nodes: list[Node], dependent: set[int]) -> set[int]:
        """Return the variables that reach a nonlinear operation. A sum such as Σ y η does not, and is no predictor."""
        curved: set[int] = set()
        for node in reversed(nodes):
            if self._differentiable.intersection(node.outputs) and (
                curved.intersection(node.outputs) or not self._check_affine(node, dependent)
            ):
                curved.update(node.inputs)
        return curved

    def _is_float(self, variable: int) -> bool:
        return jnp.issubdtype(self.graph.types[variable].dtype, jnp.inexact)

    def _check_affine(self, node: Node, dependent: set[int]) -> bool:
        """Return whether the derivative of `node` along its `dependent` inputs is nonzero and independent of them."""
        indices = tuple(index for index, each in enumerate(node.inputs) if each in dependent)
        if not all(self._is_float(node.inputs[index]) for index in indices):
            return False
        has_body = any(True for _ in core.jaxprs_in_params(node.equation.params))
        key = node.outputs if has_body else node.name, indices, tuple(map(self._is_float, node.outputs))
        if key not in self._is_affine:

            def compute_tangents(operands: list[Any], tangents: list[Any]) -> Any:
                def apply(*varied: Any) -> list[Any]:
                    results = node.apply(
                        *(dict(enumerate(operands)) | dict(zip(indices, varied, strict=True))).values()
                    )
                    return [result for result, each in zip(results, node.outputs, strict=True) if self._is_float(each)]

                return jax.jvp(apply, [operands[index] for index in indices], tangents)[1]

            types = [self.graph.types[each] for each in node.inputs]
            try:
                jaxpr = jax.make_jaxpr(compute_tangents)(types, [types[index] for index in indices]).jaxpr
            except (TypeError, NotImplementedError):  # it has no forward-mode derivative
                self._is_affine[key] = False
            else:
                is_used = partial_eval.dce_jaxpr(jaxpr, [True] * len(jaxpr.outvars))[1]
                self._is_affine[key] = any(is_used[len(types) :]) and not any(is_used[index] for index in indices)
        return self._is_affine[key]
