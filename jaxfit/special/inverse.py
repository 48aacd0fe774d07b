"""The value at which a distribution has given tails."""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxfit.arrays.backend import epsilon
from jaxfit.arrays.changes import change_in, moving
from jaxfit.expressions.elementary import exp, log
from jaxfit.graphs.graph import Graph, const_values, evaluate
from jaxfit.special.normal import Tails
from jaxfit.special.series import expm1, log1p

# Bisection alone needs as many steps as a number has bits.
_STEPS = 160


class _Search(NamedTuple):
    x: Array
    low: Array
    high: Array
    miss: Array
    done: Array
    steps: Array


def tails_of(p: Array) -> Tails:
    """The logarithms of a probability and of its complement."""
    return log(p), log1p(-p)


def invert(
    tails: Callable[[Array], Tails], target: Tails, ends: tuple[float, float], start: Array
) -> Array:
    """Solve tails(x) = target between two ends, with derivatives by the implicit function rule.

    `start` has the shape of the result.
    """
    upper, smaller = target[1] < target[0], jnp.minimum(*target)
    wanted = jnp.where(jnp.isfinite(smaller), jnp.where(upper, target[1], target[0]), -1)

    def miss(x: Array) -> Array:
        # The logarithm of a log tail is close to straight where the tail falls exponentially.
        lower_tail, upper_tail = tails(x)
        return jnp.where(upper, 1, -1) * log(jnp.where(upper, upper_tail, lower_tail) / wanted)

    start = jnp.where((start > ends[0]) & (start < ends[1]), start, inside(*ends))
    x = _root(miss, lax.stop_gradient(start), ends)
    end = jnp.where(jnp.isnan(smaller), jnp.nan, jnp.where(upper, ends[1], ends[0]))
    return jnp.where(jnp.isfinite(smaller), x, end)


def _root(miss: Callable[[Array], Array], start: Array, ends: tuple[float, float]) -> Array:
    """As `lax.custom_root`, which newer JAX traces to an operation that NumPy cannot look into."""
    graph = Graph(jax.make_jaxpr(miss)(start), 1)

    def run(consts: list[Array], x: Array) -> Array:
        return evaluate(graph.nodes, graph.outputs, const_values(graph.nodes, consts) | {0: x})[0]

    @jax.custom_jvp
    def root(consts: list[Array], start: Array) -> Array:
        return _solve(partial(run, consts), start, ends)

    def differentiate(primals: tuple, changes: tuple) -> tuple[Array, Array]:
        consts, x = primals[0], root(*primals)
        slope = jax.jvp(partial(run, consts), (x,), (jnp.ones_like(x),))[1]
        return x, -change_in(run, (consts, x), (moving(changes[0]), None)) / slope

    root.defjvp(differentiate, symbolic_zeros=True)
    return root(list(map(jnp.asarray, graph.consts)), start)


def invert_counts(tails: Callable[[Array], Tails], target: Tails, start: Array) -> Array:
    """The smallest whole number up to which there is at least the target's probability."""
    upper, slack = target[1] < target[0], 1 + 1e3 * epsilon()

    def step(state: tuple) -> tuple:
        k, low, high, stride = state
        lower_tail, upper_tail = tails(k)
        # The slack lets the quantile of a count's own probability be that count.
        short = jnp.where(upper, upper_tail * slack > target[1], lower_tail < target[0] * slack)
        low, high = jnp.where(short, k, low), jnp.where(short, high, k)
        middle = jnp.floor(low / 2 + high / 2)
        following = jnp.where(short, jnp.minimum(k + stride, middle), k - stride)
        following = jnp.where(short | (following > middle), following, middle)
        return following, low, high, 2 * stride

    def unfinished(state: tuple) -> Array:
        k, low, high, stride = state
        return ((low < k) & (k < high)).any() & (stride < jnp.inf)

    start = lax.stop_gradient(jnp.where(jnp.isfinite(start), jnp.maximum(jnp.round(start), 0), 1))
    ends = jnp.full_like(start, -1), jnp.full_like(start, jnp.inf)
    return lax.while_loop(unfinished, step, (start, *ends, jnp.ones((), start.dtype)))[2]


def inside(low: float, high: float) -> float:
    """Some point between two ends."""
    if math.isinf(low):
        return min(0, high - 1)
    return low + 1 if math.isinf(high) else (low + high) / 2


def _solve(miss: Callable[[Array], Array], start: Array, ends: tuple[float, float]) -> Array:
    """Newton's method on a rising function, with bisection whenever that makes no headway."""

    def step(state: _Search) -> _Search:
        x = state.x
        value, slope = jax.jvp(miss, (x,), (jnp.ones_like(x),))
        # Where the function overflows, the way back is toward the start.
        past = jnp.where(jnp.isnan(value), x > start, value > 0)
        low, high = jnp.where(past, state.low, x), jnp.where(past, x, state.high)
        newton, middle = _move(x, -value / slope, *ends), _middle(low, high)
        within = (newton >= low) & (newton <= high) & (slope > 0) & (slope < jnp.inf)
        close = (jnp.abs(value) < epsilon() ** 0.6) | (within & (newton == x))
        quick = within & (close | (jnp.abs(value) < state.miss / 2))
        narrow = (middle <= low) | (middle >= high)
        moved = jnp.where(quick, newton, jnp.where(close | narrow, x, middle))
        return _Search(
            jnp.where(state.done, x, moved),
            low,
            high,
            jnp.where(quick, jnp.abs(value), jnp.inf),
            state.done | close | narrow,
            state.steps + 1,
        )

    low, high, miss_before = (jnp.full_like(start, value) for value in (*ends, jnp.inf))
    first = _Search(start, low, high, miss_before, jnp.zeros(start.shape, bool), jnp.int32(0))
    return lax.while_loop(lambda state: ~state.done.all() & (state.steps < _STEPS), step, first).x


def _move(x: Array, step: Array, low: float, high: float) -> Array:
    """Take a step on the log or logit scale of the ends, on which power tails are straight."""
    if math.isinf(low):
        return x + step if math.isinf(high) else high - (high - x) * exp(step / (x - high))
    if math.isinf(high):
        return low + (x - low) * exp(step / (x - low))
    share, turn = (x - low) / (high - low), step * (1 / (x - low) + 1 / (high - x))
    return low + (x - low) * exp(turn) / (1 + share * expm1(turn))


def _middle(low: Array, high: Array) -> Array:
    """The number halfway between two in the order of all floating-point numbers."""
    whole = jnp.dtype(f"int{8 * low.dtype.itemsize}")
    one, other = (
        jnp.where(end < 0, -1, 1) * lax.bitcast_convert_type(jnp.abs(end), whole)
        for end in (low, high)
    )
    middle = ((one >> 1) + (other >> 1) + (one & other & 1)).astype(whole)
    return jnp.where(middle < 0, -1, 1) * lax.bitcast_convert_type(jnp.abs(middle), low.dtype)
