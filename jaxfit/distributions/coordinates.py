"""The coordinates in which the solver moves, and the way to and from the reported parameters."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxfit.arrays.backend import epsilon
from jaxfit.arrays.changes import differentiable_if
from jaxfit.arrays.linalg import eliminate
from jaxfit.arrays.sums import gram, maxima
from jaxfit.distributions.domains import LINKS, Link
from jaxfit.distributions.observations import Observed, Points
from jaxfit.distributions.sample import Sample
from jaxfit.distributions.structure import Part, Structure
from jaxfit.distributions.threshold import Threshold, Warp
from jaxfit.inputs.dataset import Dataset
from jaxfit.inputs.parameters import Layout
from jaxfit.solver.local import Box, clip
from jaxfit.special.series import log10

Column = tuple[int, Array | None]
"""For one coordinate: the variable that it moves, and by how much at each point (None: by one)."""


@dataclass(frozen=True)
class Linking:
    """Each parameter on the scale of its link. The variables are those of the free parts."""

    structure: Structure
    layout: Layout
    attains_edge: bool
    """Whether the family's `edge` is bounded by the smallest value, and may end there."""

    def moves(self, part: Part) -> bool:
        return any(slot in self.layout.free for slot in part.slots)

    def link(self, part: Part) -> Link | None:
        if part.link or not self.moves(part):
            return part.link
        return LINKS["identity" if self.is_edge(part) else part.domain.solver_link]

    def is_edge(self, part: Part) -> bool:
        family, parts = self.structure.family, self.structure.parts
        return self.attains_edge and family.names[parts.index(part)] == family.edge

    @property
    def sizes(self) -> tuple[int, int]:
        """The number of inputs and of variables that `natives` takes."""
        moving = sum(map(self.moves, self.structure.parts))
        return len(self.structure.parts) - moving, moving

    def natives(self, inputs: Sequence[Array], variables: Sequence[Array]) -> list[Array]:
        """The family's parameters at one point, or NaN where a link has left their range."""
        sources, found = {False: iter(inputs), True: iter(variables)}, []
        for part in self.structure.parts:
            value = part.native(next(sources[self.moves(part)]), self.link(part))
            if part.link and part.link.name != part.domain.link:
                value = jnp.where(part.domain.allows(part.domain.native(value)), value, jnp.nan)
            found.append(value)
        return found


@dataclass(frozen=True)
class Warping:
    """The coordinates of a `Warp`, for a family with a moving end and nothing held."""

    threshold: Threshold

    @property
    def sizes(self) -> tuple[int, int]:
        return 2, 3 - self.threshold.anchored

    def natives(self, inputs: Sequence[Array], variables: Sequence[Array]) -> Sequence[Array]:
        return Warp(self.threshold, *inputs).parameters(variables)


