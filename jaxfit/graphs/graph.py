"""A traced function as a flat list of operations, which can be compared, searched and run."""

import hashlib
import pickle
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from operator import itemgetter
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.extend import core

_INLINED = {"jit": "jaxpr", "closed_call": "call_jaxpr", "remat2": "jaxpr", "checkpoint": "jaxpr"}
# Settings that do not change the values. A custom derivative is taken to follow its function.
_IGNORED = {
    *("sharding", "out_sharding", "weak_type", "name", "jvp_jaxpr_fun"),
    *("fwd_jaxpr_thunk", "bwd", "out_trees"),
}
# These stay in the code. Most models hold some, and the compiler can simplify what uses them.
_USUAL_SIZES = (0, 0.5, 1, 2)


@dataclass(frozen=True)
class Node:
    """One operation on the results of earlier nodes.

    The leaves are "input", "param" and "const" (the `detail` is a position) and "literal".
    """

    op: str
    args: tuple[int, ...] = ()
    detail: Any = None
    apply: Any = field(default=None, compare=False)
    type: Any = field(default=None, compare=False)
    """The shape and dtype of its result, unless it has several, which "pick" nodes then take."""


class Operation(NamedTuple):
    """One of JAX's primitives, with its settings."""

    primitive: Any
    settings: dict[str, Any]

    def __call__(self, *args: Any) -> Any:
        return self.primitive.bind(*args, **self.primitive.get_bind_params(self.settings))


class Nodes:
    """A list of nodes in which none stands twice."""

    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self._known: dict[Node, int] = {}

    def add(self, node: Node) -> int:
        """The position of a node, which is appended unless an equal one is there."""
        if node not in self._known:
            self._known[node] = len(self.nodes)
            self.nodes.append(node)
        return self._known[node]


class Graph(Nodes):
    """The nodes of a jaxpr in order, calls inlined and repeats merged, and the arrays it holds."""

    def __init__(self, closed: Any, inputs: int, *, ignore_broadcasts: bool = False) -> None:
        super().__init__()
        self.consts: list[Any] = []
        self.rules_hold_arrays = False
        """Whether a function with a custom derivative closes over arrays. Its rule has its own
        references to them, so it would not follow other `consts`."""
        self._ignore_broadcasts = ignore_broadcasts
        types = [_type(variable.aval) for variable in getattr(closed, "jaxpr", closed).invars]
        leaves = [Node("input", detail=i, type=t) for i, t in enumerate(types[:inputs])]
        leaves += [Node("param", detail=i, type=t) for i, t in enumerate(types[inputs:])]
        self.outputs = self._inline(closed, [self.add(leaf) for leaf in leaves])

    def _inline(self, closed: Any, args: Sequence[int]) -> list[int]:
        jaxpr = getattr(closed, "jaxpr", closed)
        place = dict(zip(jaxpr.invars, args, strict=True))
        place |= zip(jaxpr.constvars, map(self._value, getattr(closed, "consts", ())), strict=True)

        def read(atom: Any) -> int:
            return self._value(atom.val) if isinstance(atom, core.Literal) else place[atom]

        for eqn in jaxpr.eqns:
            results = self._equation(eqn, tuple(map(read, eqn.invars)))
            place |= zip(eqn.outvars, results, strict=True)
        return [read(atom) for atom in jaxpr.outvars]

    def _equation(self, eqn: Any, args: tuple[int, ...]) -> list[int]:
        op = eqn.primitive.name
        if op in _INLINED:
            return self._inline(eqn.params[_INLINED[op]], args)
        if self._ignore_broadcasts and op == "broadcast_in_dim" and eqn.invars[0].aval.shape == ():
            return list(args)
        if op == "convert_element_type":
            source, dtype = self.nodes[args[0]], eqn.outvars[0].aval.dtype
            if eqn.invars[0].aval.dtype == dtype:
                return list(args)
            if source.op == "literal" and source.apply.dtype.kind in "iu" and dtype.kind == "f":
                return [self._literal(dtype.type(source.apply))]
            if dtype.kind in "biu" and eqn.invars[0].aval.dtype.kind == "f":
                op = "truncate"  # Unlike other conversions, it changes the values.
        self.rules_hold_arrays |= op.startswith("custom_") and bool(eqn.params.get("num_consts"))
        settings = tuple(
            (name, self._fingerprint(value))
            for name, value in sorted(eqn.params.items())
            if name not in _IGNORED
        )
        apply, types = Operation(eqn.primitive, eqn.params), [_type(v.aval) for v in eqn.outvars]
        if not eqn.primitive.multiple_results:
            return [self.add(Node(op, args, settings, apply, types[0]))]
        node = self.add(Node(op, args, settings, apply))
        return [self.add(Node("pick", (node,), i, itemgetter(i), t)) for i, t in enumerate(types)]

    def _value(self, value: Any) -> int:
        if isinstance(value, jax.core.Tracer) or np.ndim(value) > 0:
            # An array is an argument of the compiled code, so a change in it needs no new code.
            self.consts.append(value)
            return self.add(Node("const", detail=len(self.consts) - 1, type=_type(value)))
        return self._literal(np.asarray(value, jax.typeof(value).dtype)[()])

    def _literal(self, number: Any) -> int:
        detail = number.dtype.name, number.tobytes()
        return self.add(Node("literal", (), detail, number, _type(number)))

    def _fingerprint(self, value: Any) -> Hashable:
        if isinstance(value, core.ClosedJaxpr | core.Jaxpr):
            closed = core.ClosedJaxpr(value, ()) if not hasattr(value, "consts") else value
            inner = Graph(closed, 0, ignore_broadcasts=self._ignore_broadcasts)
            self.rules_hold_arrays |= inner.rules_hold_arrays
            return tuple(inner.nodes), tuple(inner.outputs), tuple(map(array_digest, inner.consts))
        if isinstance(value, tuple | list):
            return tuple(map(self._fingerprint, value))
        return value if isinstance(value, Hashable) else array_digest(value)


