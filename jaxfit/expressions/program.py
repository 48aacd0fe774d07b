"""A function of observations and parameters, traced once and made ready for fitting.

The function is run anew on every call and compiled code is keyed on what it did, so a function
whose closed-over values have changed is never answered from a stale compilation.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property, lru_cache, reduce
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxfit.batch.meshes import tracing_without_mesh
from jaxfit.expressions.backward import Function, backward_safe
from jaxfit.expressions.rewrite import rewrite
from jaxfit.graphs.graph import (
    Graph,
    Node,
    ancestors,
    array_digest,
    const_values,
    digest,
    evaluate,
    lift_numbers,
    reached,
)

# What tracing raises when a function needs an axis that a single observation does not have.
_NEEDS_AN_AXIS = (TypeError, ValueError, IndexError, AssertionError)
# Up to this many numbers that a function closes over are differentiated forward, one by one.
FEW_SCALARS = 8
# The operations that choose between branches, by name: a call lists those within it.
_SWITCHES = re.compile(r"'(abs|sign|clamp|floor|sort|(reduce_|cum)?(max|min)|[lg][te](_to)?)'")


@dataclass(frozen=True, eq=False)
class Program:
    """The operations of a function. Two programs are equal if they compute the same thing."""

    nodes: tuple[Node, ...]
    output: int
    inputs: int
    params: int
    pointwise: bool
    """Whether the nodes are those of one observation, so that any length and padding will do."""
    packed: bool = False
    """Whether its one parameter is a vector that holds all of the fit's."""
    types: tuple = ()
    """Of its arguments and of the arrays that it holds. Some operations are made for just these."""

    @cached_property
    def _key(self) -> tuple:
        key = tuple(getattr(self, field.name) for field in fields(self))
        return hash(key), key

    def __hash__(self) -> int:
        return self._key[0]

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Program) and self._key == other._key)

    @cached_property
    def sources(self) -> list[frozenset[int]]:
        """For each node, the inputs and parameters that it depends on, by their own positions."""
        found: list[frozenset[int]] = []
        for index, node in enumerate(self.nodes):
            own = {index} if node.op in ("input", "param") else set()
            found.append(frozenset(own.union(*(found[arg] for arg in node.args))))
        return found

    @cached_property
    def reverse_only(self) -> bool:
        """Whether some part, such as an ODE solver, can be differentiated in reverse mode only."""
        return "custom_vjp_call" in repr(self.nodes)

    @cached_property
    def has_corners(self) -> bool:
        """Whether its derivative in some parameter may jump."""
        moving = (node for index, node in enumerate(self.nodes) if self.params_of(index))
        return any(_SWITCHES.search(repr((node.op, node.detail))) for node in moving)

    def digest(self, consts: Sequence[Any] = ()) -> str:
        """A hash of its operations and of any `consts`, by which another process can know it."""
        return digest(self.nodes, [self.output], consts)

    def params_of(self, node: int) -> set[int]:
        """The parameters that a node depends on."""
        return {source - self.inputs for source in self.sources[node] if source >= self.inputs}

    def inputs_of(self, node: int) -> set[int]:
        """The inputs that a node depends on."""
        return {source for source in self.sources[node] if source < self.inputs}

    def bind(
        self, inputs: Sequence[Array], consts: Sequence[Any], wanted: Sequence[int] | None = None
    ) -> Callable[[Sequence[Array] | Array], Any]:
        """A function of the parameters alone. What depends only on the data is computed here, once.

        It returns the program's values, or a list with those of the `wanted` nodes.
        """
        targets = [self.output] if wanted is None else list(wanted)
        leaves = const_values(self.nodes, consts)

        def is_data(index: int) -> bool:
            return not self.params_of(index)

        frontier = sorted(ancestors(self.nodes, targets, is_data))
        hoisted = [index for index in frontier if is_data(index) and self.inputs_of(index)]

        def prepare(*values: Array) -> list[Array]:
            return evaluate(self.nodes, hoisted, leaves | dict(enumerate(values)))

        def finish(values: list[Array], params: Sequence[Array]) -> list[Array]:
            known = dict(zip(hoisted, values, strict=True)) | dict(enumerate(params, self.inputs))
            return [jnp.asarray(v) for v in evaluate(self.nodes, targets, leaves | known)]

        length = len(inputs[0])
        if self.pointwise:
            prepare = jax.vmap(prepare)
            finish = jax.vmap(finish, in_axes=(0, None), axis_size=length)
        prepared = prepare(*inputs)

        def run(params: Sequence[Array] | Array) -> Any:
            results = finish(prepared, self._spread(params))
            return jnp.broadcast_to(results[0], (length,)) if wanted is None else results

        return run

    def alone(
        self, inputs: Sequence[Array], params: Sequence[Array] | Array, consts: Sequence[Any]
    ) -> Array:
        """Its result for inputs of the shape that it was traced at, which may be none."""
        known = const_values(self.nodes, consts) | dict(enumerate([*inputs, *self._spread(params)]))
        return jnp.asarray(evaluate(self.nodes, [self.output], known)[0])

    def _spread(self, params: Sequence[Array] | Array) -> list[Array]:
        return [jnp.asarray(params)] if self.packed else list(params)

    def bind_safely(
        self, inputs: Sequence[Array], consts: Sequence[Any]
    ) -> Callable[[Sequence[Array] | Array], Array]:
        """As `bind`, but safe to differentiate backward. A missing input gives NaN."""
        missing: Any = False
        if self.pointwise:
            missing = reduce(jnp.logical_or, map(jnp.isnan, inputs))
            inputs = [jnp.where(missing, x[jnp.argmin(missing)], x) for x in inputs]

        program, held = self.apart[0], self.held_values(consts)
        few = sum(not value.ndim for value in held) <= FEW_SCALARS

        def run(params: Sequence[Array] | Array) -> Array:
            own = self._spread(params)
            kinds = [self.pointwise] * len(inputs) + [not self.packed] * len(own)
            kinds += [few and not a.ndim and jnp.issubdtype(a.dtype, jnp.floating) for a in held]
            narrow = tuple(kind and not self.reverse_only for kind in kinds)
            pairs = list(zip([*inputs, *own, *held], narrow, strict=True))
            parts = ([a for a, flag in pairs if flag == wanted] for wanted in (True, False))
            return jnp.where(missing, jnp.nan, _safe(program, narrow)(*parts)[0])

        return run

    def held_values(self, consts: Sequence[Any]) -> list[Array]:
        """The `consts` of the program that is `apart`, from this one's."""
        found = evaluate(self.nodes, self.apart[1], const_values(self.nodes, consts))
        return list(map(jnp.asarray, found))

    @cached_property
    def apart(self) -> tuple["Program", list[int]]:
        """The program without its work on `consts` alone, and the nodes that it takes for that."""
        held = reached(self.nodes, {i for i, node in enumerate(self.nodes) if node.op == "const"})
        held = {index for index in held if not self.sources[index]}
        taken = sorted(held & ancestors(self.nodes, [self.output], held.__contains__))
        nodes = [Node("literal") if i in held else node for i, node in enumerate(self.nodes)]
        for place, index in enumerate(taken):
            nodes[index] = Node("const", detail=place)
        return replace(self, nodes=tuple(nodes)), taken


