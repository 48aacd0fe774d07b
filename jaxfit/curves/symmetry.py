"""One canonical form among parameters that give the same curve.

The model's structure suggests moves: negating a parameter, shifting a phase, swapping like terms.
A move is made only if, with the linear parameters solved again, the curve stays as it was.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxfit.arrays.backend import epsilon
from jaxfit.curves.curve import Curve
from jaxfit.curves.outline import Outline
from jaxfit.curves.projection import Projection
from jaxfit.curves.sites import Kind, is_location, sites_of
from jaxfit.curves.structure import Phase, Structure
from jaxfit.solver.local import within


class Move(NamedTuple):
    """A change of the parameters, and when it leads toward the canonical form."""

    wanted: Callable[[Array], Array]
    apply: Callable[[Array], Array]


class Symmetry:
    """The moves of one dataset's model. Given starts decide the form, and else a fixed rule:
    positive parameters and amplitudes, phases near zero, like terms in ascending order.
    """

    def __init__(
        self, curve: Curve, structure: Structure, start: Array, ordered: tuple[str, str] | None
    ) -> None:
        """`ordered` names two parameters that should ascend, in place of the rule on signs."""
        self.curve, self.structure, self.start = curve, structure, start
        names = [structure.layout.names[i] for i in structure.layout.free]
        self._ordered = (
            [names.index(name) for name in ordered]
            if ordered and set(ordered) <= set(names)
            else None
        )
        sites = sites_of(structure)
        self._locations = {site.param for site in sites if is_location(structure, site)}
        signed = [
            s.param
            for s in sites
            if s.param not in self._locations and s.kind != Kind.BASE and not s.link
        ]
        self.moves = [move for param in signed for move in self._flips(param)]
        self.moves += [move for phase in structure.phases for move in self._shifts(phase)]
        self.moves += [self._swap(*twins) for twins in structure.twins]

    def untidy(self, params: Array) -> Array:
        """Whether any move is wanted. It may yet turn out to change the curve."""
        return jnp.array([move.wanted(params) for move in self.moves], bool).any()

    def canonical(self, params: Array) -> Array:
        """The parameters after every wanted move that keeps the curve."""
        if not self.moves:
            return params
        curve, outline = self.curve, Outline(self.curve)
        projection = Projection(outline, self.structure, None, curve.keep(curve.values(params)))
        spread = jnp.square(outline.root * outline.centred).sum()
        allowed = epsilon() ** 0.7 * spread + 1e4 * projection.rounding

        def attempt(stays_inside: Any, params: Array, index: Array) -> tuple[Array, None]:
            wanted = jnp.stack([move.wanted(params) for move in self.moves])[index]
            moved = jnp.stack([move.apply(params) for move in self.moves])[index]
            moved, _ = projection.solve(moved[projection.nonlinear])
            same = jnp.square(projection.residuals(moved)).sum() <= allowed
            permitted = within(moved, curve.data.box) | ~stays_inside
            return jnp.where(wanted & same & permitted, moved, params), None

        def run(stays_inside: Any) -> Array:
            return lax.scan(partial(attempt, stays_inside), params, jnp.arange(len(self.moves)))[0]

        if curve.data.box is None:
            return run(np.False_)
        # One move may leave the bounds and the next return. If none does, the others still count.
        free, held = jax.vmap(run)(jnp.array([False, True]))
        return jnp.where(within(free, curve.data.box), free, held)

    def _wrong_sign(self, params: Array, param: int) -> Array:
        return jnp.where(self.start[param] < 0, params[param] > 0, params[param] < 0)

    def _flips(self, param: int) -> list[Move]:
        """Negate a parameter alone, and with the offset that it is added to, as in k*x + c."""

        def wanted(params: Array) -> Array:
            if self._ordered is None:
                return self._wrong_sign(params, param)
            low, high = self._ordered
            unstarted = jnp.isnan(self.start[param])
            return jnp.where(unstarted, params[low] > params[high], self._wrong_sign(params, param))

        offsets = [
            site.param
            for site in sites_of(self.structure)
            if site.param in self._locations and param in self.structure.free_in(site.other)
        ]

        def negate(chosen: list[int]) -> Move:
            return Move(wanted, lambda params: params.at[np.array(chosen)].multiply(-1))

        return [negate([param]), negate([param, *offsets])] if offsets else [negate([param])]

    def _shifts(self, phase: Phase) -> list[Move]:
        param, curve = phase.param, self.curve
        point = jnp.argmax(curve.used)
        centre = jnp.nan_to_num(self.start[param])

        def period(params: Array) -> Array:
            def angle(value: Array) -> Array:
                merged = self.structure.layout.merge(params.at[param].set(value), curve.data.fixed)
                (values,) = self.structure.program.bind(
                    curve.inputs, curve.data.consts, [phase.angle]
                )(merged)
                return values.ravel()[point % values.size]

            return 2 * np.pi / jnp.abs(jax.jacfwd(angle)(params[param]))

        def turns(params: Array) -> Array:
            return jnp.round((params[param] - centre) / period(params))

        wrap = Move(lambda p: turns(p) != 0, lambda p: p.at[param].add(-turns(p) * period(p)))
        if (amplitude := phase.amplitude) is None:
            return [wrap]
        half = Move(
            lambda p: self._wrong_sign(p, amplitude), lambda p: p.at[param].add(period(p) / 2)
        )
        return [half, wrap]

    def _swap(self, one: tuple[int, ...], other: tuple[int, ...]) -> Move:
        phases = {phase.param for phase in self.structure.phases}
        pairs = zip(one, other, strict=True)
        first, second = max(
            pairs, key=lambda pair: (pair[0] not in phases, pair[0] in self._locations)
        )
        order = np.arange(len(self.start))
        order[[*one, *other]] = [*other, *one]

        def wanted(params: Array) -> Array:
            descending = self.start[first] > self.start[second]
            return jnp.where(
                descending, params[first] < params[second], params[first] > params[second]
            )

        return Move(wanted, lambda params: params[order])