def lift_numbers(nodes: Sequence[Node], consts: Sequence[Any]) -> tuple[tuple[Node, ...], tuple]:
    """Move real literals among the `consts`, so that another value of one needs no new code."""
    lifted, consts = list(nodes), list(consts)
    for index, node in enumerate(nodes):
        real = node.op == "literal" and isinstance(node.apply, np.floating)
        if real and np.isfinite(node.apply) and abs(node.apply) not in _USUAL_SIZES:
            lifted[index] = Node("const", detail=len(consts))
            consts.append(np.array(node.apply))
    return tuple(lifted), tuple(consts)


def const_values(nodes: Sequence[Node], consts: Sequence[Any]) -> dict[int, Any]:
    """The value of each "const" node, by its position."""
    return {i: consts[node.detail] for i, node in enumerate(nodes) if node.op == "const"}


def evaluate(nodes: Sequence[Node], wanted: Sequence[int], known: dict[int, Any]) -> list[Any]:
    """The values of some nodes, given those of the leaves and of any others."""
    values = dict(known)
    for index in sorted(ancestors(nodes, wanted, known.__contains__) - known.keys()):
        node = nodes[index]
        args = [values[arg] for arg in node.args]
        values[index] = node.apply if node.op == "literal" else node.apply(*args)
    return [values[index] for index in wanted]


def ancestors(
    nodes: Sequence[Node], wanted: Sequence[int], stop: Callable[[int], bool] = lambda _: False
) -> set[int]:
    """Some nodes and all that they are computed from, looking no further back than `stop`."""
    found = set(wanted)
    for index in range(max(wanted, default=-1), -1, -1):
        if index in found and not stop(index):
            found.update(nodes[index].args)
    return found


def reached(nodes: Sequence[Node], sources: set[int]) -> set[int]:
    """Some nodes and all that are computed from them."""
    found = set(sources)
    for index, node in enumerate(nodes):
        if found.intersection(node.args):
            found.add(index)
    return found


def digest(nodes: Sequence[Node], outputs: Sequence[int], consts: Sequence[Any] = ()) -> str:
    """A hash of some operations and of their constants' exact values, the same in every process."""
    parts = tuple(nodes), tuple(outputs), tuple(map(array_digest, consts))
    return hashlib.sha256(repr(_portable(parts)).encode()).hexdigest()


def digest_of(closed: Any) -> str:
    """The `digest` of a jaxpr."""
    graph = Graph(closed, 0)
    return digest(graph.nodes, graph.outputs, graph.consts)


def _portable(value: Any) -> Any:
    """A node or a setting as nested tuples of values whose repr is exact and holds no address."""
    if isinstance(value, Node):
        return value.op, value.args, _portable(value.detail)
    if isinstance(value, tuple):
        return tuple(map(_portable, value))
    if not callable(value):
        return value
    import cloudpickle

    try:
        # A callback into Python is known by its code and by the values that it refers to.
        return cloudpickle.dumps(value)
    except (TypeError, ValueError, pickle.PicklingError):
        return repr(value)  # It refers to a lock, an open file or the like, so it never travels.


def _type(value: Any) -> tuple[tuple[int, ...], Any]:
    return getattr(value, "shape", ()), getattr(value, "dtype", None)


def array_digest(array: Any) -> Hashable:
    """A short name for an array's values."""
    array = np.asarray(array)
    return array.shape, array.dtype.name, hashlib.sha256(array.tobytes()).digest()
