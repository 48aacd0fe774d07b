"""The coordinates in which the solver moves, and the way to and from the reported parameters.

A family's parameters at a point come from some fixed `inputs` and a few `variables`. Each
coordinate moves one variable, by one or by a covariate.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from jaxfit.arrays.backend import Array, epsilon, stop_gradient, using_numpy, xp
from jaxfit.arrays.columns import as_float, join, positions, shared, stack
from jaxfit.arrays.linalg import diag, eliminate, identity, in_basis, transpose
from jaxfit.arrays.sums import all_of, gram, maxima, product, symmetric, total
from jaxfit.distributions.domains import LINKS, Link
from jaxfit.distributions.estimators.jets import vector_jet
from jaxfit.distributions.observations import Observed, Points
from jaxfit.distributions.sample import Sample
from jaxfit.distributions.structure import Part, Structure
from jaxfit.distributions.threshold import Threshold, Warp
from jaxfit.expressions.elementary import log
from jaxfit.expressions.jet import orders
from jaxfit.inputs.dataset import Dataset
from jaxfit.inputs.parameters import Layout
from jaxfit.solver.coordinates import Coordinates
from jaxfit.solver.local import Box, clip
from jaxfit.special.inverse import inside
from jaxfit.special.series import log10

Column = tuple[int, Array | None]
"""For one coordinate: the variable that it moves, and by how much at each point (None: by one)."""

# The first and second derivative of a parameter in its coordinate, from its value.
_SLOPES = {
    "identity": lambda value: (1.0, 0.0),
    "log": lambda value: (value, value),
    "inverse": lambda value: (-(value**2), 2 * value**3),
}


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

    @cached_property
    def moving(self) -> tuple[Part, ...]:
        """The part of each variable."""
        return tuple(filter(self.moves, self.structure.parts))

    @property
    def variables(self) -> int:
        return len(self.moving)

    @cached_property
    def places(self) -> tuple[tuple[int, str | None], ...]:
        """For each coordinate, the variable that it moves and the name of its covariate."""
        places = {
            slot: (index, name)
            for index, part in enumerate(self.moving)
            for slot, name in zip(part.slots, part.columns, strict=True)
        }
        return tuple(places[slot] for slot in self.layout.free)

    @cached_property
    def parts(self) -> tuple[Part, ...]:
        """The part of each coordinate."""
        return tuple(self.moving[index] for index, _ in self.places)

    @cached_property
    def links(self) -> tuple[Link, ...]:
        """From each reported parameter to its coordinate."""
        return tuple(
            (not part.link and self.link(part)) or LINKS["identity"] for part in self.parts
        )

    def marks(self, link: str) -> np.ndarray:
        """The coordinates that have this link."""
        return shared([own.name == link for own in self.links])

    @cached_property
    def walls(self) -> tuple[tuple[int, float, float], ...]:
        """The linear predictors that can reach an end of their parameter's range.

        Each is given as its variable, its value at that end, and the sign of the way inside.
        """
        found = []
        with using_numpy():
            for index, part in enumerate(self.moving):
                low, high = part.domain.low, part.domain.high
                if part.link and part.link.name != part.domain.link and low > -math.inf:
                    within, *ends = part.link.forward(np.array([inside(low, high), low, high]))
                    found += [(index, e, np.sign(within - e)) for e in ends if np.isfinite(e)]
        return tuple((index, float(end), float(sign)) for index, end, sign in found)

    def clearances(self, variables: Sequence[Array]) -> list[Array]:
        """How far the linear predictors are from each of the `walls`."""
        return [sign * (variables[index] - end) for index, end, sign in self.walls]

    def __call__(self, inputs: Sequence[Array], variables: Sequence[Array]) -> list[Array]:
        """The family's parameters, or NaN where a link has left their range."""
        sources, found = {False: iter(inputs), True: iter(variables)}, []
        for part in self.structure.parts:
            value = part.native(next(sources[self.moves(part)]), self.link(part))
            if part.link and part.link.name != part.domain.link:
                value = xp.where(part.domain.allows(part.domain.native(value)), value, xp.nan)
            found.append(value)
        return found


