"""The passes of one dataset.

Each array that goes to XLA or comes back costs as much as an iteration of a small fit, so a state
and its report travel as one vector.
"""

from collections.abc import Collection
from functools import lru_cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxfit.batch.job import Advance, Description
from jaxfit.batch.kernels import Kernel, kept
from jaxfit.solver.state import Pass, Report, State


class _Packing:
    """Where some small arrays lie in a vector of floating-point numbers."""

    def __init__(self, arrays: Any) -> None:
        self._structure: Any
        leaves, self._structure = jax.tree.flatten(arrays)
        ends = np.cumsum([0, *(leaf.size for leaf in leaves)]).tolist()
        self._places = [
            slice(first, last) if leaf.ndim else (first, ...)
            for leaf, first, last in zip(leaves, ends, ends[1:], strict=False)
        ]
        self._matrices = [(i, a.shape) for i, a in enumerate(leaves) if a.ndim > 1]
        self._others = [(i, a.dtype) for i, a in enumerate(leaves) if a.dtype.kind != "f"]
        self.size = ends[-1]

    def unpack(self, vector: Any) -> Any:
        parts = [vector[place] for place in self._places]
        for index, shape in self._matrices:
            parts[index] = parts[index].reshape(shape)
        for index, kind in self._others:
            parts[index] = parts[index].astype(kind)
        return self._structure.unflatten(parts)


class Single:
    """The compiled passes for one dataset of some shapes. Each is compiled when first needed."""

    def __init__(self, description: Description, shapes: tuple[Any, State], device: Any) -> None:
        self.description, self._device = description, device
        self._data, self._dtype = shapes[0], shapes[1].params.dtype
        self._state = _Packing(shapes[1])
        self._reports: dict[int, _Packing] = {}
        # A guess is always followed by a descent, so one call does for both.
        plan = description.plan
        self._after_guess = plan.descent.value if plan.first == Pass.GUESS else None

    def pack(self, state: State) -> np.ndarray:
        """The vector for `run`, which begins with the parameters."""
        return np.concatenate(state, axis=None, dtype=self._dtype)

    def run(
        self, data: Any, vector: np.ndarray, skip: Collection[Pass] = ()
    ) -> tuple[State, Report]:
        """Run passes until none is asked for but skipped ones."""
        report: Report = {}
        # The last field of a state names the next pass.
        while (which := int(vector.item(-1))) != Pass.DONE and which not in skip:
            if which == Pass.GUESS and self._after_guess:
                which = self._after_guess
            kernel = kept(Single._compile, self, which)
            with kernel.turn:
                packed = np.array(kernel.on(self._device)(data, vector))
            vector = packed[: self._state.size]
            report |= self._reports[which].unpack(packed[self._state.size :])
        return self._state.unpack(vector), report

    def _compile(self, which: int) -> Kernel:
        def guess(data: Any, state: State) -> State:
            return Advance(Pass.GUESS, self.description)(data, state)[0]

        def step(data: Any, vector: jax.Array) -> jax.Array:
            state = self._state.unpack(vector)
            if which == self._after_guess:
                state = lax.cond(state.next == Pass.GUESS, guess, lambda _, s: s, data, state)
            after = Advance(Pass(which), self.description)(data, state)
            self._reports[which] = _Packing(after[1])
            return jnp.concatenate(jax.tree.leaves(after), axis=None, dtype=self._dtype)

        shapes = self._data, jax.ShapeDtypeStruct((self._state.size,), self._dtype)
        return Kernel(step, shapes, self._device)


def single_for(description: Description, data: Any, state: State, device: Any) -> Single:
    """The passes for any dataset whose arrays are like these."""
    leaves, structure = jax.tree.flatten((data, state))
    single = _single(description, structure, tuple((a.shape, a.dtype) for a in leaves), device)
    # A pass still to be compiled must call the functions that are known to be equal now.
    single.description = description
    return single


@lru_cache(maxsize=256)
def _single(description: Description, structure: Any, types: tuple, device: Any) -> Single:
    shapes = structure.unflatten(jax.ShapeDtypeStruct(*pair) for pair in types)
    return Single(description, shapes, device)
