"""When NumPy runs a function, which takes no time to compile, and how.

The choice goes by the work that has been asked of a function and never by the clock, so a script
repeats exactly. Work is counted in the bytes of one array over all the observations.
"""

from collections.abc import Callable, Hashable
from functools import lru_cache
from typing import Any

import jax

from jaxfit.arrays.backend import using_jax
from jaxfit.arrays.loops import tally
from jaxfit.batch.meshes import tracing_without_mesh
from jaxfit.batch.rows import Rows
from jaxfit.batch.tiles import Columnwise, as_column, as_rows, over_tile
from jaxfit.graphs.graph import Graph
from jaxfit.graphs.interpreter import Interpreter

# In the time that XLA takes to compile a function, NumPy can do about this much of its work. Both
# grow with the length of the function.
WORTH_COMPILING = 3 << 24
# What NumPy's cost per operation adds to a call, whatever its size, and to a turn of a loop.
_CALL, _TURN = 1 << 18, 1 << 13
# A job just like two earlier ones is taken to be part of a loop, with so many more to come.
_LOOP = 40
# The bytes of one array in a chunk. An operation then takes far longer than calling it does.
_CHUNK = 1 << 19

NumpyVersion = Callable[[int, list], Any]
"""Takes a number of datasets and the flat arguments, and gives results with a row for each."""


@lru_cache(maxsize=1024)
def _account(key: Hashable) -> list[float]:
    return [0]


def foreseen_work(function: Hashable, arguments: Any, work: int) -> int:
    """The work to expect after a job: none, unless there have been two of the same shapes."""
    shapes = tuple(
        (a.array if isinstance(a, Rows) else a).shape for a in jax.tree.leaves(arguments)
    )
    jobs = _account((function, shapes))
    jobs[0] += 1
    return _LOOP * work if jobs[0] > 2 else 0


def numpy_version(key: tuple, work: int) -> NumpyVersion | None:
    """NumPy's version of a kernel. None if it has none, or if its work pays for compiling."""
    function, structure, varying, types = key[:4]
    done = _account(key)
    if isinstance(function, Columnwise):
        done[0] += work + _CALL
        if done[0] >= WORTH_COMPILING:
            return None

        def run_columns(count: int, leaves: list) -> Any:
            before, found = tally.turns, over_tile(function, structure, varying, count)(*leaves)
            # A few slow datasets can cost more than all the rest.
            done[0] += max((tally.turns - before) * _TURN - _CALL, 0)
            return found

        return run_columns

    if done[0] + work >= WORTH_COMPILING:
        done[0] += work
        return None
    interpreter, results = _interpreted(function, structure, types, jax.enable_x64.value)
    if interpreter is None:
        return None
    done[0] += interpreter.repeats * (work + _CALL // 32)

    def run(count: int, leaves: list) -> Any:
        columns = [
            as_column(leaf, flag)[..., None, :] for leaf, flag in zip(leaves, varying, strict=True)
        ]
        return results.unflatten(as_rows([out[..., 0, :] for out in interpreter(*columns)], count))

    return run if done[0] < WORTH_COMPILING else None


def numpy_chunk(row_bytes: int, weight: int, light: bool) -> int:
    """The datasets for NumPy to take at once. Its innermost loop runs over them."""
    count = _CHUNK * (2 if light else 1) // (row_bytes * max(weight // 8, 1))
    return count if count >= 8 else 1


@lru_cache(maxsize=256)
def _interpreted(
    function: Callable, structure: Any, types: tuple, double: bool
) -> tuple[Interpreter | None, Any]:
    """The operations of a JAX function of one dataset, and the structure of its results."""
    arguments = structure.unflatten(jax.ShapeDtypeStruct(*pair) for pair in types)
    with using_jax(plainly=True), tracing_without_mesh():
        # A new wrapper, because JAX would reuse its trace of the function itself.
        closed, results = jax.make_jaxpr(lambda *a: function(*a), return_shape=True)(*arguments)
    graph = Graph(closed, 0)
    try:
        return Interpreter(graph, range(len(types)), graph.outputs), jax.tree.structure(results)
    except NotImplementedError:
        return None, None