@dataclass(frozen=True)
class Warping:
    """The coordinates of a `Warp`, for a family with a moving end and nothing held."""

    threshold: Threshold
    walls = ()

    @property
    def variables(self) -> int:
        return 3 - self.threshold.anchored

    def marks(self, link: str) -> np.ndarray:
        """The coordinates that have this link."""
        return (positions(self.variables) == self.variables - 2) & (link == "log")

    def clearances(self, variables: Sequence[Array]) -> list[Array]:
        return []

    def __call__(self, inputs: Sequence[Array], variables: Sequence[Array]) -> Sequence[Array]:
        """The family's parameters."""
        return Warp(self.threshold, *inputs).parameters(variables)


class Linked(Coordinates):
    """`Linking` for some datasets.

    If `snug`, the box holds just the values of the family's edge that can be the best.
    """

    def __init__(
        self, spec: Linking, data: Dataset, points: Points, seen: Observed, snug: bool
    ) -> None:
        self.spec, self.fixed, self.bounded = spec, data.fixed, data.box is not None
        self.covariates = {n: points[n] for part in spec.moving for n in part.columns if n}
        held = spec.layout.merge([None] * len(spec.layout.free), data.fixed)
        self.inputs = [p.combine(held, points) for p in spec.structure.parts if not spec.moves(p)]
        self.ends = self._ends(data.box, seen, snug)
        """The bounds on the reported parameters."""

    @property
    def columns(self) -> list[Column]:
        return [(k, self.covariates[name] if name else None) for k, name in self.spec.places]

    def variables(self, params: Sequence[Array] | Array) -> list[Array]:
        values = self.spec.layout.merge(params, self.fixed)
        return [part.combine(values, self.covariates) for part in self.spec.moving]

    def natives(self, params: Sequence[Array] | Array) -> Sequence[Array]:
        return self.spec(self.inputs, self.variables(params))

    def enter(self, values: Array) -> Array:
        return stack([link.forward(v) for link, v in zip(self.spec.links, values, strict=True)])

    def leave(self, params: Array) -> Array:
        values = stack(self._values(params))
        if self.bounded:
            # A value on a bound is that bound, to the last digit.
            for end in self.ends:
                values = xp.where(params == self.enter(stop_gradient(end)), end, values)
        return values

    def push(self, params: Array, moves: Array) -> Array:
        return self._slopes(params)[0][:, None] * moves

    def pull(self, params: Array, gradient: Array, hessian: Array = None) -> tuple[Array, Array]:
        first, second = self._slopes(params)
        if hessian is not None:
            hessian = _times(hessian, first * first[:, None]) + diag(_times(gradient, second))
        return _times(gradient, first), hessian

    def _values(self, params: Array) -> list[Array]:
        return [link.inverse(p) for link, p in zip(self.spec.links, params, strict=True)]

    def _slopes(self, params: Array) -> list[Array]:
        pairs = zip(self.spec.links, self._values(params), strict=True)
        slopes = zip(*(_SLOPES[link.name](value) for link, value in pairs), strict=True)
        return [stack([slope + xp.zeros_like(params[0]) for slope in order]) for order in slopes]

    def box(self) -> Box | None:
        """The bounds on the coordinates, unless none can be reached."""
        reachable = (
            not part.link
            and link != LINKS["log"]
            and (part.domain.low > -math.inf or self.spec.is_edge(part))
            for part, link in zip(self.spec.parts, self.spec.links, strict=True)
        )
        if not self.bounded and not any(reachable):
            return None
        # An end at infinity has no derivative, and backward it would spread a NaN.
        ends = [xp.where(xp.isfinite(self.enter(e)), e, stop_gradient(e)) for e in self.ends]
        one, other = map(self.enter, ends)
        return Box(xp.minimum(one, other), xp.maximum(one, other))

    def _ends(self, given: Box | None, seen: Observed, snug: bool) -> Box:
        parts = self.spec.parts
        ranges = [(-math.inf, math.inf) if p.link else (p.domain.low, p.domain.high) for p in parts]
        box = Box(*map(as_float, shared(np.transpose(ranges), float)))
        box = box if given is None else Box(*(clip(end, box) for end in given))
        edge = shared([self.spec.is_edge(part) and not part.link for part in parts])
        if not edge.any():
            return box
        # The likelihood rises with the edge until that passes some observation's lower end.
        lower, upper = (clip(-end, box) for end in maxima([-seen.lower, -seen.upper]))
        return Box(xp.where(edge & snug, lower, box.lower), xp.where(edge, upper, box.upper))

    def start(self, natives: Sequence[Array], sample: Sample) -> Array:
        """The point at which every observation has about these parameters."""
        values: dict[int, Array] = {}
        natives = self._within_support([as_float(native) for native in natives], sample)
        for part, native in zip(self.spec.structure.parts, natives, strict=True):
            if link := self.spec.moves(part) and self.spec.link(part):
                values |= self._coefficients(part, part.linked(native, link), sample)
        return stack([values[slot] + xp.zeros_like(sample.size) for slot in self.spec.layout.free])

    def touches(self, params: Array, seen: Observed) -> Any:
        """Whether an end at which the density is infinite has come up to an exact value."""
        threshold = self.spec.structure.family.threshold
        if threshold is None:
            return False
        loc, scale, xi = threshold.standard(*self.natives(params))
        close = 1 + xi * (self._threshold_scale(seen.lower) - loc) / scale < 1e-4
        # At exactly one the density there is finite.
        close &= (xi != 1) | (not self.spec.attains_edge)
        return (close & threshold.is_singular(xi) & (seen.lower == seen.upper)).any(0)

    def _threshold_scale(self, values: Array) -> Array:
        return log10(values) if self.spec.structure.family.log10_of else values

    def _within_support(self, natives: list[Array], sample: Sample) -> Sequence[Array]:
        """Widen a guess that a fixed or bounded shape would leave an observation outside of."""
        family, layout = self.spec.structure.family, self.spec.layout
        if family.threshold is None or family.edge:
            return natives
        for index, part in enumerate(self.spec.structure.parts):
            if not part.link and part.slots[0] in layout.free:
                ends = (end[layout.free.index(part.slots[0])] for end in self.ends)
                natives[index] = xp.clip(natives[index], *ends)
            elif not part.link:
                natives[index] = self.fixed[layout.fixed.index(part.slots[0])]
        loc, scale, xi = family.threshold.standard(*natives)
        (needed,) = maxima([xi * (loc - self._threshold_scale(sample.values))])
        return family.threshold.natural(loc, xp.maximum(scale, 1.02 * needed), xi)

    def _coefficients(self, part: Part, eta: Array, sample: Sample) -> dict[int, Array]:
        """The free coefficients that come nearest to a constant predictor."""
        if not part.link:
            return {part.slots[0]: eta}
        eta, layout = xp.where(xp.isinf(eta), 3 * xp.sign(eta), eta), self.spec.layout
        offset = part.combine(layout.merge([0] * len(layout.free), self.fixed), self.covariates)
        own = {
            s: name for s, name in zip(part.slots, part.columns, strict=True) if s in layout.free
        }
        if None in own.values():
            level = eta - sample.mean(offset) if len(own) < len(part.slots) else eta
            return {slot: xp.zeros_like(eta) if name else level for slot, name in own.items()}
        columns = [*(self.covariates[name] for name in own.values() if name), eta - offset]
        products = gram([xp.sqrt(sample.weights) * column for column in columns])
        damped = products[:-1, :-1] * (1 + 1e-6 * identity(len(own)))
        return dict(zip(own, eliminate(damped, products[:-1, -1:])[0][:, 0], strict=True))


