"""A traced function as one flat list of operations, any part of which can be evaluated on its own."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
from jax.extend import core, source_info_util

type Values = dict[int, Any]
"""Arrays or tracers, by the number of their variable."""


class Node(NamedTuple):
    """One equation of a jaxpr, with its variables numbered throughout the graph."""

    equation: core.JaxprEqn
    name_stack: source_info_util.NameStack
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]

    @property
    def name(self) -> str:
        return self.equation.primitive.name

    def apply(self, *operands: Any) -> Sequence[Any]:
        """Return the outputs for `operands`, traced under the named scopes of the original operation."""
        equation, primitive = self.equation, self.equation.primitive
        name_stack = source_info_util.current_name_stack() + self.name_stack
        with source_info_util.user_context(equation.source_info.traceback, name_stack=name_stack), equation.ctx.manager:
            result = primitive.bind(*operands, **primitive.get_bind_params(equation.params))
        return result if primitive.multiple_results else [result]


@dataclass(eq=False)
class Graph:
    """A jaxpr with every `jit` inlined.

    Attributes:
        nodes: The operations, in an order of evaluation.
        types: The shape and dtype of each variable.
        constants: The values of the variables that are neither inputs nor outputs of a node.
    """

    nodes: list[Node] = field(default_factory=list)
    types: list[Any] = field(default_factory=list)
    constants: Values = field(default_factory=dict)
    inputs: list[int] = field(default_factory=list)
    outputs: list[int] = field(default_factory=list)

    @classmethod
    def trace(cls, function: Callable[..., Any], *arguments: Any) -> Graph:
        """Return the graph of `function`. Its inputs and outputs are the leaves of the arguments and of the result."""
        graph, closed = cls(), jax.make_jaxpr(function)(*arguments)
        if closed.effects:  # nodes are dropped and reordered by their data dependencies alone
            raise NotImplementedError("the function has side effects, such as a print or a mutable array")
        graph.inputs = [graph._add_variable(each) for each in closed.in_avals]
        graph.outputs = graph._inline(closed, graph.inputs, source_info_util.new_name_stack())
        graph.nodes = graph.find_nodes(graph.outputs)
        return graph

    def find_nodes(self, variables: Iterable[int], known: Collection[int] = ()) -> list[Node]:
        """Return, in order, the nodes that compute `variables` from the inputs, the constants and `known`."""
        required, nodes = {each for each in variables if each not in known}, []
        for node in reversed(self.nodes):
            if required.intersection(node.outputs):
                required.update(each for each in node.inputs if each not in known)
                nodes.append(node)
        return nodes[::-1]

    def find_dependents(self, variables: Iterable[int]) -> set[int]:
        """Return `variables` and all that is computed from them."""
        dependents = set(variables)
        for node in self.nodes:
            if dependents.intersection(node.inputs):
                dependents.update(node.outputs)
        return dependents

    def evaluate(self, variables: Sequence[int], values: Values) -> list[Any]:
        """Return the values of `variables`. Whatever `values` lacks for them is computed and added to it."""
        for node in self.find_nodes(variables, values):
            results = node.apply(*(values[each] for each in node.inputs))
            values.update(
                (each, result) for each, result in zip(node.outputs, results, strict=True) if each not in values
            )
        return [values[each] for each in variables]

    def call(self, variables: Sequence[int], *arguments: Any) -> list[Any]:
        """Return the values of `variables`, given `arguments` like those that were traced."""
        return self.evaluate(
            variables, self.constants | dict(zip(self.inputs, jax.tree.leaves(arguments), strict=True))
        )

    def _add_variable(self, aval: Any, *constant: Any) -> int:
        self.constants.update((len(self.types), value) for value in constant)
        self.types.append(aval)
        return len(self.types) - 1

    def _inline(self, closed: Any, arguments: Sequence[int], name_stack: source_info_util.NameStack) -> list[int]:
        jaxpr = closed.jaxpr
        numbers = dict(zip(jaxpr.invars, arguments, strict=True))
        for variable, value in zip(jaxpr.constvars, closed.consts, strict=True):
            numbers[variable] = self._add_variable(variable.aval, value)

        def get_number(atom: Any) -> int:
            return self._add_variable(atom.aval, atom.val) if isinstance(atom, core.Literal) else numbers[atom]

        for equation in jaxpr.eqns:
            inputs, scopes = tuple(map(get_number, equation.invars)), name_stack + equation.source_info.name_stack
            if equation.primitive is core.primitives.jit_p:
                scopes = scopes.extend(f"jit({equation.params['name']})")
                outputs = self._inline(equation.params["jaxpr"], inputs, scopes)
            else:
                outputs = [self._add_variable(variable.aval) for variable in equation.outvars]
                self.nodes.append(Node(equation, scopes, inputs, tuple(outputs)))
            numbers.update(zip(equation.outvars, outputs, strict=True))
        return [get_number(atom) for atom in jaxpr.outvars]
