"""A program and its derivatives at the points of a batch, for array code in NumPy or JAX.

This is all of a model that the solver sees. A pointwise program is a graph of scalar operations,
which NumPy interprets if it knows them all. Any other is a JAX function of one dataset.
"""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any

import jax
import jax.numpy as jnp

from jaxfit.arrays.backend import Array, barrier, for_xla_cpu, on_host, using_jax, xp
from jaxfit.arrays.columns import Batched, as_float, pick, stack
from jaxfit.arrays.sums import FEW_PARAMETERS, symmetric
from jaxfit.batch.meshes import tracing_without_mesh
from jaxfit.batch.runner import per_dataset
from jaxfit.expressions.backward import backward_safe
from jaxfit.expressions.derivatives import jacobian, triangle
from jaxfit.expressions.program import FEW_SCALARS, Program
from jaxfit.graphs.differentiation import Differentiable
from jaxfit.graphs.graph import ancestors, const_values, evaluate, reached
from jaxfit.graphs.interpreter import Interpreter

Order = tuple[int, ...]
"""The parameters in which a derivative is taken: none for the value, two for a second one."""


def orders(params: Sequence[int], degree: int) -> tuple[Order, ...]:
    """The value, the slopes, and for a degree of two the lower triangle of second derivatives."""
    second = [(i, j) for k, i in enumerate(params) for j in params[: k + 1]] if degree > 1 else []
    return (), *((i,) for i in params), *second


class Jet(Batched):
    """A program bound to its inputs. What depends on those alone is computed once, here.

    Inputs are `(points, datasets)`. A parameter is `(datasets,)`, or for a pointwise program may
    be like an input. If `safely`, the results can be differentiated backward, in the inputs too.
    """

    def __init__(
        self,
        program: Program,
        inputs: Sequence[Array],
        consts: Sequence[Array],
        safely: bool = False,
    ) -> None:
        self.as_graph = program.pointwise and not (program.reverse_only or program.packed)
        if safely and self.as_graph:
            # Work on arrays that a function closes over ends in scalars, which are safe.
            consts, program = per_dataset(program.held_values, tuple(consts)), program.apart[0]
        self.program, self.safely = program, safely
        self.inputs, self.consts = [_on_points(a) for a in inputs], tuple(consts)
        self.hoisted: dict[int, Array] = {}
        if self.as_graph and not safely:
            graph = self._graph
            found = graph.run(graph.hoisted, self._known())
            self.hoisted.update(zip(graph.hoisted, found or (), strict=False))

    def values(self, params: Sequence[Array]) -> Array:
        """The program's value at each point."""
        return self.derivatives(params, ((),))[0]

    def derivatives(self, params: Sequence[Array], wanted: tuple[Order, ...]) -> list[Array]:
        """Some partial derivatives at each point."""
        return self._results(params, tuple((self.program.output, order) for order in wanted))

    def nodes(self, params: Sequence[Array], wanted: Sequence[int]) -> list[Array]:
        """The values of some nodes of the program. One that is no vector of points is flattened."""
        return self._results(params, tuple((node, ()) for node in wanted))

    def at(self, points: Array) -> "Jet":
        """A pointwise program at some of each dataset's points."""
        inputs = [pick(array, points) if len(array) > 1 else array for array in self.inputs]
        return Jet(self.program, inputs, self.consts, self.safely)

    @property
    def _graph(self) -> "_ScalarGraph":
        types = tuple((const.shape[:-1], const.dtype) for const in self.consts)
        return _scalar_graph(self.program, types, jax.enable_x64.value, for_xla_cpu())

    def _known(self) -> dict[int, Array]:
        first = self.program.inputs + self.program.params
        consts = (const[..., None, :] for const in self.consts)
        return dict(enumerate(self.inputs)) | dict(enumerate(consts, first)) | self.hoisted

    def _results(self, params: Sequence[Array], wanted: tuple[tuple[int, Order], ...]) -> list:
        length = max(map(len, self.inputs), default=1)
        if not self.as_graph:
            degree = max(len(order) for _, order in wanted)
            nodes = tuple(node for node, _ in wanted if node != self.program.output)
            function = _OfDataset(self.program, degree, nodes, self.safely)
            # Such a model, a convolution above all, is much work for each point.
            found = per_dataset(function, self.inputs, stack(params), self.consts, size=16 * length)
            return [found[node][len(order)][order] for node, order in wanted]

        graph, params = self._graph, list(map(_on_points, params))
        known = self._known() | dict(enumerate(params, self.program.inputs))
        if self.safely:
            return graph.run_safely(wanted, known)
        found = graph.run(graph.places(wanted), known)
        if found is None:
            arrays = self.inputs, params, self.consts
            return per_dataset(_Compiled(self.program, wanted), *arrays, size=length)
        found = [a if a.ndim == 2 else a.reshape(-1, *a.shape[-2:])[0] for a in found]
        return [a if len(a) >= length else xp.broadcast_to(a, (length, a.shape[1])) for a in found]


