"""A deterministic search for the best basin of one dataset, for a model with no start values."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxfit.curves.checks import faint_term, residual_pattern, sparse_wave, spurious
from jaxfit.curves.draws import Drawer, uniforms
from jaxfit.curves.projection import Projection
from jaxfit.solver.local import Box, clip
from jaxfit.solver.newton import minimize, resolution

# A round draws two sets of candidates: fresh ones, and variations of the best so far. The most
# promising few of each set are then fitted.
_DRAWS = 64
_FITTED = 4
_ITERATIONS = 25
_ROUNDS_PER_PARAMETER = 4
_MOST_ROUNDS = 24
# A sweep fits from the lowest few dips of its grid, which are close to their optima already.
_DIPS, _DIP_ITERATIONS = 2, 7


class _Best(NamedTuple):
    params: Array
    nonlinear: Array
    origin: Array
    value: Array
    hits: Array
    """How many fresh candidates ended here."""
    rounds: Array
    settled: Array


def search(
    whole: Projection, thin: Projection, box: Box | None, held: Array, params: Array
) -> tuple[Array, Array, Array]:
    """The best parameters found, where the way to them began, and whether they beat `params`.

    Parameters that are not NaN in `held` keep those values. `params` may be NaN. Candidates are
    fitted to the `thin` data, which may be a part of the `whole`.
    """
    outline, structure = whole.outline, whole.structure
    index, size = whole.nonlinear, len(structure.nonlinear)
    held, most = held[index], min(_ROUNDS_PER_PARAMETER * size, _MOST_ROUNDS)
    thorough = sparse_wave(outline, structure)
    lower, upper = (end[index] for end in box) if box else (-jnp.inf, jnp.inf)
    limits = Box(jnp.where(jnp.isnan(held), lower, held), jnp.where(jnp.isnan(held), upper, held))

    def promising(thin: Projection, base: Array, signal: Array, indices: Array) -> Array:
        choices = uniforms(indices, size, base.dtype)
        # A variation redraws some of the parameters, and always at least one.
        luck = choices[..., -1]
        redrawn = (luck < 0.4) | (luck == luck.min(axis=1, keepdims=True))
        given = jnp.where(jnp.isnan(held), jnp.where(redrawn, jnp.nan, base), held)
        candidates = jax.vmap(Drawer(outline, structure, box, signal).draw)(given, choices)
        squares = thin.screen(candidates, shared=False)
        # At repeated x most draws of a frequency are aliases, which would take every place.
        squares = jnp.where(jax.vmap(partial(_is_spurious, whole))(candidates), jnp.inf, squares)
        return candidates[lax.top_k(-squares, _FITTED)[1]]

    def improve(carry: tuple[_Best, Array]) -> tuple[_Best, Array]:
        best, left = carry
        found = jnp.isfinite(best.value)
        full, part = whole.near(best.params), thin.near(best.params)
        bases = jnp.stack([best.nonlinear * jnp.nan, jnp.where(found, best.nonlinear, jnp.nan)])
        signals = jnp.stack([outline.centred, jnp.where(found, left, outline.centred)])
        indices = (best.rounds * 2 * _DRAWS + jnp.arange(2 * _DRAWS)).reshape(2, -1)
        starts = jax.vmap(partial(promising, part))(bases, signals, indices).reshape(-1, size)
        # The best so far goes first, to be fitted further, and wins any tie.
        starts = jnp.vstack([best.nonlinear, starts[:-1]])
        ends, values, slack = jax.vmap(partial(_fit, whole, part, limits, _ITERATIONS))(starts)
        ties = values <= values.min() + slack[jnp.argmin(values)]
        winner = jnp.argmax(ties)
        fresh = (np.arange(len(starts)) > 0) & ((np.arange(len(starts)) <= _FITTED) | ~found)
        hits = jnp.where(ties[0], best.hits, 0) + (ties & fresh).sum(dtype=jnp.int32)
        residuals = full.residuals(solved := full.solve(ends[winner])[0])
        patterned, weak, _ = residual_pattern(
            full.outline, residuals, len(params), bool(structure.angles)
        )
        weak |= faint_term(full.outline, structure, solved)
        settled = jnp.where(patterned | weak, (hits >= 4) & (best.rounds >= most // 2), hits >= 2)
        origin = jnp.where(winner == 0, best.origin, starts[winner])
        best = _Best(solved, ends[winner], origin, values[winner], hits, best.rounds + 1, settled)
        return best, residuals

    def unfinished(carry: tuple[_Best, Array]) -> Array:
        best = carry[0]
        return jnp.where(thorough, best.rounds < _MOST_ROUNDS, ~best.settled & (best.rounds < most))

    none, worst = jnp.zeros((), jnp.int32), jnp.array(jnp.inf, params.dtype)
    first = _Best(params, params[index], params[index], worst, none, none, jnp.zeros((), bool))
    best, _ = lax.while_loop(unfinished, improve, (first, outline.centred))
    return _verdict(whole.near(best.params), params, best.nonlinear, best.origin, best.value)


def sweep(
    whole: Projection, thin: Projection, box: Box | None, grid: Array, params: Array
) -> tuple[Array, Array, Array]:
    """Likewise from a grid whose rows are nonlinear parameters, in order along one path."""
    limits = box and Box(*(end[whole.nonlinear] for end in box))
    grid = clip(grid, limits)
    squares = thin.screen(grid, shared=False)
    around = jnp.pad(squares, 1, constant_values=jnp.inf)
    dips = jnp.where((squares <= around[:-2]) & (squares < around[2:]), squares, jnp.inf)
    starts = grid[lax.top_k(-dips, _DIPS)[1]]
    ends, values, _ = jax.vmap(partial(_fit, whole, thin, limits, _DIP_ITERATIONS))(starts)
    winner = jnp.argmin(values)
    return _verdict(whole, params, ends[winner], starts[winner], values[winner])


def _fit(
    whole: Projection, thin: Projection, limits: Box | None, iterations: int, start: Array
) -> tuple[Array, Array, Array]:
    """Where a candidate ends, its value there, and how much of that may be slack."""
    end = minimize(thin.expand, start, limits, iterations)
    level = end.local.level
    counts = jnp.isfinite(level.value) & ~_is_spurious(whole, end.params)
    value = jnp.where(counts, level.value, jnp.inf)
    return end.params, value, 1e-4 * level.unit + resolution(end.local, end.params)


def _is_spurious(whole: Projection, nonlinear: Array) -> Array:
    params = whole.join(jnp.ones(len(whole.linear)), nonlinear)
    return spurious(whole.outline, whole.structure, params)


def _verdict(
    whole: Projection, params: Array, best: Array, origin: Array, value: Array
) -> tuple[Array, Array, Array]:
    found, origin = jax.vmap(whole.solve)(jnp.stack([best, origin]))[0]
    before, after = (jnp.square(whole.residuals(point)).sum() for point in (params, found))
    margin = 1e-6 * before / whole.outline.count + 1e3 * whole.rounding
    worse = ~(before <= after + margin) | spurious(whole.outline, whole.structure, params)
    return found, origin, jnp.isfinite(value) & worse
