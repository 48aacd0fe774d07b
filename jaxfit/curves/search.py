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
# A sweep fits from this many dips of its grid for each parameter. They are near their optima.
_DIPS, _DIP_ITERATIONS = 2, 7
# A fit to counts has this many stages, each weighted by the curve of the one before. That leaves
# this many variances of slack.
_STAGES, _COUNTS_SLACK = 3, 3e-3

Outcome = tuple[Array, Array, Array]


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
) -> Outcome:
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

    def promising(near: Array, base: Array, signal: Array, indices: Array) -> Array:
        choices = uniforms(indices, size, base.dtype)
        # A variation redraws some of the parameters, and always at least one.
        luck = choices[..., -1]
        redrawn = (luck < 0.4) | (luck == luck.min(axis=1, keepdims=True))
        given = jnp.where(jnp.isnan(held), jnp.where(redrawn, jnp.nan, base), held)
        candidates = jax.vmap(Drawer(outline, structure, box, signal).draw)(given, choices)
        squares = thin.near(near).screen(candidates, shared=False)
        # At repeated x most draws of a frequency are aliases, which would take every place.
        squares = jnp.where(jax.vmap(partial(_is_spurious, whole))(candidates), jnp.inf, squares)
        return candidates[lax.top_k(-squares, _FITTED)[1]]

    def improve(carry: tuple[_Best, Array]) -> tuple[_Best, Array]:
        best, left = carry
        found = jnp.isfinite(best.value)
        bases = jnp.stack([best.nonlinear * jnp.nan, jnp.where(found, best.nonlinear, jnp.nan)])
        signals = jnp.stack([outline.centred, jnp.where(found, left, outline.centred)])
        indices = (best.rounds * 2 * _DRAWS + jnp.arange(2 * _DRAWS)).reshape(2, -1)
        # Weights from the best curve would count against fresh candidates, which are unlike it.
        nears = jnp.stack([best.params * jnp.nan, best.params])
        starts = jax.vmap(promising)(nears, bases, signals, indices).reshape(-1, size)
        # The best so far goes first, to be fitted further, and wins any tie.
        starts = jnp.vstack([best.nonlinear, starts[:-1]])
        nears = nears[np.repeat([1, 0, 1], [1, _FITTED, _FITTED - 1])]
        fit = partial(_fit, whole, thin, limits, _ITERATIONS)
        ends, nears, values, slack = jax.vmap(fit)(starts, nears)
        ties = values <= values.min() + slack[jnp.argmin(values)]
        winner = jnp.argmax(ties)
        fresh = (np.arange(len(starts)) > 0) & ((np.arange(len(starts)) <= _FITTED) | ~found)
        hits = jnp.where(ties[0], best.hits, 0) + (ties & fresh).sum(dtype=jnp.int32)
        full = whole.near(nears[winner])
        residuals = full.residuals(solved := full.solve(ends[winner])[0])
        patterned, weak, _ = residual_pattern(
            full.outline, residuals, len(params), bool(structure.angles)
        )
        settled = jnp.where(patterned | weak, (hits >= 4) & (best.rounds >= most // 2), hits >= 2)
        # A faint term has a basin at every bump of the noise, and the widest need not be the best.
        settled &= ~faint_term(full.outline, structure, solved)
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
) -> Outcome:
    """Likewise from a grid whose rows are nonlinear parameters, in order along one path."""
    limits = box and Box(*(end[whole.nonlinear] for end in box))
    grid = clip(grid, limits)
    squares = thin.screen(grid, shared=False)
    around = jnp.pad(squares, 1, constant_values=jnp.inf)
    dips = jnp.where((squares <= around[:-2]) & (squares < around[2:]), squares, jnp.inf)
    starts = grid[lax.top_k(-dips, min(_DIPS * grid.shape[1], len(grid)))[1]]
    fit = partial(_fit, whole, thin, limits, _DIP_ITERATIONS, near=params * jnp.nan)
    ends, nears, values, _ = jax.vmap(fit)(starts)
    winner = jnp.argmin(values)
    return _verdict(whole.near(nears[winner]), params, ends[winner], starts[winner], values[winner])


def _fit(
    whole: Projection,
    thin: Projection,
    limits: Box | None,
    iterations: int,
    start: Array,
    near: Array,
) -> tuple[Array, Array, Array, Array]:
    """Where a candidate ends, the curve to weight it by, its value, and how much may be slack."""

    def stage(_: int, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        part = thin.near(carry[1])
        end = minimize(part.expand, carry[0], limits, iterations // _STAGES + 1).params
        return end, part.solve(end)[0]

    if thin.counts:
        end, near = lax.fori_loop(0, _STAGES, stage, (start, near))
        value = thin.misfit(near) / 2
        slack = _COUNTS_SLACK * jnp.abs(2 * value) / thin.outline.count
    else:
        last = minimize(thin.expand, start, limits, iterations)
        end, value = last.params, last.local.level.value
        slack = 1e-4 * last.local.level.dispersion + resolution(last.local, end)
    usable = jnp.isfinite(value) & ~_is_spurious(whole, end)
    return end, near, jnp.where(usable, value, jnp.inf), slack


def _is_spurious(whole: Projection, nonlinear: Array) -> Array:
    params = whole.join(jnp.ones(len(whole.linear)), nonlinear)
    return spurious(whole.outline, whole.structure, params)


def _verdict(whole: Projection, params: Array, best: Array, origin: Array, value: Array) -> Outcome:
    found, origin = jax.vmap(whole.solve)(jnp.stack([best, origin]))[0]
    before, after = whole.misfit(params), whole.misfit(found)
    margin = 1e-6 * before / whole.outline.count + 1e3 * whole.rounding
    worse = ~(before <= after + margin) | spurious(whole.outline, whole.structure, params)
    return found, origin, jnp.isfinite(value) & worse
