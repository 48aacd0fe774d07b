"""The integral of a falling function over a half line, with derivatives of any order.

A series or a continued fraction needs more terms as its parameters grow, and in a batch everyone
waits for the longest. A fixed rule costs the same everywhere, and stays smooth at limits such as
infinite degrees of freedom. The derivatives are integrals too, and share the one loop.
"""

import itertools
from collections.abc import Callable, Sequence
from functools import cache, reduce

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.custom_derivatives import SymbolicZero

from jaxfit.arrays.backend import epsilon, for_xla_cpu
from jaxfit.expressions.derivatives import along
from jaxfit.expressions.elementary import exp, log

_NODES = {"float64": 32, "float32": 16}
# The nodes taken at once where each operation has a fixed cost, as in NumPy or on an accelerator.
_GROUP = 8
# The search for the end of the range covers this factor on either side of a first estimate.
_SEARCH, _HALVINGS = 2.0**16, 8

Integrand = Callable[..., Array]
"""`integrand(s, *args)`, which does not rise much above its value at s = 0."""


def half_line(integrand: Integrand, args: Sequence[Array], width: Array, bend: Array) -> Array:
    """The area from s = 0 on, to the side that the sign of `width` gives.

    `width` is roughly the s at which the integrand has halved. It may change its form at lengths
    up to `bend`; beyond that the nodes thin out.
    """
    width, bend, *args = jnp.broadcast_arrays(*lax.stop_gradient((width, bend)), *args)
    reach = _reach(integrand, lax.stop_gradient(args), width)
    growth = log(2 + jnp.abs(reach) / bend)
    return _integrals(integrand, len(args), 0)(reach, growth, *args)[0]


def _reach(integrand: Integrand, args: Sequence[Array], width: Array) -> Array:
    """Where the integrand has fallen to the level of rounding, by bisection of the logarithm."""
    floor = epsilon() * integrand(jnp.zeros_like(width), *args)
    factors = jnp.asarray(_SEARCH ** (0.5 ** np.arange(_HALVINGS)), width.dtype)

    def narrow(high: Array, factor: Array) -> tuple[Array, None]:
        return jnp.where(integrand(high / factor, *args) > floor, high, high / factor), None

    return lax.scan(narrow, 16 * _SEARCH * width, factors)[0]


def _orders(count: int, order: int) -> list[tuple[int, ...]]:
    """The partial derivatives up to an order, each as the arguments that it is taken in."""
    choices = (itertools.combinations_with_replacement(range(count), k) for k in range(order + 1))
    return list(itertools.chain(*choices))


@cache
def _integrals(integrand: Integrand, count: int, order: int) -> Callable:
    """The function that integrates every partial derivative up to an order."""
    wanted = _orders(count, order)

    def partials(s: Array, args: Sequence[Array]) -> list[Array]:
        nested = (reduce(along, which, lambda args: integrand(s, *args)) for which in wanted)
        return [jax.tree.leaves(function(args))[-1] for function in nested]

    @jax.custom_jvp
    @jax.jit
    def integrals(reach: Array, growth: Array, *args: Array) -> list[Array]:
        unit = reach / (exp(growth) - 1)

        def terms(node: Array) -> list[Array]:
            stretch = exp(growth * node[0])
            values = partials(unit * (stretch - 1), args)
            return [node[1] * stretch * value for value in values]

        def add(totals: list[Array], group: Array) -> tuple[list[Array], None]:
            parts = terms(group) if group.ndim == 1 else [t.sum(0) for t in jax.vmap(terms)(group)]
            return list(map(jnp.add, totals, parts)), None

        nodes, weights = np.polynomial.legendre.leggauss(_NODES[reach.dtype.name])
        rule = jnp.asarray(np.stack([nodes + 1, weights], axis=1) / 2, reach.dtype)
        rule = rule if for_xla_cpu() else rule.reshape(-1, _GROUP, 2)
        totals = lax.scan(add, [jnp.zeros_like(reach) for _ in wanted], rule)[0]
        return [total * jnp.abs(unit * growth) for total in totals]

    def differentiate(primals: tuple, tangents: tuple) -> tuple[list[Array], list[Array]]:
        higher = _integrals(integrand, count, order + 1)(*primals)
        found = dict(zip(_orders(count, order + 1), higher, strict=True))
        moving = [(i, t) for i, t in enumerate(tangents[2:]) if not isinstance(t, SymbolicZero)]
        zero = jnp.zeros_like(higher[0])
        slopes = [
            sum((found[tuple(sorted((*which, i)))] * t for i, t in moving), zero)
            for which in wanted
        ]
        return higher[: len(wanted)], slopes

    integrals.defjvp(differentiate, symbolic_zeros=True)
    return integrals
