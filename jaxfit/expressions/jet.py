"""A pointwise function with its first and second derivatives, as one list of operations.

Each derivative is traced on its own, so that no work is spent on zero tangents. Merging the
operations that they share then leaves one copy of every costly step, loops included.
"""

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxfit.batch.meshes import tracing_without_mesh
from jaxfit.expressions.backward import Function, backward_safe
from jaxfit.expressions.derivatives import triangle
from jaxfit.expressions.graph import Graph, Node, ancestors, const_values, evaluate, reached
from jaxfit.expressions.program import trace
from jaxfit.solver.sums import once


class Derivatives(NamedTuple):
    """A function's value at each point, and how that changes with its variables."""

    value: Array
    slopes: list[Array]
    bends: list[Array]
    """The lower triangle of second derivatives, read row by row."""

    def bend(self, one: int, other: int) -> Array:
        low, high = sorted((one, other))
        return self.bends[high * (high + 1) // 2 + low]


class Bound(NamedTuple):
    """Functions of the variables alone."""

    value: Callable[[Sequence[Array]], Array]
    slopes: Callable[[Sequence[Array]], list[Array]]
    derivatives: Callable[[Sequence[Array]], Derivatives]


class Jet:
    """The derivatives of `function(*inputs, *variables)`, a function of scalars."""

    def __init__(self, function: Callable, inputs: int, variables: int) -> None:
        program, consts, _ = trace(function, inputs, variables, None)
        self._plain = program.nodes, consts, [program.output]
        self._inputs, self._variables = inputs, variables

    @cached_property
    def _graph(self) -> Graph:
        def derivatives(*args: Array) -> tuple:
            inputs, variables = args[: self._inputs], args[self._inputs :]

            def value(variables: Sequence[Array]) -> Array:
                return jnp.asarray(_run(*self._plain, dict(enumerate([*inputs, *variables])))[0])

            return triangle(value, variables)

        scalar = jax.ShapeDtypeStruct((), jnp.result_type(float))
        scalars = [scalar] * (self._inputs + self._variables)
        with tracing_without_mesh():
            return Graph(jax.make_jaxpr(derivatives)(*scalars), self._inputs)

    def bind(self, inputs: Sequence[Array], safely: bool = False) -> Bound:
        """Each input, and later each variable, is a scalar or has a value for each point.

        If `safely`, the functions can be differentiated backward, in the inputs too.
        """

        def run(order: int) -> Callable[[Sequence[Array]], list[Array]]:
            # Only a derivative of the fit needs the slopes alone.
            if safely or order == 1:
                return lambda variables: self._safe[order]([*inputs, *variables], [])
            return _staged(*self._part(order), inputs)

        (plain, first, whole), count = map(run, range(3)), self._variables

        def derivatives(variables: Sequence[Array]) -> Derivatives:
            value, *rest = whole(variables)
            return Derivatives(value, rest[:count], rest[count:])

        return Bound(lambda variables: plain(variables)[0], first, derivatives)

    def _part(self, order: int) -> tuple[Sequence[Node], Sequence[Any], list[int]]:
        """The nodes, arrays and outputs of the value, of its slopes, or of all to second order."""
        if not order:
            return self._plain
        graph = self._graph
        return (
            graph.nodes,
            graph.consts,
            graph.outputs[1 : 1 + self._variables] if order == 1 else graph.outputs,
        )

    @cached_property
    def _safe(self) -> list[Function]:
        def run(order: int, narrow: list[Array], _: list) -> list[Array]:
            return _staged(*self._part(order), narrow[: self._inputs])(narrow[self._inputs :])

        return [backward_safe(partial(run, order)) for order in range(3)]


def _staged(
    nodes: Sequence[Node], consts: Sequence[Any], outputs: list[int], inputs: Sequence[Array]
) -> Callable[[Sequence[Array]], list[Array]]:
    """The outputs as a function of the variables, computed in three stages.

    What depends on the data alone is done now, once. Each call then does what is the same for all
    the points, and last what differs between them.
    """
    length = max(array.size for array in inputs)
    moving = reached(nodes, {i for i, node in enumerate(nodes) if node.op == "param"})
    needed = ancestors(nodes, outputs)

    def per_point(known: dict[int, Array]) -> set[int]:
        return reached(nodes, {index for index, array in known.items() if array.ndim})

    def compute(wanted: list[int], known: dict[int, Array]) -> dict[int, Array]:
        spread = per_point(known)
        axes = {index: 0 if array.ndim else None for index, array in known.items()}
        results = jax.vmap(
            lambda known: [jnp.asarray(v) for v in _run(nodes, consts, wanted, known)],
            (axes,),
            [0 if index in spread else None for index in wanted],
            axis_size=length,
        )(known)
        return dict(zip(wanted, results, strict=True))

    def feeding(part: set[int]) -> list[int]:
        """The operations outside some nodes whose results those take."""
        sources = {arg for index in needed & part for arg in nodes[index].args} - part
        return sorted(index for index in sources if nodes[index].args)

    data = dict(enumerate(inputs))
    data |= compute(feeding(moving), data)

    def run(variables: Sequence[Array]) -> list[Array]:
        known = data | dict(enumerate(variables, len(inputs)))
        # XLA would otherwise repeat this work for every point.
        known |= once(compute([i for i in feeding(per_point(known)) if i not in known], known))
        results = compute(sorted(set(outputs)), known)
        return [jnp.broadcast_to(results[index], (length,)) for index in outputs]

    return run


def _run(
    nodes: Sequence[Node], consts: Sequence[Any], wanted: list[int], known: dict[int, Any]
) -> list[Any]:
    return evaluate(nodes, wanted, const_values(nodes, consts) | known)