@lru_cache(maxsize=64)
def _safe(program: Program, narrow: tuple[bool, ...]) -> Function:
    def run(*parts: list[Array]) -> list[Array]:
        sources = {True: iter(parts[0]), False: iter(parts[1])}
        arguments, end = [next(sources[flag]) for flag in narrow], program.inputs + program.params
        bound = program.bind(arguments[: program.inputs], arguments[end:])
        params = arguments[program.inputs : end]
        return [bound(params[0] if program.packed else params)]

    return backward_safe(run)


class Traced(NamedTuple):
    """A program, and the arrays that its function closed over."""

    program: Program
    consts: tuple[Any, ...]
    shape: tuple[int, ...]
    """Of the function's result, for inputs of the length that it was traced at."""


def trace(
    function: Callable, inputs: int, params: int, length: int | None, packed: bool = False
) -> Traced:
    """Trace `function(*inputs, *params)` on inputs of a length, or None if it is known pointwise.

    A function is pointwise if it does the same to a vector as to a single observation. If
    `packed`, it takes the parameters as one vector.
    """
    dtype = jnp.result_type(float)
    own: list[tuple[int, ...]] = [(params,)] if packed else [()] * params

    def jaxpr_at(shape: tuple[int, ...]) -> Any:
        types = [jax.ShapeDtypeStruct(s, dtype) for s in [shape] * inputs + own]
        # A new wrapper each time, because JAX would reuse its trace of the function itself.
        with tracing_without_mesh():
            return jax.make_jaxpr(lambda *args: _as_real(function(*args), dtype))(*types)

    closed = jaxpr_at(() if length is None else (length,))
    shape, pointwise = closed.out_avals[0].shape, length is None
    if not pointwise:
        try:
            single = jaxpr_at(())
        except _NEEDS_AN_AXIS:
            single = None
        if single is not None and _same_operations(closed, single, inputs):
            closed, pointwise = single, True
    graph = Graph(closed, inputs)
    nodes, output = rewrite(graph.nodes, graph.outputs[0])
    # Copied, so that a later change to the caller's array does not reach a finished fit.
    consts = tuple(c if isinstance(c, jax.core.Tracer) else np.array(c) for c in graph.consts)
    # Among traced values, more scalars would crowd out those that `bind_safely` must treat singly.
    if not graph.rules_hold_arrays and all(isinstance(c, np.ndarray) for c in consts):
        nodes, consts = lift_numbers(nodes, consts)
    types: tuple = tuple((a.shape, a.dtype.name) for a in (*closed.in_avals, *consts))
    if graph.rules_hold_arrays:
        types += tuple(array_digest(c) for c in consts if isinstance(c, np.ndarray))
    return Traced(Program(nodes, output, inputs, len(own), pointwise, packed, types), consts, shape)


def _same_operations(vector: Any, single: Any, inputs: int) -> bool:
    one, other = (Graph(closed, inputs, ignore_broadcasts=True) for closed in (vector, single))
    return (
        single.out_avals[0].shape == ()
        and (one.nodes, one.outputs) == (other.nodes, other.outputs)
        and list(map(np.shape, one.consts)) == list(map(np.shape, other.consts))
    )


def _as_real(result: Any, dtype: Any) -> Array:
    if result is None or isinstance(result, tuple | dict | str):
        raise TypeError(f"the function must return one array, not {type(result).__name__}")
    result = jnp.asarray(result)
    if jnp.iscomplexobj(result):
        raise TypeError("the function returns complex numbers; fit their real and imaginary parts")
    return result.astype(dtype)
