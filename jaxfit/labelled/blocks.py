"""Fitting one block of a dask array, in whichever process dask chooses."""

import math
import sys
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import lru_cache
from multiprocessing import parent_process
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxfit.batch.rows import bucket
from jaxfit.batch.runner import cores, threads
from jaxfit.fitting.estimates import Estimates
from jaxfit.fitting.kind import Kind
from jaxfit.fitting.tuning import Tuning
from jaxfit.inputs.tables import Table
from jaxfit.labelled.arguments import map_arrays
from jaxfit.result.warning import quietly

# A process fits one block at a time, on all of its threads. So it compiles once, and its other
# tasks read and write meanwhile.
_TURN = threading.Lock()


class Slot(NamedTuple):
    """Stands among the arguments for one of the arrays that dask hands over in blocks."""

    place: int


@dataclass(frozen=True)
class BlockFit:
    """A call with gaps for the blocks. Copies of it are equal."""

    token: str
    function: Callable = field(compare=False)
    arguments: dict[str, Any] = field(compare=False)
    covariates: dict[str, Any] = field(compare=False)
    largest: tuple[int, ...] = field(compare=False)
    """The shape of the largest block, with its observations."""
    names: tuple[str, ...] = ()
    """Those of the parameters that every block must find."""
    identity: tuple = field(default=(), compare=False)
    """The `functions_identity` at the call, which every block must find too."""

    def __call__(self, *blocks: np.ndarray) -> np.ndarray:
        """The estimates, packed along a last axis."""
        axes = len(self.largest) - 1
        shape = np.broadcast_shapes(*(block.shape[:axes] for block in blocks))
        count = math.prod(shape)
        rows = np.arange(self._padded(count)) % count

        def flat(block: np.ndarray) -> np.ndarray:
            whole = np.broadcast_to(block, shape + block.shape[axes:])
            whole = whole.reshape(count, *block.shape[axes:])
            return whole if len(rows) == count else whole[rows]

        arrays = [flat(block) for block in blocks]
        first = _first_copy(self)
        with _TURN, threads(_own_threads()):
            fit = first.fit(arrays)
        if fit.names != self.names:
            raise ValueError(
                "a vector in start was taken for one parameter in some blocks, and for a number "
                'for each dataset in others. Make it a container, as in {"w": [vector]}.'
            )
        if functions_identity(fit._kind) != first.identity:
            raise ValueError(
                "a function of this lazy fit, or a value that it uses, has changed since the call. "
                "Compute the fit before the change, or bind the value with functools.partial."
            )
        found = fit._estimates
        leaves = [leaf[:count].reshape(*shape, -1) for leaf in jax.tree.leaves(found)]
        return np.concatenate(leaves, axis=-1, dtype=float)

    def fit(self, arrays: list[np.ndarray]) -> Any:
        """Make the call with these arrays in the gaps."""

        def fill(value: Any, _: str) -> Any:
            return arrays[value.place] if isinstance(value, Slot) else value

        table = Table({k: fill(value, k) for k, value in self.covariates.items()}, partial=True)
        with quietly():
            return self.function(**map_arrays(self.arguments, fill, fill) | {"data": table})

    def _padded(self, count: int) -> int:
        """A block at an edge is repeated until it can use the code compiled for the others."""
        most, length = math.prod(self.largest[:-1]), self.largest[-1]
        while count < 2 or bucket(length, count) != bucket(length, max(most, 2)):
            count *= 2
        return count


def functions_identity(kind: Kind) -> tuple:
    """What the caller's functions computed in a fit, in a form that other processes can compare."""
    tuning = kind.tuning or Tuning()
    traced = kind.curve and kind.curve.traced, kind.likelihood, tuning.penalty
    family = kind.sample and kind.sample.setting.structure.family.identity
    return family, tuning.identity, *(one.program.digest(one.consts) for one in traced if one)


def unpack(packed: Any, example: Estimates) -> Estimates:
    """The estimates in what `BlockFit` gives. Those of the `example` have one axis of datasets."""
    leaves, structure = jax.tree.flatten(example)
    ends = np.cumsum([leaf[0].size for leaf in leaves]).tolist()
    parts = (
        packed[..., end - leaf[0].size : end]
        .reshape(packed.shape[:-1] + leaf.shape[1:])
        .astype(leaf.dtype)
        for leaf, end in zip(leaves, ends, strict=True)
    )
    return jax.tree.unflatten(structure, parts)


@lru_cache(maxsize=16)
def _first_copy(call: BlockFit) -> BlockFit:
    """Each task unpickles the user's functions anew, and compiled code knows only the first."""
    return call


def _own_threads() -> int:
    """The share of the machine that dask has given this process."""
    import dask

    if "distributed" in sys.modules:
        try:
            return sys.modules["distributed"].get_worker().state.nthreads
        except ValueError:
            pass  # This is no worker of a cluster.
    return 1 if parent_process() else dask.config.get("num_workers", None) or cores()