def _on_points(array: Array) -> Array:
    array = as_float(array)
    return array if array.ndim == 2 else array.reshape(1, -1)


@dataclass(frozen=True)
class _Compiled:
    """Some results of a pointwise program that NumPy cannot run, for one dataset."""

    program: Program
    wanted: tuple[tuple[int, Order], ...]

    def __call__(self, *arrays: Any) -> list[Array]:
        inputs, params, consts = jax.tree.map(lambda array: array[..., None], arrays)
        return [a[..., 0] for a in Jet(self.program, inputs, consts)._results(params, self.wanted)]


@dataclass(frozen=True)
class _OfDataset:
    """For each of some nodes and the output: its values, and for the output their derivatives."""

    program: Program
    degree: int
    nodes: tuple[int, ...]
    safely: bool

    def __call__(self, inputs: list[Array], params: Array, consts: tuple) -> dict[int, list[Array]]:
        program = self.program
        model = (program.bind_safely if self.safely else program.bind)(inputs, consts)
        inner = program.bind(inputs, consts, self.nodes)(params) if self.nodes else ()
        found = {node: [array.ravel()] for node, array in zip(self.nodes, inner, strict=True)}
        if self.degree == 0:
            return found | {program.output: [model(params)]}
        if self.degree == 1:
            values, slopes = jacobian(model, params, program.reverse_only)
            return found | {program.output: [values, jnp.stack(slopes)]}
        if len(params) <= FEW_PARAMETERS and not program.reverse_only:
            values, slopes, lower = triangle(model, list(params))
            second = symmetric(lower)
        else:
            differentiate = jax.jacrev if program.reverse_only else jax.jacfwd
            values, slopes = jacobian(model, params, program.reverse_only)
            second = differentiate(differentiate(model))(params).transpose(1, 2, 0)
        return found | {program.output: [values, jnp.stack(slopes), second]}


