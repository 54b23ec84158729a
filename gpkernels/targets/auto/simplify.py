"""Rewrites of a graph that keep its value: they expose its structure, or take work out of each call."""

import math
from dataclasses import replace
from functools import cache
from itertools import chain
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from gpkernels.targets.auto.graph import Graph, Node
from gpkernels.targets.flat import SKIP_OPTIMIZATION

# Operations through which a scalar factor passes: of any operand, and of the first operand only.
_PRODUCTS = "mul", "div", "dot_general"
_LINEAR_MAPS = "broadcast_in_dim", "neg", "reshape", "squeeze", "transpose", "reduce_sum", "slice"


class _Scaled(NamedTuple):
    """`factor * array`, where only the scalar `factor` depends on the graph's inputs."""

    factor: Any
    array: Any


def split_inputs(graph: Graph) -> Graph:
    """Return `graph` with each vector that is only ever sliced as one input for each slice.

    A bare log density often takes weights and hyperparameters in one vector. Laid end to end, the inputs are the same.
    """
    readers = {each: [node for node in graph.nodes if each in node.inputs] for each in graph.inputs}
    ranges = {
        each: {
            node.outputs[0]: (*node.equation.params["start_indices"], *node.equation.params["limit_indices"])
            for node in nodes
        }
        for each, nodes in readers.items()
        if graph.types[each].ndim == 1
        and all(node.name == "slice" and not node.equation.params["strides"] for node in nodes)
    }
    if not ranges:
        return graph
    types: list[Any] = [graph.types[each] for each in graph.inputs]
    starts = {}
    for each, slices in ranges.items():
        aval = graph.types[each]
        bounds = np.unique([0, aval.size, *chain(*slices.values())])
        starts[each] = bounds[:-1]
        types[graph.inputs.index(each)] = [jax.ShapeDtypeStruct((size,), aval.dtype) for size in np.diff(bounds)]

    def run(*arguments: Any) -> list[Any]:
        values = graph.constants | dict(zip(graph.inputs, arguments, strict=True))
        for each, slices in ranges.items():
            for output, bounds in slices.items():
                values[output] = jnp.concatenate(values[each][slice(*np.searchsorted(starts[each], bounds))])
        return graph.evaluate(graph.outputs, values)

    return Graph.trace(run, *types)


def fold_constants(graph: Graph) -> Graph:
    """Return `graph` with the values that depend on no input computed now, in one program.

    XLA folds only small constants, so a model that builds its basis in its own body would pay for it in each gradient.
    """
    varying = graph.find_dependents(graph.inputs)
    for node in graph.nodes:
        # XLA fuses a broadcast, where a stored copy would be read from memory; and the device may differ later.
        if node.name in ("broadcast_in_dim", "platform_index"):
            varying.update(node.outputs)
    nodes = graph.find_nodes(graph.outputs, set(range(len(graph.types))) - varying)
    required = sorted({*graph.outputs, *(each for node in nodes for each in node.inputs)} - varying)
    missing = [each for each in required if each not in graph.constants]
    compute = jax.jit(
        lambda arrays: graph.evaluate(missing, graph.constants | arrays), compiler_options=SKIP_OPTIMIZATION
    )
    values = graph.constants | dict(zip(missing, compute(get_arrays(graph)) if missing else [], strict=True))
    return replace(graph, nodes=nodes, constants={each: values[each] for each in required})


def get_arrays(graph: Graph) -> dict[int, Any]:
    """Return the constants that are not scalars. As arguments of a program, they add nothing to its compile time."""
    return {each: value for each, value in graph.constants.items() if graph.types[each].ndim}


def hoist_scalars(graph: Graph) -> Graph:
    """Return `graph` with (a · c) @ D rewritten as a · (c @ D), for a scalar a and constant arrays c and D.

    The product of the constants can then be folded. That makes the cost of a surrogate independent of the number of
    rows when the noise or an amplitude is a parameter.
    """
    varying = graph.find_dependents(graph.inputs)

    def run(*arguments: Any) -> list[Any]:
        values = graph.constants | dict(zip(graph.inputs, arguments, strict=True))
        scaled: dict[int, _Scaled] = {}
        zeros = {each for each, value in graph.constants.items() if not np.ndim(value) and not np.asarray(value)}

        @cache
        def read(variable: int) -> Any:
            return math.prod(scaled[variable]) if variable in scaled else values[variable]

        def split(variable: int) -> _Scaled | None:
            aval = graph.types[variable]
            if variable not in varying:
                return _Scaled(None, values[variable])
            if variable not in scaled and aval.size == 1 and jnp.issubdtype(aval.dtype, jnp.floating):
                return _Scaled(jnp.reshape(values[variable], ()), jnp.ones(aval.shape, aval.dtype))
            return scaled.get(variable)

        for node in graph.nodes:
            if node.name == "broadcast_in_dim" and node.inputs[0] in zeros:
                zeros.update(node.outputs)
            is_linear = node.name in _PRODUCTS + _LINEAR_MAPS or (
                node.name == "scatter-add" and node.inputs[0] in zeros
            )
            is_array = any(graph.types[each].size > 1 for each in node.inputs + node.outputs)
            if (
                is_linear
                and is_array
                and varying.intersection(node.inputs)
                and all(parts := [*map(split, node.inputs)])
            ):
                scaled[node.outputs[0]] = _apply_scaled(node, parts)
            else:
                values.update(zip(node.outputs, node.apply(*map(read, node.inputs)), strict=True))
        return [*map(read, graph.outputs)]

    return Graph.trace(run, *(graph.types[each] for each in graph.inputs))


def _apply_scaled(node: Node, operands: list[Any]) -> _Scaled:
    factors = [
        1 / factor if node.name == "div" and index else factor
        for index, (factor, _) in enumerate(operands)
        if factor is not None
    ]
    return _Scaled(math.prod(factors[1:], start=factors[0]), *node.apply(*(array for _, array in operands)))
