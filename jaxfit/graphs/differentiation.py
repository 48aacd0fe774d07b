"""Forward differentiation of a graph, one operation at a time by JAX's own rules.

Tracing a whole function again for each derivative would take longer than most fits. Here JAX traces
the rule of each kind of operation once, no work is spent on a derivative that is zero, and what the
derivatives have in common is one node.
"""

from collections.abc import Hashable, Sequence
from typing import Any

import jax
import jax.numpy as jnp

from jaxfit.arrays.changes import change_in
from jaxfit.graphs.graph import Graph, Node, ancestors


class Differentiable(Graph):
    """A graph that grows by the derivatives of its nodes in its scalar leaves."""

    def __init__(self, closed: Any, inputs: int) -> None:
        self._slopes: dict[int, dict[int, Any]] = {}
        """For a leaf, the derivative of each node: a node, None for zero, or a list of those."""
        self._rules: dict[Hashable, tuple[Any, list[bool]]] = {}
        super().__init__(closed, inputs)

    def add(self, node: Node) -> int:
        if node.op == "mul":
            for one, other in (node.args, node.args[::-1]):
                factor = self.nodes[one]
                if (
                    factor.op == "literal"
                    and factor.apply == 1
                    and self.nodes[other].type == node.type
                ):
                    return other
        return super().add(node)

    def derivative(self, node: int, leaves: Sequence[int]) -> int:
        """The node that is the derivative of another, in each of some leaves in turn."""
        found: Any = node
        for leaf in leaves:
            found = None if found is None else self._slope(found, leaf)
        return self._literal(self.nodes[node].type[1].type(0)) if found is None else found

    def _slope(self, output: int, leaf: int) -> int | None:
        slopes = self._slopes.setdefault(
            leaf, {leaf: self._literal(self.nodes[leaf].type[1].type(1))}
        )
        for index in sorted(ancestors(self.nodes, [output], slopes.__contains__) - slopes.keys()):
            node = self.nodes[index]
            changes = [slopes[arg] for arg in node.args]
            if all(change is None for change in changes):
                slopes[index] = None
            else:
                slopes[index] = (
                    changes[0][node.detail] if node.op == "pick" else self._chain(node, changes)
                )
        return slopes[output]

    def _chain(self, node: Node, changes: list[int | None]) -> Any:
        if node.type and not jnp.issubdtype(node.type[1], jnp.inexact):
            return None
        moving = tuple(change is not None for change in changes)
        key = node.op, node.detail, tuple(self.nodes[arg].type for arg in node.args), moving
        if key not in self._rules:
            self._rules[key] = _rule(node, *key[2:])
        rule, nonzero = self._rules[key]
        found = self._inline(rule, [*node.args, *(c for c in changes if c is not None)])
        slopes = [slope if flag else None for slope, flag in zip(found, nonzero, strict=True)]
        return slopes[0] if node.type else slopes


def _rule(node: Node, types: tuple, moving: tuple[bool, ...]) -> tuple[Any, list[bool]]:
    """The jaxpr of an operation's change, and which of its results depend on the changes at all."""

    def change(args: list, changes: list) -> list:
        found = jax.tree.leaves(change_in(node.apply, tuple(args), tuple(changes)))
        return [False if part.dtype == jax.float0 else part for part in found]

    args = [jax.ShapeDtypeStruct(*pair) for pair in types]
    closed = jax.make_jaxpr(change)(
        args, [a if m else None for a, m in zip(args, moving, strict=True)]
    )
    changed = set(map(id, closed.jaxpr.invars[len(args) :]))
    for equation in closed.jaxpr.eqns:
        if not changed.isdisjoint(map(id, equation.invars)):
            changed.update(map(id, equation.outvars))
    return closed, [id(result) in changed for result in closed.jaxpr.outvars]