class _ScalarGraph:
    """A pointwise program in JAX's primitives, and such derivatives as have been asked for.

    Its first nodes are the inputs, the parameters and the arrays that the program holds.
    """

    def __init__(self, program: Program, const_types: tuple, tuned: bool) -> None:
        self._inputs, self._params, self._tuned = program.inputs, program.params, tuned
        scalars = program.inputs + program.params
        needed = ancestors(program.nodes, [program.output]) | set(range(scalars))

        def run(*args: Array) -> dict[int, Array]:
            known = const_values(program.nodes, args[scalars:]) | dict(enumerate(args[:scalars]))
            found = zip(sorted(needed), evaluate(program.nodes, sorted(needed), known), strict=True)
            return {node: value for node, value in found if not isinstance(value, list | tuple)}

        types = [((), jnp.result_type(float))] * scalars + list(const_types)
        with using_jax(plainly=not tuned), tracing_without_mesh():
            trace = jax.make_jaxpr(run, return_shape=True)
            closed, results = trace(*(jax.ShapeDtypeStruct(*pair) for pair in types))
        self._graph, self._lock = Differentiable(closed, program.inputs), threading.Lock()
        self._nodes = dict(zip(sorted(results), self._graph.outputs, strict=True))
        moving = reached(self._graph.nodes, set(range(program.inputs, scalars)))
        self.hoisted = tuple(self._feeding(moving, [self._nodes[program.output]]))
        """The work on the data alone that the rest takes."""
        self.places = lru_cache(None)(self._places)
        self._interpreter = lru_cache(None)(self._interpret)

    def run(self, wanted: tuple[int, ...], known: dict[int, Array]) -> list[Array] | None:
        """The values of some nodes. None on the host, if NumPy lacks one of their operations."""
        if on_host():
            interpreter = self._interpreter(tuple(known), wanted)
            return interpreter and interpreter(*known.values())
        # XLA would repeat for every point the work that is the same for them all.
        per_point = reached(self._graph.nodes, {i for i, a in known.items() if a.shape[-2] > 1})
        common = [node for node in self._feeding(per_point, wanted, known) if node not in known]
        known = known | dict(zip(common, barrier(self._trace(common, known)), strict=True))
        return self._trace(wanted, known)

    def run_safely(self, wanted: tuple, known: dict[int, Array]) -> list[Array]:
        """As `run`, with results that can be differentiated backward."""
        scalars = [
            i for i, a in known.items() if a.ndim == 2 and jnp.issubdtype(a.dtype, jnp.floating)
        ]
        own = self._inputs + self._params
        narrow = scalars if len(scalars) - own <= FEW_SCALARS else scalars[:own]
        wide = [node for node in known if node not in narrow]
        function = _safe(self, self.places(wanted), (*narrow, *wide))
        return function([known[node] for node in narrow], [known[node] for node in wide])

    def _places(self, wanted: tuple[tuple[int, Order], ...]) -> tuple[int, ...]:
        """The nodes that are some derivatives of some of the program's."""
        with self._lock, using_jax(plainly=not self._tuned), tracing_without_mesh():
            return tuple(
                self._graph.derivative(self._nodes[node], [self._inputs + i for i in order])
                for node, order in wanted
            )

    def _interpret(self, given: tuple[int, ...], wanted: tuple[int, ...]) -> Any:
        try:
            return Interpreter(self._graph, given, wanted)
        except NotImplementedError:
            return None

    def _feeding(self, part: set[int], wanted: Sequence[int], known: Any = ()) -> list[int]:
        """The operations outside a part of the graph whose results that part takes."""
        nodes = self._graph.nodes
        needed = ancestors(nodes, wanted, known.__contains__).difference(known)
        sources = {arg for index in needed & part for arg in nodes[index].args} - part
        return sorted(index for index in sources if nodes[index].args)

    def _trace(self, wanted: Sequence[int], known: dict[int, Array]) -> list[Array]:
        """Map the scalar operations over the datasets, and that over the points."""
        nodes, leaves = self._graph.nodes, const_values(self._graph.nodes, self._graph.consts)

        def run(known: dict[int, Array]) -> list[Array]:
            return list(map(jnp.asarray, evaluate(nodes, wanted, leaves | known)))

        def mapped(inner: Callable, axis: int, known: dict[int, Array]) -> list[Array]:
            axes = {i: a.ndim + axis if a.shape[axis] > 1 else None for i, a in known.items()}
            varying = reached(nodes, {i for i in axes if axes[i] is not None})
            out = [len(nodes[i].type[0]) if i in varying else None for i in wanted]
            known = {i: a.squeeze(axis) if axes[i] is None else a for i, a in known.items()}
            found = (jax.vmap(inner, (axes,), out) if varying else inner)(known)
            pairs = zip(found, out, strict=True)
            return [jnp.expand_dims(a, axis) if place is None else a for a, place in pairs]

        used = ancestors(nodes, wanted, known.__contains__)
        return mapped(partial(mapped, run, -1), -2, {i: known[i] for i in known.keys() & used})


@lru_cache(maxsize=256)
def _scalar_graph(program: Program, const_types: tuple, double: bool, tuned: bool) -> _ScalarGraph:
    return _ScalarGraph(program, const_types, tuned)


@lru_cache(maxsize=64)
def _safe(graph: _ScalarGraph, wanted: tuple[int, ...], given: tuple[int, ...]) -> Callable:
    def run(narrow: list[Array], wide: list[Array]) -> list[Array]:
        shape = jnp.broadcast_shapes(*(array.shape[-2:] for array in (*narrow, *wide)))
        found = graph.run(wanted, dict(zip(given, [*narrow, *wide], strict=True)))
        return [jnp.broadcast_to(array, shape) for array in found or ()]

    return backward_safe(run)
