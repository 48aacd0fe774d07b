"""Arrays and calls on a mesh with explicit axes, which `jax.make_mesh` makes by default.

On such a mesh a sharding is part of an array's type, and JAX refuses to gather, slice or reshape
unless it is told the sharding of the result. The solver says nothing of shardings, so it is given
arrays whose types have none.
"""

from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext, suppress
from typing import Any

import jax
from jax.sharding import AbstractMesh, Mesh, NamedSharding


def has_mesh() -> bool:
    """Whether this thread is inside `jax.set_mesh` or `jax.shard_map`."""
    return not jax.sharding.get_abstract_mesh().empty


def outside_mesh() -> AbstractContextManager:
    """Leave `jax.set_mesh`, for work on the host. Inside a transformation JAX does not allow it."""
    if has_mesh():
        with suppress(ValueError):
            return jax.set_mesh(None)
    return nullcontext()


def tracing_without_mesh() -> AbstractContextManager:
    """Trace operations that name no mesh, so that they can be kept for any later call."""
    return jax.sharding.use_abstract_mesh(AbstractMesh((), ()))


def replicated(array: Any) -> Any:
    """A JAX array, whole on each device of its mesh."""
    sharding = jax.typeof(array).sharding
    if not any(sharding.spec):
        return array
    mesh = sharding.mesh if isinstance(array, jax.core.Tracer) else array.sharding.mesh
    return jax.sharding.reshard(array, NamedSharding(mesh, jax.P()))


def look_up(table: jax.Array, index: jax.Array) -> jax.Array:
    """`table[index]`, for an index that may be sharded, if only along the axis of a vmap."""
    find = jax.custom_batching.custom_vmap(lambda table, index: table[replicated(index)])
    find.def_vmap(lambda _, __, table, index: (split_like(find(table, index), [index]), True))
    return find(table, index)


def split_like(array: Any, others: Iterable[Any]) -> Any:
    """A traced array with its first axis sharded as that of some others is, if any is."""
    for sharding in (jax.typeof(other).sharding for other in others):
        if axis := sharding.spec[0]:
            with jax.sharding.use_abstract_mesh(sharding.mesh):
                return jax.sharding.reshard(array, jax.P(axis))
    return array


def with_auto_axes(array: jax.Array) -> jax.Array:
    """A concrete array's own shards, on a mesh that leaves the shardings of results to XLA."""
    sharding: Any = array.sharding
    if not jax.typeof(array).sharding.mesh.explicit_axes:
        return array
    mesh = Mesh(sharding.mesh.devices, sharding.mesh.axis_names)
    shards = [shard.data for shard in array.addressable_shards]
    return jax.make_array_from_single_device_arrays(array.shape, sharding.update(mesh=mesh), shards)
