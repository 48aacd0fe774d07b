"""Running the operations of a traced function in NumPy, for many points and datasets at once.

Every value has the shape that it was traced with, and then two more axes, of points and of
datasets. Either has a length of one where the value does not vary along it.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import starmap
from typing import Any

import numpy as np
from jax.core import ShapedArray

from jaxfit.graphs.graph import Graph, Node, ancestors
from jaxfit.graphs.primitives import PRIMITIVES

# The turns that a loop of unknown length is taken to make.
_TURNS = 8


class Interpreter:
    """Computes some nodes of a graph from others. An unknown operation is `NotImplementedError`."""

    def __init__(self, graph: Graph, given: Iterable[int], wanted: Sequence[int]) -> None:
        self._given, self._wanted, nodes = tuple(given), tuple(wanted), graph.nodes
        order = sorted(ancestors(nodes, wanted, set(self._given).__contains__) - set(self._given))
        self._constants: dict[int, Any] = {}
        self._steps: list[tuple[int, Callable, tuple[int, ...], list[int]]] = []
        self.repeats = 1.0
        """How many times its operations are run on average, counting those inside loops."""
        self.size = 1
        """The number of its operations."""
        runs = 1.0
        for index in order:
            node = nodes[index]
            if node.op in ("literal", "const"):
                value = node.apply if node.op == "literal" else graph.consts[node.detail]
                self._constants[index] = np.asarray(value)[..., None, None]
                continue
            function, inner, turns = _translate(node, nodes)
            self._steps.append((index, function, node.args, []))
            self.size += 1 + sum(part.size for part in inner)
            runs += 1 + turns * sum(part.size * part.repeats for part in inner)
        self.repeats = runs / self.size
        # A value is let go after its last use, so that the next one takes its place in the cache.
        last_uses = {arg: step for step in self._steps for arg in step[2]}
        for arg in last_uses.keys() - set(wanted):
            last_uses[arg][3].append(arg)

    def __call__(self, *given: Any) -> list[np.ndarray]:
        values = self._constants | dict(zip(self._given, given, strict=True))
        for index, function, args, spent in self._steps:
            values[index] = function(*[values[arg] for arg in args])
            for arg in spent:
                del values[arg]
        return [values[index] for index in self._wanted]


def _translate(node: Node, nodes: Sequence[Node]) -> tuple[Callable, list[Interpreter], int]:
    """A node as a NumPy function, the functions that it calls, and how often it calls them."""
    if node.op == "pick":
        return node.apply, [], 0
    name, settings = node.apply.primitive.name, node.apply.settings
    types = [nodes[arg].type for arg in node.args]
    if name in ("custom_jvp_call", "custom_vjp_call"):
        body = _function(settings["call_jaxpr"])
        return body, [body], 1
    if name == "cond":
        branches = list(map(_function, settings["branches"]))
        return partial(_cond, branches), branches, 1
    if name == "while":
        test, body = _function(settings["cond_jaxpr"]), _function(settings["body_jaxpr"])
        counts = settings["cond_nconsts"], settings["body_nconsts"]
        return partial(_while, test, body, *counts), [test, body], _TURNS
    if name == "scan":
        closed, length = settings["jaxpr"], settings["length"]
        body, inner = _function(closed), getattr(closed, "jaxpr", closed)
        scanned = sum(len(t[0]) > v.aval.ndim for t, v in zip(types, inner.invars, strict=True))
        results = node.apply.primitive.abstract_eval(*starmap(ShapedArray, types), **settings)[0]
        carried = sum(r.ndim == v.aval.ndim for r, v in zip(results, inner.outvars, strict=True))
        order = range(length)[:: -1 if settings["reverse"] else 1]
        if length:
            return partial(_scan, body, order, carried, scanned), [body], length
    if name not in PRIMITIVES or not all(isinstance(dtype, np.dtype) for _, dtype in types):
        raise NotImplementedError(name)
    return PRIMITIVES[name](types, **settings), [], 0


def _function(closed: Any) -> Interpreter:
    graph = Graph(closed, 0)
    return Interpreter(graph, range(len(getattr(closed, "jaxpr", closed).invars)), graph.outputs)


def _cond(branches: list[Interpreter], index: np.ndarray, *args: Any) -> list[np.ndarray]:
    first, *others = np.unique(index).tolist()
    found = branches[first](*args)
    for other in others:
        found = list(map(partial(np.where, index == other), branches[other](*args), found))
    return found


def _while(test: Interpreter, body: Interpreter, tested: int, used: int, *args: Any) -> list:
    state = list(args[tested + used :])
    while (running := test(*args[:tested], *state)[0]).any():
        after = body(*args[tested : tested + used], *state)
        state = after if running.all() else list(map(partial(_advanced, running), after, state))
    return state


def _advanced(running: np.ndarray, after: np.ndarray, before: np.ndarray) -> np.ndarray:
    """Under `vmap` a loop's test has axes of its own, which are the first of each value."""
    inner = tuple(range(running.ndim - 2, after.ndim - 2))
    return np.where(np.expand_dims(running, inner), after, before)


def _scan(body: Interpreter, order: range, carried: int, scanned: int, *args: Any) -> list:
    first = len(args) - scanned
    fixed, state, rows = args[: first - carried], args[first - carried : first], {}
    for turn in order:
        found = body(*fixed, *state, *[array[turn] for array in args[first:]])
        state, rows[turn] = tuple(found[:carried]), found[carried:]
    stacks = zip(*map(rows.get, sorted(rows)), strict=True)
    return [*state, *(np.stack(np.broadcast_arrays(*parts)) for parts in stacks)]
