"""One canonical form among parameters that give the same curve.

The model's structure suggests moves: negating a parameter, shifting a phase, swapping like terms.
A move is made only if, with the linear parameters solved again, the curve stays as it was. Given
starts decide the form, and else a fixed rule: positive parameters and amplitudes, phases near
zero, like terms in ascending order.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from jaxfit.arrays.backend import Array, epsilon, xp
from jaxfit.arrays.columns import (
    as_candidates,
    as_columns,
    pick,
    positions,
    repeat,
    spread,
    stack,
    width,
)
from jaxfit.arrays.loops import for_each, update
from jaxfit.arrays.sums import any_of, sums
from jaxfit.curves.builtin import lone_builtin
from jaxfit.curves.curve import Curve
from jaxfit.curves.starts.outline import Outline, real_nodes
from jaxfit.curves.starts.projection import Projection, rows
from jaxfit.curves.starts.sites import Kind, leading_pair, locations_of, sites_of
from jaxfit.curves.structure import Phase
from jaxfit.solver.local import is_exact, within

# A shift of a phase so large that the rounding of the rest of the angle does not show beside it.
_FAR = 2.0**50

Move = tuple[Array, Array]
"""Whether it leads toward the canonical form, and the parameters after it."""


def is_canonical(curve: Curve, params: Array) -> Array:
    """Whether no move is wanted. One that is may yet turn out to change the curve."""
    return ~any_of(stack([xp.zeros(1, bool), *(wanted for wanted, _ in _moves(curve, params))]))


def canonicalise(curve: Curve, params: Array) -> Array:
    """The parameters after every wanted move that keeps the curve."""
    count, box, moves = width(curve, params), curve.data.box, len(list(_moves(curve, params)))
    if not moves:
        return params
    # One move may leave the bounds and the next return. If none does, the others still count.
    ways = 1 if box is None else 2
    curve, params = repeat((curve, spread(params, count)), ways)
    params, may_leave = spread(params, ways * count), as_columns(positions(ways) == 0, count)
    outline = Outline(curve)
    projection = Projection(outline).onto(curve.values(params)).replace(box=None)
    allowed = epsilon() ** 0.7 * sums([outline.weigh(outline.centred) ** 2])[0]

    def attempt(index: Any, params: Array) -> Array:
        wanted, moved = (stack(part)[index] for part in zip(*_moves(curve, params), strict=True))
        return update(wanted, _if_same, params, moved, projection, allowed, may_leave)

    found = as_candidates(for_each(moves, attempt, params), ways, count)
    return xp.where(within(found[:, 0], box), found[:, 0], found[:, -1])


def _if_same(
    params: Array, moved: Array, projection: Projection, allowed: Array, may_leave: Array
) -> Array:
    outline, moved = projection.outline, projection.solve(rows(moved, projection.nonlinear))
    same = is_exact(sums([outline.residuals(moved) ** 2])[0] - allowed, outline.rounding)
    return xp.where(same & (may_leave | within(moved, outline.curve.data.box)), moved, params)


def _moves(curve: Curve, params: Array) -> Iterator[Move]:
    structure, start, index = curve.spec.structure, curve.data.start, positions(len(params))
    sites, locations = sites_of(structure), locations_of(structure)
    wrong_sign = xp.where(start < 0, params > 0, params < 0)
    ordered = _ordered(curve.spec)

    for site in sites:
        if site.param in locations or site.kind == Kind.BASE or site.link:
            continue
        wanted = wrong_sign[site.param]
        if ordered:
            descending = params[ordered[0]] > params[ordered[1]]
            wanted = xp.where(xp.isnan(start[site.param]), descending, wanted)
        yield wanted, xp.where(index == site.param, -params, params)
        # With the offset that it is added to, as in k*x + c.
        if offsets := [
            s.param
            for s in sites
            if s.param in locations and site.param in structure.free_in(s.other)
        ]:
            yield wanted, xp.where(np.isin(index, [site.param, *offsets]), -params, params)

    for phase in structure.phases:
        period = _period(curve, phase, params)
        if phase.amplitude is not None:
            yield (
                wrong_sign[phase.amplitude],
                xp.where(index == phase.param, params + period / 2, params),
            )
        turns = xp.round((params[phase.param] - xp.nan_to_num(start[phase.param])) / period)
        yield turns != 0, xp.where(index == phase.param, params - turns * period, params)

    for one, other in structure.twins:
        first, second = leading_pair(structure, one, other)
        order = np.arange(len(params))
        order[[*one, *other]] = [*other, *one]
        descending = start[first] > start[second]
        wanted = xp.where(
            descending, params[first] < params[second], params[first] > params[second]
        )
        yield wanted, params[order]


def _ordered(spec: Any) -> list[int]:
    """Two free parameters of a built-in model that should ascend, in place of the rule on signs."""
    builtin, free = lone_builtin(spec), spec.layout.free
    if not builtin or not builtin.ordered:
        return []
    places = [dict(spec.builtins[0].places)[name] for name in builtin.ordered]
    return list(map(free.index, places)) if set(places) <= set(free) else []


def _period(curve: Curve, phase: Phase, params: Array) -> Array:
    point, model = xp.argmax(curve.used, 0)[None], curve.model
    if curve.spec.program.pointwise:
        model = model.at(point)

    def angle(value: float) -> Array:
        moved = xp.where(positions(len(params)) == phase.param, value, params)
        (values,) = real_nodes(model, curve.merged(moved), [phase.angle])
        return pick(values, point[0] % len(values))

    return 2 * np.pi * _FAR / abs(angle(_FAR) - angle(0.0))