class Warped(Coordinates):
    """`Warping` for some datasets. With `logs`, it is their decimal logarithms that are warped."""

    def __init__(self, spec: Warping, seen: Observed, logs: bool, safely: bool) -> None:
        self.spec, self.logs, self.safely = spec, logs, safely
        # An end may pass a censored value, so long as some of that value's interval is left.
        lowest, highest = maxima([-seen.upper, seen.lower])
        exact = seen.lower == seen.upper
        self.exact = tuple(
            (exact & (ends == extreme)).any(0)
            for ends, extreme in ((seen.lower, highest), (seen.upper, -lowest))
        )
        """Whether the largest and the smallest observation are exact."""
        # No result depends on the coordinates, so they need not follow the data.
        self.warp = spec.threshold.warp(*map(self.scaled, stop_gradient((-lowest, highest))))

    def scaled(self, values: Array) -> Array:
        """Values on the scale that is warped."""
        return log10(values) if self.logs else values

    @property
    def inputs(self) -> list[Array]:
        return [self.warp.lowest, self.warp.span]

    @property
    def columns(self) -> list[Column]:
        return [(index, None) for index in range(self.spec.variables)]

    def variables(self, params: Sequence[Array] | Array) -> list[Array]:
        return list(params)

    def natives(self, params: Sequence[Array] | Array) -> Sequence[Array]:
        return self.warp.parameters(params)

    def enter(self, values: Array) -> Array:
        return self.warp.point(values)

    def leave(self, params: Array) -> Array:
        return stack(self.warp.parameters(params))

    def push(self, params: Array, moves: Array) -> Array:
        return product(transpose(stack(self._derivatives(params, 1))), moves)

    def pull(self, params: Array, gradient: Array, hessian: Array = None) -> tuple[Array, Array]:
        found, size = self._derivatives(params, 1 if hessian is None else 2), len(params)
        totals = [total(_times(gradient, derivative)) for derivative in found]
        if hessian is not None:
            hessian = in_basis(hessian, transpose(stack(found[:size]))) + symmetric(totals[size:])
        return stack(totals[:size]), hessian

    def reported(self, determined: Array) -> Array:
        return determined & all_of(determined)

    def _derivatives(self, params: Array, degree: int) -> list[Array]:
        """Those of all the reported parameters, as `orders` lists them, without the values."""
        size = len(params)
        jet = vector_jet(self.spec, size, self.inputs, size, self.safely)
        return jet.derivatives(list(params), orders(range(size), degree)[1:])

    def box(self) -> Box:
        """The gap between the end and an observation must stay well above that one's rounding."""
        lowest, span = self.inputs
        first, last = (
            xp.clip(side * xp.maximum(reach, 3), *self.warp.threshold.tilts)
            for side, end in ((-1, lowest + span), (1, lowest))
            for reach in [xp.log(span / (1e3 * epsilon() * abs(end)))]
        )
        others = shared([math.inf] * (self.spec.variables - 1))
        return Box(join([-others, first[None]]), join([others, last[None]]))

    def tilts_at(self, limits: Array) -> Array:
        """The tilt that puts the end at each of some values, or NaN where it cannot be."""
        return log(1 - self.warp.span / (self.scaled(limits) - self.warp.lowest))

    def touches(self, params: Array, seen: Any = None) -> Array:
        """Whether the end has met the sample, as far as the family's parameters can tell."""
        tilt, middle = params[-1], 0 if self.warp.threshold.anchored else params[0]
        log_gap, box = xp.minimum(-tilt * middle, tilt * (1 - middle)), self.box()
        touching = log_gap < 0.65 * math.log(epsilon())
        return touching | (tilt <= box.lower[-1]) | (tilt >= box.upper[-1])

    def is_singular(self, params: Array) -> Array:
        """Whether the density is infinite at the moving end."""
        return self.warp.threshold.is_singular(params[-1] * xp.exp(params[-2]))

    def is_drawn_in(self, params: Array) -> Array:
        """Whether it is so at the end nearest an exact value, so that closing in always gains."""
        return self.is_singular(params) & xp.where(params[-1] < 0, *self.exact)


def _times(factor: Array, slope: Array) -> Array:
    """Their product, which is zero for a zero factor even if the slope is infinite."""
    return xp.where(factor == 0, 0, factor * slope)