class Linked:
    """`Linking` for one dataset."""

    def __init__(
        self, spec: Linking, data: Dataset, points: Points, seen: Observed, sample: Sample
    ) -> None:
        self.spec, self.data, self.points, self.seen, self.sample = spec, data, points, seen, sample
        self.layout, parts = spec.layout, spec.structure.parts
        self.moving = [part for part in parts if spec.moves(part)]
        held = self.layout.merge([None] * len(self.layout.free), data.fixed)
        self.inputs = [part.combine(held, points) for part in parts if not spec.moves(part)]
        places = {
            slot: (index, part, name)
            for index, part in enumerate(self.moving)
            for slot, name in zip(part.slots, part.columns, strict=True)
        }
        free = [places[slot] for slot in self.layout.free]
        self.columns: list[Column] = [(i, points[name] if name else None) for i, _, name in free]
        self._links = [(not p.link and spec.link(p)) or LINKS["identity"] for _, p, _ in free]
        self.logarithms = np.array([link == LINKS["log"] for link in self._links])
        self.reciprocals = np.array([link == LINKS["inverse"] for link in self._links])
        self._parts = [part for _, part, _ in free]
        self._ends = self._natural_box(snug=not spec.structure.family.threshold)
        self.box = self._box(self._ends)

    def whole_box(self) -> Box | None:
        """The box of all the parameters that are possible, not just those that can be best."""
        return self._box(self._natural_box(snug=False))

    def variables(self, params: Sequence[Array] | Array) -> list[Array]:
        values = self.layout.merge(params, self.data.fixed)
        return [part.combine(values, self.points) for part in self.moving]

    def natives(self, params: Sequence[Array] | Array) -> list[Array]:
        return self.spec.natives(self.inputs, self.variables(params))

    def enter(self, values: Array) -> Array:
        return jnp.stack([link.forward(v) for link, v in zip(self._links, values, strict=True)])

    def leave(self, params: Array) -> Array:
        values = jnp.stack([link.inverse(p) for link, p in zip(self._links, params, strict=True)])
        if self.data.box is not None:
            # A value on a bound is that bound, to the last digit.
            for end in self._ends:
                values = jnp.where(params == self.enter(lax.stop_gradient(end)), end, values)
        return values

    def leave_root(self, params: Array, root: Array) -> Array:
        pairs = zip(self._links, params, strict=True)
        return jnp.stack([jax.grad(link.inverse)(p) for link, p in pairs])[:, None] * root

    def start(self, natives: Sequence[Array]) -> Array:
        """The point at which every observation has about these parameters."""
        values: dict[int, Array] = {}
        parts = self.spec.structure.parts
        for part, native in zip(parts, self._within_support(natives), strict=True):
            if link := self.spec.moves(part) and self.spec.link(part):
                values |= self._coefficients(part, part.linked(jnp.asarray(native), link))
        return jnp.stack([values[slot] for slot in self.layout.free]).astype(self.data.start.dtype)

    def endless(self, params: Array) -> Any:
        """Whether an end at which the density is infinite has come up to an exact value."""
        family = self.spec.structure.family
        if family.threshold is None:
            return False
        loc, scale, xi = family.threshold.standard(*self.natives(params))
        close = 1 + xi * (self._threshold_scale() - loc) / scale < 1e-4
        # At exactly one the density there is finite.
        close &= (xi != 1) | (not self.spec.attains_edge)
        return (close & family.threshold.is_singular(xi) & (self.seen[0] == self.seen[1])).any()

    def _threshold_scale(self) -> Array:
        values = self.sample.values
        return log10(values) if self.spec.structure.family.log10_of else values

    def _within_support(self, natives: Sequence[Array]) -> Sequence[Array]:
        """Widen a guess that a fixed or bounded shape would leave an observation outside of."""
        structure = self.spec.structure
        if structure.family.threshold is None or structure.family.edge:
            return natives
        natives, free = list(natives), self.layout.free
        for index, part in enumerate(structure.parts):
            if not part.link and part.slots[0] in free:
                ends = (end[free.index(part.slots[0])] for end in self._ends)
                natives[index] = jnp.clip(natives[index], *ends)
            elif not part.link:
                natives[index] = self.data.fixed[self.layout.fixed.index(part.slots[0])]
        loc, scale, xi = structure.family.threshold.standard(*natives)
        (needed,) = maxima([xi * (loc - self._threshold_scale())])
        return structure.family.threshold.natural(loc, jnp.maximum(scale, 1.02 * needed), xi)

    def _coefficients(self, part: Part, eta: Array) -> dict[int, Array]:
        """The free coefficients that come nearest to a constant predictor."""
        if not part.link:
            return {part.slots[0]: eta}
        eta, free = jnp.where(jnp.isinf(eta), 3 * jnp.sign(eta), eta), self.layout.free
        offset = part.combine(self.layout.merge([0] * len(free), self.data.fixed), self.points)
        own = {s: name for s, name in zip(part.slots, part.columns, strict=True) if s in free}
        if None in own.values():
            level = eta - self.sample.mean(offset) if len(own) < len(part.slots) else eta
            return {slot: jnp.zeros_like(eta) if name else level for slot, name in own.items()}
        root = jnp.sqrt(self.sample.weights)
        products = gram(
            [*(root * self.points[name] for name in own.values() if name), root * (eta - offset)]
        )
        damped = products[:-1, :-1] * (1 + 1e-6 * jnp.eye(len(own), dtype=eta.dtype))
        return dict(zip(own, eliminate(damped, products[:-1, -1:])[0][:, 0], strict=True))

    def _natural_box(self, snug: bool) -> Box:
        dtype, parts = self.data.start.dtype, self._parts
        ranges = [(-jnp.inf, jnp.inf) if p.link else (p.domain.low, p.domain.high) for p in parts]
        box = Box(*jnp.array(ranges, dtype).T)
        box = box if self.data.box is None else Box(*(clip(end, box) for end in self.data.box))
        for index, part in enumerate(parts):
            if self.spec.is_edge(part) and not part.link:
                # The likelihood rises with the edge until that passes some observation's lower end.
                nearest = [-end for end in maxima([-self.seen.lower, -self.seen.upper])]
                if not snug:
                    nearest[0] = box.lower[index]
                ends = (jnp.clip(end, box.lower[index], box.upper[index]) for end in nearest)
                box = Box(*(old.at[index].set(new) for old, new in zip(box, ends, strict=True)))
        return box

    def _box(self, natural: Box) -> Box | None:
        reachable = (
            not part.link
            and link != LINKS["log"]
            and (part.domain.low > -jnp.inf or self.spec.is_edge(part))
            for part, link in zip(self._parts, self._links, strict=True)
        )
        if self.data.box is None and not any(reachable):
            return None
        ends = [self.enter(differentiable_if(jnp.isfinite(self.enter(e)), e)) for e in natural]
        return Box(reduce(jnp.minimum, ends), reduce(jnp.maximum, ends))


