"""A descent by an optax optimiser. Newton's method goes on from it, and has the verdict."""

import numbers
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxfit.arrays.backend import epsilon
from jaxfit.solver.local import Box, clip, pinned

# The objective has stopped changing if this many steps in a row leave it as it was.
_CALM_STEPS = 3


@dataclass(frozen=True)
class Solver:
    """An optax optimiser, and how to run it.

    Args:
        optimiser: It sees the objective divided by the number of observations.
        steps: The most that it may take.
        minibatch: The observations that one step sees, drawn at random. By default, all.
        seed: Of those draws.
    """

    optimiser: Any
    steps: int = 1000
    minibatch: int | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        if not all(callable(getattr(self.optimiser, name, None)) for name in ("init", "update")):
            raise TypeError(
                "solver must be an optax optimiser, such as optax.adam(0.01) or optax.lbfgs(), "
                f"not {self.optimiser!r:.60}"
            )
        given = {"steps": (self.steps, 1), "seed": (self.seed, 0)}
        given |= {} if self.minibatch is None else {"minibatch": (self.minibatch, 1)}
        for name, (value, least) in given.items():
            if not isinstance(value, numbers.Integral) or value < least:
                raise ValueError(f"{name} must be a whole number from {least} up, not {value!r}")


class _Descent(NamedTuple):
    params: Array
    memory: Any
    value: Array
    best: Array
    lowest: Array
    calm: Array
    steps: Array


def descend(
    solver: Solver,
    objective: Callable[[Array, Array], Array],
    start: Array,
    box: Box | None,
    wanted: Any = True,
) -> tuple[Array, Array]:
    """The best point that was met, and the steps taken. `objective` also takes a random key."""
    import optax  # Imported late: a plain fit does not need it.

    optimiser, key = optax.with_extra_args_support(solver.optimiser), jax.random.key(solver.seed)

    def step(state: _Descent) -> _Descent:
        def value_at(params: Array) -> Array:
            return objective(_inside(params, box), jax.random.fold_in(key, state.steps))

        value, slope = jax.value_and_grad(value_at)(state.params)
        if box is not None:
            slope = jnp.where(pinned(state.params, -slope, box), 0, slope)
        extras = {"value": value, "grad": slope, "value_fn": value_at}
        move, memory = optimiser.update(slope, state.memory, state.params, **extras)
        # The values of different minibatches cannot be compared.
        better = jnp.isfinite(value) & ((value < state.lowest) | (solver.minibatch is not None))
        still = jnp.abs(value - state.value) <= epsilon() ** 0.7 * jnp.abs(value)
        # An optimiser that is warming up, or gathering gradients, may not move for some steps.
        still &= value < first
        return _Descent(
            clip(state.params + move.astype(start.dtype), box),
            memory,
            value,
            jnp.where(better, state.params, state.best),
            jnp.where(better, value, state.lowest),
            jnp.where(jnp.isfinite(value), (state.calm + 1) * still, _CALM_STEPS),
            state.steps + 1,
        )

    start, none = clip(start, box), jnp.zeros((), jnp.int32)
    first, infinite = objective(start, key), jnp.full((), jnp.inf, start.dtype)
    end = lax.while_loop(
        lambda state: wanted & (state.steps < solver.steps) & (state.calm < _CALM_STEPS),
        step,
        _Descent(start, optimiser.init(start), infinite, start, infinite, none, none),
    )
    return end.best, end.steps


def _inside(params: Array, box: Box | None) -> Array:
    """As `clip`, whose derivative on a bound would be a half."""
    within = clip(params, box)
    return jnp.where(within == params, params, lax.stop_gradient(within))