class Warped:
    """`Warping` for one dataset."""

    def __init__(self, spec: Warping, seen: Observed, sample: Sample, logs: bool) -> None:
        # An end may pass a censored value, so long as some of that value's interval is left.
        lowest, highest = maxima([-seen.upper, seen.lower])
        lowest, highest = (log10(-lowest), log10(highest)) if logs else (-lowest, highest)
        self.sample = sample._replace(values=log10(sample.values)) if logs else sample
        self._logs = logs
        # No result depends on the coordinates, so they need not follow the data.
        self.warp = spec.threshold.warp(*lax.stop_gradient((lowest, highest)))
        self.inputs = [self.warp.lowest, self.warp.span]
        self.columns: list[Column] = [(index, None) for index in range(spec.sizes[1])]
        self.logarithms = np.arange(spec.sizes[1]) == spec.sizes[1] - 2
        self.reciprocals = np.zeros(spec.sizes[1], bool)
        self.exact = tuple(
            ((seen.lower == seen.upper) & (end == extreme)).any()
            for end, extreme in ((seen.lower, seen.lower.max()), (seen.upper, seen.upper.min()))
        )
        """Whether the largest and the smallest observation are exact."""

        # The gap between the end and an observation must stay well above that one's rounding.
        rounding = 1e3 * epsilon() * jnp.abs(jnp.stack([highest, self.warp.lowest]))
        reach = jnp.maximum(jnp.log(self.warp.span / rounding), 3) * jnp.array([-1, 1])
        first, last = jnp.clip(reach, *spec.threshold.tilts)
        others = jnp.full(spec.sizes[1] - 1, jnp.inf, lowest.dtype)
        self.box = Box(jnp.append(-others, first), jnp.append(others, last))

    def variables(self, params: Sequence[Array] | Array) -> list[Array]:
        return list(params)

    def natives(self, params: Sequence[Array] | Array) -> Sequence[Array]:
        return self.warp.parameters(params)

    def enter(self, values: Array) -> Array:
        return self.warp.point(values)

    def leave(self, params: Array) -> Array:
        return jnp.stack(self.warp.parameters(params))

    def leave_root(self, params: Array, root: Array) -> Array:
        return jax.vmap(lambda column: jax.jvp(self.leave, (params,), (column,))[1], 1, 1)(root)

    def tilts_at(self, limits: Array) -> Array:
        """The tilt that puts the end at each of some values, or NaN where it cannot be."""
        above = (log10(limits) if self._logs else limits) - self.warp.lowest
        return jnp.log(1 - self.warp.span / above)

    def endless(self, params: Array) -> Array:
        """Whether the end has met the sample, as far as the family's parameters can tell."""
        tilt, middle = params[-1], 0 if self.warp.threshold.anchored else params[0]
        log_gap = jnp.minimum(-tilt * middle, tilt * (1 - middle))
        touching = log_gap < 0.65 * math.log(epsilon())
        return touching | (tilt <= self.box.lower[-1]) | (tilt >= self.box.upper[-1])
